"""Finds where the user's cells set the number of workers, from their source alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from accel_magic.diagnose.names import alters, binds, called, calls_in, reads, root_of
from accel_magic.diagnose.source import parse_cell
from accel_magic.model.cells import cell_label
from accel_magic.model.children import Role
from accel_magic.model.workload import Setting, Site

_KEYWORDS: dict[Role, tuple[str, ...]] = {
    "loader": ("num_workers", "dataloader_num_workers"),
    "pool": ("n_jobs", "max_workers", "processes", "num_proc"),
    "rank": ("num_processes", "nprocs", "devices"),
}
_FIRST_ARGUMENT = {"Parallel": "n_jobs", "Pool": "processes", "ProcessPoolExecutor": "max_workers"}
_FLAG = re.compile(r"(--(?:nproc[-_]per[-_]node|num[-_]processes))[ =](\d{1,4})\b")
_MOST_CELLS = 100


def find_setting(cells: Sequence[str], role: Role, number: int) -> Setting | None:
    """`cells` are by number, and end with the one that had `number` such workers.

    Where several arguments could be meant, it has no site, so that no retry changes the wrong one.
    """
    if role == "rank" and cells and (flag := _FLAG.search(cells[-1])):
        return Setting(flag[1], int(flag[2]), cell=cell_label(len(cells) - 1))
    found = [setting for setting in _settings(cells, role) if setting.value != 1]
    likely = (
        [setting for setting in found if setting.value == number]
        or [setting for setting in found if setting.value <= 0]
        or found
    )
    if not likely:
        return None
    rivals = {setting.name if setting.is_variable else setting.site for setting in likely}
    return likely[0] if len(rivals) == 1 else likely[0]._replace(site=None, owner=None)


def _settings(cells: Sequence[str], role: Role) -> Iterator[Setting]:
    used = list(_used_statements(cells))
    for cell, statement in used:
        owner = next(iter(binds(statement)), None) if isinstance(statement, ast.Assign) else None
        owner_cell = cell_label(cell) if cell < len(cells) - 1 else None
        for keyword, node in _arguments(statement, role):
            site = Site(cell, node.lineno, node.col_offset)
            value = _integer(node)
            if value == 0:  # no workers at all
                continue
            if variable := _variable(node, used):
                yield Setting(
                    ast.unparse(node), variable[1], True, variable[0], owner, owner_cell, site
                )
            else:
                yield Setting(keyword, value or 0, False, cell_label(cell), owner, owner_cell, site)


def _used_statements(cells: Sequence[str]) -> Iterator[tuple[int, ast.stmt]]:
    """The last cell's, and the earlier ones that made what it reads. The latest first."""
    wanted: set[str] = set()
    last = len(cells) - 1
    for cell in range(last, max(-1, last - _MOST_CELLS), -1):
        if cell < last and not any(name in cells[cell] for name in wanted):
            continue
        tree = parse_cell(cells[cell])
        for statement in reversed(tree.body if tree else ()):
            if cell == last or wanted & (binds(statement) | alters(statement)):
                wanted = (wanted - binds(statement)) | reads(statement)
                yield cell, statement


def _arguments(statement: ast.stmt, role: Role) -> Iterator[tuple[str, ast.expr]]:
    for call in calls_in(statement):
        if called(call).startswith("Thread"):
            continue
        yield from ((k.arg, k.value) for k in call.keywords if k.arg and k.arg in _KEYWORDS[role])
        if role == "pool" and call.args and called(call) in _FIRST_ARGUMENT:
            yield _FIRST_ARGUMENT[called(call)], call.args[0]


def _variable(node: ast.expr, used: Sequence[tuple[int, ast.stmt]]) -> tuple[str, int] | None:
    """The cell that gives it a plain number, and that number."""
    root, name = root_of(node), ast.unparse(node)
    for cell, statement in used if root else ():
        if root not in binds(statement) | alters(statement):
            continue
        is_field = isinstance(statement, ast.ClassDef)
        for line in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            match line:
                case ast.Assign([target], given) | ast.AnnAssign(target, value=ast.expr() as given):
                    if f"{root}." * is_field + ast.unparse(target) == name:
                        value = _integer(given)
                        return (cell_label(cell), value) if value else None
        if root in binds(statement):
            break
    return None


def _integer(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
            return -value
    return None
