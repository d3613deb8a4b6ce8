"""The live view: core ipywidgets around one piece of HTML, redrawn while cells run."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import threading
import time
from typing import Any

import ipywidgets

from accel_magic.model.readings import Sample
from accel_magic.model.timeline import Activity
from accel_magic.monitor.monitor import Monitor
from accel_magic.render import html
from accel_magic.render.watch import frame_html
from accel_magic.ticker import Ticker

_WINDOWS = {"1 min": 60.0, "10 min": 600.0, "whole run": None}
_MOST_A_SECOND = 4
_SECOND = 1.1  # with a margin, since messages can bunch up on their way
_INTERVAL_S = 0.5
_LONGEST_INTERVAL_S = 5.0
_CPU_SHARE = 0.015
_TIMEOUT_S = 0.15
_MOST_TRIES = 5


class LiveView:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._drawing = threading.Lock()
        self._sent_at = collections.deque([0.0] * _MOST_A_SECOND, maxlen=_MOST_A_SECOND)
        self._shown: Activity | None = None
        self._stale = True
        self._unseen = False
        self._retry: asyncio.TimerHandle | None = None
        self._cost_s = 0.0
        self._widgets: list[Any] = []
        html.compile_now("watch", "plot")
        self._build()
        self.refresh()
        self._ticker = Ticker(self._tick, _INTERVAL_S, "live view")

    @property
    def model_id(self) -> str:
        return str(self._root.model_id)

    def refresh(self, _change: object = None, tries: int = _MOST_TRIES) -> None:
        """Redraw from the main thread, whose updates no front end drops."""
        self._stale = True
        if self._retry:
            self._retry.cancel()
        if (self._seconds_until_allowed() <= 0 and self._draw(always=True)) or tries <= 1:
            return
        wait_s = max(self._seconds_until_allowed(), _TIMEOUT_S)
        with contextlib.suppress(RuntimeError):  # with no event loop, the ticker catches up
            loop = asyncio.get_running_loop()
            self._retry = loop.call_later(wait_s, self.refresh, None, tries - 1)

    def close(self, _event: object = None) -> None:
        self._ticker.stop()
        if self._retry:
            self._retry.cancel()
        widgets, self._widgets = self._widgets, []
        for widget in widgets:
            for part in (widget, widget.layout, getattr(widget, "style", None)):
                if part is not None:
                    part.close()

    def _build(self) -> None:
        self._pause = ipywidgets.ToggleButton(description="Pause", layout={"width": "90px"})
        self._window = ipywidgets.ToggleButtons(
            options=list(_WINDOWS), layout={"padding": "2px 0 0"}
        )
        self._window.style.button_width = "90px"
        close = ipywidgets.Button(description="Close", layout={"width": "70px"})
        controls = ipywidgets.HBox(
            [self._pause, self._window, close], layout={"justify_content": "space-between"}
        )
        self._html = ipywidgets.HTML(layout={"min_width": "0"})
        self._root = ipywidgets.VBox([controls, self._html])
        self._root._view_count = 0  # asks the front end to count its views
        self._widgets = [self._root, controls, self._pause, self._window, close, self._html]

        self._pause.observe(self._on_pause, "value")
        self._window.observe(self.refresh, "value")
        self._root.observe(self._on_views, "_view_count")
        close.on_click(self.close)
        for widget in self._widgets:
            widget.comm.on_close(self.close)

    def _on_pause(self, change: Any) -> None:
        self._pause.description = "Resume" if change["new"] else "Pause"
        self.refresh()

    def _on_views(self, change: Any) -> None:
        """Clearing the output removes its view, and closes nothing."""
        self._unseen = not change["new"]

    def _tick(self) -> float | None:
        if self._root.comm is None:  # closed by someone else
            self.close()
            return None
        if not self._pause.value and self._seconds_until_allowed() <= 0:
            self._draw()
        return min(max(_INTERVAL_S, self._cost_s / _CPU_SHARE), _LONGEST_INTERVAL_S)

    def _seconds_until_allowed(self) -> float:
        return self._sent_at[0] + _SECOND - time.monotonic()

    def _draw(self, *, always: bool = False) -> bool:
        """Whether a frame was sent."""
        if not self._widgets or self._unseen or not self._drawing.acquire(timeout=_TIMEOUT_S):
            return False
        try:
            return bool(self._monitor.faults.run("the live view", lambda: self._send(always)))
        finally:
            self._drawing.release()

    def _send(self, always: bool) -> bool:
        started = time.thread_time()
        activity = self._monitor.activity(_WINDOWS[self._window.value], _TIMEOUT_S)
        if activity is None or self._seconds_until_allowed() > 0:
            return False
        due = bool(always or self._stale or activity.running or _differs(self._shown, activity))
        if due:
            self._stale, self._shown = False, activity
            frame = frame_html(activity)
            if always and frame == self._html.value:  # the ticker's copy may have been dropped
                self._html.send_state("value")
            self._html.value = frame
            self._sent_at.append(time.monotonic())
        cost_s = time.thread_time() - started + activity.watcher_cpu_s
        self._cost_s += (min(cost_s, 0.1) - self._cost_s) / 4
        return due

    def after_cell(self) -> None:
        if not self._pause.value:
            self.refresh()


def _differs(shown: Activity | None, now: Activity) -> bool:
    """Between cells the view stands still, until a device's figures really move."""
    if shown is None or shown.running or len(shown.timeline.lanes) != len(now.timeline.lanes):
        return True
    pairs = zip(shown.timeline.lanes, now.timeline.lanes, strict=True)
    return any(_moved(old.latest, new.latest) for old, new in pairs)


def _moved(old: Sample, new: Sample) -> bool:
    step = (new.total_bytes or 2**30) / 100
    return (
        old.problem != new.problem
        or abs((old.used_bytes or 0) - (new.used_bytes or 0)) > step
        or abs((old.kernel_bytes or 0) - (new.kernel_bytes or 0)) > step
        or abs((old.utilization_pct or 0) - (new.utilization_pct or 0)) > 5
    )
