"""When a run will end, from the times at which its bars moved."""

from __future__ import annotations

import bisect
from typing import NamedTuple

from accel_magic.model.progress import Bar, Run

_MOST_POINTS = 256
_AGREEMENT = 1.3  # between the paces of two stretches
_LONG_S = 120.0
_QUIET_S = 60.0


class Estimate(NamedTuple):
    ends_at: float  # in seconds since the cell began
    step_s: float
    total: int  # steps on the bar
    epochs: int | None = None
    epoch_s: float | None = None
    whole: bool = True  # False if more passes of the bar may follow
    folds: int = 1  # each with `epochs`


class Course:
    """One bar, through all its passes."""

    def __init__(self, bar: Bar) -> None:
        self.bar = bar
        self._points: list[tuple[float, int]] = []  # seconds, and steps in all passes
        self._steps = 0
        self._restarted = False
        self._spans_epochs = False

    def add(self, bar: Bar) -> None:
        last, self.bar = self.bar, bar
        passes = int(bar.done < last.done)
        if bar.epoch is not None and last.epoch is not None and bar.epoch > last.epoch:
            self._spans_epochs |= 0 < last.done <= bar.done < bar.total and not self._restarted
            passes = 0 if self._spans_epochs else max(passes, bar.epoch - last.epoch)
        self._restarted |= bar.done < last.done
        self._spans_epochs &= not self._restarted
        moved = passes * bar.total + bar.done - last.done
        if moved > 0:  # so the first point comes after the first step, which is often slow
            self._steps += moved
            self._points.append((bar.seconds, self._steps))
        if len(self._points) > _MOST_POINTS:
            del self._points[1:-1:2]

    def estimate(self, run: Run, now: float, shortest_s: float) -> Estimate | None:
        """None until the pace has been steady for `shortest_s`, and once the bar stands still."""
        step_s, bar = self._step_s(shortest_s), self.bar
        if step_s is None:
            return None
        moved_at = self._points[-1][0]
        if now - moved_at > max(_QUIET_S, 3 * (moved_at - self._points[-2][0])):
            return None
        steps: float = bar.total - bar.done
        epoch, epochs = self._epochs(run)
        if epochs is not None and epoch is not None:
            steps += max(0, epochs - epoch - 1) * bar.total
            epoch_s = step_s * bar.total
        else:
            epochs = self._epochs_spanned(run)
            epoch_s = step_s * bar.total / (epochs or 1)
        folds = 1
        if epochs and run.folds and not (run.shared_bar and bar.total == run.folds):
            folds = run.folds
            steps += (folds - (run.fold or 0) - 1) * epochs * epoch_s / step_s
        if steps <= 0:
            return None
        whole = bool(epochs or bar.whole_run or not self._restarted)
        ends_at = moved_at + steps * step_s
        if run.longest_s and (stops_at := self._points[0][0] + run.longest_s) < ends_at:
            return Estimate(stops_at, step_s, bar.total, whole=not run.repeats)
        whole &= folds > 1 or not run.repeats
        return Estimate(
            ends_at, step_s, bar.total, epochs, epoch_s if epochs else None, whole, folds
        )

    def _epochs_spanned(self, run: Run) -> int | None:
        bar = self.bar
        if bar.total == run.steps:
            return run.epochs
        if bar.counts_epochs or bar.total == run.epochs:
            return bar.total
        return bar.epochs if bar.whole_run else None

    def _epochs(self, run: Run) -> tuple[int | None, int | None]:
        """The present epoch and their number, if each has a pass of this bar."""
        bar = self.bar
        may_span = self._spans_epochs or (run.shared_bar and not self._restarted)
        if bar.counts_epochs or bar.whole_run or bar.evaluates or may_span:
            return None, None
        if bar.epochs and run.trainer != "lightning":  # whose label ignores `max_steps`
            return bar.epoch, bar.epochs
        own_loop = bar.total == run.epochs and not (self._restarted or run.trainer)
        return (None, None) if own_loop else (run.epoch, run.epochs)

    def _step_s(self, shortest_s: float) -> float | None:
        """The quicker of the two latest stretches, if they agree."""
        points = self._points
        if len(points) < 2:
            return None
        end, last = points[-1][0], len(points) - 1
        span_s = end - points[0][0]
        if last == 1 and self.bar.counts_epochs and span_s >= _LONG_S:
            return span_s / (points[1][1] - points[0][1])
        fewest = 1 if span_s >= _LONG_S or self.bar.counts_epochs else 2
        since = end - max(shortest_s, span_s / 2)
        first = min(bisect.bisect(points, (since, 0)) - 1, last - 2 * fewest)
        if first < 0:
            return None
        middle = bisect.bisect(points, ((points[first][0] + end) / 2, 0))
        middle = min(max(middle, first + fewest), last - fewest)
        stretches = (points[first], points[middle]), (points[middle], points[last])
        quick, slow = sorted((b[0] - a[0]) / (b[1] - a[1]) for a, b in stretches)
        return quick if 0 < slow <= quick * _AGREEMENT else None
