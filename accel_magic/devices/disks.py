"""The disks under some folders. Any call to a disk can hang, so each has a thread of its own."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Sequence

from accel_magic.devices.mount_table import mounts
from accel_magic.model.disks import Disk, Place


class _Reading(threading.Thread):
    """The disk under one path, which need not exist yet."""

    def __init__(self, path: str) -> None:
        super().__init__(daemon=True)
        self.started = time.monotonic()
        self.path = path
        self.disk: Disk | None = None

    def run(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self.path = there = os.path.realpath(self.path)
            while not os.path.exists(there) and there != os.path.dirname(there):
                there = os.path.dirname(there)
            self.disk = _disk_under(there)


class Disks:
    """Reads disks within a deadline, and asks nothing more of a path that still hangs."""

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}
        self._lock = threading.Lock()

    def read(self, places: Sequence[Place], timeout_s: float) -> tuple[Disk, ...]:
        """One for each mount, with its places. Their paths must be absolute."""
        with self._lock:
            readings = self._readings = {p: r for p, r in self._readings.items() if r.is_alive()}
            for path in {place.path for place in places} - readings.keys():
                readings[path] = _Reading(path)
                readings[path].start()
        found: dict[str, Disk] = {}
        table = {mount.point: mount.type for mount in mounts()}
        for place in places:
            reading = readings[place.path]
            reading.join(reading.started + timeout_s - time.monotonic())
            if disk := reading.disk:
                disk = disk._replace(in_ram=table.get(disk.path) in ("tmpfs", "ramfs"))
            elif reading.is_alive():
                points = (point for point in table if is_within(reading.path, point))
                disk = Disk(max(points, key=len, default=reading.path))
            else:
                continue
            disk = found.get(disk.path, disk)
            there = (*disk.places, place._replace(path=reading.path))
            found[disk.path] = disk._replace(places=there)
        return tuple(found.values())


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _disk_under(path: str) -> Disk:
    point = path = path if os.path.isdir(path) else os.path.dirname(path)
    while not os.path.ismount(point) and point != os.path.dirname(point):
        point = os.path.dirname(point)
    total, _, free = shutil.disk_usage(path)
    disk = Disk(point, total, free)
    if sys.platform != "win32":
        system = os.statvfs(path)
        disk = disk._replace(
            free_inodes=system.f_favail if system.f_files else None,
            read_only=bool(system.f_flag & os.ST_RDONLY),
        )
    return disk if total else Disk(point)  # some FUSE mounts say 0
