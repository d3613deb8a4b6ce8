"""NumPy's arrays."""

from __future__ import annotations

import sys
from typing import Any

from accel_magic.frameworks.kinds import Block, Contents, Kind, lineage, name_of, stored, stride
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST

_COUNTED_OWNERS = {
    "ndarray",
    "bytes",
    "bytearray",
    "memoryview",
    "mmap",
    "TensorBase",
    "_TensorBase",
}


def _get(array: object, name: str) -> Any:
    return getattr(sys.modules["numpy"].ndarray, name).__get__(array)


def _contents(array: object) -> Contents:
    base = _get(array, "base")
    extras = [stored(array)] if type(array) is not sys.modules["numpy"].ndarray else []  # a mask
    if base is not None:
        if any(name_of(kind) in _COUNTED_OWNERS for kind in lineage(type(base))):
            return Contents(children=[base, *extras])
        if "base" in stored(base):  # a view made by stride tricks
            return Contents(children=[base])
    address = _get(array, "__array_interface__")["data"][0]
    block = Block(address, HOST, _get(array, "nbytes"), "arrays", borrowed=base is not None)
    if _get(array, "dtype").kind != "O":
        return Contents([block], extras)
    size, items = _get(array, "size"), _get(array, "flat")
    return Contents([block], [items[n] for n in range(0, size, stride(4 * size))], size)


def _layout(array: object) -> Layout:
    return Layout(_get(array, "shape"), str(_get(array, "dtype")), _get(array, "itemsize"))


KINDS = {"numpy.ndarray": Kind("array", "array", _contents, _layout)}
