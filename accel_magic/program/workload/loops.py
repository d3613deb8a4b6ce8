"""A plain PyTorch loop: its model, its batch, and whether it trains."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from accel_magic.diagnose.names import binds, called, calls_in, reads
from accel_magic.frameworks.kinds import stored
from accel_magic.model.holders import Layout
from accel_magic.model.workload import Batch, Feed, Workload
from accel_magic.program.workload import models
from accel_magic.program.workload.failed_frames import FailedFrames, OwnFrame
from accel_magic.program.workload.settings import find_setting, setting_from
from accel_magic.program.workload.values import arrays_in, attribute, is_a

_GRADIENTS_OFF = ("no_grad", "inference_mode")
_LEARNING = ("backward", "step", "zero_grad")


def read(failed: FailedFrames, workload: Workload) -> Workload:
    model, inputs = _called_model(failed) or _model_in_loop(failed)
    if model is None and workload.phase != "optimizer":
        return workload
    if workload.phase is None and not _trains(failed):
        return workload  # a line that is near a model, but none of its work
    workload = with_model(failed, workload._replace(phase=workload.phase or "forward"), model)
    if workload.phase == "optimizer":
        return workload
    gradients_off = _gradients_off(failed)
    training = workload.training or (not gradients_off and _trains(failed))
    # With no backward pass in sight, a model that is in training mode may get one in a later cell.
    uses_results = bool(failed.filled()) or attribute(model, "training") is False
    evaluates = gradients_off or (not training and uses_results)
    return workload._replace(
        phase="evaluation" if evaluates else workload.phase,
        training=False if evaluates else training or None,
        keeps_graphs=not gradients_off and bool(workload.model and workload.model.trained_bytes),
        mixed_precision=any(_calls(frame.scope, "autocast") for frame in failed.own),
        batch=_batch(failed, model, inputs),
    )


def with_model(
    failed: FailedFrames, workload: Workload, model: object, optimizer: object = None
) -> Workload:
    """Adds the model, and the optimizer that trains it."""
    weights = {id(parameter) for parameter in models.parameters_of(model)}
    candidates = [optimizer] if optimizer is not None else models.optimizers_in(failed)
    stepping = workload.phase == "optimizer"
    own = (o for o in candidates if stepping or weights & set(map(id, models.trained_by(o))))
    optimizer = next(own, None)
    return workload._replace(
        model=None if model is None else models.read_model(failed, model),
        optimizer=None if optimizer is None else models.read_optimizer(failed, optimizer),
        progress=models.progress_through(failed, model) if workload.phase == "forward" else 1.0,
    )


def tokens_of(inputs: Layout | None) -> int | None:
    is_text = inputs and len(inputs.shape) == 2 and "int" in (inputs.dtype or "")
    return inputs.shape[1] if inputs and is_text else None


def _called_model(failed: FailedFrames) -> tuple[object, object] | None:
    """The outermost module with weights that was running, and its arguments."""
    for variables in failed.library("torch.nn", "_call_impl"):
        if models.parameters_of(module := variables.get("self")):
            arguments = variables.get("args", variables.get("input"))
            return module, (arguments, variables.get("kwargs"))
    return None


def _model_in_loop(failed: FailedFrames) -> tuple[object, object]:
    """After the forward pass: the largest module that the code around the failing line calls."""
    for frame in reversed(failed.own):
        callees = [(frame.value(call.func), call) for call in calls_in(frame.scope)]
        sized = [
            (models.bytes_of(models.parameters_of(m)), m, c)
            for m, c in callees
            if models.is_module(m)
        ]
        if sized and (largest := max(sized, key=lambda entry: entry[0]))[0]:
            parts = [*largest[2].args, *(entry.value for entry in largest[2].keywords)]
            names = [n for part in parts for n in ast.walk(part) if isinstance(n, ast.Name)]
            sliced = any(isinstance(n, ast.Subscript) for part in parts for n in ast.walk(part))
            return largest[1], None if sliced else [frame.value(name) for name in names]
    return None, None


def _calls(tree: ast.AST, *names: str) -> bool:
    return any(called(call) in names for call in calls_in(tree))


def _trains(failed: FailedFrames) -> bool:
    """The innermost loop decides, since an epoch's function may evaluate too."""
    for frame in reversed(failed.own):
        if any(_calls(part, *_LEARNING) for part in frame.loops[:1] or [frame.scope]):
            return True
        if frame.loops and not _is_inside_model(frame):
            return False
    return False


def _is_inside_model(frame: OwnFrame) -> bool:
    return models.is_module(frame.variables.get("self"))


def _gradients_off(failed: FailedFrames) -> bool:
    blocks = (node for frame in failed.own for node in frame.around if isinstance(node, ast.With))
    contexts = (v.get("ctx_factory") for v in failed.library("torch", "decorate_context"))
    return (
        any(_calls(item, *_GRADIENTS_OFF) for block in blocks for item in block.items)
        or any(map(_switches_gradients_off, failed.own))
        or any(not is_a(getattr(c, "__self__", None), "torch.enable_grad") for c in contexts)
        or sys.modules["torch"].is_grad_enabled() is False
    )


def _switches_gradients_off(frame: OwnFrame) -> bool:
    items = (item for node in frame.around if isinstance(node, ast.With) for item in node.items)
    switches = (call for call in calls_in(*items) if called(call) == "set_grad_enabled")
    return any(frame.value(argument) is False for call in switches for argument in call.args)


def _batch(failed: FailedFrames, model: object, inputs: object) -> Batch | None:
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
    return Batch(size, tokens=tokens_of(got), whole=_whole_set(failed, model))


def _whole_set(failed: FailedFrames, model: object) -> str | None:
    """The model's input, unless it comes from a loop around the call, or around one above it."""
    for frame in failed.own:
        looped = set().union(*map(binds, frame.loops))
        looped.update(
            *(
                binds(part.target)
                for loop in frame.loops
                for part in getattr(loop, "generators", ())
            )
        )
        for call in calls_in(frame.scope):
            if (
                frame.value(call.func) is model
                and call.args
                and (call in frame.calls or frame is failed.own[-1])
            ):
                is_slice = any(isinstance(part, ast.Slice) for part in ast.walk(call.args[0]))
                return (
                    None if is_slice or reads(call.args[0]) & looped else ast.unparse(call.args[0])
                )
        if frame.calls and reads(frame.calls[0]) & looped:
            break
    return None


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
        for loop in () if _is_inside_model(frame) else frame.loops:
            for header in getattr(loop, "generators", [loop]):
                # A `while` loop has no source, and takes its batches with `next`.
                for part in ast.walk(getattr(header, "iter", header)):
                    if isinstance(part, ast.expr):
                        yield frame, part


def _loader_in(value: object) -> object:
    """A progress bar may stand around it."""
    inner = stored(value).get("iterable", value) if is_a(value, "tqdm.tqdm") else value
    return inner if is_a(inner, "torch.DataLoader") else None
