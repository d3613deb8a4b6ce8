"""Loader workers that keep what they read, so that fewer of them would take as much."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from accel_magic.diagnose.children.settings import used_statements
from accel_magic.diagnose.names import called, calls_in, root_of
from accel_magic.model.cells import cell_label
from accel_magic.model.copies import Cache, Copies

_ADDING = ("append", "extend", "setdefault")
_REMOVING = ("pop", "popitem", "popleft", "clear")
_STEADY_S = 5.0  # a shorter climb may be the workers' first batches
_SAME = 1.5  # the factor within which two sizes agree


def find_cache(cells: Sequence[str]) -> Cache | None:
    """In a data set that the last cell uses: what `__getitem__` adds to, and nothing empties."""
    for cell, statement in used_statements(cells):
        if isinstance(statement, ast.ClassDef):
            for store, line in _stores(statement):
                if not _is_bounded(store, statement):
                    return Cache(statement.name, store, cell_label(cell), line)
    return None


def with_course(
    copies: Copies | None, bytes_per_s: float, seconds: float, earlier: Copies | None
) -> Copies | None:
    """Marks workers that climbed all through the cell, or reached what more of them had."""
    if copies is None or copies.role != "loader":
        return copies
    steady = seconds >= _STEADY_S and _agree(bytes_per_s * seconds, copies.total_bytes)
    again = (
        earlier is not None
        and earlier.role == "loader"
        and earlier.number > copies.number
        and _agree(earlier.total_bytes, copies.total_bytes)
    )
    return copies._replace(climbs=steady or again)


def stop_keeping(cache: Cache | None) -> str:
    if cache is None:
        return (
            "look in the data set for a list, a dict or a cache that keeps what it has read, and"
            " read each item anew: what is kept grows with the items read, however few the workers"
        )
    return (
        f"have `{cache.owner}` return each item without keeping it in `{cache.store}`"
        f" ({cache.cell}, line {cache.line}), and make the data set and its loader again: that"
        " grows with the items read, however few the workers"
    )


def _agree(one: float, other: float) -> bool:
    return one / _SAME <= other <= one * _SAME


def _stores(data_set: ast.ClassDef) -> Iterator[tuple[str, int]]:
    for method in data_set.body:
        if not (isinstance(method, ast.FunctionDef) and method.name == "__getitem__"):
            continue
        selves = [argument.arg for argument in method.args.args[:1]]
        for node in ast.walk(method):
            match node:
                case ast.Subscript(ast.Attribute() as store, ctx=ast.Store()):
                    pass
                case ast.Call(ast.Attribute(ast.Attribute() as store, name)) if name in _ADDING:
                    pass
                case _:
                    continue
            if root_of(store) in selves:
                yield ast.unparse(store), node.lineno


def _is_bounded(store: str, data_set: ast.ClassDef) -> bool:
    nodes = list(ast.walk(data_set))
    tests = [node for node in nodes if isinstance(node, ast.Compare)]
    return (
        any(ast.unparse(call) == f"len({store})" for call in calls_in(*tests))
        or any(isinstance(n, ast.Delete) and store in ast.unparse(n) for n in nodes)
        or any(
            called(call) in _REMOVING and ast.unparse(call.func).startswith(f"{store}.")
            for call in calls_in(data_set)
        )
    )
