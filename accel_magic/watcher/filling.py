"""Tells from a disk's free space whether a cell is on its way to filling it."""

from __future__ import annotations

from accel_magic.model.units import MIB

_LEAST_BYTES = 4 * MIB
_LEAST_STEPS = 3  # fewer may be a download or two, or checkpoints that replace each other


class Trend:
    """One disk through one cell. A step is a new low of its free space."""

    def __init__(self, at: float, free_bytes: int, written_bytes: int) -> None:
        self._first_free = self._free = free_bytes
        self._first_written = written_bytes
        self._steps = [(at, free_bytes)]

    @property
    def taken_bytes(self) -> int:
        return self._first_free - self._free

    def observe(self, at: float, free_bytes: int, written_bytes: int) -> float | None:
        """Bytes a second, at a step by which the cell has taken half of the room that it had.

        `written_bytes` is the running total of the kernel's processes.
        """
        self._free = free_bytes
        if self._steps[-1][1] - free_bytes < max(self._first_free / 50, 1):
            return None
        self._steps.append((at, free_bytes))
        if (
            len(self._steps) <= _LEAST_STEPS
            or self.taken_bytes < max(free_bytes, _LEAST_BYTES)
            or written_bytes - self._first_written < self.taken_bytes * 0.6
        ):
            return None
        # From the first step, since the cell may have begun with other work.
        since, free_then = self._steps[1]
        return (free_then - free_bytes) / (at - since) if at > since else None
