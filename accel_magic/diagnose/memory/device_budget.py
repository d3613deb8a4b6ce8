"""Who held a device's memory when an allocation failed, and so why it failed."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from accel_magic.diagnose.parsers import DeviceRefusal
from accel_magic.model.units import GIB, MIB

# A CUDA context with its libraries loaded takes up to about this much, outside any allocator.
_CONTEXT_BYTES = GIB
# Parts of the device. Below these, a holder is ordinary overhead and not the story.
NOTABLE_HOLDER = 0.25
_NOTABLE_CACHE = 0.10
_NOTABLE_ROOM = 0.05
_FILLING = 0.6
_ROUNDING_BYTES = 16 * MIB  # messages round to 0.01 GiB


class Reason(Enum):
    TOO_LARGE = auto()
    CAPPED = auto()
    ROOM_REPORTED = auto()
    OTHER_PROCESS = auto()
    OTHER_LIBRARY = auto()
    FRAGMENTED = auto()
    FULL = auto()
    SPILLED = auto()  # more is allocated than the card has
    UNSETTLED = auto()


@dataclass(frozen=True)
class Budget:
    refusal: DeviceRefusal

    @property
    def reserved(self) -> int:
        return (self.refusal.allocated or 0) + (self.refusal.cached or 0)

    @property
    def outside(self) -> int | None:
        """In use on the device, but not by PyTorch's allocator."""
        total, free = self.refusal.total, self.refusal.free
        if total is None or free is None or self.refusal.allocated is None:
            return None
        return max(0, total - free - self.reserved)

    @property
    def own_entry(self) -> tuple[int, int] | None:
        """In a container PyTorch lists its own process under the host's PID, as if another."""
        if self.refusal.this_process is not None:
            return None
        fitting = [p for p in self.refusal.processes if p[1] + _ROUNDING_BYTES >= self.reserved]
        return min(fitting, key=lambda process: process[1], default=None)

    @property
    def own_overhead(self) -> int | None:
        """The part of `outside` that is in this process, where the message tells."""
        own = self.own_entry[1] if self.own_entry else self.refusal.this_process
        if own is None or self.outside is None:
            return None
        return min(self.outside, max(0, own - self.reserved))

    @property
    def elsewhere(self) -> int:
        """In other processes. Without `own_overhead` this is an estimate."""
        overhead = _CONTEXT_BYTES if self.own_overhead is None else self.own_overhead
        return max(0, (self.outside or 0) - overhead)

    @property
    def could_make_room(self) -> bool:
        """Whether giving up half of our own tensors would have let the request through."""
        refusal = self.refusal
        return (refusal.free or 0) + (refusal.allocated or 0) / 2 >= (refusal.requested or 0)

    @property
    def reason(self) -> Reason:
        refusal = self.refusal
        requested, total, free = refusal.requested, refusal.total, refusal.free
        if refusal.absurd:
            return Reason.TOO_LARGE
        if refusal.capped:
            return Reason.CAPPED
        if requested is None or total is None:
            return Reason.UNSETTLED
        if requested > total - min(self.outside or 0, self.own_overhead or 0, _CONTEXT_BYTES):
            return Reason.TOO_LARGE
        if refusal.allocated is None:
            return Reason.UNSETTLED
        if refusal.allocated > total + _ROUNDING_BYTES:
            return Reason.SPILLED
        needed = refusal.allocated + requested
        if free is None:
            return Reason.FULL if needed > 0.9 * total else Reason.UNSETTLED
        over_cap = refusal.allowed and self.reserved + requested + _ROUNDING_BYTES > refusal.allowed
        if over_cap and free >= requested:
            return Reason.CAPPED
        if free - requested > _NOTABLE_ROOM * total:
            return Reason.ROOM_REPORTED
        # The largest holder that is notable, and without which the request would have fitted.
        holders = [
            (self.elsewhere, NOTABLE_HOLDER, Reason.OTHER_PROCESS),
            ((self.own_overhead or 0) - _CONTEXT_BYTES, NOTABLE_HOLDER, Reason.OTHER_LIBRARY),
            (refusal.cached or 0, _NOTABLE_CACHE, Reason.FRAGMENTED),
        ]
        for held, notable, reason in sorted(holders, key=lambda holder: -holder[0]):
            minor = reason is Reason.OTHER_PROCESS and held < refusal.allocated / 2
            if held >= notable * total and held + free >= requested and not minor:
                return reason
        if requested > free + self.reserved + _ROUNDING_BYTES:  # even with every tensor freed
            if self.elsewhere + free + self.reserved >= requested:
                return Reason.OTHER_PROCESS
            small_overhead = (self.own_overhead or 0) <= _CONTEXT_BYTES
            return Reason.TOO_LARGE if small_overhead else Reason.UNSETTLED
        return Reason.FULL if needed >= _FILLING * total else Reason.UNSETTLED
