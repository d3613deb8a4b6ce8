"""A process's resident memory, as cheaply as each platform allows."""

from __future__ import annotations

import sys
from typing import NamedTuple

from accel_magic.devices.procfs import field, read_text

if sys.platform != "win32":
    import resource


class OwnMemory(NamedTuple):
    resident_bytes: int
    high_water_bytes: int | None
    child_faults: int  # changes when a child process has ended, however short its life


def read_own_memory() -> OwnMemory:
    """Read this process's counters, resetting none of them."""
    status = read_text("/proc/self/status")
    resident, high_water = field(status, "VmRSS:"), field(status, "VmHWM:")
    if resident is None:
        import psutil  # a third of our time to load, and Linux does without

        info = psutil.Process().memory_info()
        resident, high_water = info.rss, getattr(info, "peak_wset", None)
    if sys.platform == "darwin":
        high_water = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return OwnMemory(resident, high_water, _child_faults())


def _child_faults() -> int:
    return 0 if sys.platform == "win32" else resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def unreclaimable_bytes(pid: int) -> int | None:
    """A process's anonymous and shared memory: its RSS without mapped files."""
    status = read_text(f"/proc/{pid}/status")
    anonymous = field(status, "RssAnon:")
    return None if anonymous is None else anonymous + (field(status, "RssShmem:") or 0)
