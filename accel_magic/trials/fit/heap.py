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
from accel_magic.trials.fit.prediction import Demands, Prediction

_WASTE = 1.15  # of the activations in the heap
_MOST_WASTE = 0.8  # of the peak
_GRADIENTS_WASTE, _UPDATE_WASTE = 0.2, 0.7
_HIGHEST_THRESHOLD = 32 * MIB  # glibc raises its threshold to this as blocks are freed
_MOST_PROBES = 4096


def threshold() -> int:
    """The size below which a block is in the heap."""
    chosen = os.environ.get("MALLOC_MMAP_THRESHOLD_", "")
    return int(chosen) if chosen.isdigit() else _HIGHEST_THRESHOLD


def need(prediction: Prediction, demands: Demands, batch: int, holes: int) -> int:
    """A step's peak in RAM. `holes` are part of the room, though only the heap can use them."""
    peak, small = prediction.peak_bytes(batch, demands), prediction.peak_below(batch, threshold())
    waste = min(_WASTE * small, _MOST_WASTE * peak)
    # The heap does not shrink, so its highest level adds to that of the mapped blocks.
    updating = prediction.gradient_bytes * (1 + _GRADIENTS_WASTE)
    updating += demands.update_bytes * (1 + _UPDATE_WASTE)
    heap = max(small + waste, updating * demands.small_share, holes)
    return round(max(peak + waste, prediction.peak_bytes(batch, demands, threshold()) + heap))


def trim() -> None:
    """Gives the heap's free pages back to the system."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)


def holes() -> int:
    """Free stretches of the heap that could hold a tensor. They still take address space.

    They are found by asking for them, since malloc's own total includes every crumb.
    """
    library = ctypes.CDLL(None)
    library.malloc.restype = library.sbrk.restype = ctypes.c_size_t
    end, size = library.sbrk(ctypes.c_long(0)), max(threshold() // 16, MIB)
    blocks: list[int] = []
    try:
        while len(blocks) < _MOST_PROBES:
            blocks.append(library.malloc(ctypes.c_size_t(size)))
            if not 0 < blocks[-1] <= end - size:
                break
        return (len(blocks) - 1) * size
    finally:
        for block in blocks:
            library.free(ctypes.c_void_p(block))
