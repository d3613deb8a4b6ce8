"""Follows a value back through the user's source, to the place where it was given."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accel_magic.diagnose.names import FUNCTIONS, binds, called, calls_in, root_of
from accel_magic.diagnose.source import parse_cell

_MOST_PARSED = 40
_MOST_STEPS = 6


class Found(NamedTuple):
    """An expression in a cell, and the top-level statement that holds it."""

    cell: int
    statement: ast.stmt
    node: ast.expr
    keyword: str
    is_derived: bool = False  # put together from several, and in no cell as it stands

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


def trace(cells: Sequence[str], argument: Found) -> list[Found]:
    """Follows a value back through parameters, local variables and attributes of `self`."""
    steps = [argument]
    while len(steps) < _MOST_STEPS and (earlier := _source_of(cells, steps[-1])):
        steps.append(earlier)
    return steps


def _source_of(cells: Sequence[str], found: Found) -> Found | None:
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
    cells: Sequence[str], found: Found, name: str, function: ast.stmt, parameter: str
) -> Found | None:
    """What the latest call gave a parameter, or else its default."""
    if not isinstance(function, FUNCTIONS):
        return None
    spec = function.args
    positional = [a.arg for a in (*spec.posonlyargs, *spec.args) if a.arg != "self"]
    defaults = dict(zip(positional[::-1], spec.defaults[::-1], strict=False))
    defaults |= {a.arg: d for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
    for number, statement in statements(cells, name):
        for call in (call for call in calls_in(statement) if called(call) == name):
            given = dict(zip(positional, call.args, strict=False))
            given |= {entry.arg: entry.value for entry in call.keywords if entry.arg}
            if parameter in given:
                return Found(number, statement, given[parameter], parameter)
            default = defaults.get(parameter)
            return found._replace(node=default, keyword=parameter) if default else None
    return None


def _with_root(found: Found, root: str, source: Found) -> Found | None:
    """`config.size`, once `config` is known to be `CFG`, is `CFG.size`."""
    rest = ast.unparse(found.node).removeprefix(root)
    if not rest:
        return source
    if root_of(source.node) is None:
        return None
    whole = ast.parse(ast.unparse(source.node) + rest, mode="eval").body
    # It takes the place of its root in a copy of the statement, so that its scopes are found.
    memo = {id(source.node): ast.copy_location(whole, source.node)}
    return source._replace(
        statement=copy.deepcopy(source.statement, memo), node=whole, is_derived=True
    )


def statements(cells: Sequence[str], *words: str) -> Iterator[tuple[int, ast.stmt]]:
    """Of the cells that have one of the words, the latest cell first."""
    numbers = [n for n, source in enumerate(cells) if any(word in source for word in words)]
    for number in reversed(numbers[-_MOST_PARSED:]):
        tree = parse_cell(cells[number])
        yield from ((number, statement) for statement in (tree.body if tree else ()))


def field_given(cells: Sequence[str], found: Found) -> Found | None:
    """Where a frozen configuration's field got its value: a keyword, or the class's default."""
    root, field = root_of(found.node) or "", getattr(found.node, "attr", "")
    makers = ((n, s) for n, s in statements(cells, root) if root in binds(s) and calls_in(s))
    for number, maker in itertools.islice(makers, 1):
        call = calls_in(maker)[0]
        for entry in (entry for entry in call.keywords if entry.arg == field):
            return Found(number, maker, entry.value, field)
        for cell, owner in statements(cells, called(call)):
            for line in owner.body if isinstance(owner, ast.ClassDef) else ():
                is_field = isinstance(line, ast.AnnAssign) and binds(line) == {field}
                if (
                    is_field
                    and called(call) in binds(owner)
                    and (default := getattr(line, "value", None))
                ):
                    return Found(cell, owner, default, field)
    return None
