"""A failed allocation, on a device of any kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from accel_magic.model.device_id import DeviceId
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.holders import Holder
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.model.workload import Workload


@dataclass(frozen=True)
class Shortage:
    evidence: Evidence
    workload: Workload
    device: DeviceId  # empty where it is not known which
    requested: int | None
    free: int | None
    total: int | None
    restart_reason: str | None = None  # why a retry in this kernel would end it

    @property
    def status(self) -> DeviceStatus | None:
        return self.evidence.devices.get(self.device)

    @property
    def is_live(self) -> bool:
        """Whether this kernel raised it, and its holders have been counted."""
        return self.evidence.holders is not None and self.evidence.failure.origin == "exception"

    @property
    def holders(self) -> Sequence[Holder]:
        counted = self.evidence.holders
        return counted.on(self.device) if counted and self.is_live else ()

    @property
    def shortfall(self) -> int:
        """What would have had to be free, beyond what was."""
        return max(0, (self.requested or 0) - (self.free or 0))

    @property
    def within_reach(self) -> int:
        """What is held by name, and what was free."""
        return sum(holder.bytes for holder in self.holders) + (self.free or 0)

    @property
    def left_by_step(self) -> list[Holder]:
        """What the failed step still holds: its traceback, and its variables that have graphs."""
        return [
            holder
            for holder in self.holders
            if holder.kind == "traceback"
            or (holder.graphs and holder.name in self.workload.assigned | self.workload.filled)
        ]

    @property
    def step_bytes(self) -> int:
        left = self.left_by_step
        counted = sum(holder.bytes for holder in left)
        if not (self.is_live and self.evidence.holders and self.evidence.holders.estimated):
            return counted
        # The count ran out of time: take what the cell added, less what lasts beyond a step.
        lasting = (h for h in self.holders if h not in left and (h.cell is None or h.weights))
        added = self.evidence.added_bytes.get(self.device) or 0
        return max(counted, added - sum(holder.bytes for holder in lasting))

    @property
    def room(self) -> int | None:
        """What a retry would have, once the failed step's memory is back."""
        return None if self.free is None else self.free + self.step_bytes

    @property
    def place(self) -> str:
        """As in "it does not fit in RAM"."""
        if self.device == HOST:
            return "in RAM"
        kind, number = self.device.kind.upper(), self.device.index
        return f"on {kind} {number}" if number is not None else "on the device"

    @property
    def capability(self) -> tuple[int, int] | None:
        """Of an NVIDIA card that the driver shows."""
        status, setup = self.status, self.evidence.setup
        cards = setup.visible if setup and status else ()
        return next((c.capability for c in cards if status and c.uuid == status.uuid), None)
