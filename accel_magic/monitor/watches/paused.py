"""Notices a cell that waits for a Dask cluster whose workers are all paused."""

from __future__ import annotations

from accel_magic.diagnose.findings import word
from accel_magic.diagnose.stall import MOVED_ON, all_paused
from accel_magic.model.snapshot import Snapshot
from accel_magic.monitor.watches import Notice


class PausedWatch:
    wants_count = False

    def __init__(self, slow_after_s: float) -> None:
        self._slow_after_s = slow_after_s
        self._since: float | None = None
        self._said = False

    def observe(self, snapshot: Snapshot) -> Notice | None:
        if snapshot.ended:
            return MOVED_ON if self._said and not snapshot.failed else None
        if snapshot.paused is None:
            self._since = None
            return None
        self._since = snapshot.seconds if self._since is None else self._since
        if self._said or snapshot.seconds - self._since < self._slow_after_s:
            return None
        self._said = True
        return word(all_paused(snapshot.paused, snapshot.line))
