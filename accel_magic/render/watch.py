"""The parts of `%accel watch`, and its static picture."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.model.cells import CellRecord, Level, cell_label, first_line
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.timeline import Activity, Timeline
from accel_magic.model.units import format_percent, format_seconds, format_whole_seconds
from accel_magic.render.deadline import time_left
from accel_magic.render.footer import format_kept, format_peak, is_used
from accel_magic.render.timeline import (
    Plot,
    clock,
    gauge_line,
    plot,
    timeline_lines,
    worker_gauge_line,
)
from accel_magic.render.tips import tips
from accel_magic.render.view import View, columns
from accel_magic.render.worker_cells import fullest
from accel_magic.render.worker_lanes import worker_lanes


class Window(NamedTuple):
    title: str
    seconds: float | None


WINDOWS = (Window("1 min", 60), Window("10 min", 600), Window("whole run", None))
SILENCE_S = 9  # after this long with no update, the browser says so
TEMPLATES = (
    "plot",
    "watch",
    "watch_cells",
    "watch_chart",
    "watch_gauges",
    "watch_status",
    "workers",
)
HOW_TO_DOCK = (
    "To dock the view in JupyterLab, run `%pip install sidecar`, reload the page, and run"
    " `%accel watch --side` again. Or right-click the view and choose Create New View for Cell"
    " Output."
)


class Frame(NamedTuple):
    """HTML for widgets, which may hold inline SVG. An image would flicker at each update."""

    gauges: str
    chart: str
    cells: str


class _Figures(NamedTuple):
    """A cell's memory on one kind of device."""

    device: str
    peak: str
    kept: str
    peak_bytes: int


class _Cell(NamedTuple):
    label: str
    source: str
    seconds: str
    card: _Figures | None  # the one with the highest peak; `kept` is that of all cards
    host: _Figures | None
    failed: bool
    diagnosed: bool
    worker: _Figures | None  # the fullest one's fullest device
    workers_died: int

    @property
    def peaks(self) -> str:
        peaks = [f"{on.device} {on.peak}" for on in (self.card, self.host) if on]
        peaks += [f"a worker's {self.worker.device} {self.worker.peak}"] if self.worker else []
        return ", ".join(peaks)


def frame(activity: Activity) -> Frame:
    drawn = plot(activity.timeline)
    return Frame(
        _html("watch_gauges", plot=drawn),
        chart_html(activity.timeline, drawn),
        _html("watch_cells", **_table(activity.recent)),
    )


def chart_html(timeline: Timeline, drawn: Plot | None = None) -> str:
    return _html("watch_chart", plot=drawn or plot(timeline), tips=tips(timeline))


def status_html(activity: Activity, unix_time: float, *, resting: bool = False) -> str:
    return _html(
        "watch_status",
        running=activity.running and _cell(activity.running),
        line=activity.line,
        doing=_doing(activity),
        clock=clock(unix_time),
        resting=resting,
        times=_times(activity, unix_time),
    )


def style_html(view_id: str) -> str:
    return _html("watch_style", view_id=view_id, silence_s=SILENCE_S)


def picture(activity: Activity, view_id: str, *, docked: bool) -> View:
    """What shows wherever the widgets of an open view do not."""
    remark = (
        f"A picture of the run at {_moment(activity)}, without any later cell. After a page"
        " reload, the live view comes back when the running cell ends. Otherwise, run"
        f" `%accel watch{' --side' * docked}` again."
    )
    if docked:
        remark += " If nothing docks, JupyterLab's own environment lacks `sidecar`."
    view = static_view(activity, remark, running=True)
    return view._replace(context={**view.context, "view_id": view_id, "docked": docked})


def last_picture(activity: Activity, reason: str) -> View:
    return static_view(activity, f"This view stopped at {_moment(activity)}: {reason}.")


def static_view(activity: Activity, remark: str, *, running: bool = False) -> View:
    rows = [
        (
            cell.label,
            cell.seconds,
            _text(cell.card),
            _text(cell.host) + _on_workers(cell),
            cell.source,
        )
        for cell in map(_cell, activity.recent)
    ]
    unfinished = ""
    if running and activity.running:
        cell = _cell(activity.running)
        unfinished = f"{cell.label} had run for {cell.seconds}, peak {cell.peaks}"
    timeline = activity.timeline
    lines = [
        *filter(None, (remark, unfinished)),
        "",
        *map(gauge_line, timeline.lanes),
        *map(worker_gauge_line, worker_lanes(timeline)),
        "",
        f"The last {format_seconds(timeline.end - timeline.start)}:",
        *timeline_lines(timeline),
        "",
        *columns(rows, left=[0, 2, 3, 4]),
    ]
    context = {"remark": remark, "unfinished": unfinished, "plot": plot(timeline), "view_id": ""}
    return View(lines, "watch", context | _table(activity.recent))


