"""One device of one worker over time, in bounded memory. Thinning keeps the peaks."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from accel_magic.cluster.reports import UNKNOWN, Point, thin

NOTHING = -2  # the level where there was no worker, which adds nothing to a sum
_MOST_GRIDS = 3

Columns = tuple[list[int], list[int], list[int]]  # as a point has them


class Course:
    """Points in arrays: a large cluster has thousands of these."""

    __slots__ = ("_grids", "busy", "own", "times", "used")

    def __init__(self) -> None:
        self.times, self.own, self.used = array("d"), array("q"), array("q")
        self.busy = array("b")
        self._grids: dict[float, tuple[int, array[int], array[int]]] = {}

    def at(self, moment: float = math.inf) -> Point:
        index = bisect_right(self.times, moment) - 1
        if index < 0:
            return moment, NOTHING, NOTHING, UNKNOWN
        return self.times[index], self.own[index], self.used[index], self.busy[index]

    def extend(self, points: Iterable[Point], capacity: int) -> None:
        self._append(points)
        if len(self.times) > capacity:
            kept = list(zip(self.times, self.own, self.used, self.busy, strict=True))
            del self.times[:], self.own[:], self.used[:], self.busy[:]
            self._append(thin(kept[: -capacity // 3], capacity // 6) + kept[-capacity // 3 :])

    def end(self, at: float) -> None:
        self._append([(at, NOTHING, NOTHING, UNKNOWN)])

    def _append(self, points: Iterable[Point]) -> None:
        latest = self.times[-1] if self.times else -math.inf
        for at, own, used, busy in points:
            latest = max(latest, at)
            self.times.append(latest)
            self.own.append(own)
            self.used.append(used)
            self.busy.append(busy)

    def columns(self, start: float, width_s: float, count: int) -> Columns:
        """The highest levels and the last utilization in each. A level holds until the next."""
        times, own, used, busy = self.times, self.own, self.used, self.busy
        index, stop = bisect_right(times, start), bisect_left(times, start + width_s * count)
        _, held_own, held_used, held_busy = self.at(start)
        owns: list[int] = []
        useds: list[int] = []
        busies: list[int] = []
        while True:
            column = int((times[index] - start) / width_s) if index < stop else count
            if (gap := min(column, count) - len(owns)) > 0:
                owns += [held_own] * gap
                useds += [held_used] * gap
                busies += [held_busy] * gap
            if len(owns) >= count:
                return owns, useds, busies
            after = max(index + 1, bisect_left(times, start + (len(owns) + 1) * width_s, index))
            owns.append(max(held_own, *own[index:after]))
            useds.append(max(held_used, *used[index:after]))
            index = after
            held_own, held_used, held_busy = own[index - 1], used[index - 1], busy[index - 1]
            busies.append(held_busy)

    def grid(
        self, first: int, width_s: float, count: int, heard: float
    ) -> tuple[Sequence[int], Sequence[int]]:
        """Levels in columns that are counted from time zero. Those before `heard` are kept."""
        kept_from, own, used = self._grids.pop(width_s, (first, array("q"), array("q")))
        dropped = first - kept_from if first >= kept_from else len(own)
        del own[:dropped], used[:dropped]
        done = min(len(own), count)
        start, left = (first + done) * width_s, count - done
        if not self.times or self.times[-1] <= start:
            _, held_own, held_used, _ = self.at()
            new_own, new_used = [held_own] * left, [held_used] * left
        else:
            new_own, new_used, _ = self.columns(start, width_s, left)
        levels = own[:done].tolist() + new_own, used[:done].tolist() + new_used
        final = max(0, int((heard - start) / width_s))
        own.fromlist(new_own[:final])
        used.fromlist(new_used[:final])
        self._grids[width_s] = first, own, used
        if len(self._grids) > _MOST_GRIDS:
            del self._grids[next(iter(self._grids))]
        return levels
