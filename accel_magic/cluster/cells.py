"""Each worker's figures for each cell. Reports that come late complete a finished one."""

from __future__ import annotations

import collections
import itertools
import math
import threading
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from accel_magic.cluster.course import Course
from accel_magic.cluster.reports import UNKNOWN, known
from accel_magic.cluster.worker import Identity, Worker
from accel_magic.model.cells import SHORTEST_JUDGED_S, Level, Usage
from accel_magic.model.cluster import WorkerUse
from accel_magic.model.readings import HOST, DeviceStatus

NOT_YET = "its samples of this cell have not arrived"
PROMPT_S = 1.5  # a worker that was heard from so lately would have told of a change

_SHORTEST_S = 0.03  # a quicker cell falls between two samples
_CELLS_A_PACE = 17  # nor can a thinned report tell more cells than this apart
_CLOSING_S = 0.25  # the first sample after a cell's end shows how it ended
_MOST_OPEN = 200
_MOST_NUMBERS = 1_000_000  # in all cells' rows, which is 8 MB
_ROW_OVERHEAD = 15
_KEPT_OF_OLD_CELLS = 4
_MOST_DRAWN = 8
# A row begins with the time that it is complete to. Each device's part has the start, end and peak
# of its own and of all bytes, and then its busy seconds.
_OWN, _USED, _BUSY, _JUDGED, _WIDTH = 0, 3, 6, 7, 8
_EMPTY = array("d", [UNKNOWN] * 6 + [0, 0])
_NOT_YET: dict[str, Usage] = {HOST: Usage(problem=NOT_YET)}


class CellWorkers(Sequence[WorkerUse]):
    """Rows of numbers, which become records only when they are read."""

    def __init__(self, cells: Cells, started: float, present: Sequence[Identity]) -> None:
        self.started = started
        self.ended = self.closes = math.inf
        self.rows: dict[Identity, array[float]] = {}
        self.deaths: collections.Counter[Identity] = collections.Counter()
        self.present = present
        self.uses: list[WorkerUse] | None = None
        self._cells = cells

    def __bool__(self) -> bool:
        return bool(self.present or self.rows or self.deaths)

    def __len__(self) -> int:
        return len(self._read())

    def __getitem__(self, index: Any) -> Any:
        return self._read()[index]

    def __iter__(self) -> Iterator[WorkerUse]:
        return iter(self._read())

    def reported(self) -> list[WorkerUse]:
        """Only those with figures or deaths, which in a large cluster are few at first."""
        workers = dict.fromkeys(itertools.chain(self.rows, self.deaths))
        return [use for worker in workers if (use := self._use(worker))]

    def _read(self) -> list[WorkerUse]:
        with self._cells.lock:
            uses = self.uses
            if uses is None:
                workers = dict.fromkeys(itertools.chain(self.present, self.rows, self.deaths))
                uses = self.uses = [use for worker in workers if (use := self._use(worker))]
                self._cells.note_drawn(self)
            return uses

    def _use(self, worker: Identity) -> WorkerUse | None:
        row, deaths, running = self.rows.get(worker), self.deaths[worker], self.ended == math.inf
        awaited = not (running or deaths or worker.gone or worker.problem)
        heard = row[0] if row else self.started
        unreported_s = round(max(0.0, self.closes - heard), 3) if awaited else 0.0
        if row is None or not worker.devices:
            if deaths:
                return WorkerUse(worker.name, worker.host, {}, deaths)
            if worker.gone or (running and not worker.problem):
                return None
            if worker.problem:
                return WorkerUse(worker.name, worker.host, {HOST: Usage(problem=worker.problem)})
            return WorkerUse(worker.name, worker.host, _NOT_YET, 0, unreported_s)
        judged = self.ended - self.started >= SHORTEST_JUDGED_S
        devices: dict[str, Usage] = {
            status.id: _usage(row[at : at + _WIDTH], status, judged)
            for at, status in zip(range(1, len(row), _WIDTH), worker.devices.values(), strict=False)
        }
        if awaited and heard < self.ended - PROMPT_S:
            for device, usage in devices.items():
                devices[device] = usage._replace(memory=usage.memory._replace(end_bytes=None))
        return WorkerUse(worker.name, worker.host, devices, deaths, unreported_s)

    def fold(self, worker: Worker, since: float, until: float) -> int:
        """Takes in that stretch of its courses. Gives how many numbers were added."""
        row = self.rows.get(worker.identity)
        added = 0 if row else _ROW_OVERHEAD
        row = row or self.rows.setdefault(worker.identity, array("d", [0]))
        if row[0] == self.started:  # it has only the level from before the cell, which may be stale
            added -= len(row) - 1
            del row[1:]
        row[0] = until
        for at, course in zip(itertools.count(1, _WIDTH), worker.courses.values()):
            if at == len(row):
                row += _EMPTY
                added += _WIDTH
                _, row[at + _OWN], row[at + _USED], _ = course.at(self.started)
            self._fold(row, at, course, max(since, self.started), min(until, self.closes))
        self.uses = None
        return added

    def _fold(self, row: array[float], at: int, course: Course, since: float, until: float) -> None:
        first = max(0, bisect_left(course.times, since) - 1)
        after = bisect_right(course.times, until)
        if after == 0:
            return
        for levels, part in ((course.own, at + _OWN), (course.used, at + _USED)):
            row[part + 1] = levels[after - 1]
            row[part + 2] = max(row[part + 2], *levels[first:after])
        until = min(until, self.ended)
        for index in reversed(range(first, after)):
            began = max(course.times[index], since)
            if began < until:
                if (busy := course.busy[index]) >= 0:
                    row[at + _BUSY] += busy * (until - began)
                    row[at + _JUDGED] += until - began
                until = began

    def trim(self) -> None:
        """Leaves its fullest workers, and the dead."""

        def fullness(worker: Identity) -> float:
            peaks = zip(
                self.rows[worker][1 + _OWN + 2 :: _WIDTH], worker.devices.values(), strict=False
            )
            return max((peak / (d.total_bytes or math.inf) for peak, d in peaks), default=0)

        kept = sorted(self.rows, key=fullness)[-_KEPT_OF_OLD_CELLS:]
        self.rows = {w: row for w, row in self.rows.items() if w in kept or w in self.deaths}
        self.present, self.uses = (), None

    def size(self) -> int:
        return sum(len(row) + _ROW_OVERHEAD for row in self.rows.values())


