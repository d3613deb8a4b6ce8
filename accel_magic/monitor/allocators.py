"""The frameworks' own counters, through a cell."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence

from accel_magic.frameworks import FRAMEWORKS
from accel_magic.frameworks.torch import TorchAllocators
from accel_magic.model.cells import AllocatorUse
from accel_magic.model.readings import HOST, Allocator, DeviceStatus
from accel_magic.monitor import levels
from accel_magic.monitor.faults import Faults


class Allocators:
    """Reads the counters of the frameworks that the user's code has started."""

    def __init__(self, namespace: Mapping[str, object], faults: Faults) -> None:
        self.cupy_in_use = False  # set once an array or an error of CuPy's has been seen
        self._faults = faults
        self._namespace = namespace
        self._torch = TorchAllocators()
        self._readers: dict[str, Callable[[], list[Allocator]]] = {
            name: self._torch.read if name == "torch" else module.pools
            for name, module in FRAMEWORKS.items()
        }

    def discover(self) -> None:
        """Looks among the user's variables, and so is not for our own threads."""
        if "torch" in sys.modules:
            look = functools.partial(self._torch.look_for_mps, self._namespace)
            self._faults.run("the counters of torch", look)

    def read(self) -> list[Allocator]:
        return [
            allocator
            for name, read in self._readers.items()
            if name in sys.modules and name != "cupy"
            for allocator in self._faults.run(f"the counters of {name}", read) or ()
        ]

    def read_on_demand(self, readings: Sequence[DeviceStatus]) -> list[Allocator]:
        """Asking would start CUDA, so it waits until this kernel is known to be on a card."""
        on_a_card = any(device.kernel_bytes for device in readings if device.id != HOST)
        if sys.modules.get("cupy") is None or not (on_a_card or self.cupy_in_use):
            return []
        return self._faults.run("the counters of cupy", self._readers["cupy"]) or []


class CellAllocators:
    """Below an earlier record, a peak counter says nothing about this cell, so it is sampled."""

    def __init__(self, before: Sequence[Allocator]) -> None:
        self.latest = before
        self._before = {(a.framework, a.device_id): a for a in before}
        self._seen: dict[tuple[str, str], tuple[int, int]] = {}  # the most allocated and reserved

    def sample(self, allocators: Sequence[Allocator]) -> None:
        self.latest = allocators
        for now in allocators:
            key = now.framework, now.device_id
            allocated, reserved = self._seen.get(key, (0, 0))
            self._seen[key] = (
                max(allocated, now.allocated.current),
                max(reserved, now.reserved_bytes or 0),
            )

    def use(self, after: Sequence[Allocator]) -> dict[str, AllocatorUse]:
        """For each device, the framework that did the most there."""
        uses = []
        for now in after:
            key = now.framework, now.device_id
            use = levels.allocator_use(self._before.get(key), now, self._seen.get(key, (0, 0)))
            uses.append((now.device_id, use))
        uses.sort(key=lambda u: (u[1].allocated.moved_bytes, u[1].allocated.peak_bytes or 0))
        return dict(uses)
