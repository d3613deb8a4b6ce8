"""Warns when RAM nears its limit."""

from __future__ import annotations

from accel_magic.diagnose.memory.pressure import explain_pressure
from accel_magic.diagnose.memory.widening import layouts, widening_on
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.holders import Holders
from accel_magic.model.readings import HOST
from accel_magic.model.snapshot import Snapshot

_LONGEST_WAIT_S = 0.2  # for the holders, which cannot be counted during a long C call


class PressureWatch:
    """Warns once, and again if more is known: a new array has no name until it is full."""

    def __init__(self) -> None:
        self.wants_count = False
        self._since: float | None = None
        self._named_bytes = -1
        self._in_children = False

    def observe(self, snapshot: Snapshot) -> Diagnosis | None:
        if snapshot.pressure is None:
            return None
        if self._since is None:
            self._since = snapshot.seconds
        held = snapshot.in_children.get(HOST)
        least = max(snapshot.kernel_rise_bytes, snapshot.pressure.limit_bytes // 10)
        if self._in_children:  # they may have gone since, and no variable was the cause
            return None
        if held and held.bytes > least:
            self._in_children, self.wants_count = True, False
            return explain_pressure(snapshot.pressure, None, None, held)
        count = snapshot.counted
        self.wants_count = count is None or count.seconds < self._since
        waited = snapshot.ended or snapshot.seconds - self._since >= _LONGEST_WAIT_S
        holders = count.holders if count else None
        named = sum(holder.bytes for holder in (holders or Holders()).on(HOST))
        # A function's variables are gone by the cell's end, so an earlier count says more.
        settled = snapshot.ended and self._named_bytes > 0
        if settled or (self.wants_count and not waited) or named <= self._named_bytes * 1.2:
            return None
        self._named_bytes = named
        arrays = {**snapshot.arrays, **layouts(holders.on(HOST) if holders else (), snapshot.line)}
        made = widening_on(snapshot.line.source, arrays) if snapshot.line else None
        return explain_pressure(snapshot.pressure, holders, made)
