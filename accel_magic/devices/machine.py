"""Reads what lies behind the RAM: Windows' commit limit, a Mac's swap, and WSL's limit."""

from __future__ import annotations

import contextlib
import os
import sys

import psutil

from accel_magic.devices.system import system
from accel_magic.model.machine import Machine
from accel_magic.model.units import MIB

if sys.platform == "win32":
    from accel_magic.devices import windows
elif sys.platform == "darwin":
    from accel_magic.devices import macos

_NOTABLE_SWAP_BYTES = 256 * MIB


class MachineReader:
    def __init__(self, kernel_pid: int) -> None:
        self._in_kernel = os.getpid() == kernel_pid
        self._least_swap: int | None = None
        self.fixed = Machine(system(), psutil.virtual_memory().total)
        if sys.platform == "linux":  # WSL 1 is "Microsoft" alone, and has no limit of its own
            self.fixed = self.fixed._replace(set_by_wsl="microsoft-standard" in os.uname().release)

    def begin_cell(self) -> None:
        self._least_swap = None

    def read(self) -> Machine:
        if sys.platform == "win32" and (commit := windows.commit()):
            return self.fixed._replace(commit_bytes=commit[0], commit_limit_bytes=commit[1])
        if sys.platform == "darwin" and not self._in_kernel:
            with contextlib.suppress(OSError, RuntimeError):
                # Many Macs always have some swap in use, so only its growth counts.
                swap, least = psutil.swap_memory().used, self._least_swap
                least = self._least_swap = swap if least is None else min(least, swap)
                if swap - least >= _NOTABLE_SWAP_BYTES and macos.is_under_pressure():
                    return self.fixed._replace(swapped_bytes=swap - least)
        return self.fixed
