"""The watches over a running cell. Each is a function of the snapshots that it has been given."""

from __future__ import annotations

from typing import Protocol

from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.snapshot import Snapshot

Notice = Diagnosis | str  # a string is a remark, and no trouble


class Watch(Protocol):
    wants_count: bool  # whether it is waiting for the holders to be counted anew

    def observe(self, snapshot: Snapshot) -> Notice | None:
        """A notice replaces the watch's last one. None leaves that as it is."""
