"""Finds the name and the cell that set a batch size."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accel_magic.diagnose.names import FUNCTIONS, binds, called, calls_in, root_of
from accel_magic.diagnose.source import parse_cell
from accel_magic.frameworks.kinds import stored
from accel_magic.model.cells import cell_label
from accel_magic.model.workload import Setting, Site
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.values import attribute

_MOST_PARSED = 40
_MOST_STEPS = 6
_BY_POSITION = {"DataLoader": 1, "batch": 0}  # the calls that take it without its keyword


class _Found(NamedTuple):
    """An expression in a cell, and the top-level statement that holds it."""

    cell: int
    statement: ast.stmt
    node: ast.expr
    keyword: str

    @property
    def scopes(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
        """The outermost first."""
        scopes = (n for n in ast.walk(self.statement) if isinstance(n, (*FUNCTIONS, ast.ClassDef)))
        return [scope for scope in scopes if any(n is self.node for n in ast.walk(scope))]

    @property
    def owners(self) -> list[str]:
        """The names that its call is assigned to."""
        assignments = (n for n in ast.walk(self.statement) if isinstance(n, ast.Assign))
        around = (a for a in assignments if any(n is self.node for n in ast.walk(a.value)))
        return sorted(name for assignment in around for name in binds(assignment))


def find_setting(
    failed: FailedFrames, keyword: str, value: int, owner: str | None = None
) -> Setting | None:
    """The latest argument of that keyword and value, and first one that `owner` was made with."""
    ranked = []
    for argument in _arguments(failed.cells, keyword):
        steps = _trace(failed, argument)
        owned = [step for step in steps if owner in step.owners]
        known = _integer(failed, steps[-1].node)
        if known == value or (known is None and owned):
            made = owned[-1] if owned else steps[-1]
            name = owner if owned else next(iter(made.owners), None)
            ranked.append((not owned, _setting(failed, steps[-1], value, name, made.cell)))
    if not ranked:
        return None
    unowned, best = min(ranked, key=lambda entry: entry[0])
    rivals = {s.name if s.is_variable else s.site for _, s in ranked if s.cell == best.cell}
    return None if owner and unowned and len(rivals) > 1 else best


def setting_from(failed: FailedFrames, argument: ast.expr, keyword: str, value: int) -> Setting:
    """For an argument of one of the failing lines."""
    place = argument.lineno, argument.col_offset, ast.dump(argument)
    for number, statement in _statements(failed.cells, ""):
        for node in (n for n in ast.walk(statement) if type(n) is type(argument)):
            # Under a cell magic, the lines that ran are numbered from its second.
            near = isinstance(node, ast.expr) and 0 <= node.lineno - place[0] <= 2
            if (
                near
                and isinstance(node, ast.expr)
                and (node.col_offset, ast.dump(node)) == place[1:]
            ):
                origin = _trace(failed, _Found(number, statement, node, keyword))[-1]
                return _setting(failed, origin, value, None, origin.cell)
    return Setting(keyword, value)


def _setting(
    failed: FailedFrames, origin: _Found, value: int, owner: str | None, made_in: int
) -> Setting:
    node, owner_cell = origin.node, cell_label(made_in)
    if _is_settable(failed, origin, value) and (set_in := _cell_setting(failed.cells, node)):
        owner = owner if set_in != owner_cell else None
        return Setting(ast.unparse(node), value, True, set_in, owner, owner_cell)
    site = Site(origin.cell, node.lineno, node.col_offset)
    return Setting(origin.keyword, value, False, cell_label(origin.cell), owner, site=site)


def _is_settable(failed: FailedFrames, origin: _Found, value: int) -> bool:
    """Whether it is a top-level variable, or a field of one that takes a new value."""
    node, top = origin.node, failed.own[0]
    if root_of(node) is None or top.value(node) != value:
        return False
    holder = top.value(node.value) if isinstance(node, ast.Attribute) else None
    frozen = getattr(attribute(holder, "__dataclass_params__"), "frozen", False)
    return not frozen and (holder is None or bool(stored(holder)) or isinstance(holder, type))


def _integer(failed: FailedFrames, node: ast.expr) -> int | None:
    values = (frame.value(node) for frame in failed.own)
    return next((value for value in values if type(value) is int), None)


def _trace(failed: FailedFrames, argument: _Found) -> list[_Found]:
    """Follows a value back through parameters, local variables and attributes of `self`."""
    steps = [argument]
    while len(steps) < _MOST_STEPS and (earlier := _source_of(failed.cells, steps[-1])):
        steps.append(earlier)
    return steps


def _source_of(cells: Sequence[str], found: _Found) -> _Found | None:
    node, scopes = found.node, found.scopes
    function = scopes[-1] if scopes and isinstance(scopes[-1], FUNCTIONS) else None
    owner = next((scope for scope in scopes if isinstance(scope, ast.ClassDef)), None)
    root = root_of(node)
    if function is None or root is None:
        return None
    if root == "self" and owner:
        path = ast.unparse(node).split(".")
        name = ".".join(path[:2])
        if path[1:2] == ["hparams"] and path[2:]:  # Lightning keeps its arguments there
            maker = next((m for m in owner.body if getattr(m, "name", "") == "__init__"), owner)
            return _passed(cells, found, owner.name, maker, path[2])
        value = _assigned(owner, name)
        return (
            _with_root(found, name, found._replace(node=value, keyword=path[1])) if value else None
        )
    if value := _assigned(function, root):
        return _with_root(found, root, found._replace(node=value, keyword=root))
    name = owner.name if owner and function.name == "__init__" else function.name
    passed = _passed(cells, found, name, function, root)
    return passed and _with_root(found, root, passed)


def _assigned(scope: ast.AST, name: str) -> ast.expr | None:
    for node in (node for node in ast.walk(scope) if isinstance(node, ast.Assign)):
        pairs = [(node.targets[0], node.value)]
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
            pairs = list(zip(node.targets[0].elts, node.value.elts, strict=False))
        if values := [value for target, value in pairs if ast.unparse(target) == name]:
            return values[0]
    return None


def _passed(
    cells: Sequence[str], found: _Found, name: str, function: ast.stmt, parameter: str
) -> _Found | None:
    """What the latest call gave a parameter, or else its default."""
    if not isinstance(function, FUNCTIONS):
        return None
    spec = function.args
    positional = [a.arg for a in (*spec.posonlyargs, *spec.args) if a.arg != "self"]
    defaults = dict(zip(positional[::-1], spec.defaults[::-1], strict=False))
    defaults |= {a.arg: d for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
    for number, statement in _statements(cells, name):
        for call in (call for call in calls_in(statement) if called(call) == name):
            given = dict(zip(positional, call.args, strict=False))
            given |= {entry.arg: entry.value for entry in call.keywords if entry.arg}
            if parameter in given:
                return _Found(number, statement, given[parameter], parameter)
            default = defaults.get(parameter)
            return found._replace(node=default, keyword=parameter) if default else None
    return None


def _with_root(found: _Found, root: str, source: _Found) -> _Found | None:
    """`config.size`, once `config` is known to be `CFG`, is `CFG.size`."""
    rest = ast.unparse(found.node).removeprefix(root)
    if not rest:
        return source
    if root_of(source.node) is None:
        return None
    whole = ast.parse(ast.unparse(source.node) + rest, mode="eval").body
    # It takes the place of its root in a copy of the statement, so that its scopes are found.
    memo = {id(source.node): ast.copy_location(whole, source.node)}
    return source._replace(statement=copy.deepcopy(source.statement, memo), node=whole)


def _statements(cells: Sequence[str], *words: str) -> Iterator[tuple[int, ast.stmt]]:
    """Of the cells that have one of the words, the latest cell first."""
    numbers = [n for n, source in enumerate(cells) if any(word in source for word in words)]
    for number in reversed(numbers[-_MOST_PARSED:]):
        tree = parse_cell(cells[number])
        yield from ((number, statement) for statement in (tree.body if tree else ()))


def _arguments(cells: Sequence[str], keyword: str) -> Iterator[_Found]:
    for number, statement in _statements(cells, keyword, *_BY_POSITION):
        for call in calls_in(statement):
            given = [entry.value for entry in call.keywords if entry.arg == keyword]
            place = _BY_POSITION.get(called(call))
            if keyword == "batch_size" and place is not None:
                given += call.args[place : place + 1]
            yield from (_Found(number, statement, argument, keyword) for argument in given)


def _cell_setting(cells: Sequence[str], variable: ast.expr) -> str | None:
    """The latest cell that assigns it, or the configuration that it belongs to."""
    root, whole = root_of(variable) or "", ast.unparse(variable)
    for number, statement in _statements(cells, root):
        targets = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", 0), ast.Store))
        if root in binds(statement) or (root != whole and whole in map(ast.unparse, targets)):
            return cell_label(number)
    return None
