"""The devices of the tensors and models that the failing lines use."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from types import FrameType

from accel_magic.frameworks import imported
from accel_magic.frameworks.kinds import stored
from accel_magic.model.diagnosis import Placement
from accel_magic.program.frames import visible_variables
from accel_magic.program.source import line_at, lines_of

_MOST_PLACEMENTS = 12
_MOST_ITEMS = 6
_NAME = re.compile(r"(?<![\w.])([^\W\d]\w*)(?:\.(\w+))?")
_LOOP = re.compile(r"\s*for (.+?) in ")
_ASSIGNMENT = re.compile(r"^[\w, ]+=(?!=)")


def placements(lines: Iterable[tuple[FrameType, int]]) -> tuple[Placement, ...]:
    """`lines` are the user's frames with their line numbers, the deepest first."""
    found: dict[tuple[str, int], Placement] = {}
    readers = [framework.placement for framework in imported() if framework.placement]
    for depth, (frame, number) in enumerate(lines):
        source = _ASSIGNMENT.sub("", line_at(frame.f_code.co_filename, number))
        for name, value in _named(frame, f"{source} {_rest_of_batch(frame, number, source)}"):
            if place := next(filter(None, (read(name, value, depth) for read in readers)), None):
                found[name, depth] = place
    return tuple(found.values())[:_MOST_PLACEMENTS]


def _rest_of_batch(frame: FrameType, number: int, source: str) -> str:
    """What a loop unpacks along with a name on the line: a stray input's labels are strays too."""
    for line in reversed(lines_of(frame.f_code.co_filename)[:number]):
        if loop := _LOOP.match(line):
            shared = set(re.findall(r"\w+", loop[1])) & set(re.findall(r"\w+", source))
            return loop[1] if shared else ""
    return ""


def _named(frame: FrameType, source: str) -> Iterator[tuple[str, object]]:
    variables = visible_variables(frame)
    for name, attribute in _NAME.findall(source):
        value = variables.get(name)
        member = _member(value, attribute) if attribute else None
        if member is not None:
            yield f"{name}.{attribute}", member
        elif type(value) is dict:
            keys = list(itertools.islice(value, _MOST_ITEMS))
            yield from ((f"{name}[{key!r}]", value[key]) for key in keys if type(key) is str)
        elif type(value) is list or type(value) is tuple:
            yield from ((f"{name}[{n}]", item) for n, item in enumerate(value[:_MOST_ITEMS]))
        elif name != "self":
            yield name, value


def _member(owner: object, attribute: str) -> object:
    """An attribute as it is stored, so that no property or `__getattr__` of the user's runs."""
    state = stored(owner)
    for store in (state, *(state.get(key) for key in ("_parameters", "_buffers", "_modules"))):
        if isinstance(store, dict) and attribute in store:
            return store[attribute]
    return None
