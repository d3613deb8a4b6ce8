"""polars' tables. Only Arrow's C interface tells where their buffers are, and so which are shared.

A table is behind a lock, which polars may hold while it calls back into Python.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

from accel_magic.frameworks.kinds import (
    Block,
    Contents,
    Kind,
    lineage,
    name_of,
    stand_in_address,
    stored,
)
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST

# Bits for each value, by Arrow's format in lower case: numbers, a list's offsets, and times.
_BITS = {"b": 1, "c": 8, "s": 16, "e": 16, "i": 32, "f": 32, "l": 64, "g": 64, "+l": 64}
_BITS |= {"tdd": 32, **dict.fromkeys(("tsm", "tsu", "tsn", "tdm", "tdu", "tdn", "ttn"), 64)}
_WIDEST_BITS = 128  # a decimal, or a string's view of its text
_FLAT = ("NumericType", "TemporalType", "Boolean", "String", "Binary")


class _Array(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("length", "nulls", "offset", "buffers", "children")),
        *((name, ctypes.c_void_p) for name in ("buffer", "child", "dictionary", "release", "own")),
    )


class _Schema(ctypes.Structure):
    _fields_ = (
        ("format", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("name", "metadata")),
        *((name, ctypes.c_int64) for name in ("flags", "children")),
        *((name, ctypes.c_void_p) for name in ("child", "dictionary", "release", "own")),
    )


def _pointers(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address)) if count else []


def _buffers(array: _Array, schema: _Schema) -> Iterator[tuple[int, int]]:
    """Addresses and sizes. A slice has its parent's address, and reaches to its own end."""
    code, rows = schema.format[:3].decode().lower(), array.offset + array.length
    buffers = _pointers(array.buffer, array.buffers)
    sizes = [rows // 8, rows * _BITS.get(code, _WIDEST_BITS) // 8]  # validity, and values
    if code in ("vu", "vz") and len(buffers) > 3:  # the last buffer has the sizes of the text's
        sizes += (ctypes.c_int64 * (len(buffers) - 3)).from_address(buffers[-1])
    yield from zip(buffers, sizes, strict=False)
    children = _pointers(array.child, array.children), _pointers(schema.child, schema.children)
    for child, its_schema in zip(*children, strict=True):
        yield from _buffers(_Array.from_address(child), _Schema.from_address(its_schema))


def _exported_in_place(dtype: Any) -> bool:
    """A categorical would be copied, and Python objects cannot be exported at all."""
    names = [name_of(base) for base in lineage(type(dtype))]
    if "Struct" in names:
        return all(_exported_in_place(field.dtype) for field in dtype.fields)
    if "List" in names or "Array" in names:
        return _exported_in_place(dtype.inner)
    return any(name in _FLAT for name in names)


def _column(column: Any) -> Contents:
    if not _exported_in_place(dtype := column.dtype()):
        if name_of(type(dtype)) == "Object":
            return Contents(unsized=True)
        return Contents([Block(stand_in_address(column), HOST, column.estimated_size(), "arrays")])
    if (count := column.n_chunks()) > 1:
        return Contents((), column.get_chunks(), count)
    array, schema = _Array(), _Schema()
    try:
        column._export_arrow_to_c(ctypes.addressof(array), ctypes.addressof(schema))
        buffers = [(address, size) for address, size in _buffers(array, schema) if address]
    finally:
        for exported in (array, schema):
            if exported.release:
                ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(exported.release)(ctypes.byref(exported))
    return Contents([Block(at, HOST, size, "arrays", borrowed=True) for at, size in buffers])


def _series(series: object) -> Contents:
    return _column(stored(series)["_s"])


def _frame(frame: object) -> Contents:
    table = stored(frame)["_df"]
    if not hasattr(table, "_to_metadata"):  # as old as constant columns
        return Contents((), table.get_columns())
    # Asking for a constant column would write it out in full.
    forms = table._to_metadata().get_column("repr").to_list()
    return Contents((), [table.to_series(n) for n, form in enumerate(forms) if form == "series"])


def _frame_layout(frame: object) -> Layout:
    # No dtype: the advice on narrowing one is NumPy's.
    return Layout(stored(frame)["_df"].shape(), None, None)


def _series_layout(series: object) -> Layout:
    return Layout((stored(series)["_s"].len(),), None, None)


KINDS = {
    "polars.DataFrame": Kind("polars DataFrame", "table", _frame, _frame_layout, locks=True),
    "polars.Series": Kind("polars Series", "table", _series, _series_layout, locks=True),
    "builtins.PySeries": Kind("polars Series", "table", _column, library="polars", locks=True),
}
