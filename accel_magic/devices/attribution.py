"""Whose are the processes that a driver lists on a card?

In a container the driver may report the host's PIDs, so a PID that we don't know may be this very
kernel. Its absence from the list counts as zero only once the PIDs are shown to be ours.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from accel_magic.devices.process_tree import descends_from
from accel_magic.model.readings import Process
from accel_magic.model.units import MIB

_INITIAL_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the Linux kernel
_LESS_THAN_ANY_CONTEXT = 32 * MIB
_LONGEST_COMMAND = 300


class KernelShare(NamedTuple):
    bytes: int | None
    unlisted: bool = False
    reason: str | None = None
    by_pid: Mapping[int, int] = {}


class Attribution:
    """Shared by all cards: a PID of ours on one card proves the PIDs on the others."""

    def __init__(self, kernel_pid: int) -> None:
        self._kernel_pid = kernel_pid
        self._seen_ours = False
        self._outside_container = False
        with contextlib.suppress(OSError):
            self._outside_container = os.readlink("/proc/self/ns/pid") == _INITIAL_PID_NAMESPACE

    def is_ours(self, pid: int) -> bool:
        ours = descends_from(pid, self._kernel_pid)
        self._seen_ours |= ours
        return ours

    def share(self, listed: dict[int, int | None], ours: set[int], used: int | None) -> KernelShare:
        if ours:
            sizes = {pid: listed[pid] or 0 for pid in ours}
            # Some drivers list a container's process with 0 bytes, which no CUDA context has.
            if not all(sizes.values()):
                return KernelShare(None, reason="the driver gives no memory per process here")
            return KernelShare(sum(sizes.values()), by_pid=sizes)
        empty = not listed and used is not None and used < _LESS_THAN_ANY_CONTEXT
        if empty or self._pids_are_local(listed):
            return KernelShare(0, unlisted=True)
        reason = "the driver does not list its PID: not on this card yet, or in a container"
        return KernelShare(None, unlisted=True, reason=reason)

    def others(self, listed: dict[int, int | None], ours: set[int]) -> tuple[Process, ...]:
        local = self._pids_are_local(listed)
        others = [
            identify(pid, size) if local else Process(pid, size)
            for pid, size in listed.items()
            if pid not in ours
        ]
        return tuple(sorted(others, key=lambda process: -(process.used_bytes or 0)))

    def _pids_are_local(self, listed: dict[int, int | None]) -> bool:
        if self._seen_ours:
            return True
        return self._outside_container and bool(listed) and all(map(psutil.pid_exists, listed))


def identify(pid: int, size: int | None) -> Process:
    try:
        info = psutil.Process(pid).as_dict(["username", "cmdline", "name"])
    except psutil.Error:
        return Process(pid, size)
    command = " ".join(" ".join(info["cmdline"] or []).split()) or info["name"]
    return Process(pid, size, info["username"], command and command[:_LONGEST_COMMAND])
