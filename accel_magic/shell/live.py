"""The live view: decides when each of its parts is redrawn, and keeps its picture up to date."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import threading
import time

from accel_magic.model.cells import CellRecord
from accel_magic.model.readings import Sample
from accel_magic.model.timeline import Activity
from accel_magic.monitor.monitor import Monitor
from accel_magic.render import html, watch
from accel_magic.shell.live_widgets import Widgets
from accel_magic.shell.output import Output
from accel_magic.ticker import Ticker

_PART = "the live view"
_INTERVAL_S = 0.5
_SHORTEST_GAP_S = 0.28
_HEARTBEAT_S = watch.SILENCE_S / 3
# A server counts any message as activity, so an endless heartbeat would keep it from culling.
_REST_AFTER_S = 600.0
_LONG_WINDOWS_S = 6.0
_LONG_WINDOWS_AT_CELL_END_S = 2.0
_PICTURE_S = 10.0
_CPU_SHARE = 0.015
_BYTES_A_SECOND = 80_000
_TIMEOUT_S = 0.15
_MOST_RETRIES = 6  # each after twice the wait, which makes about ten seconds
_WORKERS_BUSIER_PCT = 30  # an idle worker's heartbeats take several percent


class LiveView:
    """Two outputs: the widgets, and a static picture of the run, which they hide while they show.

    The picture is what a saved notebook, a reloaded page and a closed view have.
    """

    def __init__(self, monitor: Monitor, output: Output, whole_run: Activity) -> None:
        self._monitor = monitor
        self._output = output
        self._id = f"accel-{os.urandom(6).hex()}"
        self._drawing = threading.Lock()
        self._shown = self._whole_run = whole_run
        self._cost_s = 0.0
        self._cell_began_at = self._cell_ended_at = time.monotonic()
        self._allowed_at = self._status_at = self._long_windows_at = self._picture_at = 0.0
        self._stale = self._long_windows_stale = self._picture_stale = True
        self._resting = self._closed = False
        self._retry: asyncio.TimerHandle | None = None
        self._ticker: Ticker | None = None
        html.compile_now(*watch.TEMPLATES)
        self._widgets = Widgets(
            watch.style_html(self._id), lambda: self.close("you closed it"), self._refresh
        )

    def show(self, *, side: bool) -> None:
        self._send_frame(self._whole_run)
        if not (side and self._widgets.dock()):
            if side:
                self._output.say(watch.HOW_TO_DOCK)
            self._output.show_widget(self._widgets.bundle, f"{self._id}-widgets")
        self._output.show(
            watch.picture(self._whole_run, self._id, docked=self._widgets.docked),
            display_id=self._id,
        )
        self._ticker = Ticker(self._tick, _INTERVAL_S, "live view")

    def before_cell(self, execution_count: int | None, source: str) -> None:
        """Says so at once, since the cell may hold the GIL from its first line."""
        self._cell_began_at = time.monotonic()
        if self._closed or self._widgets.unseen or self._shown.running:
            return
        if self._drawing.acquire(timeout=_TIMEOUT_S):
            try:
                begun = CellRecord(execution_count, source, 0, {})
                self._shown = self._shown._replace(running=begun, line=None)
                self._send_status(self._shown)
            finally:
                self._drawing.release()

    def after_cell(self) -> None:
        self._cell_ended_at = time.monotonic()
        self._picture_stale = True
        if self._cell_ended_at - self._cell_began_at >= _LONG_WINDOWS_AT_CELL_END_S:
            # All of it now: a batch run saves the notebook as soon as its last cell ends.
            self._allowed_at = self._long_windows_at = 0.0
        self._refresh()

    def close(self, reason: str) -> None:
        """Leaves the picture in the view's place, with why it stopped."""
        if self._closed:
            return
        self._closed = True
        if self._ticker:
            self._ticker.stop()
        if self._retry:
            self._retry.cancel()
        self._monitor.faults.run(_PART, lambda: self._leave_picture(reason))
        self._widgets.close()

    def _leave_picture(self, reason: str) -> None:
        last = self._monitor.activity(None, _TIMEOUT_S) or self._whole_run
        self._output.update(self._id, watch.last_picture(last, reason))
        self._output.update(f"{self._id}-widgets", None)

    def _refresh(self, retries: int = 0) -> None:
        """Redraws from the main thread, whose updates no front end drops."""
        self._stale = True
        if self._retry:
            self._retry.cancel()
        if self._draw(always=True) or self._closed or retries >= _MOST_RETRIES:
            return
        wait_s = max(self._allowed_at - time.monotonic(), _TIMEOUT_S * 2**retries)
        with contextlib.suppress(RuntimeError):  # with no event loop, the ticker catches up
            self._retry = asyncio.get_running_loop().call_later(wait_s, self._refresh, retries + 1)

    def _tick(self) -> float | None:
        if self._widgets.gone:
            self.close("its widgets were closed")
            return None
        self._draw(always=False)
        return min(max(_INTERVAL_S, self._cost_s / _CPU_SHARE), _HEARTBEAT_S)

    def _draw(self, *, always: bool) -> bool:
        """Whether a frame was sent."""
        if self._closed or self._widgets.unseen or time.monotonic() < self._allowed_at:
            return False
        if not self._drawing.acquire(timeout=_TIMEOUT_S):
            return False
        try:
            return bool(self._monitor.faults.run(_PART, lambda: self._send(always)))
        finally:
            self._drawing.release()

    def _send(self, always: bool) -> bool:
        started, sent_before = time.thread_time(), self._widgets.sent_bytes
        activity = self._activity(watch.WINDOWS[0].seconds)
        now = time.monotonic()
        if activity is None or now < self._allowed_at:
            return False
        due = bool(always or self._stale or activity.running or _differs(self._shown, activity))
        if due:
            self._stale, self._long_windows_stale = False, True
            self._picture_stale |= bool(activity.running)
            self._send_frame(activity)
        elif not self._resting and now - self._status_at >= _HEARTBEAT_S:
            self._send_status(activity)
        period_s = _LONG_WINDOWS_S if activity.running else _LONG_WINDOWS_AT_CELL_END_S
        picture_bytes = 0
        if self._long_windows_stale and now - self._long_windows_at >= period_s:
            picture_bytes = self._send_long_windows(activity)
        if sent := self._widgets.sent_bytes - sent_before + picture_bytes:
            self._allowed_at = now + max(_SHORTEST_GAP_S, sent / _BYTES_A_SECOND)
        self._cost_s += (min(time.thread_time() - started, 0.1) - self._cost_s) / 8
        return due

    def _activity(self, seconds: float | None) -> Activity | None:
        activity = self._monitor.activity(seconds, _TIMEOUT_S)
        self._cost_s += min(activity.watcher_cpu_s, 0.1) / 8 if activity else 0
        return activity

    def _send_frame(self, activity: Activity) -> None:
        self._shown = activity
        frame, widgets = watch.frame(activity), self._widgets
        widgets.send(widgets.gauges, frame.gauges)
        widgets.send(widgets.charts[0], frame.chart)
        widgets.send(widgets.cells, frame.cells)
        for chart in widgets.charts[1:]:
            if not chart.value:
                widgets.send(chart, frame.chart)
        self._send_status(activity)

    def _send_status(self, activity: Activity) -> None:
        self._status_at = time.monotonic()
        idle_s = 0 if activity.running else self._status_at - self._cell_ended_at
        self._resting = idle_s > _REST_AFTER_S
        self._widgets.set_busy(bool(activity.running))
        status = watch.status_html(activity, time.time(), resting=self._resting)
        self._widgets.send(self._widgets.status, status)

    def _send_long_windows(self, activity: Activity) -> int:
        """All of them, as a busy kernel cannot learn which is chosen. Gives the picture's size."""
        widgets, drawn = self._widgets, self._widgets.charts[0].value
        covered_s = watch.WINDOWS[0].seconds
        for window, chart in zip(watch.WINDOWS[1:], widgets.charts[1:], strict=True):
            # A run that did not fill the last window looks the same in a longer one.
            if activity.timeline.end - activity.timeline.start > 0.95 * (covered_s or math.inf):
                if (longer := self._activity(window.seconds)) is None:
                    return 0
                activity, drawn = longer, watch.chart_html(longer.timeline)
            covered_s = window.seconds
            widgets.send(chart, drawn)
        now = time.monotonic()
        self._whole_run, self._long_windows_at, self._long_windows_stale = activity, now, False
        # Each picture marks the notebook as changed, so only cells bring one.
        if not self._picture_stale or (activity.running and now - self._picture_at < _PICTURE_S):
            return 0
        self._picture_at, self._picture_stale = now, False
        return self._output.update(
            self._id, watch.picture(activity, self._id, docked=widgets.docked)
        )


