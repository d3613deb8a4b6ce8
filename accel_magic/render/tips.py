"""What hovering over the live view's timeline says."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TypeVar

from accel_magic.model.readings import HOST, device_name
from accel_magic.model.timeline import Band, Lane, Timeline
from accel_magic.model.units import UNKNOWN, format_bytes
from accel_magic.render.timeline import activity_name, clock, drawn_lanes
from accel_magic.render.worker_lanes import worker_lanes

_MOST_SLICES = 60
_LINES_IN_ALL = 270  # shared among the devices, which bounds a frame's size and cost

_Number = TypeVar("_Number", int, float)


def tips(timeline: Timeline) -> list[str]:
    """One text for each of the timeline's equal slices: its time, its cells and its figures."""
    lanes, workers = drawn_lanes(timeline), worker_lanes(timeline)
    if not lanes:
        return []
    columns = len(lanes[0].trace.used_bytes)
    most = min(_MOST_SLICES, _LINES_IN_ALL // (len(lanes) + len(workers)), columns)
    # Whole columns, so that a tip's figures are those drawn under it.
    count = next((n for n in range(most, most // 2, -1) if columns % n == 0), most)
    if not count:
        return []
    lines = [_lines(lane, count) for lane in lanes]
    lines += [_lines(owned.lane, count, owned.owner) for owned in workers]
    return ["\n".join(tip) for tip in zip(_headings(timeline, count), *lines, strict=True)]


def _headings(timeline: Timeline, count: int) -> list[str]:
    step_s = (timeline.end - timeline.start) / count
    cells: list[list[Band]] = [[] for _ in range(count)]
    for band in timeline.bands:
        first, last = (int((at - timeline.start) / step_s) for at in (band.start, band.end))
        for bands in cells[max(0, min(first, count - 1)) : max(0, last + 1)]:
            bands.append(band)
    times = [clock(timeline.end_unix_time - n * step_s) for n in range(count, -1, -1)]
    return [
        f"{start if step_s < 1.5 else f'{start} to {end}'}, {_cells(bands)}"
        for (start, end), bands in zip(itertools.pairwise(times), cells, strict=True)
    ]


def _cells(bands: Sequence[Band]) -> str:
    if not bands:
        return "no cell"
    ends = (f"In [{band.execution_count or ' '}]" for band in (bands[0], bands[-1]))
    return " to ".join(dict.fromkeys(ends))


def _lines(lane: Lane, count: int, owner: str = "") -> list[str]:
    name, trace = f"{owner} {device_name(lane.id)}: ".lstrip(), lane.trace
    columns = max(len(trace.used_bytes), len(trace.kernel_bytes))
    edges = itertools.pairwise(n * columns // count for n in range(count + 1))
    activity = activity_name(lane)
    whole = "in all" if lane.id == HOST else "whole card"
    lines = []
    for first, after in edges:
        own = max(_known(trace.kernel_bytes[first:after]), default=None)
        used = max(_known(trace.used_bytes[first:after]), default=None)
        busy = _known(trace.utilization_pct[first:after])
        figures = [] if own is None else [_bytes(own) if owner else f"kernel {_bytes(own)}"]
        if used not in (None, own):
            figures.append(f"{whole} {_bytes(used)}")
        if busy:
            figures.append(f"{activity} {sum(busy) / len(busy):.0f}%")
        lines.append(name + (", ".join(figures) or UNKNOWN))
    return lines


def _known(values: Sequence[_Number | None]) -> list[_Number]:
    return [value for value in values if value is not None]


@functools.lru_cache(1024)
def _bytes(size: int) -> str:
    """Most levels are in many frames running."""
    return format_bytes(int(size))
