"""A process's memory, as cheaply as each platform allows. On Windows that is its commit."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from accel_magic.devices.procfs import field, read_text

if sys.platform != "win32":
    import resource


class OwnMemory(NamedTuple):
    resident_bytes: int
    high_water_bytes: int | None
    child_faults: int | None  # changes when a child process has ended, however short its life
    complete: bool = True  # False for a Mac's resident memory, which misses much of its footprint


def read_own_memory() -> OwnMemory:
    """Read this process's counters, resetting none of them."""
    if sys.platform == "win32":
        info = _memory_info()
        # psutil 8 renames the peak.
        peak = getattr(info, "peak_vms", None) or getattr(info, "peak_pagefile", None)
        own = OwnMemory(info.vms, peak, None)
    else:
        status = read_text("/proc/self/status")
        own = OwnMemory(
            field(status, "VmRSS:") or _memory_info().rss,
            field(status, "VmHWM:"),
            resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt,
        )
    if sys.platform == "darwin":
        high_water = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        own = own._replace(high_water_bytes=high_water, complete=False)
    return own


def _memory_info() -> Any:
    import psutil  # a third of our time to load, and Linux does without

    return psutil.Process().memory_info()


def unreclaimable_bytes(pid: int) -> int | None:
    """A process's anonymous and shared memory: its RSS without mapped files."""
    status = read_text(f"/proc/{pid}/status")
    anonymous = field(status, "RssAnon:")
    return None if anonymous is None else anonymous + (field(status, "RssShmem:") or 0)
