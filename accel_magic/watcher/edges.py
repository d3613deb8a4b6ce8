"""Reads a Mac kernel's footprint as each cell begins and ends, which the kernel may not do."""

from __future__ import annotations

import time
from collections.abc import Callable

from accel_magic.devices.process_tree import footprint
from accel_magic.devices.resident import OwnMemory
from accel_magic.watcher import protocol

_PROMPT_S = 0.015


class Edges:
    def __init__(self, kernel_pid: int, send: Callable[[protocol.ToKernel], None]) -> None:
        self._kernel_pid = kernel_pid
        self._send = send
        self._before: OwnMemory | None = None
        self._after: OwnMemory | None = None

    def begin(self, mark: protocol.Begin) -> None:
        now = footprint(self._kernel_pid, self._kernel_pid)
        # A late reading has some of this cell's memory, and the last cell's end has none.
        self._before = (_is_late(mark.at) and self._after) or now

    def end(self, mark: protocol.End) -> None:
        before, self._before = self._before, None
        if before and (after := footprint(self._kernel_pid, self._kernel_pid)):
            self._after = after
            if _is_late(mark.at):  # a new record may be the next cell's
                after = after._replace(high_water_bytes=None)
            self._send(protocol.Counted(mark.cell, before, after))


def _is_late(at: float) -> bool:
    return time.monotonic() - at > _PROMPT_S
