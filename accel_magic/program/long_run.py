"""Reads a running training's epochs, checkpoints and precision. Only in a look."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from types import FrameType
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.objects import ancestry
from accel_magic.model.progress import Precision, Run
from accel_magic.program.frames import Frames, local_variables, visible_variables
from accel_magic.program.source import lines_of
from accel_magic.program.stacks import is_library, module_of

_MOST_LINES = 400  # on either side of the running one
_MAKES_BAR = r"\b(?:\w*tqdm\w*|trange|progress_bar|Progbar)\("
_SAVES = r"(?i)\w*(?:save|checkpoint|ckpt|dump|to_csv|to_parquet)[\w.]*\("
_LOOP = r"\s*for (\w+) in (?:\w*tqdm[\w.]*\()?(?:t?range\(([^()]*)\)|(\w+):)"
_PRECISIONS: dict[str, Precision] = {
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


def read_run(frames: Frames, timed_body: str = "") -> Run:
    """`timed_body` is the text that a `%%time` among these frames runs."""
    for frame in frames:
        module, function = module_of(frame.f_code), frame.f_code.co_name
        if (module, function) == ("transformers.trainer", "train"):
            return _transformers(local_variables(frame)["self"])
        if module.endswith(".loops.fit_loop") and function == "run":
            return _lightning(local_variables(frame)["self"])
        if module.startswith(("keras.", "tf_keras.")) and function == "fit":
            return _keras(local_variables(frame))
    return _own_loop([frame for frame in frames if not is_library(frame.f_code)], timed_body)


def _at(owner: object, *names: str) -> Any:
    for name in names:
        owner = stored(owner).get(name)
    return owner


def _has(callbacks: object, *parts: str) -> bool:
    listed = callbacks if type(callbacks) is list else []
    return any(part in name for c in listed for name in ancestry(type(c)) for part in parts)


def _weights(model: object) -> Precision | None:
    """The narrowest type among those of a PyTorch model's parameters that are trained."""
    modules, found = [model], set()
    for module in modules:
        if len(modules) < _MOST_LINES:
            modules += (_at(module, "_modules") or {}).values()
        for weight in (_at(module, "_parameters") or {}).values():
            if ancestry(type(weight))[0] == "torch.Parameter" and weight.requires_grad:
                found.add(str(weight.dtype).removeprefix("torch."))
    return next((_PRECISIONS[n] for n in ("float16", "bfloat16", "float32") if n in found), None)


def _transformers(trainer: object) -> Run:
    arguments = stored(_at(trainer, "args"))
    precision = _weights(_at(trainer, "model"))
    if precision != "float16" and (arguments.get("fp16") or arguments.get("bf16")):
        precision = "mixed_float16" if arguments.get("fp16") else "bfloat16"
    logs = reversed(_at(trainer, "state", "log_history") or ())
    norm = next((log.get("grad_norm") for log in logs if "loss" in log), None)
    return Run(
        "transformers",
        epochs=_at(trainer, "state", "num_train_epochs"),
        steps=_at(trainer, "state", "max_steps"),
        saves=arguments.get("save_strategy") != "no",
        may_stop_early=_has(_at(trainer, "callback_handler", "callbacks"), "EarlyStopping"),
        precision=precision,
        clips_gradients=bool(arguments.get("max_grad_norm")),
        nan_shown_as_zero=type(norm) is float and not math.isfinite(norm),
    )


def _lightning(loop: object) -> Run:
    trainer, epochs = _at(loop, "trainer"), _at(loop, "max_epochs")
    callbacks = _at(trainer, "callbacks")
    by_epochs = type(epochs) is int and epochs > 0 and _at(loop, "epoch_loop", "max_steps") == -1
    return Run(
        "lightning",
        _at(loop, "epoch_progress", "current", "processed"),
        epochs if by_epochs else None,
        saves=_has(callbacks, "Checkpoint"),
        may_stop_early=_has(callbacks, "EarlyStopping", "Timer") or not by_epochs,
        precision=_PRECISIONS.get(_at(trainer, "_accelerator_connector", "_precision_flag")),
        clips_gradients=bool(_at(trainer, "gradient_clip_val")),
    )


def _keras(variables: Mapping[str, object]) -> Run:
    model, callbacks = variables.get("self"), _at(variables.get("callbacks"), "callbacks")
    optimizer = _at(model, "optimizer")
    settings = stored(_at(optimizer, "inner_optimizer")) or stored(optimizer)
    return Run(
        "keras",
        saves=_has(callbacks, "Checkpoint", "BackupAndRestore"),
        may_stop_early=_has(callbacks, "EarlyStopping"),
        precision=_PRECISIONS.get(_at(model, "_dtype_policy", "_name")),
        clips_gradients=any(settings.get(n) for n in ("clipnorm", "clipvalue", "global_clipnorm")),
    )


def _own_loop(frames: Frames, timed_body: str) -> Run:
    """From the text of the outermost loop that is running, and of the functions that it calls."""
    for depth, frame in enumerate(frames):
        if loop := _outermost_loop(frame, timed_body):
            before, head, body, sometimes = loop
            variables = visible_variables(frame)
            running = body + "".join(_function(deeper) for deeper in frames[depth + 1 :])
            called = map(_called, map(variables.get, set(re.findall(r"\w+", body))))
            inside = running + "".join(called)
            made = re.findall(rf"(\w+) *= *[\w.]*{_MAKES_BAR}", before)
            has_bars = bool(re.search(_MAKES_BAR, inside))
            # What only some epochs do, such as a validation, has no bar in each.
            counted = not sometimes and ("epoch" in head.lower() or has_bars)
            epoch, epochs = _position(head, variables) if counted else (None, None)
            return Run(
                epoch=epoch,
                epochs=epochs,
                shared_bar=any(
                    f"{name}.update(" in inside for name in (made if has_bars else [""])
                ),
                saves=bool(re.search(_SAVES, inside)),
                may_stop_early=bool(re.search(r"\bbreak\b", body)),
                precision=_loops_precision(inside, variables),
                clips_gradients="clip" in inside,
            )
    return Run()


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


def _outermost_loop(frame: FrameType, timed_body: str) -> tuple[str, str, str, bool] | None:
    """The text before it, its head, its body, and whether the frame's line is under a condition
    on the loop's variable."""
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
            return _code(lines[first:head]), lines[head], _block(lines, head), sometimes
    return None


def _position(head: str, variables: Mapping[str, object]) -> tuple[int | None, int | None]:
    """How many turns of `for name in range(...)` are done, and how many there are."""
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
    weights = next(filter(None, map(_weights, models)), None)
    cast = re.search(r"autocast\((.*)", text)
    if weights == "float16" or not (cast or "accelerator" in text):
        return weights
    if cast is None or re.search(r"enabled *= *(?!True)", cast[1]):
        return None
    if "float16" in cast[1]:
        return "bfloat16" if "bfloat16" in cast[1] else "mixed_float16"
    on_card = re.fullmatch(r"""(?:(?:device_type *= *)?['"]cuda['"])?\):""", cast[1])
    return "mixed_float16" if on_card else None
