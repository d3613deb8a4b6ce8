"""Finds the name and the cell that set a batch size."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from accel_magic.model.cells import cell_label
from accel_magic.model.workload import Setting
from accel_magic.program.origins import parsed_cell
from accel_magic.program.workload.failed_frames import FailedFrames

_MOST_PARSED = 40
_BY_POSITION = {"DataLoader": 1, "batch": 0}  # the calls that take it without its keyword


def find_setting(
    failed: FailedFrames, keyword: str, value: int, owner: str | None = None
) -> Setting | None:
    """The latest argument of that keyword and value, and first one in `owner`'s own assignment."""
    found = []
    for cell, tree in _cells(failed.cells, keyword, *_BY_POSITION):
        for target, argument in _arguments(tree, keyword):
            known = _integer(failed, argument)
            if known == value or (known is None and owner and target == owner):
                found.append((target != owner, cell, target, argument))
    if not found:
        return None
    _, cell, target, argument = min(found, key=lambda entry: entry[0])
    return setting_from(failed, argument, keyword, value, cell, target)


def setting_from(
    failed: FailedFrames,
    argument: ast.expr,
    keyword: str,
    value: int,
    cell: str | None = None,
    owner: str | None = None,
) -> Setting:
    """Follows an argument to the variable that it stands for, where one of the cells sets that."""
    if isinstance(argument, ast.Name | ast.Attribute | ast.Subscript) and failed.own:
        name = ast.unparse(argument)
        is_global = failed.own[0].value(argument) == value
        if is_global and (set_in := _cell_setting(failed.cells, argument)):
            return Setting(name, value, True, set_in, owner if set_in != cell else None, cell)
    return Setting(keyword, value, False, cell, owner)


def _integer(failed: FailedFrames, node: ast.expr) -> int | None:
    values = (frame.value(node) for frame in failed.own)
    return next((value for value in values if type(value) is int), None)


def _cells(cells: Sequence[str], *words: str) -> Iterator[tuple[str, ast.AST]]:
    """Those that have one of the words, the latest first."""
    numbers = [n for n, source in enumerate(cells) if any(word in source for word in words)]
    for number in reversed(numbers[-_MOST_PARSED:]):
        if tree := parsed_cell(cells[number]):
            yield cell_label(number), tree


def _arguments(tree: ast.AST, keyword: str) -> Iterator[tuple[str | None, ast.expr]]:
    """Each with the name that its call is assigned to."""
    targets = {
        id(part): ast.unparse(node.targets[0])
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        for part in ast.walk(node.value)
    }
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        given = [entry.value for entry in call.keywords if entry.arg == keyword]
        place = _BY_POSITION.get(ast.unparse(call.func).rpartition(".")[2])
        if keyword == "batch_size" and place is not None:
            given += call.args[place : place + 1]
        yield from ((targets.get(id(call)), argument) for argument in given)


def _cell_setting(cells: Sequence[str], variable: ast.expr) -> str | None:
    """The latest cell that assigns it: as a name, a class's attribute, a keyword or a key."""
    last = ast.unparse(variable.slice).strip("'") if isinstance(variable, ast.Subscript) else None
    last = last or ast.unparse(variable).rpartition(".")[2]
    root = next(node.id for node in ast.walk(variable) if isinstance(node, ast.Name))
    for cell, tree in _cells(cells, last, root):
        for node in ast.walk(tree):
            assigns = isinstance(getattr(node, "ctx", None), ast.Store)
            if assigns and ast.unparse(node) in (root, ast.unparse(variable)):
                return cell
            if isinstance(node, ast.ClassDef) and node.name == root:
                return cell
    return None
