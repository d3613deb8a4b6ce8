"""The devices through a cell, pieced together from its snapshots."""

from __future__ import annotations

import collections
import math

from accel_magic.model.readings import Allocator, Sample, Trace
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.timeline import Lane
from accel_magic.watcher.series import Recording


class DeviceHistory:
    """Times are seconds since the cell began."""

    def __init__(self) -> None:
        self.lanes: list[Lane] = []  # the latest
        self.moved_at: dict[str, float] = {}  # when each device's frameworks last allocated
        self._until = self._now = 0.0
        self._allocators: list[Allocator] | None = None
        self._recordings: dict[object, Recording] = collections.defaultdict(lambda: Recording(0))

    def add(self, snapshot: Snapshot) -> None:
        now = self._now = snapshot.seconds
        for allocator in snapshot.allocators:
            level = Sample(kernel_bytes=allocator.allocated.current)
            self._recordings[allocator.device_id, allocator.framework].add(now, level)
            moved = self._allocators is not None and allocator not in self._allocators
            if moved and allocator.allocated.peak != 0:
                self.moved_at[allocator.device_id] = now
        self._allocators = list(snapshot.allocators)
        if snapshot.lanes:
            for lane in snapshot.lanes:
                columns = list(zip(*lane.trace, strict=True))
                for number, (kernel, used, utilization) in enumerate(columns):
                    at = self._until + (now - self._until) * (number + 0.5) / len(columns)
                    self._recordings[lane.id].add(at, Sample(used, kernel, utilization))
            self.lanes, self._until = list(snapshot.lanes), now

    def of_device(self, device: str, seconds: float, columns: int) -> Trace:
        """Its last `seconds`."""
        return self._recordings[device].trace(self._until - seconds, self._until, columns, math.inf)

    def of_allocator(self, allocator: Allocator, seconds: float, columns: int) -> Trace:
        recording = self._recordings[allocator.device_id, allocator.framework]
        return recording.trace(self._now - seconds, self._now, columns, math.inf)
