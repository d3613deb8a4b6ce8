"""Finds where the user's cells set the number of workers or a batch size, by their source."""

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
# Other libraries have a `Pool` too. Without its size, one of these starts a worker for each core.
_OTHER_ARGUMENTS = {
    "Pool": {"initializer", "initargs", "maxtasksperchild"},
    "ProcessPoolExecutor": {"initializer", "initargs", "max_tasks_per_child", "mp_context"},
}
_BATCH = re.compile(r"(?:\w+[._])?(?:batch_?size|bs)", re.I)
_BATCH_FLAG = re.compile(
    r"(?<!\S)(--(?:(?:per[-_]device[-_])?train[-_])?(?:batch[-_]?size|batch|bs))(?:=| +)(\S+)"
)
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


def find_batch(cells: Sequence[str]) -> Setting | None:
    """The only batch size in what the last cell uses, unless gradients are accumulated too."""
    if cells and (flags := _BATCH_FLAG.findall(cells[-1])):
        (flag, size), *others = flags
        is_plain = size.isdecimal() and int(size) and not others and "accum" not in cells[-1]
        return Setting(flag, int(size), cell=cell_label(len(cells) - 1)) if is_plain else None
    used = list(used_statements(cells))
    found: dict[object, Setting] = {}
    for cell, statement in used:
        owner, owner_cell = _owner(statement, cell, cells)
        for node in ast.walk(statement):
            match node:
                case ast.keyword(str(name)) if "accumulat" in name:
                    return None
                case ast.keyword(str(name), given) if _BATCH.fullmatch(name):
                    is_variable = False
                case ast.Assign([ast.Name(name)], given) if _BATCH.fullmatch(name):
                    if node is statement:  # it counts where it is read
                        continue
                    is_variable = True
                case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                    name = ast.unparse(node)
                    if _BATCH.fullmatch(name) and (variable := _variable(node, used)):
                        place, size = variable
                        found[name] = Setting(name, size, True, place, owner, owner_cell)
                    continue
                case _:
                    continue
            if is_variable or not root_of(given):
                value = _integer(given) or 0
                found[node] = Setting(name, value, is_variable, cell_label(cell), owner, owner_cell)
    only, *rivals = found.values() or [None]
    return only if only and only.value > 0 and not rivals else None


def _owner(statement: ast.stmt, cell: int, cells: Sequence[str]) -> tuple[str | None, str | None]:
    """What the statement makes, and its cell unless that is the last."""
    owner = next(iter(binds(statement)), None) if isinstance(statement, ast.Assign) else None
    return owner, cell_label(cell) if cell < len(cells) - 1 else None


def _settings(cells: Sequence[str], role: Role) -> Iterator[Setting]:
    used = list(used_statements(cells))
    for cell, statement in used:
        owner, owner_cell = _owner(statement, cell, cells)
        for call in filter(is_bare_pool, calls_in(statement)) if role == "pool" else ():
            pool, site = called(call), Site(cell, call.lineno, call.col_offset)
            size = Setting(_FIRST_ARGUMENT[pool], 0, False, cell_label(cell), owner, owner_cell)
            yield size._replace(site=site, omitted_by=pool)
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


def used_statements(cells: Sequence[str]) -> Iterator[tuple[int, ast.stmt]]:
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


def is_bare_pool(call: ast.Call) -> bool:
    others = _OTHER_ARGUMENTS.get(called(call))
    return others is not None and not call.args and all(k.arg in others for k in call.keywords)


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
