"""The statistics of macOS's IOAccelerator, through `ioreg`. Only the watcher imports this."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from typing import Any

from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import Card, DeviceStatus, Driver, Sample

_ID = DeviceId("mps", 0)
_TIMEOUT_S = 5.0
_CPU_SHARE = 0.015  # a reading starts a process, so one is reused until it has been paid for
_CLOCK_TICK_S = 0.01
_NO_ANSWER = "`ioreg` gave no statistics for it"
_NEEDS_ROOT = "macOS reports it only to an administrator"


def discover() -> tuple[Driver, list[AppleGpu]]:
    program = shutil.which("ioreg", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
    service = _service(program) if program else {}
    if not (program and service):
        return Driver(problem="no Apple GPU was found", state="absent"), []
    model = service.get("model")
    card = Card(_ID, f"{model if isinstance(model, str) else 'Apple'} GPU", 0, unified=True)
    return Driver((card,), state="running"), [AppleGpu(card, program)]


def _service(program: str) -> dict[str, Any]:
    """Apple silicon's. An Intel Mac's GPUs are of other classes, and have other statistics."""
    import plistlib

    command = [program, "-a", "-r", "-d", "1", "-c", "IOAccelerator"]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=True
        )
        services = plistlib.loads(done.stdout)
        return next((s for s in services if s.get("IOObjectClass", "").startswith("AGX")), {})
    except Exception:  # plistlib's errors have no common class
        return {}


class AppleGpu:
    key: str = _ID
    busy_interval_s = 1.0
    idle_interval_s = 20.0
    utilization_lag_s = 1.0

    def __init__(self, card: Card, program: str) -> None:
        self._card = card
        self._program = program
        self._latest = Sample()
        self._paid_for_at = 0.0

    def sample(self, busy: bool) -> Sample:
        if time.monotonic() >= self._paid_for_at:
            return self._read()
        return self._latest._replace(utilization_pct=None)  # it may be of the cell before

    def describe(self) -> DeviceStatus:
        sample = self._read()
        unread = (
            name for name in ("used_bytes", "utilization_pct") if getattr(sample, name) is None
        )
        return DeviceStatus(
            id=_ID,
            name=self._card.name,
            used_bytes=sample.used_bytes,
            utilization_pct=sample.utilization_pct,
            unified=True,
            unknown={
                **dict.fromkeys(unread, _NO_ANSWER),
                "kernel_bytes": "only a framework that has started on this GPU can tell",
                **dict.fromkeys(("temperature_c", "power_w"), _NEEDS_ROOT),
            },
        )

    def _read(self) -> Sample:
        before = sum(os.times()[:4])
        statistics = _service(self._program).get("PerformanceStatistics", {})
        cpu_s = max(sum(os.times()[:4]) - before, _CLOCK_TICK_S)
        self._paid_for_at = time.monotonic() + cpu_s / _CPU_SHARE
        self._latest = Sample(
            used_bytes=_within(statistics.get("Alloc system memory"), 2**44),
            utilization_pct=_within(statistics.get("Device Utilization %"), 100),
            problem=None if statistics else _NO_ANSWER,
            background=True,
        )
        return self._latest


def _within(value: object, most: int) -> int | None:
    return value if isinstance(value, int) and 0 <= value <= most else None
