"""Reads one worker's RAM and cards, with the watcher's own readers."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import psutil

from accel_magic.cluster.reports import UNKNOWN, Outbox, Point, dated, point_of
from accel_magic.devices import Source, Vendor, vendors
from accel_magic.devices.host import Host
from accel_magic.devices.numbering import Numbering
from accel_magic.devices.procfs import field, read_text
from accel_magic.log import log_error
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import HOST, DeviceStatus, Driver, Sample
from accel_magic.model.units import MIB
from accel_magic.watcher.poller import NOT_ANSWERING

_CLOSE_INTERVAL_S, _RAM_INTERVAL_S = 0.03, 0.1
_MOVING_BYTES = 4 * MIB
_TREE_INTERVAL_S = 1.0
_CHILDREN_BYTES = 32 * MIB  # more than a resource tracker takes
_CARD_INTERVAL_S = 0.2
_CARDS_CPU_SHARE = 0.002
_DESCRIBE_INTERVAL_S = 15.0
_OTHERS_MOVED_BYTES = 256 * MIB
_HUNG_AFTER_S = 3.0


class Subject(NamedTuple):
    """The worker to sample."""

    pid: int
    limit_bytes: int | None  # Dask's
    pace_s: float
    variables: Mapping[str, str]  # those that choose its cards


class Sampler:
    """A thread for RAM, which also reports, and one for each card, whose driver can hang."""

    def __init__(self, subject: Subject, post: Callable[[object], None]) -> None:
        self._subject = subject
        self._post = post
        self._outbox = Outbox(subject.pace_s)
        self._last: dict[str, Point] = {}
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._calls: dict[DeviceId, tuple[float, DeviceStatus]] = {}  # to drivers, under way
        self._start(self._follow_ram)
        self._start(self._discover)

    def set_pace(self, pace_s: float) -> None:
        self._outbox.pace_s = pace_s

    def stop(self) -> None:
        self._stopped.set()

    def _start(self, work: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            try:
                work(*arguments)
            except Exception as error:  # else it is printed among the worker's own logs
                log_error("sampling a worker", error)

        threading.Thread(target=run, name="accel_magic sampler", daemon=True).start()

    def _follow_ram(self) -> None:
        try:
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                ram = _Ram(self._subject)
                with self._lock:
                    self._outbox.describe(ram.describe())
                while sample := ram.sample():
                    self._add(HOST, sample)
                    self._report()
                    if self._stopped.wait(_CLOSE_INTERVAL_S if ram.in_danger else _RAM_INTERVAL_S):
                        return
            self._report(last=True)
        finally:
            self.stop()

    def _add(self, device: str, sample: Sample) -> None:
        with self._lock:
            point = point_of(time.monotonic(), sample)
            self._outbox.add(device, dated(point, self._last.get(device, point)))
            self._last[device] = point

    def _report(self, *, last: bool = False) -> None:
        with self._lock:
            now = time.monotonic()
            for device, (since, status) in list(self._calls.items()):
                if now - since > _HUNG_AFTER_S:
                    self._outbox.add(device, (now, UNKNOWN, UNKNOWN, UNKNOWN))
                    self._outbox.describe(status._replace(unknown={"used_bytes": NOT_ANSWERING}))
            report = self._outbox.take(now, last=last)
        if report:
            self._post(report)

    def _discover(self) -> None:
        drivers: dict[str, Driver] = {}
        sources: dict[str, Source] = {}

        def found(vendor: Vendor, driver: Driver, theirs: Sequence[Source]) -> None:
            drivers[vendor.name] = driver
            sources.update({source.key: source for source in theirs})

        vendors.discover(self._subject.pid, found)
        ids = Numbering(self._subject.variables).ids(drivers)
        for card in (card for driver in drivers.values() for card in driver.cards):
            if card.uuid in ids and card.uuid in sources:
                status = DeviceStatus(ids[card.uuid], card.name)
                self._start(self._follow_card, sources[card.uuid], status, len(ids))

    def _follow_card(self, source: Source, status: DeviceStatus, cards: int) -> None:
        device, name = status.id, status.name
        described, described_at, wait_s = Sample(), -math.inf, 0.0
        while not self._stopped.wait(wait_s):
            started, cpu_before = time.monotonic(), time.thread_time()
            self._calls[device] = started, status
            try:
                sample = source.sample(True)
                slow = time.monotonic() - started > _HUNG_AFTER_S
                old = started - described_at > _DESCRIBE_INTERVAL_S * cards**0.5
                if old or slow or _differs(described, sample):
                    status = source.describe()._replace(id=device, name=name)
                    described, described_at = sample, started
            except Exception as error:
                sample, described_at = Sample(), -math.inf
                status = status._replace(unknown={"used_bytes": f"reading it failed: {error!r}"})
            del self._calls[device]
            with self._lock:
                self._outbox.describe(status)
            self._add(device, sample)
            affordable_s = (time.thread_time() - cpu_before) * cards / _CARDS_CPU_SHARE
            wait_s = max(_CARD_INTERVAL_S, source.busy_interval_s, min(affordable_s, 1.0))


def _differs(old: Sample, new: Sample) -> bool:
    """In what only a description tells: why a figure is unknown, and who else is on the card."""
    others = [(s.used_bytes or 0) - (s.kernel_bytes or s.used_bytes or 0) for s in (old, new)]
    return (
        (old.problem, old.throttle) != (new.problem, new.throttle)
        or (old.kernel_bytes is None) != (new.kernel_bytes is None)
        or abs(others[0] - others[1]) > _OTHERS_MOVED_BYTES
    )


class _Ram:
    """A worker's resident memory with its children's, against Dask's limit where that is lower."""

    def __init__(self, subject: Subject) -> None:
        self.in_danger = False  # it is moving, and over half full
        self._host = Host(subject.pid)
        self._host.limit_setting = subject.limit_bytes
        self._status_file = f"/proc/{subject.pid}/status"
        self._high_water = self._read_high_water()
        self._tree, self._tree_at = Sample(), -math.inf
        self._level = self._host.tree.resident_bytes()

    def describe(self) -> DeviceStatus:
        return self._host.limits()

    def sample(self) -> Sample | None:
        """None once it has ended."""
        tree, now = self._host.tree, time.monotonic()
        spike = 0
        has_children = tree.children_bytes > _CHILDREN_BYTES
        if now - self._tree_at >= (_RAM_INTERVAL_S if has_children else _TREE_INTERVAL_S):
            self._tree, self._tree_at = self._host.sample(True), now
            if not tree.kernel.is_running():
                return None
        level = tree.resident_bytes()
        if level == tree.children_bytes:  # it waits to be reaped
            return None
        # The system's own mark shows a new record that came and went between two readings.
        if level != self._level and (mark := self._read_high_water()) > self._high_water:
            self._high_water, spike = mark, mark + tree.children_bytes
        level = max(level, spike)
        moving, self._level = abs(level - self._level) > _MOVING_BYTES, level
        self.in_danger = moving and 2 * level > self._host.limit_bytes
        used, own = self._tree.used_bytes, self._tree.kernel_bytes
        if self._host.limit_setting == self._host.limit_bytes or used is None or own is None:
            used = own = 0
        return Sample(max(level, used - own + level), level, self._tree.utilization_pct)

    def _read_high_water(self) -> int:
        return field(read_text(self._status_file), "VmHWM:") or 0
