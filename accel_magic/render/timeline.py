"""Gauges and a timeline for each device: for the live view, `%%accel` and the report."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.model.cells import CellRecord, Split
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.speed import MOSTLY_IDLE_PCT
from accel_magic.model.timeline import Lane, Timeline
from accel_magic.model.units import (
    format_bytes,
    format_percent,
    format_seconds,
    format_whole_seconds,
    shorten,
)
from accel_magic.render import chart
from accel_magic.render.chart import Bar, memory_bar
from accel_magic.render.footer import footer_view, is_used
from accel_magic.render.view import View, columns
from accel_magic.render.worker_lanes import Owned, left_out, silences, worker_lanes
from accel_magic.render.workers import of_limit

_MOST_LANES = 9  # bounds a frame's size
_GAP = 4
_TEXT_COLUMNS = 48
_TEXT_LEVELS = "_.:-=+*#"


class Row(NamedTuple):
    """One lane, ready to draw."""

    id: str
    name: str
    memory_text: str
    share_text: str
    activity_name: str
    bar: Bar | None
    utilization_pct: float | None
    whole_card: bool
    top_bytes: int
    limit_y: int | None
    columns: int
    own: str
    total: str
    activity: str
    owner: str = ""  # a worker, or several
    place: str = ""


class Plot(NamedTuple):
    rows: list[Row]
    memory_height: int
    height: int
    pitch: int  # from one row to the next
    bands: chart.Bands
    axis: tuple[str, str, str]
    note: str
    silences: Sequence[str] = ()  # of workers


def clock(unix_time: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(unix_time))


def drawn_lanes(timeline: Timeline) -> Sequence[Lane]:
    """The first GPUs, and the host."""
    lanes = timeline.lanes
    return [*lanes[: _MOST_LANES - 1], lanes[-1]] if len(lanes) > _MOST_LANES else lanes


def plot(timeline: Timeline, *, from_zero: bool = False) -> Plot:
    lanes, workers = drawn_lanes(timeline), worker_lanes(timeline)
    more = len(timeline.lanes) - len(lanes)
    note = f"{more} more GPUs are in %accel status." if more else ""
    note = f"{note} {left_out(timeline)}".strip()
    roomy = len(lanes) + len(workers) <= 3
    memory_height, activity_height, margin = (64, 22, 12) if roomy else (40, 14, 6)
    height = memory_height + _GAP + activity_height
    seconds = timeline.end - timeline.start
    if from_zero:
        axis = ("0", format_seconds(seconds / 2), format_seconds(seconds))
    else:
        axis = (f"-{_span(seconds)}", f"-{_span(seconds / 2)}", clock(timeline.end_unix_time))
    rows = [_row(lane, memory_height, activity_height) for lane in lanes]
    rows += [_worker_row(owned, memory_height, activity_height) for owned in workers]
    bands = chart.bands(timeline, height)
    return Plot(rows, memory_height, height, height + margin, bands, axis, note, silences(timeline))


def timeline_lines(timeline: Timeline) -> list[str]:
    rows = []
    for owner, place, lane in (*(("", "", n) for n in timeline.lanes), *worker_lanes(timeline)):
        whole_card = _is_whole_card(lane)
        levels = lane.trace.used_bytes if whole_card else lane.trace.kernel_bytes
        highest = _highest(levels)
        whose = "whole card" if whole_card else "" if owner else "this kernel"
        whose = ", ".join(filter(None, (owner + place, whose)))
        known = highest if not owner or any(level is not None for level in levels) else None
        activity = lane.trace.utilization_pct
        rows += [
            (
                device_name(lane.id),
                _text_chart(levels, highest),
                f"{whose}, up to {format_bytes(known)}",
            ),
            (activity_name(lane), _text_chart(activity, 100), "0 to 100%"),
        ]
    return [*columns(rows, left=[1, 2]), *silences(timeline), *filter(None, [left_out(timeline)])]


def cell_chart_view(timeline: Timeline, record: CellRecord) -> View:
    if len(timeline.lanes) > 2:
        lanes = [n for n in timeline.lanes if n.id == HOST or is_used(record.devices[n.id])]
        timeline = timeline._replace(lanes=lanes)
    timeline = timeline._replace(lanes=[_without_dwarfing_others(n) for n in timeline.lanes])
    footer = footer_view(record)
    drawn = plot(timeline, from_zero=True) if timeline.lanes or timeline.workers else None
    lines = timeline_lines(timeline) or ["No chart: the cell ended before it could be sampled."]
    parts, remark = (
        _split(record.split, judged=bool(record.diagnoses or record.failed or _mostly_idle(record)))
        if record.split
        else ([], "")
    )
    context = {"plot": drawn, "instead": lines[0], "split": parts, "remark": remark}
    time_line = ["time: " + " | ".join(text for text, _ in parts), remark] if parts else []
    return View(
        [*lines, *filter(None, time_line), *footer.lines], "cell_chart", context | footer.context
    )


def _mostly_idle(record: CellRecord) -> bool:
    cards = [usage for device, usage in record.devices.items() if device != HOST]
    ours = [usage for usage in cards if is_used(usage)] or cards
    known = [usage.utilization_pct for usage in ours if usage.utilization_pct is not None]
    return bool(known) and max(known) < MOSTLY_IDLE_PCT


def _without_dwarfing_others(lane: Lane) -> Lane:
    """Far from the limit, other programs' RAM would only flatten the cell's own."""
    own, used = _highest(lane.trace.kernel_bytes), _highest(lane.trace.used_bytes)
    if lane.id != HOST or not 0 < 2 * own < used < 0.75 * (lane.latest.total_bytes or 0):
        return lane
    return lane._replace(trace=lane.trace._replace(used_bytes=()))


def _split(split: Split, *, judged: bool) -> tuple[list[tuple[str, float]], str]:
    parts = []
    for name, seconds in (
        ("input", split.input_s),
        ("compile", split.compile_s),
        ("rest", split.rest_s),
    ):
        share = (seconds or 0) / (split.seconds or 1)
        figures = "n/a" if seconds is None else f"{share:.0%} ({format_seconds(seconds)})"
        parts.append((f"{name} {figures}", share))
    remarks = [] if judged else ["No trouble was found in what could be measured."]
    if split.compile_unknown:
        remarks = [f"{split.compile_unknown} Any compiling is part of the rest."]
    if split.input_s is None:
        remarks.append(
            "Only a DataLoader, eager tf.data, and Keras 3 generators and PyDatasets are timed."
        )
    elif split.in_background:
        remarks.append("Input was fetched in the background, so steps ran during part of it.")
    return parts, " ".join(remarks)


def gauge_texts(lane: Lane) -> tuple[str, str]:
    latest = lane.latest
    if latest.problem:
        return "n/a", latest.problem
    used = f"{format_bytes(latest.used_bytes)} of {format_bytes(latest.total_bytes)}"
    share = (
        "whole card" if _is_whole_card(lane) else f"this kernel {format_bytes(latest.kernel_bytes)}"
    )
    return used if latest.total_bytes else "shares host RAM", share


def gauge_line(lane: Lane) -> str:
    activity = f"{activity_name(lane)} {format_percent(lane.latest.utilization_pct)}"
    return f"{device_name(lane.id)}: {', '.join(gauge_texts(lane))}, {activity}"


def worker_gauge_line(owned: Owned) -> str:
    lane = owned.lane
    activity = f"{activity_name(lane)} {format_percent(lane.latest.utilization_pct)}"
    return f"{owned.owner}{owned.place}: {device_name(lane.id)} {_worker_memory(lane)}, {activity}"


def _worker_memory(lane: Lane) -> str:
    latest = lane.latest
    level = latest.kernel_bytes if latest.used_bytes is None else latest.used_bytes
    if level is None:
        return f"n/a: {latest.problem}" if latest.problem else "n/a"
    return of_limit(format_bytes(level), latest.total_bytes)


def _dwarfed(lane: Lane) -> bool:
    """Workers are drawn against their limits, to be compared, unless nothing would show."""
    return 32 * _highest(lane.trace.kernel_bytes) < (lane.latest.total_bytes or 0)


def _worker_row(owned: Owned, memory_height: int, activity_height: int) -> Row:
    return _row(owned.lane, memory_height, activity_height, zoom=_dwarfed(owned.lane))._replace(
        memory_text=_worker_memory(owned.lane), owner=owned.owner, place=owned.place
    )


def _is_whole_card(lane: Lane) -> bool:
    if lane.id == HOST:
        return False
    if lane.latest.problem:
        return any(lane.trace.used_bytes) and set(lane.trace.kernel_bytes) == {None}
    return lane.latest.kernel_bytes is None and not any(lane.trace.kernel_bytes)


def activity_name(lane: Lane) -> str:
    return "CPU" if lane.id == HOST else "util"


def _row(lane: Lane, memory_height: int, activity_height: int, *, zoom: bool = True) -> Row:
    latest, trace = lane.latest, lane.trace
    whole_card = _is_whole_card(lane)
    highest = _highest((*trace.used_bytes, *trace.kernel_bytes))
    limit = latest.total_bytes
    # Cards share a scale, so that they can be compared. A host's RAM can dwarf any notebook.
    top = limit if limit and not (zoom and lane.id == HOST) else chart.memory_top(highest, limit)
    room = memory_height - 1  # for the limit's line
    own = chart.heights(trace.used_bytes if whole_card else trace.kernel_bytes, top, room)
    total = [] if whole_card else chart.heights(trace.used_bytes, top, room)
    activity = chart.heights(trace.utilization_pct, 100, activity_height - 1)
    return Row(
        device_name(lane.id),
        shorten(lane.name, 30),
        *gauge_texts(lane),
        activity_name=activity_name(lane),
        bar=memory_bar(
            limit, latest.used_bytes, latest.used_bytes if whole_card else latest.kernel_bytes
        ),
        utilization_pct=latest.utilization_pct,
        whole_card=whole_card,
        top_bytes=top,
        limit_y=memory_height - round(room * limit / top) if limit and limit <= top else None,
        columns=len(own),
        own=chart.steps(own, memory_height),
        total=chart.steps(total, memory_height),
        activity=chart.steps(activity, memory_height + _GAP + activity_height),
    )


def _highest(levels: Sequence[int | None]) -> int:
    return max(filter(None, levels), default=0)


def _span(seconds: float) -> str:
    return format_whole_seconds(seconds).removesuffix(" 0 s")


def _text_chart(values: Sequence[float | None], top: float) -> str:
    step = max(1, -(-len(values) // _TEXT_COLUMNS))
    peaks = [
        max((value for value in values[first : first + step] if value is not None), default=None)
        for first in range(0, len(values), step)
    ]
    levels = chart.heights(peaks, top or 1, len(_TEXT_LEVELS) - 1)
    return "|" + "".join(" " if level is None else _TEXT_LEVELS[level] for level in levels) + "|"
