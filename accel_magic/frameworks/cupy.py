"""CuPy. Nothing tells whether it has started, and asking its pool would start it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from accel_magic.frameworks.framework import Counters, Framework
from accel_magic.frameworks.kinds import Block, Contents, Kind
from accel_magic.model.device_id import DeviceId
from accel_magic.model.holders import Layout
from accel_magic.model.readings import Allocator, Counter


def accelerator(cupy: Any, packages: Mapping[str, str]) -> str:
    return "ROCm" if cupy.cuda.runtime.is_hip else "CUDA"


def pools() -> list[Allocator]:
    """The current device's pool. Only for a caller that knows CuPy to be in use."""
    cupy = sys.modules["cupy"]
    memory = cupy.get_default_memory_pool()
    used, held = (Counter(int(n), None, None) for n in (memory.used_bytes(), memory.total_bytes()))
    return [
        Allocator("cupy", DeviceId("gpu", cupy.cuda.runtime.getDevice()), "GPU", None, used, held)
    ]


class _Counters(Counters):
    on_demand = True


def _empty_cache(allocator: Allocator) -> None:
    cupy = sys.modules["cupy"]
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()


def _get(array: object, name: str) -> Any:
    return getattr(sys.modules["cupy"].ndarray, name).__get__(array)


def _contents(array: object) -> Contents:
    memory = _get(array, "data").mem
    return Contents([Block(memory.ptr, f"gpu{memory.device_id}", memory.size, "arrays")])


def _layout(array: object) -> Layout:
    dtype = _get(array, "dtype")
    return Layout(_get(array, "shape"), str(dtype), dtype.itemsize)


FRAMEWORK = Framework(
    "cupy",
    "CuPy",
    accelerator,
    packages=("cupy_backends",),
    counters=lambda: _Counters(pools),
    empty_cache=_empty_cache,
    kinds={"cupy.ndarray": Kind("CuPy array", "array", _contents, _layout)},
)
