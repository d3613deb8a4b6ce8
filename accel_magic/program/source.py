"""The text of the user's lines."""

from __future__ import annotations

import functools
import linecache
import os
from collections.abc import Callable

from accel_magic.devices.procfs import read_text
from accel_magic.model.timeline import Line
from accel_magic.program.stacks import Stack, is_library

# Given the text that was compiled, and a line number in it: (place, line number, source).
FindCellLine = Callable[[str, int], tuple[str, int, str] | None]

_LONGEST_LINE = 400
_TIMED = "<timed "  # %%time compiles its body under such a name, which has no text


def lines_of(path: str) -> list[str]:
    """A cell's or a file's lines. `linecache.getlines` would import, and run a module's loader."""
    cached = linecache.cache.get(path, ())
    if len(cached) == 4:
        return cached[2]
    try:
        return _read_lines(path, os.stat(path).st_mtime_ns)
    except (OSError, ValueError):
        return []


@functools.lru_cache(16)
def _read_lines(path: str, _modified: int) -> list[str]:
    return [f"{line}\n" for line in read_text(path).split("\n")]


def line_at(path: str, number: int) -> str:
    """With the lines of a call that goes on past its first."""
    source, *following = lines_of(path)[max(0, number - 1) : number + 8] or [""]
    source = source.strip()
    for line in following:
        if source.count("(") <= source.count(")"):
            break
        source += ("" if source.endswith("(") else " ") + line.strip()
    return source


def located(
    path: str, number: int, find_cell_line: FindCellLine | None, timed_body: str = ""
) -> tuple[str, int, str]:
    """The place, number and text of a line, as the user typed it."""
    text = timed_body if path.startswith(_TIMED) else "".join(lines_of(path))
    found = find_cell_line(text, number) if find_cell_line else None
    source = line_at(path, number)
    if found is None:
        return path, number, source[:_LONGEST_LINE]
    place, typed_number, typed = found[0], found[1], found[2].strip()
    return place, typed_number, (source if source.startswith(typed) else typed)[:_LONGEST_LINE]


def users_line(
    stack: Stack, find_cell_line: FindCellLine | None, timed_body: str = ""
) -> tuple[Line, int] | None:
    """The deepest line that is the user's own, and its depth.

    `timed_body` is the text that a `%%time` on this stack runs.
    """
    for depth, (code, number) in reversed(list(enumerate(stack))):
        if number and not is_library(code):
            function = None if code.co_name.startswith("<") else code.co_name
            body = timed_body if code.co_name == "<module>" else ""
            line = Line(*located(code.co_filename, number, find_cell_line, body), function)
            if line.source:
                return line, depth
    return None


def cells_line(stack: Stack, find_cell_line: FindCellLine | None, timed_body: str) -> Line | None:
    """The deepest of the user's lines that is in no function."""
    top_level = [call for call in stack if call[0].co_name == "<module>"]
    found = users_line(top_level, find_cell_line, timed_body)
    return found[0] if found else None
