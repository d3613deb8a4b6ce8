"""Which cell made a variable, and which variables a cell can be using. Both from source alone."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Sequence
from typing import Protocol

from accel_magic.diagnose.source import parse_cell
from accel_magic.model.holders import Holder

_IN_FUNCTION = re.compile(r"^(?:[ \t]|def |async def |.*\blambda\b).*", re.M)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
_MOST_NAMES = 40
_MOST_PARSED = 60
_MOST_SEARCHED = 2000


class PastCell(Protocol):
    execution_count: int | None
    source: str
    failed: bool


def with_cells(holders: Sequence[Holder], entries: Sequence[PastCell]) -> list[Holder]:
    wanted = {h.name for h in holders[:_MOST_NAMES] if h.kind == "variable" and not h.function}
    cells: dict[str, int | None] = {}
    parsed = 0
    for entry in reversed(entries):
        if not wanted or parsed == _MOST_PARSED:
            break
        if any(name in entry.source for name in wanted):
            parsed += 1
            for name in wanted & _bound(entry.source):
                # A failed cell may not have got as far as the assignment.
                cells[name] = None if entry.failed else entry.execution_count
                wanted.remove(name)
    return [h if h.function else h._replace(cell=cells.get(h.name)) for h in holders]


@functools.lru_cache(4 * _MOST_PARSED)
def _bound(source: str) -> set[str]:
    pending: list[ast.AST] = list(filter(None, [parse_cell(source)]))
    names = set()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, (*_SCOPES, ast.AugAssign)):
            pending += ast.iter_child_nodes(node)
    return names


def names_used(source: str, earlier_sources: Sequence[str]) -> frozenset[str]:
    """Generously: any word of the cell's, and any that may stand in a function of the user's."""
    texts = [source]
    for earlier in earlier_sources[-_MOST_SEARCHED:]:
        if "def " in earlier or "lambda" in earlier:
            texts += _IN_FUNCTION.findall(earlier)
    return frozenset(re.findall(r"\w+", " ".join(texts)))
