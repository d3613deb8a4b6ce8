"""Finds the user's lines that another process's traceback names."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from accel_magic.diagnose.children.tracebacks import SENT_BY_VALUE, Frame, users_frames
from accel_magic.diagnose.names import FUNCTIONS
from accel_magic.diagnose.source import lines_in, parse_cell
from accel_magic.diagnose.text import cleaned
from accel_magic.model.cells import cell_label
from accel_magic.model.diagnosis import Failure
from accel_magic.model.timeline import Line
from accel_magic.program.source import FindCellLine, located


def quoted_lines(
    failures: Iterable[Failure], find_cell_line: FindCellLine | None, cells: Sequence[str]
) -> dict[tuple[str, int], Line]:
    """By path and number. `cells` is the source of every cell so far."""
    texts = (
        text
        for failure in failures
        for text in (failure.text, failure.remote, *(end.traceback for end in failure.ranks))
    )
    frames = {f[:2]: f for text in texts if text for f in users_frames(cleaned(text)[1])}
    lines = {}
    for (path, number), frame in frames.items():
        if path == SENT_BY_VALUE:
            line = _in_definition(frame, cells)
        else:
            line = Line(*located(path, number, find_cell_line))
        # A script may have run in another folder, or have changed since.
        if line and line.source and line.source.startswith(frame.source[:100]):
            lines[path, number] = line
    return lines


def _in_definition(frame: Frame, cells: Sequence[str]) -> Line | None:
    """In the latest function of that name. Under a cell magic, lines are numbered otherwise."""
    for count in reversed(range(len(cells))):
        source = cells[count].strip()
        tree = parse_cell(source) if f"def {frame.function}" in source else None
        nodes = ast.walk(tree) if tree else ()
        if found := [n for n in nodes if isinstance(n, FUNCTIONS) and n.name == frame.function]:
            spans = any(n.lineno <= frame.number <= (n.end_lineno or 0) for n in found)
            if not spans or source.startswith("%%"):
                return None
            return Line(cell_label(count), frame.number, lines_in(source)[frame.number - 1].strip())
    return None
