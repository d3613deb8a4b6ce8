"""Reads the user's own running loops, from their text. Only in a look."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.objects import ancestry
from accel_magic.model.progress import Precision, Run
from accel_magic.program.frames import Frames, visible_variables
from accel_magic.program.source import lines_of
from accel_magic.program.stacks import is_library

_MOST_LINES = 400  # on either side of the running one
_MAKES_BAR = r"\b(?:\w*tqdm\w*|trange|progress_bar|Progbar)\("
_SAVES = r"(?i)\w*(?:save|checkpoint|ckpt|dump|to_csv|to_parquet)[\w.]*\("
_LOOP = r"\s*for (\w+) in (?:\w*tqdm[\w.]*\()?(?:t?range\(([^()]*)\)|(\w+):)"
_SPLITS = r"\s*for (\w+), .* in enumerate\((\w+)\.split\([^()]*\)\):"
_COUNTS_ON = r"(?i)(?:step|iter|batch)\w* *\+= *1\b|epoch\w*(?: *- *1\))? *\*|\* *epoch"
PRECISIONS: dict[str, Precision] = {
    "16-mixed": "mixed_float16",
    "mixed_float16": "mixed_float16",
    "16-true": "float16",
    "float16": "float16",
    "bf16-mixed": "bfloat16",
    "bf16-true": "bfloat16",
    "mixed_bfloat16": "bfloat16",
    "bfloat16": "bfloat16",
    "32-true": "float32",
    "float32": "float32",
}


class Loop(NamedTuple):
    """A loop that is running."""

    frames: Frames  # the user's, from its own inward
    before: str  # the text above it
    head: str
    body: str
    sometimes: bool  # the running line is under a condition on its variable


def running_loops(frames: Frames, timed_body: str) -> list[Loop]:
    """The outermost first."""
    return [loop for n in range(len(frames)) for loop in _loops(frames[n:], timed_body)]


def read_own_loop(loops: Sequence[Loop]) -> Run:
    """From the loop over epochs, or else the outermost, and the functions that it calls."""
    if not loops:
        return Run()
    depth = next((n for n, loop in enumerate(loops) if _names_epochs(loop.head)), 0)
    frames, before, head, body, sometimes = loops[depth]
    variables = visible_variables(frames[0])
    running = body + "".join(map(_function, frames[1:]))
    called = map(_called, map(variables.get, set(re.findall(r"\w+", body))))
    inside = running + "".join(called)
    made = re.findall(rf"(\w+) *= *[\w.]*{_MAKES_BAR}", before)
    has_bars = bool(re.search(_MAKES_BAR, inside))
    # What only some epochs do, such as a validation, has no bar in each.
    counted = not sometimes and (_names_epochs(head) or has_bars)
    epoch, epochs = _position(head, variables) if counted else (None, None)
    run = Run(
        epoch=epoch,
        epochs=epochs,
        shared_bar=any(f"{name}.update(" in inside for name in (made if has_bars else [""]))
        or (not has_bars and bool(re.search(_COUNTS_ON, inside))),
        saves=bool(re.search(_SAVES, inside)),
        may_stop_early=bool(re.search(r"\bbreak\b", body)),
        precision=_loops_precision(inside, variables),
        clips_gradients="clip" in inside,
    )
    return enclosed(run, loops[:depth])


def enclosed(run: Run, loops: Sequence[Loop]) -> Run:
    """The run as one of several, where these loops repeat it."""
    if not loops:
        return run
    loop, fold, folds = loops[-1], None, None
    # Other loops try settings that differ in length, and many notebooks train only some folds.
    alike = not (loop.sometimes or re.search(r"\b(?:break|continue)\b", loop.body))
    if alike and "fold" in loop.head.lower():
        fold, folds = _position(loop.head, visible_variables(loop.frames[0]))
    has_bar = any(re.search(_MAKES_BAR, each.head + each.before) for each in loops)
    return run._replace(repeats=True, fold=fold, folds=folds, shared_bar=run.shared_bar or has_bar)


def _names_epochs(head: str) -> bool:
    """Not so `range(steps_per_epoch)`."""
    return bool(re.search(r"(?i)epochs|for \(?\w*epoch|while \w*epoch|n_?epoch", head))


def _code(lines: list[str]) -> str:
    return "".join(line.partition("#")[0].rstrip() + "\n" for line in lines)


def _indent(line: str) -> float:
    """Blank lines, comments and a bracket that closes a call belong to any block."""
    text = line.lstrip()
    return len(line) - len(text) if text and text[0] not in "#)]" else math.inf


def _block(lines: list[str], head: int) -> str:
    following = lines[head + 1 : head + _MOST_LINES]
    depth = _indent(lines[head])
    end = next((n for n, line in enumerate(following) if _indent(line) <= depth), len(following))
    return _code(following[:end])


def _function(frame: FrameType) -> str:
    return _defined_at(frame.f_code.co_filename, frame.f_code.co_firstlineno)


def _called(value: Any) -> str:
    if type(value) is not type(_called) or is_library(value.__code__):
        return ""
    return _defined_at(value.__code__.co_filename, value.__code__.co_firstlineno)


def _defined_at(path: str, number: int) -> str:
    lines = lines_of(path)
    heads = (n for n in range(number - 1, len(lines)) if not lines[n].lstrip().startswith("@"))
    head = next(heads, None)
    return "" if head is None else _block(lines, head)


def _loops(frames: Frames, timed_body: str) -> Iterator[Loop]:
    frame = frames[0]
    code = frame.f_code
    timed = code.co_filename.startswith("<timed ") and code.co_name == "<module>"
    lines = timed_body.splitlines(keepends=True) if timed else lines_of(code.co_filename)
    running = min(frame.f_lineno or 0, len(lines)) - 1
    first = max(code.co_firstlineno - 1, running - _MOST_LINES, 0)
    heads, depth = [], math.inf
    for number in range(running, first - 1, -1):
        if _indent(lines[number]) < depth:
            depth = _indent(lines[number])
            heads.append(number)
    for head in reversed(heads):
        if loop := re.match(r"\s*(?:for \(?(\w+)|while\b)", lines[head]):
            condition = rf"\s*(?:el)?if\b.*\b{loop[1]}\b"
            sometimes = any(re.match(condition, lines[n]) for n in heads if n > head)
            yield Loop(
                frames, _code(lines[first:head]), lines[head], _block(lines, head), sometimes
            )


def _position(head: str, variables: Mapping[str, object]) -> tuple[int | None, int | None]:
    """How many turns of `for name in range(...)` are done, and how many there are."""
    if split := re.match(_SPLITS, head):  # scikit-learn's folds
        head = f"for {split[1]} in range({split[2]}.n_splits):"
    found = re.match(_LOOP, head)
    if not found:
        return None, None
    name, arguments, iterated = found.groups()
    turns: object = None
    if iterated:
        turns = variables.get(iterated)
        turns = stored(turns).get("iterable", turns)  # a bar's
    else:
        bounds = [_integer(text, variables) for text in arguments.split(",") if "=" not in text]
        if None not in bounds and 0 < len(bounds) < 3:
            turns = range(*(bound or 0 for bound in bounds))
    turn = variables.get(name)
    if type(turns) is range and type(turn) is int and turn in turns:
        return turns.index(turn), len(turns)
    return None, None


def _integer(expression: str, variables: Mapping[str, object]) -> int | None:
    """A sum of numbers, names, attributes and keys, such as `config["epochs"] + 1`."""
    total = 0
    for term in expression.split("+"):
        if not re.fullmatch(r"""\w+(?:\.\w+|\[['"]\w+['"]\])*""", term.strip()):
            return None
        name, *parts = re.findall(r"\w+", term)
        value = int(name) if name.isdecimal() else variables.get(name)
        for part in parts:
            if type(value) is dict:
                value = value.get(part)
            else:
                owner = value if type(value) is type else type(value)
                value = stored(value).get(part, type.__getattribute__(owner, "__dict__").get(part))
        if type(value) is not int:
            return None
        total += value
    return total


def _loops_precision(text: str, variables: Mapping[str, object]) -> Precision | None:
    names = dict.fromkeys(re.findall(r"(?<![\w.])[^\W\d]\w*", text))
    models = (v for v in map(variables.get, names) if "torch.Module" in ancestry(type(v)))
    weights = next(filter(None, map(trained_precision, models)), None)
    cast = re.search(r"autocast\((.*)", text)
    if weights == "float16" or not (cast or "accelerator" in text):
        return weights
    if cast is None or re.search(r"enabled *= *(?!True)", cast[1]):
        return None
    if "float16" in cast[1]:
        return "bfloat16" if "bfloat16" in cast[1] else "mixed_float16"
    on_card = re.fullmatch(r"""(?:(?:device_type *= *)?['"]cuda['"])?\):""", cast[1])
    return "mixed_float16" if on_card else None


def trained_precision(model: object) -> Precision | None:
    """The narrowest type among those of a PyTorch model's parameters that are trained."""
    modules, found = [model], set()
    for module in modules:
        if len(modules) < _MOST_LINES:
            modules += (stored(module).get("_modules") or {}).values()
        for weight in (stored(module).get("_parameters") or {}).values():
            if ancestry(type(weight))[0] == "torch.Parameter" and weight.requires_grad:
                found.add(str(weight.dtype).removeprefix("torch."))
    return next((PRECISIONS[n] for n in ("float16", "bfloat16", "float32") if n in found), None)
