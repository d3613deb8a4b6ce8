"""The kernel's record of a cluster's workers, from the scheduler's news. Any thread may ask."""

from __future__ import annotations

import collections
import math
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from accel_magic.cluster import plugins
from accel_magic.cluster.cells import Cells
from accel_magic.cluster.clock import Clock
from accel_magic.cluster.course import Course
from accel_magic.cluster.lanes import Charts, lanes_of
from accel_magic.cluster.reports import Report, described, quiet_s, unpack
from accel_magic.cluster.worker import Identity, Life, Worker
from accel_magic.model.cluster import WorkerLanes, WorkerPast, WorkerStatus, WorkerUse
from accel_magic.model.readings import HOST
from accel_magic.model.stall import Paused
from accel_magic.model.timeline import Timeline

_POINTS_IN_ALL = 400_000  # 10 MB
_FEWEST_POINTS, _MOST_POINTS = 48, 3000
_MOST_ENDED = 200
_SILENT_AFTER = 8  # of its usual gaps
_IDLE_PCT = 25  # of a core or a card: a paused worker keeps collecting garbage
_PAST_S, _PAST_COLUMNS = 60.0, 160


class Unwatched(NamedTuple):
    """A worker that cannot be sampled."""

    worker: Identity
    python: str | None
    trouble: str
    detail: str | None


def _is_idle(worker: Worker) -> bool:
    """A paused worker still finishes the tasks that it has begun."""
    return HOST in worker.courses and all(
        device.utilization_pct is not None
        and device.utilization_pct * (device.host.cores if device.host else 1) < _IDLE_PCT
        for device in worker.devices()
    )


