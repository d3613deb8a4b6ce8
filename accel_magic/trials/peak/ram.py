"""This process's RAM, read at the ends of lines and sampled in between."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
import time
from typing import NamedTuple

from accel_magic.devices.resident import read_own_memory
from accel_magic.model.units import KIB

_SAMPLE_S = 0.001
_STATUS = re.compile(rb"VmHWM:\s*(\d+).*?VmRSS:\s*(\d+)(?:.*?RssFile:\s*(\d+))?", re.S)


class Reading(NamedTuple):
    own_bytes: int  # resident, without mapped files
    mapped_bytes: int
    high_water_bytes: int  # of both together; 0 where the platform has none


class Stretch(NamedTuple):
    """RAM from one reading to the next, without mapped files."""

    start_bytes: int
    high_bytes: int
    end_bytes: int
    mapped_bytes: int
    exact: bool


class RamMeter:
    """Resets no counter, so below an earlier high-water mark a stretch's peak is sampled."""

    def __init__(self) -> None:
        self._status: int | None = None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                # Kept open: each system call would cost the sampler another wait for the GIL.
                self._status = os.open("/proc/self/status", os.O_RDONLY)
        self.first = self._last = self._read()
        self._highest = [0]  # replaced with each stretch, so that a late sample is dropped
        self._sampling = True
        self._sampler = threading.Thread(target=self._sample, name="accel_magic peak", daemon=True)
        with contextlib.suppress(RuntimeError):  # no room for a thread
            self._sampler.start()

    def stretch(self) -> Stretch:
        """What happened since the last call."""
        sampled, self._highest = self._highest, [0]
        last, now = self._last, self._read()
        self._last = now
        rose = now.high_water_bytes > last.high_water_bytes
        mark = now.high_water_bytes - max(now.mapped_bytes, last.mapped_bytes) if rose else 0
        high = max(last.own_bytes, now.own_bytes, sampled[0], mark)
        exact = now.high_water_bytes > self.first.high_water_bytes
        return Stretch(last.own_bytes, high, now.own_bytes, now.mapped_bytes, exact)

    def close(self) -> None:
        self._sampling = False
        if self._sampler.is_alive():
            self._sampler.join()
        status, self._status = self._status, None
        if status is not None:
            os.close(status)

    def _sample(self) -> None:
        with contextlib.suppress(OSError, MemoryError):
            while self._sampling:
                highest = self._highest
                highest[0] = max(highest[0], self._read().own_bytes)
                time.sleep(_SAMPLE_S)

    def _read(self) -> Reading:
        found = self._status is not None and _STATUS.search(os.pread(self._status, 4 * KIB, 0))
        if not found:
            memory = read_own_memory()
            return Reading(memory.resident_bytes, 0, memory.high_water_bytes or 0)
        high_water, resident, mapped = map(int, found.groups(b"0"))
        return Reading((resident - mapped) * KIB, mapped * KIB, high_water * KIB)
