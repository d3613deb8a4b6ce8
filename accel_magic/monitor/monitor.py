"""Records each cell, and answers questions about the kernel and its devices."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar

from accel_magic.devices.numbering import Numbering
from accel_magic.devices.resident import read_own_memory
from accel_magic.frameworks import imported_names
from accel_magic.frameworks.compiles import Compiles
from accel_magic.frameworks.feeders import InputTimer
from accel_magic.model.cells import CellRecord, Span
from accel_magic.model.children import Child
from accel_magic.model.device_id import DeviceId
from accel_magic.model.progress import Deadline
from accel_magic.model.readings import HOST, Allocator, Card, DeviceStatus, Status
from accel_magic.model.timeline import Activity, Lane, Timeline
from accel_magic.monitor import activity, levels, status
from accel_magic.monitor.allocators import Allocators, CellAllocators
from accel_magic.monitor.children import numbered, with_roles, without_shells
from accel_magic.monitor.faults import Faults
from accel_magic.monitor.history import Entry, Records
from accel_magic.monitor.running import Beat, Running
from accel_magic.probes.places import places
from accel_magic.probes.time_limit import platform_deadline
from accel_magic.program.frames import library_variables
from accel_magic.program.operands import arrays_named
from accel_magic.program.pools import pool_workers
from accel_magic.watcher import protocol
from accel_magic.watcher.client import WatcherClient

if TYPE_CHECKING:
    from accel_magic.cluster.attachment import Cluster

_WORKERS = "watching Dask's workers"
_COMPILES = "counting compilations"
_WORKER_COLUMNS = 120
_STATUS_TIMEOUT_S, _DISKS_TIMEOUT_S, _CHILDREN_TIMEOUT_S = 2.0, 0.3, 0.3


class Monitor:
    """The kernel's record of its cells, and its way to the watcher and the frameworks."""

    loaded: ClassVar[Monitor | None] = None  # the extension's, for accel_magic.status()

    def __init__(self, namespace: Mapping[str, object]) -> None:
        self.faults = Faults()
        self.watcher = WatcherClient(self._on_news)
        self.allocators = Allocators(namespace, self.faults)
        self.running: Running | None = None
        self.cluster: Cluster | None = None  # under `%accel attach`
        self.freed_at = 0.0  # when `%accel free` last ran
        self._namespace = namespace
        self.box_problem: str | None = None
        self.own_deadline: Callable[[], Deadline | None] = lambda: None  # Accel.deadline
        self.on_tick: Callable[[Running], None] | None = None  # called on the ticker's thread
        self.compiles = Compiles(library_variables)
        self._numbering = Numbering()
        self._serials = itertools.count()
        self._entries: dict[int, Entry] = {}
        self._latest: Running | None = None  # news of a cell can come after its end
        self._beat: Beat | None = None
        self._in_pools: frozenset[int] = frozenset()  # as of the last cell's end
        self._last_spans: dict[int, dict[str, Span]] = {}

    @property
    def watching(self) -> bool:
        return self._beat is not None

    @property
    def deadline(self) -> Deadline | None:
        return self.own_deadline() or platform_deadline()

    def start(self) -> None:
        self.faults.reset()
        self._ensure_watcher()
        self._beat = self._beat or Beat(self._tick)

    def stop(self) -> None:
        if self.running:
            self.running.end()
            self.watcher.settle()  # the figures of the cells before this one
        beat, self._beat, self.running = self._beat, None, None
        if beat:
            beat.stop()
        self.compiles.detach()
        self.watcher.stop()
        self.detach()

    def detach(self) -> bool:
        """Whether the cluster has confirmed it."""
        cluster, self.cluster = self.cluster, None
        return cluster is None or cluster.detach()

    def record_state(self, cell: Running, holders: list[dict[str, object]] | None) -> None:
        """Tells the black box where the cell is and, unless None, what it holds."""
        line, caller = (
            (*line[:2], line.source[:200], line.function) if line else None
            for line in (cell.line, cell.caller)
        )
        passed = {name: tuple(layout) for name, layout in cell.passed.items()}
        self.watcher.send(
            protocol.CellState(cell.serial, line, holders, self._ids(), caller, passed)
        )

    def attach_to_frameworks(self) -> None:
        """Listens to those that have been imported. On the cell's thread, as it changes them."""
        self.faults.run(_COMPILES, self.compiles.attach)
        if self.running and self.running.input_timer:
            self.faults.run("timing input", self.running.input_timer.attach)

    def time_input(self) -> None:
        """For the rest of the running cell."""
        if self.running and self.running.input_timer is None:
            self.running.input_timer = InputTimer()
            self.attach_to_frameworks()
            self.hurry()

    def begin_cell(self, execution_count: int | None, source: str) -> None:
        self._ensure_watcher()
        self.faults.run(_COMPILES, self.compiles.begin_cell)
        allocators = CellAllocators(self._read_allocators())
        cell = self.running = self._latest = Running(
            next(self._serials), execution_count, source, read_own_memory(), allocators
        )
        cell.arrays = arrays_named(source, self._namespace)
        arrays = {name: tuple(layout) for name, layout in cell.arrays.items()}
        self.watcher.begin(
            protocol.Begin(cell.serial, cell.started, execution_count, source, arrays)
        )
        if self.cluster:
            self.cluster.begin_cell(cell.started)
        if self._beat:
            self._beat.follow(cell)

    def end_cell(self, execution_count: int | None, source: str) -> Entry | None:
        """The number and source are given again: only now does IPython state them for certain."""
        running, self.running = self.running, None
        if running is None:
            return None
        now = running.end()
        memory = read_own_memory()
        host = levels.own_usage(running.memory, memory)
        allocators = running.allocators.use(self._read_allocators())
        entry = Entry(
            execution_count, source, running.started, now - running.started, host, allocators
        )
        entry.ran_program = levels.ran_program(running.memory, memory, source)
        entry.workers = self.cluster.end_cell(now) if self.cluster else ()
        self._entries[running.serial] = entry
        self._last_spans = {running.serial: {}}
        self.watcher.send(protocol.End(running.serial, now))
        entry.in_pools = self._in_pools
        if not entry.instant:  # too short to start one
            found = self.faults.run("naming pools' workers", pool_workers) or frozenset()
            if found != self._in_pools:
                entry.in_pools, self._in_pools = found | self._in_pools, found
        return entry

    def hurry(self) -> None:
        if self._beat:
            self._beat.wake()

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def settled(self, entry: Entry) -> CellRecord:
        """The cell's record, after a short wait for the watcher's part of it."""
        if not entry.settled:
            self.watcher.settle()
            entry.settled = True
        return entry.record(self._ids())

    def history(self) -> Records:
        self.watcher.settle()
        self._read_allocators()
        return Records(self.entries(), self._ids())

    def activity(self, seconds: float | None, timeout_s: float) -> Activity | None:
        """The last `seconds`, or the whole run. Safe on any thread: it reads no framework."""
        cards = self._cards()
        ids = self._ids()
        replayed = self.watcher.replay(seconds, activity.columns_for(len(ids)), timeout_s)
        if replayed is None:
            return None
        running = None
        if cell := self.running:
            host = levels.own_usage(cell.memory, read_own_memory())
            elapsed = time.monotonic() - cell.started
            running = Entry(cell.execution_count, cell.source, cell.started, elapsed, host, {})
            running.workers = cluster.running_cell() if (cluster := self.cluster) else ()
        assembled = activity.assemble(replayed, self.entries(), running, cards, ids)
        end = cell.expected_end if cell else None
        return assembled._replace(
            timeline=self.with_workers(assembled.timeline),
            line=cell.line if cell else None,
            seconds_to_go=end - running.seconds if end and running else None,
            deadline=self.deadline,
        )

    def lanes(self, seconds: float, columns: int, timeout_s: float) -> list[Lane]:
        """Each device through the last `seconds`. Safe on any thread."""
        replayed = self.watcher.replay(seconds, columns, timeout_s, aligned=False)
        cards = self._cards()
        return activity.lanes(replayed, cards, self._ids()) if replayed else []

    def last_cell_timeline(self, entry: Entry) -> Timeline:
        cards = self._cards()
        (spans,) = self._last_spans.values()
        return activity.cell_timeline(entry, dict(spans), cards, self._ids())

    def with_workers(self, timeline: Timeline) -> Timeline:
        """By the reports that have come so far. Safe on any thread."""
        if (cluster := self.cluster) is None:
            return timeline
        lanes = functools.partial(cluster.lanes, timeline.start, timeline.end, _WORKER_COLUMNS)
        return timeline._replace(workers=self.faults.run(_WORKERS, lanes) or ())

    def status(self, timeout_s: float = _STATUS_TIMEOUT_S, *, on_demand: bool = True) -> Status:
        """`on_demand` adds the counters whose reading could start a runtime."""
        self._ensure_watcher()
        self.allocators.discover()
        if self.cluster:
            self.cluster.check_client()
        try:
            readings = self.watcher.describe(timeout_s)
            children = self.watcher.children(_CHILDREN_TIMEOUT_S)
            survey = self.watcher.disks(protocol.ReadDisks(places(), _DISKS_TIMEOUT_S))
        finally:
            if not self.watching:
                self.watcher.stop()
        if readings is None:
            silent = "The watcher process did not answer, so only the host was read."
            return self._status_of([self._host_without_watcher()], [silent], on_demand=on_demand)
        disks = status.disks_in_use(survey.disks) if survey else ()
        found = self._status_of(readings, [], on_demand=on_demand)
        processes = numbered(with_roles(without_shells(children), self._in_pools), self._ids())
        return found._replace(disks=disks, processes=processes)

    def living_children(self) -> tuple[Child, ...]:
        """Safe on any thread."""
        return numbered(self.watcher.children(_CHILDREN_TIMEOUT_S), self._ids())

    def read_status(self, timeout_s: float) -> Status:
        """From the watcher as it is, and from nothing else. Safe on any thread."""
        readings = self.watcher.describe(timeout_s) or [DeviceStatus(HOST, "Host RAM")]
        return self._status_of(readings, [], on_demand=False)

    def _status_of(
        self, readings: list[DeviceStatus], notes: list[str], *, on_demand: bool
    ) -> Status:
        problems = [*self.faults.messages.values(), *filter(None, [self.box_problem]), *notes]
        cluster = self.cluster
        problems += filter(None, [cluster.remark() if cluster else None])
        allocators = self.allocators.read()
        self._numbering.observe(allocators)
        allocators += self.allocators.read_on_demand(readings) if on_demand else []
        return status.assemble(
            readings,
            self.watcher.drivers,
            allocators,
            self._numbering,
            [*self._happening(), *self.allocators.unseen(), *problems],
        )._replace(deadline=self.deadline, workers=cluster.status() if cluster else ())

    def _happening(self) -> list[str]:
        """Another thread or a subshell can ask while a cell runs."""
        cell = self.running
        if cell and cell.thread != threading.get_ident():
            return [status.running_note(cell.execution_count, cell.started, cell.line)]
        return status.verdict_notes(itertools.islice(reversed(self.entries()), 3))

    def _cards(self) -> list[Card]:
        return [card for driver in self.watcher.drivers.values() for card in driver.cards]

    def _ids(self) -> dict[str, DeviceId]:
        return self._numbering.ids(self.watcher.drivers)

    def _ensure_watcher(self) -> None:
        self.faults.run("its watcher", self.watcher.ensure_running)

    def _read_allocators(self) -> list[Allocator]:
        self.allocators.discover()
        allocators = self.allocators.read()
        if self._numbering.observe(allocators):
            self._numbering.follow(status.builds())
        return allocators

    def _tick(self, cell: Running) -> None:
        cell.allocators.sample(self.allocators.read())
        if imported_names():
            self.faults.run(_COMPILES, self.compiles.sample)
        if self.on_tick and cell.needs_watches:
            self.faults.run("watching running cells", functools.partial(self.on_tick, cell))

    def _host_without_watcher(self) -> DeviceStatus:
        from accel_magic.devices.host import Host  # psutil

        host = Host(os.getpid())
        host.limit_setting = self.watcher.host_limit
        return host.describe()

    def _on_news(self, news: object) -> None:
        match news, self._latest:
            case protocol.Measured(device, spans), _:
                for serial, span in spans.items():
                    if serial in self._entries:
                        self._entries[serial].complete(device, span)
                        self._last_spans.get(serial, {})[device] = span
            case (
                protocol.HoldersWanted(),
                Running() as cell,
            ):  # a late one goes to the next cell
                cell.holders_moved = True
                self.hurry()
            case protocol.Worked(serial, children), _ if serial in self._entries:
                self._entries[serial].children = children
            case protocol.Counted(serial, before, after), _ if serial in self._entries:
                self._entries[serial].host = levels.own_usage(before, after)
            case protocol.Filling(serial, survey), Running() as cell if serial == cell.serial:
                cell.filling = survey
            case protocol.Pressure(serial) as pressure, Running() as cell if serial == cell.serial:
                cell.pressure = pressure
                self.hurry()