class Record:
    def __init__(self) -> None:
        self.started = False  # the scheduler has answered
        self.stopped = False
        self._changed = threading.Condition()
        self._clock = Clock()
        self._pace_s = 0.0
        self._workers: dict[str, Worker] = {}
        self._lives: dict[str, Life] = {}  # by address
        self._ended: collections.deque[Life] = collections.deque()
        self._present: tuple[Identity, ...] | None = ()
        self._courses = 0
        self._unwatched: list[Unwatched] = []
        self._cells = Cells(self._changed)
        self._charts = Charts(self._silence)

    def hear(self, sent: float, news: Iterable[Sequence[Any]], now: float) -> None:
        with self._changed:
            offset = self._clock.ours(sent, now) - sent
            for kind, address, at, content in news:
                life = self._lives.get(address)
                if kind == plugins.REPORT and life:
                    self._report(life, at + offset, at, Report(*content))
                elif kind == plugins.JOINED:
                    self._join(address, at + offset, *content)
                elif kind == plugins.PLACED and life:
                    self._place(life, *content)
                elif kind == plugins.LEFT and life:
                    self._leave(life, at + offset, died=content)
                elif kind == plugins.PAUSED and life:
                    life.paused = content
                elif kind == plugins.STARTED:
                    self.started, self._pace_s = True, content
                elif kind == plugins.STOPPED:
                    self.stop(at + offset)
            self._changed.notify_all()

    def stop(self, at: float) -> None:
        """No more news will come."""
        with self._changed:
            self.stopped = True
            for life in list(self._lives.values()):
                self._leave(life, at, died=False)
                self._end(life, life.worker.heard)
            self._changed.notify_all()

    def await_workers(self, scheduler_s: float, workers_s: float) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self.started or self.stopped, scheduler_s):
                return
            lives = self._lives.values()
            self._changed.wait_for(lambda: all(x.answered or x.left for x in lives), workers_s)

    def await_stop(self, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.stopped, timeout_s)

    def take_unwatched(self) -> list[Unwatched]:
        with self._changed:
            unwatched, self._unwatched = self._unwatched, []
            return unwatched

    def begin_cell(self, at: float) -> None:
        with self._changed:
            if self._present is None:
                self._present = tuple(w.identity for w in self._workers.values() if w.present)
            self._cells.begin(at, self._present)

    def end_cell(self, at: float) -> Sequence[WorkerUse]:
        with self._changed:
            prompt = self._pace_s == plugins.pace_for(0)
            return self._cells.end(at, self._pace_s, self._workers.values() if prompt else ())

    def running_cell(self) -> Sequence[WorkerUse]:
        with self._changed:
            return self._cells.running or ()

    def reported_of_last_cell(self) -> list[WorkerUse]:
        with self._changed:
            return cell.reported() if (cell := self._cells.latest) else []

    def paused(self) -> Paused | None:
        """None unless every worker is paused, and is known to be idle."""
        with self._changed:
            workers = [worker for worker in self._workers.values() if worker.present]
            if not workers or not all(w.life and w.life.paused and _is_idle(w) for w in workers):
                return None
            ram = workers[0].sample(HOST)
            return Paused(len(workers), ram.kernel_bytes, ram.total_bytes)

    def has_workers(self) -> bool:
        with self._changed:
            return any(worker.present for worker in self._workers.values())

    def status(self) -> tuple[WorkerStatus, ...]:
        with self._changed:
            return tuple(
                WorkerStatus(w.identity.name, w.identity.host, w.devices(), self._silence(w))
                for w in self._workers.values()
                if w.present
            )

    def lanes(self, start: float, end: float, columns: int) -> list[WorkerLanes]:
        with self._changed:
            workers = [worker for worker in self._workers.values() if worker.courses]
            return self._charts.lanes(workers, start, end, columns) if end > start else []

    def past(
        self, address: str | None = None, pid: int | None = None, wait_s: float = 0.5
    ) -> WorkerPast | None:
        """A worker's last minute, up to its death or to now. None where nothing was sampled.

        A pid counts only if one worker has had it. It waits for samples that are on their way.
        """
        asked = time.monotonic()
        with self._changed:
            lives = [life for life in self._lives.values() if life.pid == pid]
            life = self._lives.get(address) if address else lives[0] if len(lives) == 1 else None
            if life is None or life.worker.identity.problem:
                return None
            worker = life.worker
            self._changed.wait_for(
                lambda: life.ended is not None or (life.left is None and worker.heard >= asked),
                wait_s,
            )
            end = worker.heard if life.ended is None else life.ended
            start = max(life.joined, end - _PAST_S)
            devices = worker.devices() if life.ended is None else life.last_devices
            if not devices or end <= start:
                return None
            # Just short of its end, where its courses have nothing.
            end = math.nextafter(end, 0) if life.ended else end
            lanes = lanes_of(worker, [d.id for d in devices], start, end, _PAST_COLUMNS, end)
            timeline = Timeline(start, end, end - time.monotonic() + time.time(), lanes, [])
            identity, ended = worker.identity, life.left is not None or life.ended is not None
            return WorkerPast(
                identity.name, identity.host, life.address, life.pid, devices, timeline, ended
            )

    def _silence(self, worker: Worker) -> str | None:
        if worker.identity.problem or worker.life is None:
            return worker.identity.problem
        quiet = time.monotonic() - max(worker.heard, worker.life.joined)
        if quiet > _SILENT_AFTER * quiet_s(self._pace_s):
            return "its reports have stopped: it is busy, or out of reach, or the scheduler is"
        return None if worker.life.answered else "its first report has not arrived"

    def _join(
        self, address: str, at: float, name: str, host: str, pid: int, nanny: str | None
    ) -> None:
        key = name if name != address else nanny or address
        if key not in self._workers:
            self._workers[key] = Worker(Identity(name, host))
        worker = self._workers[key]
        if worker.life:
            self._end(worker.life, max(worker.heard, worker.life.left or at))
        worker.life = self._lives[address] = Life(worker, key, address, pid, bool(nanny), at)
        worker.identity.name, worker.identity.problem, worker.clock = name, None, Clock()
        worker.identity.gone, self._present = False, None

    def _place(
        self, life: Life, host: str | None, python: str, trouble: str | None, detail: str | None
    ) -> None:
        identity = life.worker.identity
        identity.host = host or identity.host
        identity.problem = None
        if trouble == plugins.UNREACHED:  # which may pass
            identity.problem = "it has not answered the scheduler: it is busy, or behind a firewall"
        elif trouble:
            life.answered = True
            identity.problem = {
                plugins.MISSING: "accel_magic is not installed there",
                plugins.OTHER_VERSION: f"it has another accel_magic, {detail}",
            }.get(trouble, f"its sampler did not start: {detail}")
            if len(self._unwatched) < 10_000:
                self._unwatched.append(Unwatched(identity, python, trouble, detail))
        self._cells.redraw()

    def _report(self, life: Life, at: float, schedulers_time: float, report: Report) -> None:
        worker = life.worker
        if life.ended is not None:
            return
        life.answered = True
        since = max(worker.heard, life.joined)
        sent = max(since, at + worker.clock.ours(report.sent, schedulers_time) - schedulers_time)
        for device in map(described, report.devices):
            worker.identity.devices[device.id] = device
            if device.id not in worker.courses:
                worker.courses[device.id] = Course()
                self._courses += 1
        capacity = min(_MOST_POINTS, max(_FEWEST_POINTS, _POINTS_IN_ALL // (self._courses or 1)))
        for name, packed in report.points:
            if course := worker.courses.get(name):  # type: ignore[call-overload]
                course.extend(unpack(packed, sent, since), capacity)
        self._cells.fold(worker, since, sent)
        worker.heard = sent
        if report.last:
            self._end(life, sent)

    def _leave(self, life: Life, at: float, *, died: bool) -> None:
        if life.left is not None:
            return
        life.left, life.worker.identity.gone, self._present = at, True, None
        self._cells.redraw()
        if died:
            self._cells.note_death(life.worker.identity, at)
        if not (died and life.has_nanny):  # else its last report is on the way
            self._end(life, life.worker.heard)
        self._ended.append(life)
        if len(self._ended) > _MOST_ENDED:
            self._forget(self._ended.popleft())

    def _end(self, life: Life, at: float) -> None:
        if life.ended is None:
            worker = life.worker
            life.ended, life.last_devices = at, worker.devices()
            for course in worker.courses.values():
                course.end(at)

    def _forget(self, life: Life) -> None:
        if self._lives.get(life.address) is life:
            del self._lives[life.address]
        if life.worker.life is life:
            self._courses -= len(self._workers.pop(life.key).courses)
