"""Works out from its source and its operands' layouts that a line makes a wider array.

None of the line is run, so this serves a kernel that has died too. The rules are NumPy 2's.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.source import parse_quietly
from accel_magic.model.holders import Holder, Layout, itemized
from accel_magic.model.timeline import Line
from accel_magic.model.units import format_bytes

_WIDTHS = {f"{kind}{8 * n}": n for kind in ("int", "uint") for n in (1, 2, 4, 8)}
_WIDTHS |= {"bool": 1, "float32": 4, "float64": 8}
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_KEEPING, _AVERAGING = ("min", "max", "amin", "amax", "ptp"), ("mean", "std", "var", "median")
_INT, _FLOAT = "int", "float"  # Python's own numbers, which give way to an array's dtype


class _Value(NamedTuple):
    dtype: str
    operand: str | None = None  # the array whose shape it has; None for a single number


class Widening(NamedTuple):
    """A line that makes float64 out of a narrower array."""

    operand: str
    dtype: str
    values: int
    in_place: str | None  # statements that give the same in float32, with one new array

    @property
    def bytes(self) -> int:
        return 8 * self.values

    @property
    def finding(self) -> str:
        size = format_bytes(self.values * _WIDTHS[self.dtype])
        return (
            f"`{self.operand}` is {self.dtype}, {size}, and this line makes float64 of it:"
            f" {format_bytes(self.bytes)}."
        )

    def fixes(self, room: int | None) -> list[Fix]:
        half = format_bytes(self.bytes // 2)
        in_slices = Fix(
            FixKind.SMALLER_REQUEST,
            f"keep `{self.operand}` as {self.dtype}, and convert one slice or batch at a time to"
            f" float32: the whole would take {half}",
        )
        if room is not None and self.bytes // 2 > room:
            return [in_slices]
        if self.dtype in ("int32", "uint32"):
            half += " and suits values below 16 million"
        if self.in_place:
            text = f"compute in float32, which takes {half}: `{self.in_place}`"
        else:
            text = (
                f'compute with `{self.operand}.astype("float32")`, which takes {half}, and'
                " change that in place, as with `/=`"
            )
        return [Fix(FixKind.NARROWER_DTYPE, text, self.in_place), in_slices]


def layouts(holders: Iterable[Holder], line: Line | None) -> dict[str, Layout]:
    """Of the NumPy arrays among the holders that the line can see."""
    own = line.function if line else None
    seen = (h for h in itemized(holders) if h.function in (None, own) and h.library == "numpy")
    return {h.name: h.layout for h in sorted(seen, key=lambda h: bool(h.function)) if h.layout}


def widening_on(source: str, arrays: Mapping[str, Layout]) -> Widening | None:
    """The largest."""
    return max(widenings_on(source, arrays), key=lambda found: found.values, default=None)


def widenings_on(source: str, arrays: Mapping[str, Layout]) -> list[Widening]:
    tree = parse_quietly(source) if arrays else None
    found: dict[str, Widening] = {}
    for node in ast.walk(tree) if tree else ():
        made = _value(node, arrays) if isinstance(node, ast.BinOp | ast.Call) else None
        if tree and made and made.operand and made.dtype == "float64":
            shape, dtype, _ = arrays[made.operand]
            if dtype and _WIDTHS[dtype] < 8:
                steps = "; ".join(in_place(tree.body[-1], made.operand) or ()) or None
                found[made.operand] = Widening(made.operand, dtype, math.prod(shape), steps)
    return list(found.values())


def _value(node: ast.AST, arrays: Mapping[str, Layout]) -> _Value | None:
    match node:
        case ast.Constant(value=int() | float() as number):
            return _Value(_FLOAT if isinstance(number, float) else _INT)
        case ast.Name(id=name) if name in arrays:
            shape, dtype, _ = arrays[name]
            return _Value(dtype, name if shape else None) if dtype in _WIDTHS else None
        case ast.Name():
            return _Value(_INT)  # no array, so the least that it could widen
        case ast.UnaryOp(operand=inner):
            return _value(inner, arrays)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _SYMBOLS:
            a, b = _value(left, arrays), _value(right, arrays)
            if a and b:
                names = filter(None, (a.operand, b.operand))
                larger = max(names, key=lambda name: math.prod(arrays[name].shape), default=None)
                return _Value(_promoted(a.dtype, b.dtype, isinstance(op, ast.Div)), larger)
        case ast.Call(func=ast.Attribute(value=owner, attr=method), args=arguments):
            return _called(owner, method, arguments, arrays)
    return None


def _called(
    owner: ast.expr, method: str, arguments: list[ast.expr], arrays: Mapping[str, Layout]
) -> _Value | None:
    is_numpy = isinstance(owner, ast.Name) and owner.id in ("np", "numpy")
    value = _value(arguments[0] if is_numpy and arguments else owner, arrays)
    if value is None:
        return None
    if method == "astype" and arguments:
        name = ast.unparse(arguments[-1]).strip("'").rpartition(".")[2]
        dtype = "float64" if name in ("float", "double") else name
        return value._replace(dtype=dtype) if dtype in _WIDTHS else None
    if is_numpy and method in _WIDTHS:
        return value._replace(dtype=method)
    if method in _KEEPING + _AVERAGING and value.operand:
        exact = method in _KEEPING or value.dtype == "float32"
        return _Value(value.dtype if exact else "float64")
    return None


def _promoted(a: str, b: str, divides: bool) -> str:
    typed = [dtype for dtype in (a, b) if dtype in _WIDTHS]
    if not typed:
        return _FLOAT if divides or _FLOAT in (a, b) else _INT
    widest = max(typed, key=_WIDTHS.__getitem__)
    if "float32" in typed:
        return "float32" if all(d == "float32" or _WIDTHS[d] <= 2 for d in typed) else "float64"
    return "float64" if divides or _FLOAT in (a, b) or "float64" in typed else widest


def in_place(
    statement: ast.stmt, operand: str, text: Callable[[ast.AST], str] = ast.unparse
) -> list[str] | None:
    """Statements that give the same in float32 with one new array, for `name = (operand - a) / b`,
    and any such chain that starts from the operand."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=target)], value=node):
            pass
        case ast.Return(value=ast.expr() as node):
            target = "result"
        case _:
            return None
    steps: list[ast.BinOp] = []
    while isinstance(node, ast.BinOp) and type(node.op) in _SYMBOLS:
        steps.insert(0, node)
        node = node.left
    if not re.fullmatch(rf"{operand}(?:\.astype\([^()]*\))?", ast.unparse(node)):
        return None
    read_later = (part for step in steps for part in ast.walk(step.right))
    reused = any(isinstance(part, ast.Name) and part.id == target for part in read_later)
    name = f"{target}32" if reused else target
    statements = [f'{name} = {operand}.astype("float32")']
    rights = [text(step.right) for step in steps]
    rights = [f"({right})" if "\n" in right else right for right in rights]
    statements += [
        f"{name} {_SYMBOLS[type(s.op)]}= {r}" for s, r in zip(steps, rights, strict=True)
    ]
    if isinstance(statement, ast.Return):
        return [*statements, f"return {name}"]
    return [*statements, f"{target} = {name}", f"del {name}"] if reused else statements
