"""Works out a running cell's pace, and gives the verdict on it."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from accel_magic.diagnose.speed import verdict
from accel_magic.diagnose.speed.idle import idle_device, idle_remark
from accel_magic.model.cells import SHORTEST_JUDGED_S, Split
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.readings import HOST, Status
from accel_magic.model.setup import Setup
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.speed import DevicePace, Pace, StackSample
from accel_magic.model.timeline import Lane
from accel_magic.model.units import MIB
from accel_magic.monitor.watches import Notice
from accel_magic.monitor.watches.devices import DeviceHistory

_SHORTEST_WINDOW_S, LONGEST_WINDOW_S = 10.0, 60.0
_LONGEST_INTERVAL_S = 5.0
_PLAINLY_BUSY_PCT = 50  # counts even for a cell too short to judge
_CONTEXT_BYTES = 200 * MIB


class SpeedOptions(NamedTuple):
    slow_after_s: float
    muted: Container[str] = ()


class _Moment(NamedTuple):
    seconds: float
    cpu_s: float
    sample: StackSample


class SpeedWatch:
    """`machine` is slow, and is asked only on suspicion."""

    wants_count = False

    def __init__(
        self, options: Callable[[], SpeedOptions], machine: Callable[[], tuple[Status, Setup]]
    ) -> None:
        self.split: Split | None = None
        self._options = options
        self._machine = machine
        self._history = DeviceHistory()
        self._moments: collections.deque[_Moment] = collections.deque(maxlen=3000)
        self._judged_at = -_LONGEST_INTERVAL_S
        self._trouble: Diagnosis | None = None
        self._troubled = self._untroubled = 0
        self._was_idle = False

    def observe(self, snapshot: Snapshot) -> Notice | None:
        now, slow_after_s = snapshot.seconds, self._options().slow_after_s
        self._history.add(snapshot)
        if seen := snapshot.stack_sample:
            seen = seen._replace(line=snapshot.line)
            last = self._moments[-1].sample if self._moments else None
            self._moments.append(_Moment(now, snapshot.cpu_s, last if last == seen else seen))
        if snapshot.ended and snapshot.input_time:
            pace = self._pace(snapshot, now)
            self.split, self._untroubled, self._troubled = pace.split, 0, 0
            return self._judge(pace)
        interval_s = min(_LONGEST_INTERVAL_S, slow_after_s / 3)
        due = snapshot.ended or (snapshot.lanes and now - self._judged_at >= interval_s)
        if not (due and self._moments and now >= slow_after_s):
            return None
        self._judged_at = now
        window_s = min(max(slow_after_s, _SHORTEST_WINDOW_S), LONGEST_WINDOW_S)
        return self._judge(self._pace(snapshot, window_s))

    def _judge(self, pace: Pace) -> Notice | None:
        found = verdict(pace, self._options().muted, self._machine)
        if isinstance(found, Diagnosis):
            self._troubled += 1
            self._trouble = found
            return found
        self._untroubled += 1
        if self._troubled and self._untroubled <= 2 * self._troubled:
            return None  # a validation pass or a checkpoint is no recovery
        if found:
            self._trouble, self._was_idle = None, False
            return found
        return self._remark(pace)

    def _remark(self, pace: Pace) -> str | None:
        """Nothing is said to have passed while the device is still mostly idle."""
        code = self._trouble.code if self._trouble else None
        earlier = code and f"An earlier part of this cell was `{code}`."
        if idle_device(pace):
            remark = None if "input-bound" in self._options().muted else idle_remark(pace)
            self._was_idle |= bool(remark)
            return " ".join(filter(None, (earlier, remark))) or None
        if self._was_idle:
            earlier = earlier or "An earlier part of this cell left the device mostly idle."
        self._trouble, self._was_idle = None, False
        return f"{earlier} That has passed." if earlier else None

    def _pace(self, snapshot: Snapshot, window_s: float) -> Pace:
        elapsed, timed = snapshot.seconds, snapshot.input_time
        # The first moments of a cell still show the utilization of the one before.
        window_s = min(window_s, max(elapsed - 0.5, elapsed / 2))
        moments = [moment for moment in self._moments if moment.seconds >= elapsed - window_s]
        spanned_s = moments[-1].seconds - moments[0].seconds if moments else 0
        split = None
        if timed:
            compile_s = min(elapsed, sum(entry.seconds for entry in snapshot.compiled))
            input_s = timed.seconds and min(timed.seconds, elapsed - compile_s)
            unseen = next(filter(None, (entry.unseen for entry in snapshot.compiled)), None)
            known_s = None if unseen else compile_s
            split = Split(elapsed, input_s, known_s, timed.in_background, unseen)
        return Pace(
            elapsed,
            snapshot.source,
            [moment.sample for moment in moments],
            (moments[-1].cpu_s - moments[0].cpu_s) / spanned_s if spanned_s else 0.0,
            list(self._devices(snapshot, window_s)),
            snapshot.compiled,
            snapshot.fallbacks,
            split,
            timed.feeder if timed else None,
            snapshot.crowding,
        )

    def _devices(self, snapshot: Snapshot, window_s: float) -> Iterator[DevicePace]:
        judged = snapshot.seconds >= SHORTEST_JUDGED_S
        for lane in (lane for lane in self._history.lanes if lane.id != HOST):
            trace = self._history.of_device(lane.id, max(window_s, 0.01), 20)
            readings = [value for value in trace.utilization_pct if value is not None]
            mean = sum(readings) / len(readings) if readings else None
            own = [a for a in snapshot.allocators if a.device_id == lane.id]
            levels = (lane.latest.kernel_bytes, lane.latest.used_bytes)
            yield DevicePace(
                lane.id,
                lane.name,
                mean if judged or (mean or 0) >= _PLAINLY_BUSY_PCT else None,
                any(a.allocated.current for a in own) or _holds_memory(lane),
                self._history.moved_at.get(lane.id, -1) >= snapshot.seconds - window_s,
                lane.latest.throttle,
                memory_known=bool(own) or levels != (None, None),
            )


def _holds_memory(lane: Lane) -> bool:
    if lane.latest.kernel_bytes is None:  # in a container, whatever is on the card is likely ours
        return not lane.latest.background and (lane.latest.used_bytes or 0) >= _CONTEXT_BYTES
    return lane.latest.kernel_bytes > 0
