"""Which of the workers' lanes a chart has, and what its gauges call them."""

from __future__ import annotations

from typing import NamedTuple

from accel_magic.model.cluster import WorkerLanes
from accel_magic.model.readings import HOST, Sample
from accel_magic.model.timeline import Lane, Timeline
from accel_magic.model.units import shorten
from accel_magic.render import workers as words

_MOST_WORKERS = 5  # with two lanes each, which bounds a frame's size


class Owned(NamedTuple):
    """A lane of one worker, or of several summed."""

    owner: str
    place: str  # such as " on node7"
    lane: Lane


def worker_lanes(timeline: Timeline) -> list[Owned]:
    """For each its fullest card and its RAM. A host's workers stand together."""
    drawn = _drawn(timeline)
    single = words.by_host(worker for worker in drawn if worker.workers == 1)
    ordered = [worker for group in single.values() for worker in group]
    ordered += [worker for worker in drawn if worker.workers > 1]
    return [
        Owned(_owner(worker, among_others=bool(single)), words.on_host(worker), lane)
        for worker in ordered
        for lane in _lanes(worker)
    ]


def left_out(timeline: Timeline) -> str:
    missing = sum(w.workers for w in timeline.workers) - sum(w.workers for w in _drawn(timeline))
    return f"%accel status has {words.count(missing, 'more worker')}." if missing else ""


def silences(timeline: Timeline) -> list[str]:
    """In full, since a gauge has room for only a few words."""
    return words.problem_lines(
        (worker, lane.latest.problem)
        for worker in timeline.workers
        for lane in worker.lanes
        if worker.workers == 1 and lane.id == HOST and lane.latest.problem
    )


def _drawn(timeline: Timeline) -> list[WorkerLanes]:
    workers = list(timeline.workers)
    sums = [worker for worker in workers[_MOST_WORKERS:] if worker.workers > 1][-1:]
    return workers[: _MOST_WORKERS - len(sums)] + sums


def _owner(worker: WorkerLanes, *, among_others: bool) -> str:
    if worker.workers == 1:
        return f"worker {words.short_name(worker.name)}"
    return f"sum of {worker.workers:,} {'more' if among_others else 'workers'}"


def _lanes(worker: WorkerLanes) -> list[Lane]:
    lanes = [_tidied(lane) for lane in worker.lanes]
    cards = sorted((lane for lane in lanes if lane.id != HOST), key=_card_rank)
    return [*cards[-1:], *(lane for lane in lanes if lane.id == HOST)]


def _card_rank(lane: Lane) -> tuple[bool, tuple[float, int]]:
    """One that the worker uses goes before another's."""
    highest = max(filter(None, lane.trace.used_bytes), default=0)
    return any(lane.trace.kernel_bytes), words.fullness(highest, lane.latest.total_bytes)


def _tidied(lane: Lane) -> Lane:
    """Its limit is on its own RAM, not its machine's. Old figures are not the present's."""
    latest, trace = lane.latest, lane.trace
    if lane.id == HOST:
        latest = latest._replace(used_bytes=latest.kernel_bytes)
        trace = trace._replace(used_bytes=())
    if latest.problem:
        problem = shorten(latest.problem, words.LONGEST_PROBLEM)
        latest = Sample(problem=problem, total_bytes=latest.total_bytes)
    if not trace.kernel_bytes:
        trace = trace._replace(kernel_bytes=[None])
    return lane._replace(latest=latest, trace=trace)
