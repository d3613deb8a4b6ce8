"""TPUs, read from outside: chips from sysfs, owners from /proc, figures from the runtime."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from accel_magic.devices.attribution import identify
from accel_magic.devices.tpu.chips import BUS, find_chips
from accel_magic.devices.tpu.metrics import Metrics, MetricsClient
from accel_magic.devices.tpu.owners import Owner, Owners
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import Card, DeviceStatus, Process, Sample

# How old a look that the devices share may be.
BUSY_AGE_S, _IDLE_AGE_S = 0.95, 2.9
_MORE_THAN_ANY_HBM = 2**42

_NOT_STARTED = "no framework has started the TPU yet"
_NOT_SERVED = "the TPU runtime serves no metrics, or is still starting"
_NOT_REPORTED = "the TPU runtime does not report it for this device"
_NONSENSE = "the TPU runtime gave an impossible value"
_OWNER_UNSEEN = "the process that holds the TPU cannot be seen from here"


def discover(kernel_pid: int, bus: str = BUS, proc: str = "/proc") -> list[TpuDevice]:
    found = find_chips(bus)
    if not found:
        return []
    places = [(board, chip, node) for board, chip in enumerate(found) for node in chip.nodes]
    runtime = _Runtime([node for _, _, node in places], kernel_pid, proc)
    return [
        TpuDevice(index, Card(f"tpu{index}", chip.name, board), chip.hbm_bytes, runtime)
        for index, (board, chip, _) in enumerate(places)
    ]


class _Look(NamedTuple):
    """What is known of one device, before it is checked."""

    metrics: Metrics
    owner: Owner | None
    used: float | None
    total: float | None
    duty: float | None


class _Runtime:
    """One look at all the devices, which their threads share."""

    def __init__(self, nodes: list[str], kernel_pid: int, proc: str) -> None:
        self._nodes = nodes
        self._client = MetricsClient()
        self._owners = Owners(nodes, kernel_pid, proc)
        self._lock = threading.Lock()
        self._metrics = Metrics("unknown")
        self._looks: list[_Look] = []
        self._fetched_at = self._rescanned_at = -math.inf

    def look(self, index: int, oldest_s: float, rescan: bool = False) -> _Look:
        with self._lock:
            now = time.monotonic()
            stale = now - self._fetched_at > oldest_s
            rescan &= now - self._rescanned_at > oldest_s
            if stale:
                before, self._metrics = self._metrics, self._client.fetch()
                self._fetched_at = time.monotonic()
                # A runtime that has just come up has an owner to find.
                rescan |= self._metrics.server != before.server
                rescan |= bool(self._metrics.used.keys() - before.used.keys())
            if stale or rescan:
                self._looks = self._by_device(self._metrics, self._owners.find(rescan))
            if rescan:
                self._rescanned_at = time.monotonic()
            return self._looks[index]

    def _by_device(self, metrics: Metrics, owners: Mapping[str, Owner]) -> list[_Look]:
        count = len(self._nodes)
        used, total = _in_order(metrics.used, count), _in_order(metrics.total, count)
        duty = _in_order(metrics.duty, count)
        distinct = list(dict.fromkeys(self._nodes))
        if len(distinct) < count and len(metrics.duty) < count:
            # The two cores of a v2 or v3 chip share a node, and one duty cycle.
            by_chip = _in_order(metrics.duty, len(distinct))
            duty = [by_chip[distinct.index(node)] for node in self._nodes]
        return [
            _Look(metrics, owners.get(node), *figures)
            for node, *figures in zip(self._nodes, used, total, duty, strict=True)
        ]


def _in_order(figures: Mapping[int, float], count: int) -> list[float | None]:
    """A full set goes by rank, since the ids of a pod's later hosts need not start at 0."""
    ids = sorted(figures) if len(figures) == count else range(count)
    return [figures.get(device) for device in ids]


class TpuDevice:
    busy_interval_s = 0.5
    idle_interval_s = 3.0
    utilization_lag_s = 5.0  # the runtime refreshes its figures this often

    def __init__(self, index: int, card: Card, hbm_bytes: int | None, runtime: _Runtime) -> None:
        self.card = card
        self.key = card.uuid
        self._index = index
        self._hbm_bytes = hbm_bytes
        self._runtime = runtime
        self._was_busy = False

    def sample(self, busy: bool) -> Sample:
        # The first idle reading is the one that ends a cell.
        oldest_s = BUSY_AGE_S if busy or self._was_busy else _IDLE_AGE_S
        self._was_busy = busy
        status = self._status(self._runtime.look(self._index, oldest_s))
        reason = status.unknown.get("used_bytes")
        expected = status.state == "attached" or reason in (_NOT_SERVED, _NOT_REPORTED)
        return Sample(
            used_bytes=status.used_bytes,
            kernel_bytes=status.kernel_bytes,
            utilization_pct=status.utilization_pct,
            problem=None if expected else reason,
            total_bytes=status.total_bytes,
        )

    def describe(self) -> DeviceStatus:
        look = self._runtime.look(self._index, BUSY_AGE_S, rescan=True)
        status = self._status(look)
        processes: tuple[Process, ...] = ()
        if look.owner and not look.owner.ours:
            processes = (identify(look.owner.pid, status.used_bytes),)
        return status._replace(processes=processes)

    def _status(self, look: _Look) -> DeviceStatus:
        metrics, owner = look.metrics, look.owner
        # A runtime that lists other devices but not this one has left it alone.
        served = metrics.server == "running" and (look.used is not None or not metrics.used)
        if owner:
            state = "started" if owner.ours else "owned"
            missing = _NOT_SERVED if metrics.server == "absent" else _NOT_REPORTED
        else:
            state, missing = ("started", _NOT_REPORTED) if served else ("attached", _NOT_STARTED)

        total = int(_within(look.total, _MORE_THAN_ANY_HBM) or 0) or self._hbm_bytes
        checked = _within(look.used, total or _MORE_THAN_ANY_HBM)
        used = None if checked is None else int(checked)
        duty = _within(look.duty, 100)
        unknown = {
            name: (metrics.reason or missing) if given is None else _NONSENSE
            for name, given, value in [
                ("used_bytes", look.used, used),
                ("utilization_pct", look.duty, duty),
            ]
            if value is None
        }
        if owner:
            kernel_bytes = used if owner.ours else 0
        else:
            kernel_bytes = None if served or metrics.server == "unknown" else 0
        if kernel_bytes is None:
            unseen = served and not owner
            unknown["kernel_bytes"] = _OWNER_UNSEEN if unseen else unknown["used_bytes"]
        return DeviceStatus(
            id=DeviceId("tpu", label=self.key),
            name=self.card.name,
            uuid=self.key,
            total_bytes=total,
            used_bytes=used,
            kernel_bytes=kernel_bytes,
            utilization_pct=duty,
            state=state,
            unknown=unknown,
        )


def _within(value: float | None, most: float) -> float | None:
    return value if value is not None and 0 <= value <= most else None
