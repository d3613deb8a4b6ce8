"""What malloc needs beyond the tensors themselves. docs/fit.md has the measurements.

glibc maps a large block by itself and gives it back whole. Smaller ones come from a heap, where an
aligned block does not fit the hole that an equal one left, so the heap outgrows what is in use.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys

from accel_magic.model.units import MIB

MOST_WASTE = 0.8  # of the peak
_WASTE = 1.3  # of what is in the heap
_HIGHEST_THRESHOLD = 32 * MIB  # glibc raises its threshold to this as blocks are freed


class _MallocInfo(ctypes.Structure):
    _fields_ = (("other", ctypes.c_size_t * 8), ("free", ctypes.c_size_t), ("top", ctypes.c_size_t))


def threshold() -> int:
    """The size below which a block is in the heap."""
    chosen = os.environ.get("MALLOC_MMAP_THRESHOLD_", "")
    return int(chosen) if chosen.isdigit() else _HIGHEST_THRESHOLD


def waste(in_heap: int, peak: int, holes: int) -> int:
    """`holes` are part of the room, though only blocks of the heap can use them."""
    return round(max(min(_WASTE * in_heap, MOST_WASTE * peak), holes - in_heap))


def trim() -> int:
    """Gives free pages back to the system. Returns the holes, which still take address space."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # only glibc has them, the second since 2.33
            library = ctypes.CDLL(None)
            library.malloc_trim(0)
            library.mallinfo2.restype = _MallocInfo
            return int(library.mallinfo2().free)
    return 0
