"""What malloc needs beyond the tensors themselves. docs/fit.md has the measurements.

glibc maps a large block by itself and gives it back whole. Smaller ones come from a heap, where an
aligned block does not fit the hole that an equal one left, so the heap outgrows what is in use.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Sequence

from accel_magic.model.units import MIB
from accel_magic.trials.fit.prediction import Demands, Prediction

_WASTE = 1.15  # of the activations in the heap
_MOST_WASTE = 0.8  # of the peak
_GRADIENTS_WASTE, _UPDATE_WASTE = 0.2, 0.7
_BLOCKS_LOST = 2.2  # of the size of the largest gradient in the heap
_HIGHEST_THRESHOLD = 32 * MIB  # glibc raises its threshold to this as blocks are freed
_MOST_PROBES = 4096
_LARGEST_SIZES = 3  # of the blocks in the heap, that are held against its holes
_BETWEEN_BLOCKS = 64  # more than malloc's header


def threshold() -> int:
    """The size below which a block is in the heap."""
    chosen = os.environ.get("MALLOC_MMAP_THRESHOLD_", "")
    return int(chosen) if chosen.isdigit() else _HIGHEST_THRESHOLD


def need(prediction: Prediction, demands: Demands, batch: int, holes: Sequence[int]) -> int:
    """A step's peak in RAM. `holes` are part of the room, though only the heap can use them."""
    peak, small = prediction.peak_bytes(batch, demands), prediction.peak_below(batch, threshold())
    waste = min(_WASTE * small, _MOST_WASTE * peak)
    # The heap does not shrink, so its highest level adds to that of the mapped blocks.
    updating = _updating(prediction.gradient_bytes, demands, holes)
    heap = max(small + waste, updating, _with_holes(prediction, batch, holes))
    mapped = prediction.peak_bytes(batch, demands, threshold())
    # Mapped blocks sometimes get a hole, but a batch that counts on that fails in some runs.
    outside = mapped - demands.resident_bytes * demands.small_share
    return round(max(peak + waste, mapped + heap, outside + sum(holes) if outside >= 1 else 0))


def _updating(gradient_bytes: int, demands: Demands, holes: Sequence[int]) -> float:
    """The heap that the gradients and the optimizer's temporaries need, step after step."""
    block = demands.largest_small_weight if gradient_bytes else 0
    gradients, update = (n * demands.small_share for n in (gradient_bytes, demands.update_bytes))
    waste = _GRADIENTS_WASTE * gradients + max(_UPDATE_WASTE * update, _BLOCKS_LOST * block)
    return gradients + update + waste + (_too_small(holes, block) if block else 0)


def _too_small(holes: Sequence[int], size: int) -> int:
    """How much of the holes is of no use to blocks of that size."""
    return sum(hole % size for hole in holes)


def _with_holes(prediction: Prediction, batch: int, holes: Sequence[int]) -> float:
    """The heap that its largest blocks need, beside the holes that they cannot use."""
    sizes = prediction.sizes_below(batch, threshold())[-_LARGEST_SIZES:] if holes else []
    levels = (
        prediction.peak_below(batch, threshold(), least=size) * (1 + _MOST_WASTE)
        + _too_small(holes, size)
        for size in sizes
    )
    return max(levels, default=0)


def trim() -> None:
    """Gives the heap's free pages back to the system."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)


def holes() -> tuple[int, ...]:
    """The sizes of the heap's free stretches that could hold a tensor. They take address space.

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
        sizes, last = list[int](), -size
        for block in sorted(blocks[:-1]):
            adjoins = block - last < size + _BETWEEN_BLOCKS
            sizes.append(size + (sizes.pop() if adjoins else 0))
            last = block
        return tuple(sizes)
    finally:
        for block in blocks:
            library.free(ctypes.c_void_p(block))
