"""The frameworks' own counters, through a cell."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from accel_magic.frameworks import FRAMEWORKS, imported, owner_of
from accel_magic.frameworks.framework import Counters
from accel_magic.model.cells import AllocatorUse
from accel_magic.model.readings import HOST, Allocator, DeviceStatus
from accel_magic.monitor import levels
from accel_magic.monitor.faults import Faults


class Allocators:
    """Reads the counters of the frameworks that the user's code has started."""

    def __init__(self, namespace: Mapping[str, object], faults: Faults) -> None:
        self._faults = faults
        self._namespace = namespace
        self._counters = {framework.name: framework.counters() for framework in FRAMEWORKS}

    def discover(self) -> None:
        """Looks among the user's variables, and so is not for our own threads."""
        for part, counters in self._of_imported():
            self._faults.run(part, functools.partial(counters.discover, self._namespace))

    def note_in_use(self, packages: Iterable[str | None]) -> bool:
        """Takes those of arrays or errors that were seen. True if one is read on demand."""
        seen = [self._counters[owner.name] for owner in filter(None, map(owner_of, set(packages)))]
        for counters in seen:
            counters.in_use = True
        return any(counters.on_demand for counters in seen)

    def read(self) -> list[Allocator]:
        return [
            allocator
            for part, counters in self._of_imported()
            if not counters.on_demand
            for allocator in self._faults.run(part, counters.read) or ()
        ]

    def read_on_demand(self, readings: Sequence[DeviceStatus]) -> list[Allocator]:
        """Asking would start a runtime, so it waits until this kernel is known to be on a card."""
        on_a_card = any(device.kernel_bytes for device in readings if device.id != HOST)
        return [
            allocator
            for part, counters in self._of_imported()
            if counters.on_demand and (on_a_card or counters.in_use)
            for allocator in self._faults.run(part, counters.read) or ()
        ]

    def unseen(self) -> list[str]:
        """What the readings so far have had to leave out."""
        return [note for _, counters in self._of_imported() for note in counters.unseen()]

    def _of_imported(self) -> Iterator[tuple[str, Counters]]:
        """Each with its name as a part that can be switched off."""
        return ((f"the counters of {f.name}", self._counters[f.name]) for f in imported())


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
