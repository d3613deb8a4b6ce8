"""What psutil does not give on Windows: the commit limit, an exit code, and another's handle."""

from __future__ import annotations

import ctypes
import os
import sys

assert sys.platform == "win32"

import _winapi
import msvcrt

_QUERY_LIMITED_INFORMATION = 0x1000


class _MemoryStatus(ctypes.Structure):
    """MEMORYSTATUSEX. What it calls the page file is the commit limit."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("physical", ctypes.c_uint64 * 2),
        ("commit_limit", ctypes.c_uint64),
        ("commit_left", ctypes.c_uint64),
        ("virtual", ctypes.c_uint64 * 3),
    )


def commit() -> tuple[int, int] | None:
    """What all programs have been promised, and the most that can be."""
    status = _MemoryStatus(ctypes.sizeof(_MemoryStatus))
    if not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
        return None
    return status.commit_limit - status.commit_left, status.commit_limit


def await_exit(pid: int) -> int:
    """The exit code."""
    process = _winapi.OpenProcess(_winapi.SYNCHRONIZE | _QUERY_LIMITED_INFORMATION, False, pid)
    try:
        _winapi.WaitForSingleObject(process, _winapi.INFINITE)
        return _winapi.GetExitCodeProcess(process)
    finally:
        _winapi.CloseHandle(process)


def give(descriptor: int, pid: int) -> int:
    """Opens our descriptor's file in another process, and gives the handle that it can `take`."""
    process = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, pid)
    try:
        ours, handle = _winapi.GetCurrentProcess(), msvcrt.get_osfhandle(descriptor)
        same_access = _winapi.DUPLICATE_SAME_ACCESS
        return _winapi.DuplicateHandle(ours, handle, process, 0, False, same_access)
    finally:
        _winapi.CloseHandle(process)


def take(handle: int) -> int:
    return msvcrt.open_osfhandle(handle, os.O_WRONLY)
