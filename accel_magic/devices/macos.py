"""What psutil does not give on macOS. The layouts and flags are those of xnu's headers.

A mistake in a ctypes call can crash its process, so only the watcher makes these.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import select
import sys

from accel_magic.devices.resident import OwnMemory

assert sys.platform == "darwin"

_RUSAGE_INFO_V4, _RUSAGE_WORDS = 4, 37  # of 64 bits, and the first two are a UUID
_FOOTPRINT, _CHILD_ELAPSED_TIME, _LIFETIME_MAX_FOOTPRINT = 9, 17, 30
_DISK_BYTES_READ, _DISK_BYTES_WRITTEN, _LOGICAL_WRITES = 18, 19, 29
_NOTE_EXITSTATUS, _NOTE_EXIT_DETAIL, _NOTE_EXIT_MEMORY = 0x04000000, 0x02000000, 0x20000
_PRESSURE_WARNING = 2


@functools.cache
def _system() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _usage(pid: int) -> list[int]:
    usage = (ctypes.c_uint64 * _RUSAGE_WORDS)()
    if _system().proc_pid_rusage(pid, _RUSAGE_INFO_V4, usage):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return list(usage)


def written_bytes(pid: int) -> int:
    usage = _usage(pid)
    return max(usage[_DISK_BYTES_WRITTEN], usage[_LOGICAL_WRITES])


def footprint(pid: int) -> OwnMemory:
    """What Activity Monitor calls Memory: compressed, swapped and GPU pages count too."""
    usage = _usage(pid)
    return OwnMemory(usage[_FOOTPRINT], usage[_LIFETIME_MAX_FOOTPRINT], usage[_CHILD_ELAPSED_TIME])


def disk_bytes(pid: int) -> int:
    """All that it has read and written."""
    usage = _usage(pid)
    return usage[_DISK_BYTES_READ] + usage[_DISK_BYTES_WRITTEN]


def is_under_pressure() -> bool:
    """Whether Activity Monitor's graph of memory pressure is yellow or red."""
    level = ctypes.c_int()
    size = ctypes.c_size_t(ctypes.sizeof(level))
    name = b"kern.memorystatus_vm_pressure_level"
    _system().sysctlbyname(name, ctypes.byref(level), ctypes.byref(size), None, ctypes.c_size_t(0))
    return level.value >= _PRESSURE_WARNING


def await_exit(pid: int) -> tuple[int, bool]:
    """The wait status, and whether the system killed it for want of memory."""
    notes = select.KQ_NOTE_EXIT | _NOTE_EXITSTATUS | _NOTE_EXIT_DETAIL
    with contextlib.closing(select.kqueue()) as queue:
        # Apart from the wait, which would give a refusal as an event, and not raise it.
        queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, notes)], 0)
        (event,) = queue.control(None, 1)
    return event.data & 0xFFFF, bool(event.data & _NOTE_EXIT_MEMORY)
