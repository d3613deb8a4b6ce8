"""Tells from stacks alone what a running cell is doing. Safe on any thread."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import NamedTuple

from accel_magic.frameworks import stack_signs
from accel_magic.frameworks.stack_signs import framework_of
from accel_magic.model.speed import Feeder, StackSample
from accel_magic.model.timeline import Line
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


class Question(NamedTuple):
    """What a stack leaves open about one of the user's lines, and only its variables can tell."""

    call: Call
    feeder_kind: str | None = None  # None: which framework does the line compute with?


class Answer(NamedTuple):
    framework: str | None = None
    feeder: Feeder | None = None  # as the loader or data set describes itself
    mount: str | None = None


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

    feeder, depth = _feeder(stack)
    if feeder is None and framework in stack_signs.FEEDING_IN_BACKGROUND:
        feeder, depth = _feeder_in_background(framework), len(stack)
    if feeder:
        driver = next((c for c in reversed(stack[:depth]) if not is_library(c[0])), stack[0])
        if (question := Question(driver, feeder.kind)) not in answers:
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
    return StackSample("input", framework, feeder) if feeder else StackSample("other")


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
    for stack in filter(None, map(stack_of, other_threads())):
        if module_of(stack[0][0]).startswith(f"{framework}.") and (feeder := _feeder(stack)[0]):
            return feeder._replace(framework=feeder.framework or framework)
    return None


def _described(seen: Feeder, answer: Answer) -> Feeder:
    own = answer.feeder or seen
    name = seen.name if seen.name and "collate" in seen.name else own.name or seen.name
    return seen._replace(
        name=name, line=seen.line or own.line, workers=own.workers, mount=answer.mount
    )
