"""Host RAM and CPU, against the limits that really apply."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Literal

import psutil

from accel_magic.devices.cgroup import Cgroup
from accel_magic.devices.machine import MachineReader
from accel_magic.devices.process_tree import ProcessTree
from accel_magic.devices.procfs import field, read_text
from accel_magic.model.readings import HOST, DeviceStatus, HostDetails, Sample

_SHORTEST_CPU_WINDOW_S = 0.1  # CPU time is counted in ticks of 10 ms


class Host:
    key: str = HOST
    busy_interval_s = 0.2
    idle_interval_s = 2.0
    utilization_lag_s = 0.0

    def __init__(self, kernel_pid: int, cgroup: Cgroup | None = None) -> None:
        self.tree = ProcessTree(kernel_pid)
        self.last_used = 0.0, 0  # when the kernel was last seen alive, and the level then
        self.limit_setting: int | None = None
        self._cgroup = cgroup or Cgroup()
        self.machine = MachineReader(kernel_pid)
        self._machine_bytes = self.machine.fixed.ram_bytes
        self._read_limits()
        self._cpu_at, self._cpu_seconds = time.monotonic(), self.tree.cpu_seconds()
        self._cpu_pct: float | None = None

    def sample(self, busy: bool) -> Sample:
        self.tree.refresh(busy)
        setting, used, resident = self.limit_setting, self.used_bytes(), self.tree.resident_bytes()
        if used and resident > self.tree.children_bytes and setting == self.limit_setting:
            self.last_used = time.monotonic(), used
        return Sample(
            used_bytes=used,
            kernel_bytes=resident,
            utilization_pct=self._kernel_cpu_pct(),
            children_bytes=self.tree.children_bytes,
            total_bytes=self.limit_bytes,
            oom_kills=self._cgroup.oom_kills(),
        )

    @property
    def limit_bytes(self) -> int:
        return self._limit()[1]

    def limits(self) -> DeviceStatus:
        """The part of its description that needs no reading."""
        source, limit = self._limit()
        return DeviceStatus(HOST, "Host RAM", limit, host=HostDetails(source, self._cores))

    def describe(self) -> DeviceStatus:
        self._read_limits()  # a container can be resized while it runs
        source, limit = self._limit()
        resident = self.tree.resident_bytes()
        return DeviceStatus(
            id=HOST,
            name="Host RAM",
            total_bytes=limit,
            used_bytes=self.used_bytes(),
            kernel_bytes=resident,
            utilization_pct=psutil.cpu_percent(_SHORTEST_CPU_WINDOW_S),
            host=HostDetails(
                source,
                self._cores,
                *_shared_memory(),
                *self._address_space(),
                machine=self.machine.read(),
                mapped_bytes=max(0, resident - self.tree.unreclaimable_bytes()),
            ),
        )

    def _read_limits(self) -> None:
        group = self._cgroup_limit = self._cgroup.memory_limit()
        high = group.limit_bytes if group and group.throttles else None
        self.machine.fixed = self.machine.fixed._replace(throttled_at_bytes=high)
        cores = os.cpu_count() or 1
        if sys.platform != "darwin":
            with contextlib.suppress(psutil.Error):
                cores = len(self.tree.kernel.cpu_affinity())
        self._cores = min(cores, self._cgroup.cpu_quota() or cores)

    def _limit(self) -> tuple[Literal["machine", "cgroup", "setting"], int]:
        group = self._cgroup_limit.limit_bytes if self._cgroup_limit else self._machine_bytes
        if self.limit_setting and self.limit_setting <= min(group, self._machine_bytes):
            return "setting", self.limit_setting
        if group < self._machine_bytes:
            return "cgroup", group
        return "machine", self._machine_bytes

    def used_bytes(self) -> int | None:
        """What counts toward the limit and cannot be reclaimed."""
        source, _ = self._limit()
        if source == "setting":
            return self.tree.unreclaimable_bytes()
        if source == "cgroup" and self._cgroup_limit:
            return self._cgroup_limit.working_set_bytes()
        available = field(read_text("/proc/meminfo"), "MemAvailable:")
        used = self._machine_bytes - (available or int(psutil.virtual_memory().available))
        if sys.platform == "darwin":  # it compresses and swaps to keep some RAM available
            used = max(used, min(self.tree.resident_bytes(), self._machine_bytes))
        return used

    def _kernel_cpu_pct(self) -> float | None:
        now = time.monotonic()
        if now - self._cpu_at >= _SHORTEST_CPU_WINDOW_S:
            seconds = self.tree.cpu_seconds()
            share = (seconds - self._cpu_seconds) / (now - self._cpu_at) / self._cores
            self._cpu_at, self._cpu_seconds = now, seconds
            self._cpu_pct = min(100.0, max(0.0, 100 * share))
        return self._cpu_pct

    def _address_space(self) -> tuple[int | None, int | None]:
        if sys.platform == "linux":
            with contextlib.suppress(psutil.Error, OSError):
                limit = self.tree.kernel.rlimit(psutil.RLIMIT_AS)[0]
                if limit != psutil.RLIM_INFINITY:
                    return limit, self.tree.kernel.memory_info().vms
        return None, None


def _shared_memory() -> tuple[int | None, int | None]:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            usage = psutil.disk_usage("/dev/shm")
            return usage.used, usage.total
    return None, None
