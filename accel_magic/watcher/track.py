"""Sorts one device's samples into the cells that they belong to."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from accel_magic.model.cells import SHORTEST_JUDGED_S, Span
from accel_magic.model.readings import Sample, Trace
from accel_magic.watcher.protocol import DeviceReplay
from accel_magic.watcher.series import Recording, Series, higher

_LONGEST_GAP_S = 6.0  # a sample cannot speak for more time than this
_PROMPT_S = 0.015
_CELL_COLUMNS = 160
_FINEST_S = 0.012


class Timed(NamedTuple):
    started: float
    finished: float
    sample: Sample


class _Window:
    """The running totals for one cell."""

    def __init__(self, cell: int, begin: float, before: Sample | None, lag_s: float) -> None:
        self.cell = cell
        self.begin = begin
        self.end = math.inf
        self.next_begin = math.inf
        self._peak_kernel: int | None = None
        self._peak_used: int | None = None
        self._first = self._last = before
        self._late = before is None
        self._had_children = False
        self._problem: str | None = None
        self._judged_from = self._judged_to = begin + lag_s
        self._judged_s = self._busy_s = 0.0
        self._before = before

    @functools.cached_property
    def _series(self) -> Series:
        """Most cells end before their first sample."""
        series = Series(self.begin, _FINEST_S, 2 * _CELL_COLUMNS, forgets=False)
        if self._before:
            series.add(self.begin, self._before)
        return series

    def add(self, timed: Timed) -> None:
        sample = timed.sample
        self._first = self._first or sample
        self._peak_used = higher(self._peak_used, sample.used_bytes)
        self._peak_kernel = higher(self._peak_kernel, sample.kernel_bytes)
        self._take(timed)
        self._series.add(min(timed.finished, self.end), sample)

    def add_kernel_level(self, at: float, sample: Sample) -> None:
        self._peak_kernel = higher(self._peak_kernel, sample.kernel_bytes)
        self._series.add(at, sample)

    def so_far(self) -> Span:
        return self._span(self._last, self._problem)

    def close(self, timed: Timed) -> Span:
        # A reading that ran into the next cell may show that cell's memory, not this one's.
        if timed.finished < self.next_begin:
            self._take(timed)
            self._series.add(self.end, timed.sample)
        return self._span(self._last, self._problem)._replace(trace=self._trace())

    def abandon(self, problem: str) -> Span:
        return self._span(None, problem)

    def _take(self, timed: Timed) -> None:
        sample = self._last = timed.sample
        if self._first and timed.started < self.begin + _PROMPT_S:
            # Children work on between cells, when they are read only every few seconds.
            self._first = self._first._replace(children_bytes=sample.children_bytes)
        self._problem = sample.problem or self._problem
        self._had_children |= sample.children_bytes > 0
        until = min(timed.started, self.end)
        if until > self._judged_to:
            if sample.utilization_pct is not None:
                seconds = min(until - self._judged_to, _LONGEST_GAP_S)
                self._judged_s += seconds
                self._busy_s += seconds * sample.utilization_pct
            self._judged_to = until

    def _trace(self) -> Trace:
        columns = min(_CELL_COLUMNS, int((self.end - self.begin) / _FINEST_S))
        return self._series.trace(self.begin, self.end, columns) if columns else Trace()

    def _span(self, last: Sample | None, problem: str | None) -> Span:
        long_enough = SHORTEST_JUDGED_S <= self.end - self.begin < math.inf
        judged = long_enough and self._judged_s > max(0, self.end - self._judged_from) / 2
        return Span(
            first=self._first,
            last=last,
            first_was_late=self._late,
            peak_used_bytes=self._peak_used,
            peak_kernel_bytes=self._peak_kernel,
            had_children=self._had_children,
            utilization_pct=round(self._busy_s / self._judged_s, 1) if judged else None,
            problem=problem,
        )


class Track:
    """Marks and samples arrive on different threads and in any order, so both carry times."""

    def __init__(self, lag_s: float, report: Callable[[dict[int, Span]], None]) -> None:
        self._lag_s = lag_s
        self._report = report
        self._changed = threading.Condition()
        self._recent: deque[Timed] = deque(maxlen=8)
        self._windows: list[_Window] = []
        self._recording = Recording(time.monotonic())
        self._latest = Sample()

    def begin(self, cell: int, at: float) -> None:
        with self._changed:
            for earlier in self._windows[-1:]:
                earlier.end = min(earlier.end, at)  # in case its end mark was dropped
                earlier.next_begin = min(earlier.next_begin, at)
            before = next((t.sample for t in reversed(self._recent) if t.finished <= at), None)
            window = _Window(cell, at, before, self._lag_s)
            for timed in self._recent:
                if timed.finished > at:
                    window.add(timed)
            self._windows.append(window)

    def end(self, cell: int, at: float) -> None:
        with self._changed:
            for window in self._windows[-1:]:
                if window.cell == cell:
                    window.end = at

    def add(self, timed: Timed) -> None:
        with self._changed:
            self._recent.append(timed)
            if timed.finished - timed.started > _LONGEST_GAP_S:
                self._recording.add(timed.started, Sample())  # nothing is known of that time
            self._recording.add(timed.finished, timed.sample)
            self._latest = timed.sample
            spans = {}
            for window in self._windows:
                if timed.started >= window.end:
                    spans[window.cell] = window.close(timed)
                elif window.begin < timed.finished < window.next_begin:
                    window.add(timed)
            self._finish(spans)

    def add_kernel_level(self, at: float, level: int) -> None:
        with self._changed:
            latest = self._latest
            if level == latest.kernel_bytes:
                return
            # What the others hold has not been read again, so the total moves with the kernel.
            used = latest.used_bytes
            if used is not None and latest.kernel_bytes is not None:
                used = max(0, used + level - latest.kernel_bytes)
            self._latest = latest._replace(kernel_bytes=level, used_bytes=used)
            sample = Sample(used, level)
            self._recording.add(at, sample)
            for window in self._windows:
                if window.begin <= at <= window.end:
                    window.add_kernel_level(at, sample)

    def replay(self, start: float, end: float, columns: int, known_until: float) -> DeviceReplay:
        with self._changed:
            running = [window.so_far() for window in self._windows if window.end == math.inf]
            trace = self._recording.trace(start, end, columns, known_until)
            return DeviceReplay(trace, self._latest, running[0] if running else None)

    def abandon_ended(self, problem: str) -> None:
        with self._changed:
            self._finish({window.cell: window.abandon(problem) for window in self._ended()})

    def wait_until_reported(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._ended(), timeout_s)

    def _ended(self) -> list[_Window]:
        return [window for window in self._windows if window.end < math.inf]

    def _finish(self, spans: dict[int, Span]) -> None:
        if spans:
            self._windows = [window for window in self._windows if window.cell not in spans]
            self._report(spans)
            self._changed.notify_all()
