"""The shapes and dtypes of the NumPy arrays that a piece of source names."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any

from accel_magic.model.holders import Layout

_MOST_CHARACTERS = 5000
_MOST_ARRAYS = 20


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
