"""MLX. Reading a counter would start Metal, so we wait for an array of the user's."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping
from typing import Any

from accel_magic.frameworks.framework import Counters, Framework
from accel_magic.frameworks.kinds import Block, Contents, Kind, stand_in_address, stored
from accel_magic.model.device_id import DeviceId
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST, Allocator, Counter

_CORE = "mlx.core"
_MOST_SEARCHED = 50  # items of one variable
_BY_SHAPE = "MLX arrays are sized by their shapes: a view, or one not yet evaluated, takes less."


def _accelerator(core: Any, packages: Mapping[str, str]) -> str | None:
    if core.metal.is_available() is True:
        return "Metal"
    return "CUDA" if hasattr(core, "cuda") and core.cuda.is_available() is True else None


def _device() -> DeviceId:
    """One allocator serves all its arrays, whichever stream computes them."""
    accelerator = _accelerator(sys.modules[_CORE], {})
    return DeviceId("mps" if accelerator == "Metal" else "gpu", 0) if accelerator else HOST


def _memory() -> Any:
    """Its counters were once under `metal`."""
    core = sys.modules[_CORE]
    return core if hasattr(core, "get_active_memory") else core.metal


class _Counters(Counters):
    def __init__(self) -> None:
        self._device = HOST  # whose memory the host's own figures have
        self._info: Mapping[str, Any] = {}

    def discover(self, namespace: Mapping[str, object]) -> None:
        core = sys.modules[_CORE]
        array = stored(core).get("array")
        if self._device != HOST or not isinstance(array, type) or _device() == HOST:
            return
        if self.in_use or any(_has(array, value) for value in list(namespace.values())):
            self._info = (core if hasattr(core, "device_info") else core.metal).device_info()
            self._device = _device()

    def read(self) -> list[Allocator]:
        if self._device == HOST:
            return []
        memory = _memory()
        active = memory.get_active_memory()
        return [
            Allocator(
                "mlx",
                self._device,
                self._info.get("device_name", "GPU"),
                None,
                Counter(active, memory.get_peak_memory(), None),
                Counter(active + memory.get_cache_memory(), None, None),
                self._info.get("max_recommended_working_set_size"),
                caching=True,
            )
        ]


def _has(array: type, value: object) -> bool:
    """A model is a dict. Only the built-in classes' methods are called, and none of the user's."""
    pending = [value]
    for _ in range(_MOST_SEARCHED):
        if not pending:
            break
        item: Any = pending.pop()
        if type(item) is array:
            return True
        if issubclass(type(item), dict):
            pending += itertools.islice(dict.values(item), _MOST_SEARCHED)
        elif type(item) is list or type(item) is tuple:
            pending += item[:_MOST_SEARCHED]
    return False


def _get(array: object, name: str) -> Any:
    return getattr(sys.modules[_CORE].array, name).__get__(array)


def _contents(array: object) -> Contents:
    """Asking for its buffer would evaluate it. One larger than all that is in use has none yet."""
    size = _get(array, "nbytes")
    if size > _memory().get_active_memory():
        return Contents()
    return Contents([Block(stand_in_address(array), _device(), size, "arrays")])


def _layout(array: object) -> Layout:
    dtype = str(_get(array, "dtype")).rpartition(".")[2]
    return Layout(tuple(_get(array, "shape")), dtype, _get(array, "itemsize"))


FRAMEWORK = Framework(
    "mlx",
    "MLX",
    _accelerator,
    module=_CORE,
    counters=_Counters,
    empty_cache=lambda allocator: _memory().clear_cache(),
    kinds={
        "mlx.array": Kind("MLX array", "array", _contents, _layout, caveat=_BY_SHAPE),
        "mlx.Module": Kind("model", "model"),
        "mlx.Optimizer": Kind("optimizer", "optimizer"),
    },
)
