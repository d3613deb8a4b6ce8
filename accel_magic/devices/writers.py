"""How much processes have written, and to which files."""

from __future__ import annotations

import contextlib
import os
import stat
import sys

import psutil

from accel_magic.devices.procfs import link_target, names_in

if sys.platform == "darwin":
    from accel_magic.devices import macos

_MOST_DESCRIPTORS = 500
_NO_DISK = ("/dev/", "/proc/", "/sys/", "/memfd:")


def written_bytes(pid: int) -> int | None:
    """Over its life, to any disk, and on Linux to pipes too."""
    with contextlib.suppress(psutil.Error, OSError, AttributeError, ValueError, RuntimeError):
        if sys.platform == "darwin":
            return macos.written_bytes(pid)
        counters = psutil.Process(pid).io_counters()
        # The first misses a tmpfs or a network disk, and the second a mapped file.
        return int(max(counters.write_bytes, getattr(counters, "write_chars", 0)))
    return None


def open_for_writing(pid: int) -> set[str]:
    """Only Linux tells without touching the process or the disk."""
    found = set()
    folder = f"/proc/{pid}/fd"
    for name in names_in(folder)[-_MOST_DESCRIPTORS:] if sys.platform == "linux" else ():
        path = link_target(f"{folder}/{name}")
        if path.startswith("/") and not path.startswith(_NO_DISK):
            with contextlib.suppress(OSError):
                if os.lstat(f"{folder}/{name}").st_mode & stat.S_IWUSR:  # the link has its mode
                    found.add(path.removesuffix(" (deleted)"))
    return found