def _html(template: str, **context: object) -> str:
    return View([], template, context).html()


def _moment(activity: Activity) -> str:
    return time.strftime("%H:%M:%S on %Y-%m-%d", time.localtime(activity.timeline.end_unix_time))


def _text(on: _Figures | None) -> str:
    return f"{on.device} peak {on.peak}, kept {on.kept}" if on else ""


def _on_workers(cell: _Cell) -> str:
    peak = f"; a worker's {cell.worker.device} peak {cell.worker.peak}" if cell.worker else ""
    return f"{peak}; {cell.workers_died:,} died" if cell.workers_died else peak


def _table(recent: Sequence[CellRecord]) -> dict[str, object]:
    cells = [_cell(record) for record in recent]
    on_cards = any(cell.card for cell in cells)
    ranked = [on for cell in cells if (on := cell.card if on_cards else cell.host)]
    return {
        "cells": cells[::-1],
        "on_cards": on_cards,
        "on_workers": any(record.workers for record in recent),
        "several_cards": any(len(record.devices) > 2 for record in recent),
        # Of equals the first, which is the cell that took the device there.
        "highest": max(ranked, key=lambda on: on.peak_bytes, default=None),
    }


def _times(activity: Activity, unix_time: float) -> str:
    parts = []
    if activity.running and (seconds := activity.seconds_to_go or 0) >= 1:
        parts.append(f"About {format_whole_seconds(seconds)} to go at this pace.")
    if activity.deadline:
        parts.append(f"Time left: {time_left(activity.deadline, unix_time)}.")
    return " ".join(parts)


def _doing(activity: Activity) -> str:
    """The CPU's activity, and that of the busiest device."""
    lanes = sorted(
        activity.timeline.lanes, key=lambda n: (n.id != HOST, -(n.latest.utilization_pct or 0))
    )
    names = ("CPU" if lane.id == HOST else f"{lane.id} util" for lane in lanes[:2])
    shares = (format_percent(lane.latest.utilization_pct) for lane in lanes)
    return ", ".join(f"{name} {share}" for name, share in zip(names, shares, strict=False))


def _highest_card(record: CellRecord) -> _Figures | None:
    """Where only whole cards can be read, one that the cell used goes before another's."""
    cards = {d: u for d, u in record.devices.items() if d != HOST and u.memory.peak_bytes}
    cards = {device: usage for device, usage in cards.items() if is_used(usage)} or cards
    if not cards:
        return None
    device, usage = max(cards.items(), key=lambda card: card[1].memory.peak_bytes or 0)
    changes = [u.memory.delta_bytes for u in cards.values() if u.memory.delta_bytes is not None]
    return _Figures(
        device_name(device) + (" (whole card)" if usage.scope == "device" else ""),
        format_peak(usage.memory),
        format_kept(Level(0, sum(changes) if changes else None)),
        usage.memory.peak_bytes or 0,
    )


def _fullest_worker(record: CellRecord) -> _Figures | None:
    if (peak := fullest(record.workers)) is None:
        return None
    level = peak.usage.memory
    return _Figures(
        device_name(peak.device), format_peak(level), format_kept(level), level.peak_bytes or 0
    )


def _cell(record: CellRecord) -> _Cell:
    host = None
    if usage := record.devices.get(HOST):
        level = usage.memory
        host = _Figures(
            device_name(HOST), format_peak(level), format_kept(level), level.peak_bytes or 0
        )
    return _Cell(
        label=cell_label(record.execution_count) if record.execution_count else "In [ ]",
        source=first_line(record.source),
        seconds=format_seconds(record.seconds),
        card=_highest_card(record),
        host=host,
        failed=record.failed,
        diagnosed=bool(record.diagnoses),
        worker=_fullest_worker(record),
        workers_died=sum(bool(worker.deaths) for worker in record.workers),
    )
