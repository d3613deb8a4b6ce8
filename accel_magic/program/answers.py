"""Reads from the cell's variables what its stack leaves open. Only on the cell's own thread."""

from __future__ import annotations

import re
import types
from collections.abc import Mapping

from accel_magic.frameworks import feeders, objects, pipelines
from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.stack_signs import feeder_of, framework_of
from accel_magic.probes.mounts import SlowMounts
from accel_magic.program import loops
from accel_magic.program.activity import STEPS, Answer, Question
from accel_magic.program.frames import Frames, local_variables, visible_variables
from accel_magic.program.stacks import is_library, module_of

_NO_WORK = re.compile(r"\b(?:sleep|input)\(|\.numpy\(\)\.")
_MOST_NAMES = 12
_STEP_METHODS = {".backward": "torch", ".train_on_batch": None, ".apply_gradients": None}
_COMPILED = ("PjitFunction", "PmapFunction", "CompiledFunction", "Function", "JitWrapped")
_DEEPEST_HELPER = 2


def answer(question: Question, source: str, frames: Frames, mounts: SlowMounts) -> Answer | None:
    """`source` is the line in question. None if the cell has moved on from what was asked."""
    code, number = question.call
    depth = next((n for n in reversed(range(len(frames))) if frames[n].f_code is code), None)
    if depth is None:
        return None
    if question.feeder_kind is None:
        return Answer(_framework_on_line(frames[depth], source.partition("#")[0]))
    if question.feeder_kind == STEPS:
        steps = _steps(code, visible_variables(frames[depth]), _DEEPEST_HELPER)
        framework = next(filter(None, steps.values()), None)
        here = mounts and frames[depth].f_lineno == number
        reading = _about_feeder("function", frames[depth + 1 :], mounts) if here else None
        # What goes straight into `backward` is a loss, of a model that was not recognised.
        return Answer(
            framework, None, reading.mount if reading else None, frozenset(steps) - {".backward"}
        )
    if frames[depth].f_lineno != number:
        return None
    if question.feeder_kind == "pipeline":
        inside = [f for f in frames[depth:] if module_of(f.f_code).startswith("transformers.pipe")]
        if not any(pipelines.in_transformers_pipeline(*_named(frame)) for frame in inside):
            return None
        owners = (local_variables(frame).get("self") for frame in inside)
        return Answer(feeder=pipelines.unbatched_feeder(owners))
    return _about_feeder(question.feeder_kind, frames[depth + 1 :], mounts)


def _named(frame: types.FrameType) -> tuple[str, str]:
    return module_of(frame.f_code), frame.f_code.co_name


def _steps(
    code: types.CodeType, variables: Mapping[str, object], depth: int
) -> dict[str, str | None]:
    """The names in it that run a model, each with its framework where that is known."""
    steps: dict[str, str | None] = {}
    own = stored(variables.get("self"))
    for name in dict.fromkeys(loops.names_in(code)):
        value = own.get(name[1:]) if name.startswith(".") else variables.get(name)
        kind, bases = objects.kind_of(type(value)), objects.ancestry(type(value))
        framework = next(filter(None, map(framework_of, bases)), None)
        if name in _STEP_METHODS:
            steps[name] = _STEP_METHODS[name]
        elif (kind and kind.form == "model") or (framework and bases[0].endswith(_COMPILED)):
            steps[name] = framework
        elif type(value) is types.FunctionType and depth and not is_library(value.__code__):
            inner = _steps(value.__code__, value.__globals__, depth - 1)
            steps |= {name: next(filter(None, inner.values()), None)} if inner else {}
    return steps


def _users_dataset(frames: Frames) -> object:
    """The `tf.data` set that is being read, unless Keras made it of something else."""
    for frame in frames:
        module, function = _named(frame)
        if module.startswith("keras.") and function in ("fit", "evaluate", "predict"):
            iterator = stored(local_variables(frame).get("epoch_iterator"))
            return stored(iterator.get("data_adapter")).get("_dataset")
        if feeder_of(module, frame.f_code):
            return stored(local_variables(frame).get("self")).get("_dataset")
    return None


def _about_feeder(kind: str, frames: Frames, mounts: SlowMounts) -> Answer | None:
    feeder, sources = None, []
    if kind == "tf.data" and (dataset := _users_dataset(frames)) is not None:
        return Answer(feeder=pipelines.tf_data_feeder(dataset, is_library))
    for frame in frames:
        code = frame.f_code
        known = feeder_of(module_of(code), code)
        if known and known.kind == "DataLoader":
            sources.append(iterator := local_variables(frame).get("self"))
            feeder = feeders.loader_feeder(iterator)
        elif (
            module_of(code).startswith("keras.") and (adapter := _keras_adapter(frame)) is not None
        ):
            sources.append(adapter)
            feeder = feeders.keras_feeder(adapter)
        elif mounts and not is_library(code):
            sources += local_variables(frame).values()
    if not frames or (kind == "DataLoader" and feeder is None):
        return None
    feeder = None if kind == "tf.data" else feeder
    if not mounts:
        return Answer(feeder=feeder)
    sources += map(feeders.dataset_of, list(sources))
    values = [*sources, *(value for source in sources for value in stored(source).values())]
    return Answer(feeder=feeder, mount=mounts.being_read(values))


def _keras_adapter(frame: types.FrameType) -> object:
    """It reads the first batches itself. Later it runs on another thread, whose frames are not
    ours to read, and is found through the iterator."""
    variables = local_variables(frame)
    candidates = variables.get("self"), stored(variables.get("epoch_iterator")).get("data_adapter")
    return next((adapter for adapter in candidates if "py_dataset" in stored(adapter)), None)


def _framework_on_line(frame: types.FrameType, source: str) -> str | None:
    if _NO_WORK.search(source):
        return None
    variables = visible_variables(frame)
    found = set()
    for name in re.findall(r"(?<![\w.])[^\W\d]\w*", source)[:_MOST_NAMES]:
        value = variables.get(name)
        if issubclass(type(value), types.ModuleType):
            found.add(str(stored(value).get("__name__")).partition(".")[0])
        else:
            found.update(base.partition(".")[0] for base in objects.ancestry(type(value)))
    if found & {"numpy", "pandas"}:
        return None
    return next(filter(None, map(framework_of, sorted(found))), None)
