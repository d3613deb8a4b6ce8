"""Warns, once, of a cell that will end after the deadline."""

from __future__ import annotations

from accel_magic.diagnose.progress.out_of_time import explain_overrun
from accel_magic.diagnose.progress.pace import Course
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.progress import Run
from accel_magic.model.snapshot import Snapshot

_MOST_BARS = 8
_STEADY_S = 3.0, 30.0  # the least and the most for which a pace must have held
_MARGIN = 1.05


class DeadlineWatch:
    """Follows each bar. The one that ends last speaks for the cell."""

    wants_count = False

    def __init__(self) -> None:
        self.expected_end: float | None = None  # in seconds since the cell began
        self._courses: dict[tuple[int, bool], Course] = {}
        self._said = False

    def observe(self, snapshot: Snapshot) -> Diagnosis | None:
        for bar in snapshot.bars:
            key = bar.total, bar.counts_epochs
            self._courses[key] = course = self._courses.pop(key, None) or Course(bar)
            course.add(bar)
            if len(self._courses) > _MOST_BARS:
                del self._courses[next(iter(self._courses))]
        deadline, run, now = snapshot.deadline, snapshot.run or Run(), snapshot.seconds
        left_s = deadline.unix_time - snapshot.unix_time if deadline else 0
        steady_s = min(max(_STEADY_S[0], left_s / 10), _STEADY_S[1])
        estimates = [e for c in self._courses.values() if (e := c.estimate(run, now, steady_s))]
        self.expected_end = max((found.ends_at for found in estimates), default=None)
        # Only by a bar that moves: one that was left by a `break` stays on the screen.
        totals = {bar.total for bar in snapshot.bars}
        moving = (found for found in estimates if found.total in totals)
        estimate = max(moving, key=lambda found: found.ends_at, default=None)
        if self._said or snapshot.ended or not (deadline and estimate):
            return None
        if left_s <= 0 or estimate.ends_at - now <= left_s * _MARGIN:
            return None
        self._said = True
        return explain_overrun(estimate, run, deadline, now, snapshot.unix_time)
