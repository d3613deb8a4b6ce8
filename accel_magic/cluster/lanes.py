"""The workers' rows in a chart: the fullest few, and the rest summed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from accel_magic.cluster.course import NOTHING
from accel_magic.cluster.reports import UNKNOWN
from accel_magic.cluster.worker import Worker
from accel_magic.model.cluster import WorkerLanes
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import HOST, Sample, Trace
from accel_magic.model.timeline import Lane

_NAMED = 3
_GRID_CELLS = 24_000  # shared among all devices, so a large cluster's sum is coarser
_FEWEST_COLUMNS = 24
_CPU_SHARE = 0.004  # for ranking and summing, whose result is reused meanwhile
_CHEAP_S = 0.002

Levels = tuple[Sequence[int], Sequence[int]]  # the worker's own, and all in use
Silence = Callable[[Worker], str | None]


class _Sum(NamedTuple):
    id: DeviceId
    name: str
    levels: Levels
    latest: Sample


class _Ranking(NamedTuple):
    start: float
    width_s: float
    named: list[tuple[Worker, list[DeviceId]]]
    rest: WorkerLanes | None  # without its lanes
    sums: list[_Sum]
    good_until: float = 0.0


def lanes_of(
    worker: Worker,
    devices: Iterable[DeviceId],
    start: float,
    end: float,
    columns: int,
    until: float,
) -> list[Lane]:
    """With its cards first, and nothing after `until`."""
    width_s = (end - start) / columns
    count = max(0, min(columns, math.ceil((until - start) / width_s)))
    unknown: list[int | None] = [None] * (columns - count)
    lanes = []
    for device in sorted(devices, key=lambda device: device == HOST):
        own, used, busy = worker.courses[device].columns(start, width_s, count)
        trace = Trace(_known(own) + unknown, _known(used) + unknown, _known(busy) + unknown)
        name = "" if device == HOST else worker.identity.devices[device].name
        lanes.append(Lane(device, name, trace, worker.sample(device, end)))
    return lanes


def _known(levels: Iterable[int]) -> list[int | None]:
    return [None if level < 0 else level for level in levels]


class Charts:
    """Ranks the workers by their peaks in a window of time."""

    def __init__(self, silence: Silence) -> None:
        self._silence = silence
        self._rankings: dict[float, _Ranking] = {}

    def lanes(
        self, workers: Sequence[Worker], start: float, end: float, columns: int
    ) -> list[WorkerLanes]:
        ranking = self._ranking(workers, start, end, columns)
        drawn = []
        for worker, devices in ranking.named:
            problem = self._silence(worker) if worker.present else "it has left the cluster"
            lanes = lanes_of(worker, devices, start, end, columns, worker.heard if problem else end)
            if problem:
                lanes = [
                    lane._replace(
                        latest=Sample(problem=problem, total_bytes=lane.latest.total_bytes)
                    )
                    for lane in lanes
                ]
            drawn.append(WorkerLanes(worker.identity.name, worker.identity.host, lanes))
        if ranking.rest:
            step = (end - start) / columns / ranking.width_s
            edges = [(start - ranking.start) / ranking.width_s + step * n for n in range(columns)]
            lanes = [
                Lane(
                    kind,
                    name,
                    Trace(_spread(own, edges, step), _spread(used, edges, step), [None] * columns),
                    latest,
                )
                for kind, name, (own, used), latest in ranking.sums
            ]
            drawn.append(ranking.rest._replace(lanes=lanes))
        return drawn

    def _ranking(
        self, workers: Sequence[Worker], start: float, end: float, columns: int
    ) -> _Ranking:
        devices = sum(len(worker.courses) for worker in workers) or 1
        columns = min(columns, max(_FEWEST_COLUMNS, _GRID_CELLS // devices))
        width_s = 2.0 ** round(math.log2((end - start) / columns))
        now, cpu_before = time.monotonic(), time.thread_time()
        self._rankings = {w: r for w, r in self._rankings.items() if now < r.good_until}
        if (kept := self._rankings.get(width_s)) and 0 <= start - kept.start < (end - start) / 4:
            return kept
        ranking = self._rank(workers, int(start // width_s), width_s, end)
        if (cost_s := time.thread_time() - cpu_before) > _CHEAP_S:
            self._rankings[width_s] = ranking._replace(
                good_until=now + min(cost_s / _CPU_SHARE, 10)
            )
        return ranking

    def _rank(self, workers: Sequence[Worker], first: int, width_s: float, end: float) -> _Ranking:
        count = math.ceil(end / width_s) - first
        grids: dict[Worker, dict[DeviceId, Levels]] = {}
        fullness: dict[Worker, float] = {}
        silent = {worker for worker in workers if worker.present and self._silence(worker)}
        for worker in workers:
            grid = {
                d: c.grid(first, width_s, count, worker.heard) for d, c in worker.courses.items()
            }
            if worker in silent:
                heard = max(0, math.ceil(worker.heard / width_s) - first)
                gap = [UNKNOWN] * (count - heard)
                grid = {d: ([*o[:heard], *gap], [*u[:heard], *gap]) for d, (o, u) in grid.items()}
            peaks = {device: _peak(levels) for device, levels in grid.items()}
            if any(peak >= 0 for peak in peaks.values()):
                cards = [device for device in grid if device != HOST]
                idle = [card for card in cards if peaks[card] <= 0]
                for card in idle[1:] if idle == cards else idle:
                    del grid[card]
                grids[worker] = grid
                fullness[worker] = max(
                    peak / (worker.identity.devices[device].total_bytes or math.inf)
                    for device, peak in peaks.items()
                )
        ranked = sorted(fullness, key=fullness.__getitem__, reverse=True)
        count = len(ranked) if len(ranked) <= _NAMED + 1 else _NAMED
        named = [(worker, list(grids[worker])) for worker in ranked[:count]]
        rest = {worker: grids[worker] for worker in ranked[count:]}
        hosts = {worker.identity.host for worker in rest}
        whole = WorkerLanes("the rest", hosts.pop() if len(hosts) == 1 else None, (), len(rest))
        sums = _sums(rest, silent, end)
        return _Ranking(first * width_s, width_s, named, whole if rest else None, sums)


def _peak(levels: Levels) -> int:
    own = max(levels[0])
    return own if own >= 0 else max(levels[1])


def _sums(
    rest: dict[Worker, dict[DeviceId, Levels]], silent: set[Worker], end: float
) -> list[_Sum]:
    """One for each kind of device, with RAM last."""
    by_kind: dict[DeviceId, list[tuple[Worker, DeviceId, Levels]]] = {}
    kinds: dict[str, DeviceId] = {"host": HOST}
    for worker, grid in rest.items():
        for device, levels in grid.items():
            kind = kinds.get(device.kind) or kinds.setdefault(device.kind, DeviceId(device.kind))
            by_kind.setdefault(kind, []).append((worker, device, levels))
    sums = []
    for kind, parts in sorted(by_kind.items(), key=lambda item: item[0] == HOST):
        # What several workers share counts once: a card, or a machine that Dask sets no limit in.
        shared = {_place(*part[:2]): part for part in sorted(parts, key=lambda p: p[0].present)}
        levels = _add(p[2][0] for p in parts), _add(p[2][1] for p in shared.values())
        present = [part for part in parts if part[0].present]
        busy = [b for w, d, _ in present if (b := w.courses[d].at(end)[3]) >= 0]
        once = [(w, d) for w, d, _ in shared.values() if w.present]
        latest = Sample(
            _total([w.courses[d].at(end)[2] for w, d in once]),
            _total([w.courses[d].at(end)[1] for w, d, _ in present]),
            sum(busy) / len(busy) if busy else None,
            total_bytes=_total([w.identity.devices[d].total_bytes or UNKNOWN for w, d in once]),
        )
        if quiet := sum(worker in silent for worker, _, _ in present):
            latest = Sample(problem=f"{quiet:,} of them silent", total_bytes=latest.total_bytes)
        names = {"" if kind == HOST else w.identity.devices[d].name for w, d, _ in parts}
        sums.append(_Sum(kind, names.pop() if len(names) == 1 else "", levels, latest))
    return sums


def _place(worker: Worker, device: DeviceId) -> object:
    status = worker.identity.devices[device]
    if status.host and status.host.limit_source != "machine":
        return worker
    return worker.identity.host, status.uuid or device


def _total(levels: Sequence[int]) -> int | None:
    counted = [level for level in levels if level != NOTHING]
    return sum(counted) if counted and UNKNOWN not in counted else None


def _add(rows: Iterable[Sequence[int]]) -> list[int]:
    """Unknown where any part is."""
    sums = []
    for column in zip(*rows, strict=True):
        absent = column.count(NOTHING) if min(column) < 0 else 0
        unknown = absent == len(column) or UNKNOWN in column
        sums.append(UNKNOWN if unknown else sum(column) - NOTHING * absent)
    return sums


def _spread(levels: Sequence[int], edges: Sequence[float], step: float) -> list[int | None]:
    """The grid's columns as the chart's. The last holds, where the sum is a little old."""
    last = len(levels) - 1
    return _known(
        max(levels[min(int(edge), last) : max(int(edge) + 1, round(edge + step))]) for edge in edges
    )
