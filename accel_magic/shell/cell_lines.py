"""Finds which cell, and which line as the user typed it, a line of compiled code belongs to."""

from __future__ import annotations

import linecache
from typing import Any

from accel_magic.model.cells import cell_label
from accel_magic.shell.cell_magic import header_lines


def find_cell_line(shell: Any, code: str, number: int) -> tuple[str, int, str] | None:
    """Matches by text: file names differ between IPython releases, ipykernel and Colab."""
    code = code.strip()
    if not code:
        return None
    typed_cells = shell.history_manager.input_hist_raw
    run_cells = shell.history_manager.input_hist_parsed
    for count in reversed(range(min(len(typed_cells), len(run_cells)))):
        typed = typed_cells[count].strip()
        if run_cells[count].strip() == code:
            offset = header_lines(typed)
        elif typed.startswith("%%") and typed.endswith(code):
            offset = typed.count("\n") - code.count("\n")
        else:
            continue
        lines = typed.splitlines()
        if number + offset <= len(lines):
            return cell_label(count), number + offset, lines[number + offset - 1]
    return None


def restore_sources(shell: Any) -> None:
    """`linecache` forgets every cell when it meets a MemoryError, as a traceback is drawn."""
    run_cells = shell.history_manager.input_hist_parsed
    names = getattr(shell.compile, "_filename_map", {})  # IPython 7 restores its own
    first_names = {count: name for name, count in reversed(names.items())}
    for count, name in first_names.items():
        if name not in linecache.cache and 0 < (count or 0) < len(run_cells):
            lines = [f"{line}\n" for line in run_cells[count].splitlines()]
            linecache.cache[name] = len(run_cells[count]), None, lines, name
