"""Follows an expression back to the data that it comes from, through steps that change no value."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from accel_magic.program.checked.scopes import ROW, Argument, Binding, Keys, Scope

_MOVES = ("to", "cuda", "cpu", "pin_memory", "contiguous", "clone", "copy", "detach")
_CASTS = ("long", "int", "float", "type", "type_as", "astype", "item", "tolist", "to_numpy")
_RESHAPES = ("squeeze", "unsqueeze", "view", "reshape", "flatten", "ravel")
_METHODS = frozenset((*_MOVES, *_CASTS, *_RESHAPES))
_TENSORS = ("tensor", "as_tensor", "from_numpy", "LongTensor", "FloatTensor", "Variable")
_FUNCTIONS = frozenset(
    (*_TENSORS, "array", "asarray", "int", "float", "list", "tuple", "iter", "tqdm")
)
_ACCESSORS = ("iloc", "loc", "at", "iat", "values")


class Source(NamedTuple):
    value: object
    keys: Keys


def sources(node: ast.expr | None, scope: Scope, keys: Keys = ()) -> Iterator[Source]:
    """What holds the values of `node[keys]`: the furthest back first, since it has them all."""
    match node:
        case ast.Name(id=name):
            yield from _named(name, scope.before(name, node), node, scope, keys)
        case ast.Attribute(value=owner, attr=name) if scope.value(node) is None:
            yield from sources(owner, scope, keys if name in _ACCESSORS else (name, *keys))
        case ast.Subscript(value=owner, slice=index):
            if (steps := _steps(index, scope)) is not None:
                yield from sources(owner, scope, (*steps, *keys))
        case ast.Tuple(elts=parts) | ast.List(elts=parts) if keys and type(keys[0]) is int:
            if keys[0] < len(parts) and not any(isinstance(p, ast.Starred) for p in parts):
                yield from sources(parts[keys[0]], scope, keys[1:])
        case ast.Dict(keys=names, values=parts) if keys and all(names):
            for key, part in zip(names, parts, strict=True):
                if type(found := scope.value(key)) is str and found == keys[0]:
                    yield from sources(part, scope, keys[1:])
        case ast.DictComp() | ast.ListComp() | ast.GeneratorExp() if keys:
            yield from _each(node, scope, keys)
        case ast.Call():
            yield from _called(node, scope, keys)
    if (value := scope.value(node)) is not None:
        yield Source(value, keys)


def _named(
    name: str, earlier: list[Binding], use: ast.AST, scope: Scope, keys: Keys
) -> Iterator[Source]:
    for binding in reversed(earlier):
        if binding.item is not None and keys[:1] != (binding.item,):
            continue
        if runs := scope.runs(binding.statement, use):
            rest = keys if binding.item is None else keys[1:]
            yield from sources(binding.value, scope, (*binding.keys, *rest))
            return
        if runs is None and not _only_moves(name, binding):
            return
    if name in scope.arguments:
        passed, caller, first = scope.arguments[name]
        yield from sources(passed, caller, (*first, *keys))


def _only_moves(name: str, binding: Binding) -> bool:
    """As in `if cuda: y = y.cuda()`, where it does not matter whether that ran."""
    node = binding.value
    if isinstance(node, ast.Tuple) and len(binding.keys) == 1 and type(binding.keys[0]) is int:
        node = node.elts[binding.keys[0]] if binding.keys[0] < len(node.elts) else None
    node = _bare(node)
    return isinstance(node, ast.Name) and node.id == name


def _bare(node: ast.expr | None) -> ast.expr | None:
    while isinstance(node, ast.Call) and (inner := _converted(node)):
        node = inner
    return node


def _converted(call: ast.Call) -> ast.expr | None:
    """What the call gives another type, shape or device."""
    if "bool" in ast.unparse(ast.Tuple([*call.args[-1:], *(k.value for k in call.keywords)])):
        return None
    match call.func:
        case ast.Attribute(value=owner, attr=method) if method in _METHODS:
            return owner
        case ast.Attribute(attr=name) | ast.Name(id=name) if name in _FUNCTIONS and call.args:
            return call.args[0]
    return None


def _called(call: ast.Call, scope: Scope, keys: Keys) -> Iterator[Source]:
    match call, keys:
        case ast.Call(ast.Name("enumerate"), [rows, *_]), (None, 1, *rest):
            return sources(rows, scope, (ROW, *rest))
        case ast.Call(ast.Name("zip"), columns), (None, int(at), *rest) if at < len(columns):
            return sources(columns[at], scope, (ROW, *rest))
        case ast.Call(ast.Name("next"), [rows]), _:
            return sources(rows, scope, (ROW, *keys))
        case ast.Call(ast.Attribute(owner, "get" | "pop"), [ast.Constant(str(key)), *_]), _:
            return sources(owner, scope, (key, *keys))
    return sources(_converted(call), scope, keys)


def _steps(index: ast.expr, scope: Scope) -> Keys | None:
    """None for a mask or a part, which may leave the bad values out."""
    match index:
        case ast.Tuple(elts=[first, second]):
            row, column = _steps(first, scope), _steps(second, scope)
            return (*row, *column) if row == (ROW,) and column else None
        case ast.Name(id=name) if name == scope.index:
            return (ROW,) if all(_only_moves(name, b) for b in scope.before(name, index)) else None
        case ast.Slice(lower=ast.expr() as lower, upper=ast.expr(), step=None):
            names = (n.id for n in ast.walk(lower) if isinstance(n, ast.Name))
            counts = any(b.keys[:1] == (ROW,) for n in names for b in scope.before(n, index))
            return (ROW,) if counts else None
    key = scope.value(index)
    return (key,) if type(key) is str or type(key) is int else None


def _each(
    node: ast.DictComp | ast.ListComp | ast.GeneratorExp, scope: Scope, keys: Keys
) -> Iterator[Source]:
    """As in `{k: v.to(device) for k, v in batch.items()}`."""
    match node, node.generators:
        case ast.DictComp(ast.Name(key), part), [
            ast.comprehension(
                ast.Tuple([ast.Name(first), ast.Name(name)]),
                ast.Call(ast.Attribute(owner, "items")),
            )
        ] if key == first:
            pass
        case ast.ListComp(part) | ast.GeneratorExp(part), [
            ast.comprehension(ast.Name(name), owner, [])
        ]:
            pass
        case _:
            return
    match _bare(part):
        case ast.Name(id=used) if used == name:
            yield from sources(owner, scope, keys)
        case ast.Subscript(ast.Name(used), ast.Name(row)) if (used, row) == (name, scope.index):
            yield from sources(owner, scope, (keys[0], ROW, *keys[1:]))


def argument(call: ast.Call, scope: Scope, place: int | None, name: str) -> Argument | None:
    """By its place, by its name, or out of `**batch`."""
    if place is not None and place < len(call.args):
        starred = any(isinstance(node, ast.Starred) for node in call.args[: place + 1])
        return None if starred else Argument(call.args[place], scope)
    passed = {keyword.arg: keyword.value for keyword in call.keywords}
    if name in passed:
        return Argument(passed[name], scope)
    return Argument(passed[None], scope, (name,)) if None in passed else None
