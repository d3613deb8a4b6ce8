"""Gives memory back, on request only."""

from __future__ import annotations

import contextlib
import ctypes
import dis
import gc
import inspect
import sys
import time
from collections.abc import Callable, Iterable
from types import FrameType

from accel_magic.devices.resident import read_own_memory
from accel_magic.frameworks import owner_of
from accel_magic.model.holders import Returned
from accel_magic.model.readings import HOST, Status
from accel_magic.monitor.monitor import Monitor
from accel_magic.program.frames import clear
from accel_magic.program.holders.roots import frames_of, linked

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def clear_frames(errors: Iterable[BaseException]) -> None:
    for frame in frames_of(linked(errors)):
        if not _suspended(frame):
            clear(frame)


def _suspended(frame: FrameType) -> bool:
    """Before Python 3.13, clearing a generator that can still go on would close it."""
    if not frame.f_code.co_flags & _RESUMABLE:
        return False
    here = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    following = frame.f_code.co_code[frame.f_lasti + 2 : frame.f_lasti + 3]
    return here == "YIELD_VALUE" or any(dis.opname[code] == "YIELD_FROM" for code in following)


def release(monitor: Monitor, drop_references: Callable[[], None]) -> list[Returned]:
    """Measures each device before and after."""
    status = monitor.status()
    before = _levels(status)
    drop_references()
    monitor.freed_at = time.monotonic()
    gc.collect()
    for allocator in (a for device in status.devices for a in device.allocators):
        framework = owner_of(allocator.framework)
        if framework and framework.empty_cache:
            with contextlib.suppress(RuntimeError):  # a runtime is unusable after some errors
                framework.empty_cache(allocator)
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)  # freed small blocks otherwise stay resident
    after = _levels(monitor.status())
    return [Returned(*key, level, after[key]) for key, level in before.items() if key in after]


def _levels(status: Status) -> dict[tuple[str, str], int]:
    levels: dict[tuple[str, str], int] = {(HOST, "this kernel"): read_own_memory().resident_bytes}
    for device in status.devices[1:]:
        if device.kernel_bytes:
            levels[device.id, "this kernel"] = device.kernel_bytes
        elif device.kernel_bytes is None and device.used_bytes is not None:
            levels[device.id, "whole card"] = device.used_bytes
        for allocator in device.allocators:
            levels[device.id, f"in use by {allocator.framework}"] = allocator.allocated.current
    return levels
