"""Tells from stacks alone what a running cell is doing. Safe on any thread."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from typing import NamedTuple

from accel_magic.frameworks import stack_signs
from accel_magic.frameworks.pipelines import in_transformers_pipeline
from accel_magic.frameworks.stack_signs import framework_of
from accel_magic.model.speed import Feeder, StackSample
from accel_magic.model.timeline import Line
from accel_magic.program import loops
from accel_magic.program.stacks import (
    OUR_FOLDER,
    Call,
    Stack,
    is_library,
    module_of,
    other_threads,
    stack_of,
)

_NOT_COMPUTING = ("importlib", "pandas", *stack_signs.NOT_COMPUTING)
_FEEDING_METHODS = ("__getitem__", "__iter__", "__next__")
_LOOPING = ("pandas.", "datasets.")  # their `apply` and `map` call a function for each row
_WAITING = ("threading.py", "queue.py", "queues.py", "connection.py", "selectors.py")
STEPS = "steps"  # in place of a feeder's kind: which of this code's names run a model?


class Question(NamedTuple):
    """What a stack leaves open about one of the user's lines, and only its variables can tell."""

    call: Call
    feeder_kind: str | None = None  # None: which framework does the line compute with?


class Answer(NamedTuple):
    framework: str | None = None
    feeder: Feeder | None = None  # as the loader or data set describes itself
    mount: str | None = None
    steps: frozenset[str] = frozenset()


def crowding() -> float:
    """The machine's runnable threads for each core, or 0 where that is not known."""
    try:
        return os.getloadavg()[0] / (os.cpu_count() or 1)
    except (AttributeError, OSError):
        return 0.0


def sample_of(stack: Stack, answers: Mapping[Question, Answer]) -> StackSample | Question:
    """What the cell is doing, or the first thing that must be asked to know that."""
    start = next((n for n, (code, _) in enumerate(stack) if not is_library(code)), len(stack))
    stack = [call for call in stack[start:] if not call[0].co_filename.startswith(OUR_FOLDER)]
    modules = [module_of(code) for code, _ in stack]
    framework = next(filter(None, map(framework_of, reversed(modules))), None)
    if not stack or any(module.startswith("importlib") for module in modules):
        return StackSample("other")
    functions = [code.co_name for code, _ in stack]
    if stack_signs.builds_pipeline(modules, functions):
        return StackSample("pipeline", framework)
    if framework and stack_signs.compiles(modules, functions):
        return StackSample("compile", framework)

    entered = list(map(in_transformers_pipeline, modules, functions))
    if any(entered):
        return _in_pipeline(stack[: entered.index(True) + 1], answers)

    feeder, depth = _feeder(stack)
    behind = None
    if framework in stack_signs.FEEDING_IN_BACKGROUND and not (feeder and feeder.name):
        behind = _feeder_in_background(framework)
    from_generator = not feeder and behind and behind.framework == framework
    if from_generator or (feeder and feeder.kind == "tf.data"):
        driver = _driver(stack, depth if feeder else len(stack))
        if (question := Question(driver, "tf.data")) not in answers:
            return question
        if own := answers[question].feeder:
            name, line = (behind.name, behind.line) if behind else (own.name, own.line)
            own = own._replace(name=name, line=line or _line(driver))
            if behind and behind.kind == "function" and own.has:  # a `map` takes the time
                own = own._replace(has=own.has - {"generator"})
            return StackSample("input", framework, own)
        if "get_next_as_optional" in functions:  # Keras made the set, of arrays or a generator
            feeder = None
    if feeder is None and behind and behind.kind != "function":
        feeder, depth = behind, len(stack)
    if feeder:
        if (question := Question(_driver(stack, depth), feeder.kind)) not in answers:
            return question
        feeder = _described(feeder, answers[question])
        if feeder.framework:
            return StackSample("input", framework, feeder)

    if any(module.startswith(_NOT_COMPUTING) for module in modules):
        computing = None
    elif is_library(stack[-1][0]):
        computing = framework_of(modules[-1])
    elif (question := Question(stack[-1])) in answers:  # a call straight into C leaves no frame
        computing = answers[question].framework
    else:
        return question
    # A generator that no framework drives may be the work itself, as in sampling tokens.
    if computing:
        return StackSample("compute", computing)
    return StackSample("input", framework, feeder) if feeder else _in_loop(stack, answers)


