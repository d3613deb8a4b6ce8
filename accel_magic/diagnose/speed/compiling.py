"""Time that goes to compiling, or to operations that could not be compiled."""

from __future__ import annotations

import re

from accel_magic.diagnose.findings import Finding, known
from accel_magic.model.speed import Compiled, Pace
from accel_magic.model.units import format_seconds, shorten

_FEWEST_TIMES = 5  # a few are normal: training, validation, a short last batch
_FEWEST_OF_A_PRIMITIVE = 40  # making a model compiles each once for every layer's shape
_NOTABLE_SHARE = 0.25
_FEWEST_FALLBACKS = 10
_MADE_IN_LOOP = re.compile(
    r"^(?:for|while)\b.*\n(?:[ \t].*\n|\n)*?[ \t].*\b(?:jit|tf\.function|torch\.compile)\b", re.M
)
_SHAPES = "keep shapes the same: pad inputs to a few fixed lengths, and drop a short last batch"
_ONCE = "create the compiled function or the model once, outside the loop"
_ARRAYS = "pass values that change as arrays, not as Python numbers or static arguments"


def _repeats(entry: Compiled) -> bool:
    fewest = _FEWEST_TIMES * (2 if entry.function == "<lambda>" else 1)  # those share a name
    enough = entry.times >= (_FEWEST_OF_A_PRIMITIVE if entry.is_primitive else fewest)
    return enough and (entry.steps is None or entry.times >= entry.steps / 10)


def recompiling(pace: Pace) -> Finding | None:
    repeated = [entry for entry in pace.compiled if _repeats(entry)]
    seconds = min(pace.seconds, sum(entry.seconds for entry in repeated))
    if not repeated or seconds < _NOTABLE_SHARE * pace.seconds:
        return None
    worst = max(repeated, key=lambda entry: entry.seconds)
    what = f"`{_safe(worst.function)}`" if worst.function else "the step"
    times = f"{'at least ' * worst.at_least}{worst.times} times"
    if worst.reason:
        reason, fixes = f"The last reason: {_safe(worst.reason)}.", [_SHAPES, _ARRAYS]
        if "size" in worst.reason:
            fixes = ["use `torch.compile(model, dynamic=True)`", _SHAPES]
    elif _MADE_IN_LOOP.search(pace.source[:20_000]):
        reason, fixes = (
            "Likely reason: the loop makes the function anew each time.",
            [_ONCE, _SHAPES],
        )
    else:
        reason = "Likely reason: a shape or a Python value differs from call to call."
        fixes = [_SHAPES] if worst.is_primitive else [_SHAPES, _ARRAYS, _ONCE]
    return Finding(
        "recompiling",
        f"{worst.by or worst.framework} has compiled {what} {times} in this cell",
        severity="warning",
        facts=known(
            framework=worst.framework,
            function=worst.function,
            compiles=worst.times,
            compile_seconds=round(seconds, 3),
        ),
        findings=(
            f"Compiling again took {format_seconds(seconds)} of {format_seconds(pace.seconds)}"
            f" ({seconds / pace.seconds:.0%}). The results are correct.",
            reason,
        ),
        fixes=tuple(fixes),
    )


def first_compile(pace: Pace) -> str | None:
    longest = max(pace.compiled, key=lambda entry: entry.seconds, default=None)
    if (
        pace.seconds < 1
        or (longest and longest.times >= _FEWEST_TIMES)
        or any(map(_repeats, pace.compiled))
    ):
        return None
    if longest and longest.seconds >= pace.seconds / 2:
        of = f" of `{_safe(longest.function)}`" if longest.function else ""
        return (
            f"A first compile{of} took {format_seconds(longest.seconds)} of this cell. Later calls"
            " with the same shapes will not need it."
        )
    if pace.share("compile") >= 0.7 and pace.samples[-1].doing == "compile":
        return (
            "This cell is in a long first compile, so the accelerator may look idle. Later calls"
            " with the same shapes will not need it."
        )
    return None


def cpu_fallback(pace: Pace) -> Finding | None:
    counts = sorted(pace.fallbacks.items(), key=lambda item: -item[1])
    if not pace.devices or not counts or counts[0][1] < _FEWEST_FALLBACKS:
        return None
    listed = ", ".join(f"`{_safe(name)}` {count:,} times" for name, count in counts[:3])
    name = _safe(counts[0][0]).removeprefix("aten::")
    return Finding(
        "cpu-fallback",
        f"torch_xla runs `{name}` on the CPU, and the device waits each time",
        severity="warning",
        facts={"framework": "torch_xla", "operations": dict(counts[:10])},
        findings=(f"Sent to the CPU in this cell: {listed}.",),
        fixes=(
            f"write `{name}` with other operations, or move it into the data loader",
            "if it is only for logging, run it every hundred steps",
        ),
    )


def _safe(text: str) -> str:
    return shorten(text, 120).replace("`", "'")
