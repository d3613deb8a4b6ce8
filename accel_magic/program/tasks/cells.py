"""Finds, in the cells' source, a task's function and the calls that set a Dask job up."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Sequence

from accel_magic.diagnose.source import lines_in, parse_cell
from accel_magic.model.cells import cell_label
from accel_magic.model.tasks import WrittenCall
from accel_magic.model.timeline import Line

_MOST_PARSED = 60
_MOST_NAMES = 40
_SPLITTING = {"chunks", "npartitions", "blocksize"}
_READ_IN_BLOCKS = {"read_csv", "read_table", "read_fwf"}


def defining(function: str, sources: Sequence[str]) -> int | None:
    """The last cell that defines it."""
    found = (
        count
        for count, node in _nodes(function, sources)
        if isinstance(node, ast.FunctionDef) and node.name == function
    )
    return next(found, None)


def line_of(function: str, number: int, sources: Sequence[str]) -> Line | None:
    """That line of the last function of that name which has one. A lambda must be the only one."""
    is_lambda, found = function == "<lambda>", []
    for count, node in _nodes("lambda" if is_lambda else function, sources):
        if not isinstance(node, ast.Lambda if is_lambda else ast.FunctionDef):
            continue
        lines = lines_in(sources[count].strip())
        typed = number + len(list(itertools.takewhile(lambda line: line[:2] == "%%", lines)))
        is_within = node.lineno <= typed <= (node.end_lineno or 0)
        if is_within and getattr(node, "name", function) == function:
            name = None if is_lambda else function
            found.append(Line(cell_label(count), typed, lines[typed - 1].strip(), name))
    if is_lambda and len({line.source for line in found}) > 1:
        return None
    return found[0] if found else None


def starting(client: str | None, cluster: str, sources: Sequence[str]) -> WrittenCall | None:
    """The call that started a local cluster: its own class's, or a `Client` with no address."""
    calls = behind(client, sources)[1] if client else []
    everywhere = (
        (count, node)
        for count, node in _nodes(f"Client|{cluster}", sources)
        if isinstance(node, ast.Call)
    )
    for count, call in itertools.chain(calls, everywhere):
        written = _written(count, call)
        has_address = call.args or "address" in written.keywords
        if written.function == cluster or (written.function == "Client" and not has_address):
            # An argument that has no name here may be one that we would add.
            is_plain = not call.args and all(keyword.arg for keyword in call.keywords)
            return written if is_plain else None
    return None


def splitting(calls: Sequence[tuple[int, ast.Call]]) -> WrittenCall | None:
    """The one call that sets the size of a collection's pieces."""
    found = [
        written
        for written in (_written(count, call) for count, call in calls)
        if not _SPLITTING.isdisjoint(written.keywords) or written.function in _READ_IN_BLOCKS
    ]
    return found[0] if len(found) == 1 else None


def resplitting(calls: Sequence[tuple[int, ast.Call]]) -> tuple[WrittenCall | None, bool]:
    """The last call that changes the pieces' size, and whether it asks for a whole axis."""
    for count, call in calls:
        if (written := _written(count, call)).function in ("rechunk", "repartition"):
            arguments = (*call.args, *(keyword.value for keyword in call.keywords))
            values = (node for argument in arguments for node in ast.walk(argument))
            return written, any(ast.unparse(value) == "-1" for value in values)
    return None, False


def behind(code: str, sources: Sequence[str]) -> tuple[list[str], list[tuple[int, ast.Call]]]:
    """The names that this code leads back to through assignments, and the calls on the way."""
    last = len(sources) - 1
    tree = parse_cell(code)
    pending: list[tuple[int, int, ast.AST]] = [(last, 2**31, tree)] if tree else []
    seen: dict[tuple[str, int, int], None] = {}
    calls: dict[tuple[int, str], tuple[int, ast.Call]] = {}
    while pending and len(seen) < _MOST_NAMES:
        count, line, value = pending.pop(0)
        local = _bound_within(value)
        for node in ast.walk(value):
            if isinstance(node, ast.Name) and node.id in local:
                continue
            if isinstance(node, ast.Call):
                calls[count, ast.dump(node)] = count, node
            elif isinstance(node, ast.Name) and (node.id, count, line) not in seen:
                seen[node.id, count, line] = None
                pending += itertools.islice(_assigned(node.id, count, line, sources), 1)
    return list(dict.fromkeys(name for name, _, _ in seen)), list(calls.values())


def _bound_within(code: ast.AST) -> set[str]:
    """The parameters of its lambdas and the variables of its comprehensions."""
    nodes = list(ast.walk(code))
    targets = (
        n for loop in nodes if isinstance(loop, ast.comprehension) for n in ast.walk(loop.target)
    )
    return {node.arg for node in nodes if isinstance(node, ast.arg)} | {
        target.id for target in targets if isinstance(target, ast.Name)
    }


def _assigned(
    name: str, cell: int, line: int, sources: Sequence[str]
) -> Iterator[tuple[int, int, ast.AST]]:
    """The values that it was given before that line of that cell, the latest first."""
    for count, node in _nodes(name, sources[: cell + 1]):
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=target)], value=value)
                | ast.withitem(optional_vars=ast.Name(id=target), context_expr=value)
            ) if target == name and (count, value.lineno) < (cell, line):
                yield count, value.lineno, value


def _nodes(word: str, sources: Sequence[str]) -> Iterator[tuple[int, ast.AST]]:
    """Of the cells that have that word, the latest first."""
    pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, word.split('|')))})\b")
    counts = (count for count in reversed(range(len(sources))) if pattern.search(sources[count]))
    for count in itertools.islice(counts, _MOST_PARSED):
        nodes = ast.walk(tree) if (tree := parse_cell(sources[count])) else ()
        for node in sorted(nodes, key=lambda node: -getattr(node, "lineno", 0)):
            yield count, node


def _written(count: int, call: ast.Call) -> WrittenCall:
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    keywords = {k.arg: ast.unparse(k.value).replace("'", '"') for k in call.keywords if k.arg}
    return WrittenCall(cell_label(count), function, keywords)
