"""The tensor that TensorFlow could not allocate, on whichever device."""

from __future__ import annotations

import re
from collections.abc import Mapping

from accel_magic.diagnose.shapes import Array, item_bytes

TENSOR = (
    r" (?:temporary )?tensor (?:with|of) shape ?\[(?P<_shape>[\d, ]{0,200})\]"
    r"(?: and type (?P<_type>\w+))?"
)
IN_RAM = r"by allocator (?P<allocator>\w*(?:cpu|host))"
ONEDNN_POOL = "mklcpu"
_DTYPES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32"}


def tensor_facts(groups: Mapping[str, str]) -> dict[str, object]:
    shape = tuple(int(length) for length in re.findall(r"\d{1,20}", groups.get("_shape", "")))
    dtype = _DTYPES.get(groups.get("_type", ""), groups.get("_type", ""))
    width = item_bytes(dtype)
    if not shape or width is None:
        return {"shape": list(shape), "_tensor": f"a tensor of shape {shape}"} if shape else {}
    array = Array(shape, dtype, width)
    return {
        "requested_bytes": array.bytes,
        "shape": list(shape),
        "dtype": dtype,
        "_tensor": array.arithmetic(),
    }
