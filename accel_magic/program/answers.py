"""Reads from the cell's variables what its stack leaves open. Only on the cell's own thread."""

from __future__ import annotations

import re
import types

from accel_magic.frameworks import feeders, objects
from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.stack_signs import feeder_of, framework_of
from accel_magic.probes.mounts import SlowMounts
from accel_magic.program.activity import Answer, Question
from accel_magic.program.frames import Frames, local_variables, visible_variables
from accel_magic.program.stacks import is_library, module_of

_NO_WORK = re.compile(r"\b(?:sleep|input)\(|\.numpy\(\)\.")
_MOST_NAMES = 12


def answer(question: Question, source: str, frames: Frames, mounts: SlowMounts) -> Answer | None:
    """`source` is the line in question. None if the cell has moved on from what was asked."""
    code, number = question.call
    depth = next((n for n in reversed(range(len(frames))) if frames[n].f_code is code), None)
    if depth is None:
        return None
    if question.feeder_kind is None:
        return Answer(_framework_on_line(frames[depth], source.partition("#")[0]))
    if frames[depth].f_lineno != number:
        return None
    return _about_feeder(question.feeder_kind, frames[depth + 1 :], mounts)


def _about_feeder(kind: str, frames: Frames, mounts: SlowMounts) -> Answer | None:
    feeder, sources = None, []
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
