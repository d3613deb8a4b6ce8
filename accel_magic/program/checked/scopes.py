"""The code of a cell or a function, and what its names stand for at each point."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import NamedTuple

from accel_magic.diagnose.source import parse_quietly
from accel_magic.frameworks.kinds import stored
from accel_magic.program.source import lines_of
from accel_magic.program.workload.values import attribute

Key = int | str | None
Keys = tuple[Key, ...]  # the way into a value, as in `value[a][b]`
ROW = None  # the key for "each row in turn"

_NESTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_MOST_LINES = 1500  # a longer file takes too long to parse


class Binding(NamedTuple):
    """A statement that gives a name a value, or changes it."""

    statement: ast.AST
    end: tuple[int, int]
    value: ast.expr | None  # None where it cannot be followed
    keys: Keys = ()
    item: Key = None  # for `name["item"] = value`


class Argument(NamedTuple):
    node: ast.expr
    scope: Scope
    keys: Keys = ()


def start_of(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end_of(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


@dataclass(eq=False)
class Scope:
    tree: ast.AST
    variables: Mapping[str, object]
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    failed_at: ast.stmt | None = None  # in a failed frame, whose own variables are known too
    index: str | None = None  # the parameter of `__getitem__`

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Of every node, except in the functions and classes that are defined here."""
        found, pending = {}, [self.tree]
        while pending:
            parent = pending.pop()
            for node in ast.iter_child_nodes(parent):
                if not isinstance(node, _NESTED):
                    found[node] = parent
                    pending.append(node)
        return found

    def around(self, node: ast.AST) -> list[ast.AST]:
        """The node, and then all that it is a part of."""
        found = [node]
        while found[-1] in self.parents:
            found.append(self.parents[found[-1]])
        return found

    @functools.cached_property
    def bindings(self) -> dict[str, list[Binding]]:
        found: dict[str, list[Binding]] = {}
        for name, binding in (pair for node in self.parents for pair in _bindings(node)):
            found.setdefault(name, []).append(binding)
        return {name: sorted(each, key=lambda b: b.end) for name, each in found.items()}

    def before(self, name: str, node: ast.expr | ast.stmt) -> list[Binding]:
        return [b for b in self.bindings.get(name, ()) if b.end <= start_of(node)]

    def runs(self, node: ast.AST, given: ast.AST | None) -> bool | None:
        """Whether the conditions around `node` let it run when `given` does. None if unknown."""
        inside, shared = self.around(node), self.around(given) if given else []
        known = True
        for child, parent in itertools.pairwise(inside):
            if isinstance(parent, (ast.match_case, ast.ExceptHandler)) and parent not in shared:
                known = False
            if isinstance(parent, (ast.If, ast.IfExp)) and child is not parent.test:
                body, other = (
                    b if isinstance(b, list) else [b] for b in (parent.body, parent.orelse)
                )
                if any(part in shared for part in (body if child in body else other)):
                    continue
                if (truth := self._truth(parent.test)) is None:
                    known = False
                elif truth is not (child in body):
                    return False
        return known or None

    def _truth(self, test: ast.expr) -> bool | None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                truth = self._truth(operand)
                return None if truth is None else not truth
            case ast.Compare(left, [ast.Is() | ast.IsNot() as how], [ast.Constant(None)]):
                is_none = self._is_none(left)
                return None if is_none is None else is_none is isinstance(how, ast.Is)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as how], [ast.Constant(str(word))]):
                found = self.value(left)
                return (found == word) is isinstance(how, ast.Eq) if type(found) is str else None
        value = self.value(test)
        return value if type(value) is bool else False if self._is_none(test) else None

    def _is_none(self, node: ast.expr) -> bool | None:
        match node:
            case ast.Name(id=name) if name in self.arguments:
                return False  # if it is, there is nothing to read
            case ast.Attribute(owner, name) if name in (state := stored(self.value(owner))):
                return state[name] is None
        return None

    def value(self, node: ast.AST | None) -> object:
        """The object that a name or an attribute stood for at that point, if it still does."""
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return -number
            case ast.Attribute(value=owner, attr=name):
                found = self.value(owner)
                return None if found is None else attribute(found, name)
            case ast.Name(id=name):
                earlier = self.before(name, node)
                if self.failed_at:
                    unchanged = earlier == self.before(name, self.failed_at)
                    return self.variables.get(name) if unchanged else None
                if name in self.arguments and not earlier:
                    passed, caller, keys = self.arguments[name]
                    return None if keys else caller.value(passed)
                return None if name in self.bindings else self.variables.get(name)
        return None


def given(value: object, *keys: Key) -> Argument:
    """An argument that no code of the user's passes."""
    return Argument(
        ast.Name("given", lineno=0, col_offset=0), Scope(ast.Pass(), {"given": value}), keys
    )


def enter(
    function: object, positional: list[Argument], named: Mapping[str, Argument] | None = None
) -> Scope | None:
    """The scope that a call would have. A decorator's wrapper has none."""
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    lines = lines_of(code.co_filename)
    tree = _functions("".join(lines)).get(code.co_firstlineno) if len(lines) < _MOST_LINES else None
    if tree is None or tree.name != code.co_name or tree.args.vararg:
        return None
    hidden = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
    variables = {name: function.__globals__.get(name) for name in code.co_names} | hidden
    names = code.co_varnames[: code.co_argcount]
    arguments = dict(zip(names, positional, strict=False)) | dict(named or {})
    index = names[1] if code.co_name == "__getitem__" and len(names) == 2 else None
    return Scope(tree, variables, arguments, index=index)


def returned(scope: Scope | None) -> ast.expr | None:
    """What a function returns, unless that depends on a condition that we cannot tell."""
    if scope is None:
        return None
    exits = sorted((n for n in scope.parents if isinstance(n, ast.Return)), key=start_of)
    first = next((node for node in exits if scope.runs(node, None) is not False), None)
    return first.value if first and scope.runs(first, None) else None


@functools.lru_cache(8)
def _functions(source: str) -> dict[int, ast.FunctionDef]:
    nodes = ast.walk(parse_quietly(source) or ast.Pass())
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return {(f.decorator_list[0] if f.decorator_list else f).lineno: f for f in functions}


def _bindings(node: ast.AST) -> Iterator[tuple[str, Binding]]:
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _unpacked(target, Binding(node, _end_of(node), value))
        case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.NamedExpr(target, value):
            yield from _unpacked(target, Binding(node, _end_of(node), value))
        case ast.For(target=target, iter=rows):
            yield from _unpacked(target, Binding(node, _end_of(rows), rows, (ROW,)))
        case ast.AugAssign(target=target):
            yield from _unpacked(target, Binding(node, _end_of(node), None))
        case ast.withitem(optional_vars=ast.expr() as target):
            yield from _unpacked(target, Binding(node, _end_of(target), None))
        case ast.Call(ast.Attribute(target, method)) if method[-1] == "_" or method == "update":
            yield from _unpacked(target, Binding(node, _end_of(node), None))


def _unpacked(target: ast.expr, binding: Binding) -> Iterator[tuple[str, Binding]]:
    match target:
        case ast.Name(id=name):
            yield name, binding
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            if any(isinstance(part, ast.Starred) for part in parts):
                binding = binding._replace(value=None)
            for place, part in enumerate(parts):
                yield from _unpacked(part, binding._replace(keys=(*binding.keys, place)))
        case ast.Subscript(ast.Name(id=name), ast.Constant(str(item))):
            yield name, binding._replace(item=item)
        case ast.Subscript(value=owner) | ast.Starred(value=owner):
            yield from _unpacked(owner, binding._replace(value=None))
