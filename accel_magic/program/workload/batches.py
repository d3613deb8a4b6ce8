"""The batch that a plain PyTorch loop's step got, and where it came from."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from accel_magic.diagnose.names import binds, calls_in, reads, root_of
from accel_magic.frameworks.kinds import stored
from accel_magic.model.holders import Layout
from accel_magic.model.workload import Batch, Feed
from accel_magic.program.workload import models
from accel_magic.program.workload.failed_frames import FailedFrames, OwnFrame
from accel_magic.program.workload.settings import find_setting, setting_from
from accel_magic.program.workload.values import arrays_in, attribute, is_a


def read_batch(failed: FailedFrames, model: object, inputs: object) -> Batch | None:
    _, got = next(arrays_in(inputs), (None, None))
    size = got.shape[0] if got else None
    for frame, part in _loop_sources(failed):
        value = frame.value(part)
        if (loader := _loader_in(value)) is not None and (usual := batch_size_of(loader)):
            # The last batch can be short, and some models take the sequence first.
            size = size if got and size and size < usual and usual not in got.shape else usual
            setting = find_setting(failed, "batch_size", usual, failed.name_of(loader))
            return Batch(size, setting, tokens=tokens_of(got), loader=feed_of(failed, loader))
        if size and type(value) is int and value == size and not isinstance(part, ast.Constant):
            return Batch(
                size, setting_from(failed, part, ast.unparse(part), size), tokens=tokens_of(got)
            )
    if size is None:
        return None
    for frame, part in _slice_bounds(failed):
        if type(value := frame.value(part)) is int and value == size:
            return Batch(
                size, setting_from(failed, part, ast.unparse(part), size), tokens=tokens_of(got)
            )
    return Batch(size, tokens=tokens_of(got), whole=_whole_set(failed, model, size))


def _whole_set(failed: FailedFrames, model: object, size: int) -> tuple[str, ...]:
    """The model's inputs, unless they come from a loop around the call, or around one above it."""
    for frame in failed.own:
        looped = _looped(frame)
        nearby = calls_in(frame.scope) if frame is failed.own[-1] else frame.calls
        for call in (call for call in nearby if frame.value(call.func) is model):
            is_slice = any(isinstance(part, ast.Slice) for part in ast.walk(call))
            return () if is_slice or reads(call) & looped else _with_rows(frame, call, size)
        if frame.calls and reads(frame.calls[0]) & looped:
            break
    return ()


def _with_rows(frame: OwnFrame, call: ast.Call, size: int) -> tuple[str, ...]:
    """A mapping that is unpacked keeps its `**`."""
    if len(call.args) == 1 and not call.keywords:
        return (ast.unparse(call.args[0]),)
    found = []
    for prefix, node in [
        *(("", a) for a in call.args),
        *(("" if k.arg else "**", k.value) for k in call.keywords),
    ]:
        values = (frame.variables.get(name) for name in reads(node))
        lengths = {layout.shape[0] for value in values for _, layout in arrays_in(value)}
        found += [prefix + ast.unparse(node)] * (lengths == {size})
    return tuple(found)


def _looped(frame: OwnFrame) -> set[str]:
    """The names that the loops around its line give values."""
    targets = (part.target for loop in frame.loops for part in getattr(loop, "generators", ()))
    return set().union(*map(binds, (*frame.loops, *targets)))


def feed_of(failed: FailedFrames, loader: object) -> Feed | None:
    """Only for PyTorch's own class, with a batch size of its own."""
    name, state = failed.top_level_name(loader), stored(loader)
    if not (name and type(loader) is sys.modules["torch"].utils.data.DataLoader):
        return None
    defaults = {"num_workers": 0, "pin_memory": False, "drop_last": False, "worker_init_fn": None}
    options = [option for option, default in defaults.items() if state.get(option) != default]
    options += ["sampler"] * (not is_a(state["dataset"], "torch.IterableDataset"))
    return Feed(name, (*options, "collate_fn")) if state["batch_size"] else None


def batch_size_of(loader: object) -> int | None:
    size = stored(loader).get("batch_size") or attribute(loader, "batch_sampler", "batch_size")
    return size if type(size) is int else None


def _loop_sources(failed: FailedFrames) -> Iterator[tuple[OwnFrame, ast.expr]]:
    """Every part of what the loops around the failing lines run over, the innermost first."""
    for frame in reversed(failed.own):
        for loop in () if models.is_inside_model(frame) else frame.loops:
            for header in getattr(loop, "generators", [loop]):
                # A `while` loop has no source, and takes its batches with `next`.
                for part in ast.walk(getattr(header, "iter", header)):
                    if isinstance(part, ast.expr):
                        yield frame, part


def _slice_bounds(failed: FailedFrames) -> Iterator[tuple[OwnFrame, ast.expr]]:
    """The variables from outside a loop with which it cuts slices, as `n` in `X[i*n:(i+1)*n]`."""
    for frame in reversed(failed.own):
        slices = (n for loop in frame.loops for n in ast.walk(loop) if isinstance(n, ast.Slice))
        for part in (part for cut in slices for part in ast.walk(cut)):
            if isinstance(part, ast.expr) and root_of(part) not in (None, *_looped(frame)):
                yield frame, part


def _loader_in(value: object) -> object:
    """A progress bar may stand around it."""
    inner = stored(value).get("iterable", value) if is_a(value, "tqdm.tqdm") else value
    return inner if is_a(inner, "torch.DataLoader") else None


def tokens_of(inputs: Layout | None) -> int | None:
    is_text = inputs and len(inputs.shape) == 2 and "int" in (inputs.dtype or "")
    return inputs.shape[1] if inputs and is_text else None
