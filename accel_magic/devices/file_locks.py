"""Which processes hold a lock file, as Linux shows it."""

from __future__ import annotations

import os
from collections.abc import Iterator

from accel_magic.devices.disks import is_within
from accel_magic.devices.mount_table import mounts
from accel_magic.devices.procfs import link_target, names_in, read_text, stat_fields
from accel_magic.model.stall import LockFile, LockHolder

_LOCAL_TYPES = ("ext3", "ext4", "xfs", "btrfs", "zfs", "overlay", "tmpfs")


def holders_of(lock: LockFile, kernel: int, children: frozenset[int]) -> list[LockHolder] | None:
    """None where one may be out of sight. Empty for a marker that has been left behind."""
    found = []
    for pid in _pids_holding(lock):
        if pid == kernel:
            found.append(LockHolder(pid, "kernel"))
        elif stat_fields(pid)[:1] == ["T"]:
            found.append(LockHolder(pid, "stopped"))
        else:
            found.append(LockHolder(pid, "child" if pid in children else "other"))
    return found if found or (lock.is_marker and _is_local_and_own(lock.path)) else None


def _pids_holding(lock: LockFile) -> Iterator[int]:
    """By descriptors, as /proc/locks names a process that may have died and left forks."""
    for pid in filter(str.isdigit, names_in("/proc")):
        if any(
            link_target(f"/proc/{pid}/fd/{number}") == lock.path
            and (lock.is_marker or "\nlock:" in read_text(f"/proc/{pid}/fdinfo/{number}"))
            for number in names_in(f"/proc/{pid}/fd")
        ):
            yield int(pid)


def _is_local_and_own(path: str) -> bool:
    """Otherwise another machine or another user may have it open."""
    above = [mount for mount in reversed(mounts()) if is_within(path, mount.point)]
    nearest = max(above, key=lambda mount: len(mount.point), default=None)
    if nearest is None or nearest.type not in _LOCAL_TYPES:
        return False
    return os.stat(path).st_uid == os.stat("/proc/self").st_uid