def _usage(part: Sequence[float], device: DeviceStatus, judged: bool) -> Usage:
    own = part[_OWN + 2] >= 0
    start, end, peak = map(known, part[_OWN:_USED] if own else part[_USED:_BUSY])
    if own:  # its share is known at some point, so where the driver left it out it held nothing
        start = 0 if part[_OWN] == UNKNOWN and part[_USED] >= 0 else start
        end = 0 if part[_OWN + 1] == UNKNOWN and part[_USED + 1] >= 0 else end
    busy = round(part[_BUSY] / part[_JUDGED], 1) if judged and part[_JUDGED] else None
    return Usage(
        Level(start, end, peak),
        "kernel" if own else "device",
        busy,
        problem=device.unknown.get("used_bytes") if peak is None else None,
        limit_bytes=device.total_bytes,
    )


class Cells:
    """The cells that reports can still belong to. `lock` is held around every call."""

    def __init__(self, lock: threading.Condition) -> None:
        self.lock = lock
        self._open: collections.deque[CellWorkers] = collections.deque(maxlen=_MOST_OPEN)
        self._whole: collections.deque[CellWorkers] = collections.deque()  # not trimmed
        self._drawn: dict[CellWorkers, None] = {}
        self._numbers = 0

    @property
    def running(self) -> CellWorkers | None:
        return self._open[-1] if self._open and self._open[-1].ended == math.inf else None

    @property
    def latest(self) -> CellWorkers | None:
        return self._open[-1] if self._open else None

    def begin(self, at: float, present: Sequence[Identity]) -> None:
        self.end(at)  # in case its end was missed
        if self._open:
            self._open[-1].closes = min(self._open[-1].closes, at)
        self._open.append(CellWorkers(self, at, present))

    def end(
        self, at: float, pace_s: float = 0, prompt: Iterable[Worker] = ()
    ) -> Sequence[WorkerUse]:
        """The `prompt` workers report a change at once, so their silence means that none came."""
        cell = self.running
        if cell is None:
            return ()
        if at - cell.started < max(_SHORTEST_S, pace_s / _CELLS_A_PACE) and not cell.deaths:
            self._open.pop()
            self._numbers -= cell.size()
            if self._open:
                self._open[-1].closes = self._open[-1].ended + _CLOSING_S
            return ()
        cell.ended, cell.closes, cell.uses = at, at + _CLOSING_S, None
        self._whole.append(cell)
        for worker in prompt:
            if worker.present and at - PROMPT_S < worker.heard < cell.started:
                self._numbers += cell.fold(worker, cell.started, cell.started)
        return cell

    def fold(self, worker: Worker, since: float, until: float) -> None:
        for cell in reversed(self._open):
            if cell.closes < since:
                break
            if cell.started <= until:
                self._numbers += cell.fold(worker, since, until)
        if self._numbers > _MOST_NUMBERS and len(self._whole) > 1:
            oldest = self._whole.popleft()
            self._numbers -= oldest.size()
            oldest.trim()
            if self._open and self._open[0] is oldest:
                self._open.popleft()

    def note_death(self, worker: Identity, at: float) -> None:
        cell = next((cell for cell in reversed(self._open) if cell.started <= at), None)
        if cell and at <= cell.closes:
            cell.deaths[worker] += 1
            cell.uses = None

    def note_drawn(self, cell: CellWorkers) -> None:
        """Records take ten times the room of rows, so only the latest few cells keep theirs."""
        self._drawn.pop(cell, None)
        self._drawn[cell] = None
        if len(self._drawn) > _MOST_DRAWN:
            oldest = next(iter(self._drawn))
            oldest.uses = None
            del self._drawn[oldest]

    def redraw(self) -> None:
        for cell in self._drawn:
            cell.uses = None
