"""Warns of memory that climbs through the running cell, and names what grows."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator

from accel_magic.diagnose.memory.growth import (
    MemoryLevels,
    climb,
    explain_growth,
    with_holder,
    with_missed,
)
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.holders import Growth, Holders
from accel_magic.model.readings import HOST
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.timeline import Lane
from accel_magic.monitor.watches.devices import DeviceHistory

SHORTEST_S = 10.0
_WINDOWS_S = (SHORTEST_S, 60.0, 600.0)  # a slow leak shows only in a long one
_COLUMNS = 20
_LONG_WINDOWS_EVERY = 10
_MOST_RECOUNTS = 4  # on a busy machine, a count may run out of time before it meets the holder


def is_past_half(lane: Lane) -> bool:
    return (lane.latest.used_bytes or 0) * 2 > (lane.latest.total_bytes or 2**62)


class GrowthWatch:
    """Finds a steady climb, and then compares two counts of the holders."""

    def __init__(self) -> None:
        self.growth: Growth | None = None
        self.wants_count = False
        self._history = DeviceHistory()
        self._checks = 0
        self._first: Holders | None = None
        self._count_due = 0.0
        self._recounts = 0
        # (seconds, bytes by device), about once a second.
        self._in_children: collections.deque[tuple[float, dict[str, int]]] = collections.deque(
            maxlen=1024
        )

    def observe(self, snapshot: Snapshot) -> Diagnosis | None:
        if self.growth is None:
            self._history.add(snapshot)
            if snapshot.lanes:
                sizes = {device: held.bytes for device, held in snapshot.in_children.items()}
                self._in_children.append((snapshot.seconds, sizes))
            if snapshot.lanes and snapshot.seconds >= SHORTEST_S and not snapshot.ended:
                climbing = self._find_climb(snapshot)
                self.growth = climbing and self._with_children(climbing, snapshot)
            self._count_due = snapshot.seconds
            self.wants_count = bool(self.growth and not self.growth.in_children)
            return explain_growth(self.growth, ended=False) if self.growth else None
        if self.growth.in_children:
            return explain_growth(self.growth, ended=True) if snapshot.ended else None
        earlier, count = self.growth, snapshot.counted
        if count and (snapshot.ended or (self.wants_count and count.seconds >= self._count_due)):
            self.growth = self._with_holder(earlier, count.holders, snapshot.source)
            self._count_due = count.seconds + earlier.seconds / 5
        # A function's own list is gone by the cell's end, so the holder is sought before then.
        unnamed = not self.growth.holder and self._recounts < _MOST_RECOUNTS
        self.wants_count = unnamed and snapshot.seconds >= self._count_due
        if snapshot.ended or self.growth != earlier:
            return explain_growth(self.growth, ended=snapshot.ended)
        return None

    def _with_children(self, growth: Growth, snapshot: Snapshot) -> Growth:
        """The climb is theirs if they rose at half its rate or more."""
        device, since = growth.device, snapshot.seconds - growth.seconds
        seen = [
            (at, sizes[device])
            for at, sizes in self._in_children
            if at >= since and device in sizes
        ]
        if not seen:
            return growth
        (start, first), (end, last) = seen[0], seen[-1]
        if end > start:
            is_theirs = last - first > growth.bytes_per_s * (end - start) / 2
        else:  # the device has only just passed half
            risen = growth.bytes_per_s * growth.seconds / 2
            is_theirs = last > risen and (device != HOST or snapshot.kernel_rise_bytes < risen)
        return (
            growth._replace(in_children=snapshot.in_children.get(device)) if is_theirs else growth
        )

    def _find_climb(self, snapshot: Snapshot) -> Growth | None:
        past_half = list(filter(is_past_half, self._history.lanes))
        self._checks += bool(past_half)
        windows = [s for s in _WINDOWS_S if s <= snapshot.seconds] + [snapshot.seconds]
        climbs = (
            climb(lane.id, levels, seconds)
            for seconds in windows[: None if self._checks % _LONG_WINDOWS_EVERY == 0 else 1]
            for lane in past_half
            for levels in self._levels(lane, seconds, snapshot)
        )
        return next(filter(None, climbs), None)

    def _levels(self, lane: Lane, seconds: float, snapshot: Snapshot) -> Iterator[MemoryLevels]:
        total, used = lane.latest.total_bytes or 0, lane.latest.used_bytes or 0
        spans = seconds, snapshot.seconds
        allocators = [a for a in snapshot.allocators if a.device_id == lane.id]
        for allocator in allocators:
            # A cache or a pool hides the climb from the driver, and is room still to be had.
            recent, whole = (self._history.of_allocator(allocator, s, _COLUMNS) for s in spans)
            limit = (allocator.reserved_bytes or lane.latest.kernel_bytes or used) + total - used
            if allocator.capped:
                limit = min(limit, allocator.total_bytes or limit)
            yield MemoryLevels(
                recent.kernel_bytes, whole.kernel_bytes, allocator.allocated.current, limit
            )
        if not allocators:
            recent, whole = (self._history.of_device(lane.id, s, _COLUMNS) for s in spans)
            own = lane.latest.kernel_bytes is not None
            levels, earlier = (t.kernel_bytes if own else t.used_bytes for t in (recent, whole))
            # Reading a mapped file raises the resident figure, and brings no limit nearer.
            counted = recent.used_bytes if lane.id == HOST else levels
            yield MemoryLevels(levels, earlier, used, total, counted)

    def _with_holder(self, growth: Growth, holders: Holders, source: str) -> Growth:
        first = self._first
        self._first = holders if first is None else with_missed(first, holders)
        if first is None:
            return growth
        self._recounts += 1
        named = with_holder(growth, first, holders, set(re.findall(r"\w+", source)))
        surer = named.holder_certain or (named.holder and not growth.holder_certain)
        return named if surer else growth