def _differs(shown: Activity, now: Activity) -> bool:
    """Between cells the charts stand still, until a device's figures really move."""
    if shown.running or len(shown.timeline.lanes) != len(now.timeline.lanes):
        return True
    pairs = zip(shown.timeline.lanes, now.timeline.lanes, strict=True)
    return any(_moved(old.latest, new.latest) for old, new in pairs) or _workers_differ(shown, now)


def _workers_differ(shown: Activity, now: Activity) -> bool:
    """By rank, as alike workers keep changing places, and a silence by its start and its end."""
    old, new = (
        [
            (worker.workers, lane.latest._replace(problem=lane.latest.problem and "silent"))
            for worker in activity.timeline.workers
            for lane in worker.lanes
        ]
        for activity in (shown, now)
    )
    return len(old) != len(new) or any(
        count != count_now or _moved(before, after, _WORKERS_BUSIER_PCT)
        for (count, before), (count_now, after) in zip(old, new, strict=True)
    )


def _moved(old: Sample, new: Sample, busier_pct: float = 5) -> bool:
    step = (new.total_bytes or 2**30) / 100
    return (
        old.problem != new.problem
        or abs((old.used_bytes or 0) - (new.used_bytes or 0)) > step
        or abs((old.kernel_bytes or 0) - (new.kernel_bytes or 0)) > step
        or abs((old.utilization_pct or 0) - (new.utilization_pct or 0)) > busier_pct
    )
