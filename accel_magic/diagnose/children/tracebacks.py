"""Reads the tracebacks that another process left as text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from accel_magic.model.diagnosis import Location
from accel_magic.model.timeline import Line

START = "Traceback (most recent call last)"
SENT_BY_VALUE = "<dynamic-code>"  # the file that joblib gives a function of a cell
CRASH = "Fatal Python error: "
# The stack of a crash has no comma before "in", no source, and the innermost call first.
_FRAME = re.compile(
    r'^( *)File "([^"\n]{1,500})", line (\d{1,9}),? in (\S+)[^\n]*(?:\n\1  (\S[^\n]{0,400}))?', re.M
)
_LIBRARY = re.compile(
    r"-packages[/\\]|^<(?!ipython-input|dynamic-code)|[/\\]lib(?:64)?[/\\]python\d|[/\\]Lib[/\\]|[/\\]bin/[\w-]+$"
)
_ERROR = re.compile(r"^[A-Za-z_][\w.]*(?::.*)?$", re.M)
_MOST_FRAMES = 400


class Frame(NamedTuple):
    path: str
    number: int
    function: str
    source: str


def users_frames(text: str) -> Iterator[Frame]:
    """In the order in which they are written."""
    for _, path, number, function, source in _FRAME.findall(text)[-_MOST_FRAMES:]:
        if not _LIBRARY.search(path):
            yield Frame(path, int(number), function, source.strip())


def users_location(text: str, lines: Mapping[tuple[str, int], Line]) -> Location | None:
    """The user's deepest line in one traceback, or in a crash. `lines` are the kernel's reading."""
    if START not in text and CRASH in text:
        current = text.partition("Current thread ")[2].partition("\n\n")[0]
        frames = list(users_frames(current))[:1]
    else:
        frames = list(users_frames(text))
    if not frames:
        return None
    path, number, function, source = frames[-1]
    line = lines.get((path, number), Line(path, number, source))
    if line.place == SENT_BY_VALUE:
        return None
    name = None if function.startswith("<") else function
    return Location(line.place, line.line_number, line.source, name)


def error_in(traceback: str) -> str:
    """The first line of the exception that ends it."""
    found = _ERROR.search(traceback.rpartition(START)[2].partition("\n")[2])
    return found[0] if found else ""
