"""The dtypes that a message names, in any library's spelling."""

from __future__ import annotations

import re
from collections.abc import Mapping

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
_SPELLINGS = {
    "bfloat16": "bfloat16|bf16",
    "float16": "half|float16|fp?16",
    "float64": "double|float64|fp?64",
    "float8": r"float8\w*",
    "float32": "float32|fp?32|float",
    "int8": "char|byte|u?int8",
    "other": r"long(?: int)?|u?int\d*|short|bool|complex\w*",
}
# Also within the name of a tensor's type, as in `CUDAHalfType` and `torch.HalfTensor`.
_DTYPE = re.compile(
    r"(?:\b|(?<=CUDA)|(?<=CPU)|(?<=MPS)|(?<=XPU)|(?<=got))(?:"
    + "|".join(f"(?P<{name}>{words})" for name, words in _SPELLINGS.items())
    + r")(?:Tensor|Type|_ref)?\b",
    re.IGNORECASE,
)


def named(groups: Mapping[str, str], count: int = 2) -> dict[str, object]:
    """A sign's `derive`: the different dtypes among the first few in its group `_said`."""
    found = [match.lastgroup for match in _DTYPE.finditer(groups["_said"])][:count]
    dtypes = list(dict.fromkeys(found))
    return {"dtypes": dtypes, **dict(zip(("_one", "_other"), dtypes, strict=False))}


def are_mixed(dtypes: list[str]) -> bool:
    """Whether half precision meets another, or meets quantized weights, which come second."""
    if len(dtypes) < 2 or "other" in dtypes or dtypes[0] == "int8":
        return False
    return any(dtype in (*HALVES, "float8") for dtype in dtypes)
