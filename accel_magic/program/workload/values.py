"""Reads the user's values as they are stored, so that none of their code runs."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from accel_magic.frameworks import objects
from accel_magic.frameworks.kinds import lineage, namespace_of, stored
from accel_magic.model.holders import Layout
from accel_magic.program.holders.describe import layout_of

_ARITHMETIC = {ast.Mult: operator.mul, ast.Add: operator.add, ast.FloorDiv: operator.floordiv}
_MOST_ITEMS = 12


def attribute(owner: object, *path: str) -> Any:
    """An attribute of an instance, a class or a PyTorch module. None for a property."""
    for name in path:
        state = stored(owner)
        bases = lineage(owner if issubclass(type(owner), type) else type(owner))  # type: ignore[arg-type]
        stores = (state, state.get("_modules") or {}, *map(namespace_of, bases))
        owner = next((store[name] for store in stores if name in store), None)
        if type(owner) is property:
            return None
    return owner


def value_of(node: ast.AST, variables: Mapping[str, object]) -> object:
    """Of names, attributes, items, lengths and plain arithmetic. None for anything else."""
    match node:
        case ast.Constant(value=constant):
            return constant
        case ast.Name(id=name):
            return variables.get(name)
        case ast.Attribute(value=owner, attr=name):
            return attribute(value_of(owner, variables), name)
        case ast.Subscript(value=ast.Attribute(sized, "shape"), slice=ast.Constant(0)):
            return value_of(ast.Call(ast.Name("len"), [sized], []), variables)
        case ast.Subscript(value=owner, slice=index):
            container, key = value_of(owner, variables), value_of(index, variables)
            if issubclass(type(container), dict) and type(key) in (str, int):
                return dict.get(container, key)  # type: ignore[call-overload]
        case ast.Call(func=ast.Name(id="len"), args=[sized]):
            found = layout(value_of(sized, variables))
            return found.shape[0] if found and found.shape else None
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as op], comparators=[right]):
            a, b = value_of(left, variables), value_of(right, variables)
            if type(a) is type(b) is str:
                return (a == b) == isinstance(op, ast.Eq)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            a, b = value_of(left, variables), value_of(right, variables)
            if type(a) is int and type(b) is int and b:
                return _ARITHMETIC[type(op)](a, b)
    return None


def is_a(value: object, name: str) -> bool:
    """By "<top-level package>.<class>"."""
    return name in objects.ancestry(type(value))


def layout(value: object) -> Layout | None:
    return layout_of(value, objects.kind_of(type(value)))


def arrays_in(value: Any, depth: int = 3) -> Iterator[tuple[object, Layout]]:
    """The arrays of a batch, which may be nested in tuples and mappings."""
    if (found := layout(value)) and found.shape:
        yield value, found
        return
    if is_a(value, "collections.UserDict"):
        value = stored(value).get("data")
    if issubclass(type(value), dict):
        value = list(itertools.islice(dict.values(value), _MOST_ITEMS))
    for base in (list, tuple):
        if depth and issubclass(type(value), base):
            for item in itertools.islice(base.__iter__(value), _MOST_ITEMS):
                yield from arrays_in(item, depth - 1)
