"""The shapes and dtypes of the NumPy arrays that a piece of source names."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any

from accel_magic.diagnose.names import called, calls_in
from accel_magic.diagnose.source import parse_quietly
from accel_magic.model.holders import EXACT_IN_FLOAT32, Layout
from accel_magic.program.source import lines_of

_MOST_CHARACTERS = 5000
_MOST_ARRAYS = 20
_SAMPLED = 1000


def arrays_named(source: str, variables: Mapping[str, object]) -> dict[str, Layout]:
    """With NumPy's scalars, whose dtypes count too. Only exact types, so no user's code runs."""
    types = getattr(sys.modules.get("numpy"), "__dict__", {})
    known = [types[name] for name in ("ndarray", "memmap", "float32", "float64") if name in types]
    found: dict[str, Layout] = {}
    for name in dict.fromkeys(re.findall(r"\w+", source[:_MOST_CHARACTERS])) if known else ():
        value: Any = variables.get(name)
        if any(type(value) is kind for kind in known) and len(found) < _MOST_ARRAYS:
            found[name] = Layout(value.shape, value.dtype.name, value.itemsize)
    return found


def arrays_passed(
    code: CodeType, number: int, call: str, arrays: Mapping[str, Layout]
) -> dict[str, Layout]:
    """A function's parameters that the line `call` has given one of those arrays, unless it has
    assigned them since. From source alone, so any thread may ask."""
    lines = lines_of(code.co_filename)[code.co_firstlineno : number - 1]
    assigned = set(re.findall(r"\w+", " ".join(line.rpartition("=")[0] for line in lines)))
    parameters = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
    tree = parse_quietly(call) if arrays else None
    found = {}
    for node in calls_in(tree) if tree else ():
        given = dict(zip(parameters, node.args, strict=False))
        given |= {entry.arg: entry.value for entry in node.keywords if entry.arg}
        for name, value in given.items() if called(node) == code.co_name else ():
            if isinstance(value, ast.Name) and value.id in arrays and name not in assigned:
                found[name] = arrays[value.id]
    return found


def beyond_float32(source: str, variables: Mapping[str, Any]) -> frozenset[str]:
    """The arrays it names that hold numbers, such as timestamps, too large for float32."""
    found = set()
    for name, layout in arrays_named(source, variables).items():
        array = variables[name]
        in_ram = type(array) is sys.modules["numpy"].ndarray  # a mapped file would be read
        if in_ram and layout.shape and array.dtype.kind in "iuf" and array.itemsize >= 4:
            sample = array.flat[:: max(1, array.size // _SAMPLED)]
            found |= {name} if (abs(sample) > EXACT_IN_FLOAT32).any() else set()
    return frozenset(found)
