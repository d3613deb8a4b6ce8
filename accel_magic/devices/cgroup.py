"""The memory and CPU limits of a control group, v1 or v2."""

from __future__ import annotations

import os
from typing import NamedTuple

from accel_magic.devices.mount_table import MOUNTINFO, Mount, mounts
from accel_magic.devices.procfs import field, read_integer, read_text


class _MemoryFiles(NamedTuple):
    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # lines of memory.stat


# A file that is read twice is "active", and still dropped before anything is killed. The totals
# `file` and `total_cache` would not do: they include shared memory, which cannot be dropped.
_V1 = _MemoryFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file ", "total_active_file ")
)
_V2 = _MemoryFiles(
    "memory.max", "memory.current", ("inactive_file ", "active_file ", "slab_reclaimable ")
)


class MemoryLimit(NamedTuple):
    limit_bytes: int
    folder: str
    files: _MemoryFiles
    throttles: bool = False  # past it the group crawls, and is not killed

    def working_set_bytes(self) -> int | None:
        """Usage at the limit's own level, less the cache that the kernel can drop."""
        usage = read_integer(f"{self.folder}/{self.files.usage}")
        if usage is None:
            return None
        stat = read_text(f"{self.folder}/memory.stat")
        return max(0, usage - sum(field(stat, name) or 0 for name in self.files.reclaimable))


class Cgroup:
    def __init__(self, membership: str = "/proc/self/cgroup", table: str = MOUNTINFO):
        self._mounts = [mount for mount in mounts(table) if mount.type in ("cgroup", "cgroup2")]
        self._kill_counter: str | None = None
        self._paths: dict[str, str] = {}
        for line in read_text(membership).splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            self._paths.update(dict.fromkeys(controllers.split(","), path))

    def memory_limit(self) -> MemoryLimit | None:
        """The tightest limit from our group up to the root."""
        files = _V1 if "memory" in self._paths else _V2
        folders = self._folders("memory")
        limits = [
            MemoryLimit(limit, folder, files)
            for folder in folders
            if (limit := read_integer(f"{folder}/{files.limit}")) is not None
        ]
        limits += [
            MemoryLimit(limit, folder, files, throttles=True)
            for folder in folders
            if (limit := read_integer(f"{folder}/memory.high")) is not None
        ]
        if files is _V1 and folders:
            # A container cannot see its ancestors' folders, but v1 reports their limit here.
            inherited = field(read_text(f"{folders[0]}/memory.stat"), "hierarchical_memory_limit ")
            if inherited is not None:
                limits.append(MemoryLimit(inherited, folders[0], files))
        return min(limits, key=lambda limit: limit.limit_bytes, default=None)

    def oom_kills(self) -> int | None:
        """How many of the group's processes Linux has killed for memory, else the machine's."""
        if self._kill_counter is None:
            name = "memory.oom_control" if "memory" in self._paths else "memory.events"
            paths = (f"{folder}/{name}" for folder in self._folders("memory"))
            counting = (path for path in paths if "oom_kill " in read_text(path))
            self._kill_counter = next(counting, "/proc/vmstat")
        return field(read_text(self._kill_counter), "oom_kill ")

    def cpu_quota(self) -> float | None:
        """How many cores' worth of time the group may use."""
        quotas = []
        for folder in self._folders("cpu"):
            words = read_text(f"{folder}/cpu.max").split() or [
                read_text(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
            ]
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
        return min(quotas, default=None)

    def _folders(self, controller: str) -> list[str]:
        """Our group and its ancestors, in the mount that shows the most of them."""
        if controller in self._paths:
            path = self._paths[controller]
            candidates = [m for m in self._mounts if m.type == "cgroup" and controller in m.options]
        else:
            path = self._paths.get("", "/")
            candidates = [mount for mount in self._mounts if mount.type == "cgroup2"]
        return max((_shown_in(mount, path) for mount in candidates), key=len, default=[])


def _shown_in(mount: Mount, path: str) -> list[str]:
    """A group's folder and those above it. Outside our cgroup namespace, paths begin `/..`."""
    root, group = ([part for part in p.split("/") if part] for p in (mount.root, path))
    below = group[len(root) :]
    if group[: len(root)] != root or ".." in below:
        return []
    folders = ("/".join([mount.point, *below[:depth]]) for depth in range(len(below), -1, -1))
    return [folder for folder in folders if os.path.isdir(folder)]
