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

    def begin(self) -> None:
        self._before = footprint(self._kernel_pid, self._kernel_pid)

    def end(self, mark: protocol.End) -> None:
        before, self._before = self._before, None
        if before and (after := footprint(self._kernel_pid, self._kernel_pid)):
            if time.monotonic() - mark.at > _PROMPT_S:  # a new record may be the next cell's
                after = after._replace(high_water_bytes=None)
            self._send(protocol.Counted(mark.cell, before, after))
