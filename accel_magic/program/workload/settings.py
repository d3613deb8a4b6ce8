"""Finds the name and the cell that set a batch size."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from accel_magic.diagnose.names import binds, called, calls_in, root_of
from accel_magic.frameworks.kinds import name_of, stored
from accel_magic.model.cells import cell_label
from accel_magic.model.workload import Setting, Site
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.tracing import Found, field_given, statements, trace
from accel_magic.program.workload.values import attribute

_BY_POSITION = {"DataLoader": 1, "batch": 0}  # the calls that take it without its keyword


def find_setting(
    failed: FailedFrames, keyword: str, value: int, owner: str | None = None
) -> Setting | None:
    """The latest argument of that keyword and value, and first one that `owner` was made with."""
    ranked = []
    for argument in _arguments(failed.cells, keyword):
        steps = trace(failed.cells, argument)
        owned = [step for step in steps if owner in step.owners]
        known = _integer(failed, steps[-1].node)
        if known == value or (known is None and owned):
            made = owned[-1] if owned else steps[-1]
            name = owner if owned else next(iter(made.owners), None)
            setting = _setting(failed, steps[-1], value, name, made.cell)
            ranked.append((not owned, setting._replace(field=_field_read(argument))))
    if not ranked:
        return None
    unowned, best = min(ranked, key=lambda entry: entry[0])
    rivals = {s.name if s.is_variable else s.site for _, s in ranked if s.cell == best.cell}
    fields = (
        s.field
        for _, s in ranked
        if s.field and s._replace(field=None) == best._replace(field=None)
    )
    return (
        None if owner and unowned and len(rivals) > 1 else best._replace(field=next(fields, None))
    )


def setting_from(failed: FailedFrames, argument: ast.expr, keyword: str, value: int) -> Setting:
    """For an argument of one of the failing lines."""
    place = argument.lineno, argument.col_offset, ast.dump(argument)
    for number, statement in statements(failed.cells, ""):
        for node in (n for n in ast.walk(statement) if type(n) is type(argument)):
            # Under a cell magic, the lines that ran are numbered from its second.
            near = isinstance(node, ast.expr) and 0 <= node.lineno - place[0] <= 2
            if (
                near
                and isinstance(node, ast.expr)
                and (node.col_offset, ast.dump(node)) == place[1:]
            ):
                origin = trace(failed.cells, Found(number, statement, node, keyword))[-1]
                return _setting(failed, origin, value, None, origin.cell)
    return Setting(keyword, value)


def setting_in(failed: FailedFrames, owner: object, field: str, value: int) -> Setting | None:
    """For an attribute of an object of the user's own class."""
    name = name_of(type(owner))
    for number, statement in statements(failed.cells, name):
        uses = (n for n in ast.walk(statement) if isinstance(n, ast.Attribute) and n.attr == field)
        if name in binds(statement) and (use := next(uses, None)):
            origin = trace(failed.cells, Found(number, statement, use, field))[-1]
            if _integer(failed, origin.node) == value:
                return _setting(failed, origin, value, failed.name_of(owner), origin.cell)
    return None


def _setting(
    failed: FailedFrames, origin: Found, value: int, owner: str | None, made_in: int
) -> Setting:
    owner_cell = cell_label(made_in) if made_in < len(failed.cells) - 1 else None
    if root_of(origin.node) and failed.own[0].value(origin.node) == value:
        set_in = _cell_setting(failed.cells, origin.node)
        if set_in and _is_settable(failed, origin.node):
            return Setting(ast.unparse(origin.node), value, True, set_in, owner, owner_cell)
        origin = field_given(failed.cells, origin) or origin
    node = origin.node
    site = None if origin.is_derived else Site(origin.cell, node.lineno, node.col_offset)
    return Setting(origin.keyword, value, False, cell_label(origin.cell), owner, owner_cell, site)


def _field_read(argument: Found) -> str | None:
    """Unless the constructor reads it, a new value there is used from then on."""
    in_method = argument.scopes and argument.scopes[-1].name != "__init__"
    root, _, field = ast.unparse(argument.node).partition(".")
    return field if in_method and root == "self" and root_of(argument.node) else None


def _is_settable(failed: FailedFrames, node: ast.expr) -> bool:
    top = failed.own[0]
    holder = top.value(node.value) if isinstance(node, ast.Attribute) else None
    frozen = getattr(attribute(holder, "__dataclass_params__"), "frozen", False)
    return not frozen and (holder is None or bool(stored(holder)) or isinstance(holder, type))


def _integer(failed: FailedFrames, node: ast.expr) -> int | None:
    values = (frame.value(node) for frame in failed.own)
    return next((value for value in values if type(value) is int), None)


def _arguments(cells: Sequence[str], keyword: str) -> Iterator[Found]:
    for number, statement in statements(cells, keyword, *_BY_POSITION):
        for call in calls_in(statement):
            given = [entry.value for entry in call.keywords if entry.arg == keyword]
            place = _BY_POSITION.get(called(call))
            if keyword == "batch_size" and place is not None:
                given += call.args[place : place + 1]
            yield from (Found(number, statement, argument, keyword) for argument in given)


def _cell_setting(cells: Sequence[str], variable: ast.expr) -> str | None:
    """The latest cell that assigns it, or the configuration that it belongs to."""
    root, whole = root_of(variable) or "", ast.unparse(variable)
    for number, statement in statements(cells, root):
        targets = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", 0), ast.Store))
        if root in binds(statement) or (root != whole and whole in map(ast.unparse, targets)):
            return cell_label(number)
    return None
