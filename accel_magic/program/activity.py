"""Tells from stacks alone what a running cell is doing. Safe on any thread."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import NamedTuple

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

_FRAMEWORKS = {name: name for name in ("torch", "tensorflow", "jax", "keras")}
_FRAMEWORKS |= {"jaxlib": "jax", "flax": "jax", "tf_keras": "tensorflow", "torch_xla": "torch"}
_COMPILERS = {"jax._src.compiler", "torch._dynamo.convert_frame", "torch._inductor.compile_fx"}
_COMPILING_CALLS = {"_create_concrete_function", "lower_jaxpr_to_module", "_create_pjit_jaxpr"}
_JIT_TRACING = ("jax._src.pjit", "jax._src.interpreters.partial_eval")
_NOT_COMPUTING = ("importlib", "torch.serialization", "torch.hub", "keras.src.saving", "pandas")
_TF_DATA = "tensorflow.python.data."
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
    if _starts_predict(stack, modules):
        return StackSample("pipeline", framework)
    compiling = {code.co_name for code, _ in stack} & _COMPILING_CALLS or set(modules) & _COMPILERS
    if framework and (compiling or _JIT_TRACING in itertools.pairwise(modules)):
        return StackSample("compile", framework)

    feeder, depth = _feeder(stack)
    if feeder is None and framework == "tensorflow":
        feeder, depth = _feeder_in_background(), len(stack)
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


def framework_of(module: str) -> str | None:
    name = _FRAMEWORKS.get(module.partition(".")[0])
    if name == "keras":
        backend = getattr(sys.modules.get("keras.src.backend.config"), "_BACKEND", "tensorflow")
        return _FRAMEWORKS.get(backend)
    return name


def frameworks_feeder(code: CodeType) -> Feeder | None:
    """The input pipeline that a library's function belongs to."""
    module = module_of(code)
    if module == "torch.utils.data.dataloader" and code.co_name == "__next__":
        return Feeder("DataLoader", framework="torch")
    if module.endswith(".py_dataset_adapter") and code.co_name.endswith("_generator"):
        return Feeder("dataset", framework="keras")
    if module.endswith(".generator_data_adapter") and code.co_flags & inspect.CO_GENERATOR:
        return Feeder("generator", framework="keras")
    if module.endswith("data.ops.iterator_ops") and code.co_name == "_next_internal":
        return Feeder("tf.data", framework="tensorflow")
    return None


def _starts_predict(stack: Stack, modules: Sequence[str]) -> bool:
    """Whether Keras's `predict` is making the `tf.data` set or the iterator for its input."""
    predicting = False
    for (code, _), module in zip(stack, modules, strict=True):
        predicting |= code.co_name == "predict" and module.startswith(("keras.", "tf_keras."))
        if predicting and code.co_name == "__init__" and module.startswith(_TF_DATA):
            return True
    return False


def _feeder(stack: Stack) -> tuple[Feeder | None, int]:
    """With the depth at which it starts."""
    feeder, start = None, 0
    for depth, (code, number) in enumerate(stack):
        start = start if feeder else depth
        if known := frameworks_feeder(code):
            feeder = known
        elif module_of(code) == "torch.autograd" or code.co_name == "_call_impl":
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


def _feeder_in_background() -> Feeder | None:
    """TensorFlow runs Python input on threads of its own, while the cell's waits in a graph."""
    for stack in filter(None, map(stack_of, other_threads())):
        if module_of(stack[0][0]).startswith("tensorflow.") and (feeder := _feeder(stack)[0]):
            return feeder._replace(framework=feeder.framework or "tensorflow")
    return None


def _described(seen: Feeder, answer: Answer) -> Feeder:
    own = answer.feeder or seen
    name = seen.name if seen.name and "collate" in seen.name else own.name or seen.name
    return seen._replace(
        name=name, line=seen.line or own.line, workers=own.workers, mount=answer.mount
    )