def _driver(stack: Stack, depth: int) -> Call:
    return next((call for call in reversed(stack[:depth]) if not is_library(call[0])), stack[0])


def _line(call: Call) -> Line:
    """It has the code's file name for a place, and no source yet."""
    code, number = call
    return Line(code.co_filename, number, "", None if "<" in code.co_name else code.co_name)


def _in_pipeline(stack: Stack, answers: Mapping[Question, Answer]) -> StackSample | Question:
    """The stack ends where a transformers pipeline starts on its input."""
    if (question := Question(_driver(stack, len(stack)), "pipeline")) not in answers:
        return question
    feeder = answers[question].feeder
    repeated = (feeder and "list" in (feeder.has or ())) or any(
        module_of(code).startswith(_LOOPING) if is_library(code) else loops.in_loop(code, number)
        for code, number in stack
    )
    return StackSample("compute", "torch", feeder if repeated else None, in_pipeline=True)


def _in_loop(stack: Stack, answers: Mapping[Question, Answer]) -> StackSample | Question:
    """Work that is no framework's is input, if a loop hands its result to a model."""
    if is_library(stack[-1][0]) and os.path.basename(stack[-1][0].co_filename) in _WAITING:
        return StackSample("other")  # the work has been handed to others already
    own = [call for call in stack if call[1] and not is_library(call[0])]
    outermost = next((n for n, call in enumerate(own) if loops.in_loop(*call)), len(own))
    for depth in reversed(range(outermost, len(own))):
        if (question := Question(own[depth], STEPS)) not in answers:
            return question
        found = answers[question]
        names = [code.co_name for code, _ in own[depth:] if "<" not in code.co_name]
        callee = next((c.co_name for c, _ in own[depth + 1 :] if "<" not in c.co_name), None)
        if loops.feeds_step(*own[depth], callee, found.steps, repeated=depth > outermost):
            line = _line(own[-1])._replace(function=names[-1] if names else None)
            feeder = Feeder("function", callee, line, None, found.framework, found.mount)
            return StackSample("input", found.framework, feeder)
    return StackSample("other")


def _feeder(stack: Stack) -> tuple[Feeder | None, int]:
    """With the depth at which it starts."""
    feeder, start = None, 0
    for depth, (code, number) in enumerate(stack):
        start = start if feeder else depth
        if known := stack_signs.feeder_of(module_of(code), code):
            feeder = known
        elif stack_signs.in_model(module_of(code), code.co_name):
            if feeder and not feeder.framework:
                return None, 0  # a generator that trains, and yields its losses
        elif not is_library(code) and not code.co_name.startswith("<"):
            line = Line(code.co_filename, number, "", code.co_name)
            is_generator = code.co_flags & inspect.CO_GENERATOR
            if is_generator or code.co_name in _FEEDING_METHODS:
                feeder = feeder or Feeder("generator" if is_generator else "dataset")
                feeder = feeder._replace(name=feeder.name or code.co_name, line=line)
            elif feeder and "collate" in code.co_name:
                feeder = feeder._replace(name=code.co_name, line=line)
    return feeder, start


def _feeder_in_background(framework: str) -> Feeder | None:
    """Python input that runs on the framework's own threads, while the cell's waits in a graph."""
    plain = None
    for stack in filter(None, map(stack_of, other_threads())):
        if not module_of(stack[0][0]).startswith(f"{framework}."):
            continue
        if feeder := _feeder(stack)[0]:
            return feeder._replace(framework=feeder.framework or framework)
        # AutoGraph's copies of the user's functions have other names and lines.
        own = [c for c in stack if not is_library(c[0]) and "__autograph" not in c[0].co_filename]
        if own and not own[-1][0].co_filename.startswith(OUR_FOLDER):
            plain = Feeder("function", own[-1][0].co_name, _line(own[-1]))
    return plain


def _described(seen: Feeder, answer: Answer) -> Feeder:
    own = answer.feeder or seen
    name = seen.name if seen.name and "collate" in seen.name else own.name or seen.name
    return seen._replace(
        name=name, line=seen.line or own.line, workers=own.workers, mount=answer.mount
    )
