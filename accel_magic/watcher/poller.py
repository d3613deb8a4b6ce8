"""One thread for each device, so that a hung driver stops only its own readings."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from accel_magic.devices import Source
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import DeviceStatus, Sample
from accel_magic.watcher.protocol import DeviceReplay
from accel_magic.watcher.track import Timed, Track

NOT_ANSWERING = "the driver stopped answering"

_LONGEST_BUSY_INTERVAL_S = 5.0
_IDLE_SLOWDOWN = 14
_HUNG_AFTER_S = 1.0
# A cell's end gets a reading of its own, until a flood of tiny cells has used up this allowance.
_MOST_PROMPT_READINGS = 40


class Poller:
    def __init__(self, source: Source, track: Track, cpu_share: float) -> None:
        """`cpu_share` is how much of a core this device may cost during a cell."""
        self.source = source
        self.track = track
        self.on_sample: Callable[[Timed], None] = lambda timed: None  # before the track has it
        self._cpu_share = cpu_share
        self._changed = threading.Condition()
        self._busy = False
        self._end_unread = False
        self._sample_wanted = True
        self._status_wanted = False
        self._prompt_readings = float(_MOST_PROMPT_READINGS)
        self._status: DeviceStatus | None = None
        self._calling_since: float | None = None
        self._sampled_at = self._wall_s = self._cpu_s = 0.0
        threading.Thread(target=self._run, daemon=True).start()

    def begin(self, cell: int, at: float, *, prompt: bool = False) -> None:
        """With `prompt`, the cell starts with a reading unless the last one is recent."""
        self.track.begin(cell, at)
        with self._changed:
            self._busy = True
            if prompt and at - self._sampled_at > self.source.busy_interval_s:
                self._sample_wanted |= self._prompt_readings >= 1
            # With an end unread, it is keeping the busy pace already.
            if self._sample_wanted or not self._end_unread:
                self._changed.notify_all()

    def end(self, cell: int, at: float, *, prompt: bool) -> None:
        """Without `prompt`, the cell's last reading is the next one that is due."""
        self.track.end(cell, at)
        with self._changed:
            self._sample_wanted |= prompt and self._prompt_readings >= 1
            if self._sample_wanted or not self._end_unread:
                self._changed.notify_all()
            self._busy, self._end_unread = False, True
        if self._call_age_s() > _HUNG_AFTER_S:
            self.track.abandon_ended(NOT_ANSWERING)

    def settle(self, timeout_s: float) -> None:
        """Wait for the ended cells' last readings, unless they could not come in time."""
        if self._call_age_s() > _HUNG_AFTER_S:
            self.track.abandon_ended(NOT_ANSWERING)
        elif max(self._call_age_s(), self._wall_s) < timeout_s:
            self.track.wait_until_reported(timeout_s)

    def hurry(self) -> None:
        with self._changed:
            if self._end_unread:
                self._sample_wanted = True
                self._changed.notify_all()

    def replay(self, start: float, end: float, columns: int) -> DeviceReplay:
        silent_s = self._call_age_s()
        if silent_s <= _HUNG_AFTER_S:
            return self.track.replay(start, end, columns, end)
        replay = self.track.replay(start, end, columns, time.monotonic() - silent_s)
        unknown = Sample(problem=NOT_ANSWERING, total_bytes=replay.latest.total_bytes)
        return replay._replace(latest=unknown)

    def request_status(self) -> None:
        with self._changed:
            self._status, self._status_wanted = None, True
            self._changed.notify_all()

    def await_status(self, timeout_s: float) -> DeviceStatus | None:
        if self._call_age_s() > max(_HUNG_AFTER_S, timeout_s):
            return None
        with self._changed:
            return self._changed.wait_for(lambda: self._status, timeout_s)

    def _call_age_s(self) -> float:
        since = self._calling_since
        return 0.0 if since is None else time.monotonic() - since

    def _seconds_until_due(self) -> float:
        if self._sample_wanted or self._status_wanted:
            return 0.0
        affordable = self._cpu_s / self._cpu_share
        if self._busy or self._end_unread:
            backed_off = min(max(affordable, 4 * self._wall_s), _LONGEST_BUSY_INTERVAL_S)
            interval = max(self.source.busy_interval_s, backed_off)
        else:
            interval = max(self.source.idle_interval_s, affordable * _IDLE_SLOWDOWN)
        return self._sampled_at + interval - time.monotonic()

    def _run(self) -> None:
        while True:
            with self._changed:
                while (remaining := self._seconds_until_due()) > 0:
                    self._changed.wait(remaining)
                describe = self._status_wanted
                earned = (time.monotonic() - self._sampled_at) / self.source.busy_interval_s / 2
                left = max(0, self._prompt_readings - self._sample_wanted)
                self._prompt_readings = min(_MOST_PROMPT_READINGS, left + earned)
                self._sample_wanted = self._status_wanted = self._end_unread = False
            self._sample()
            if describe:
                self._describe()

    def _sample(self) -> None:
        started = self._calling_since = time.monotonic()
        cpu_before = time.thread_time()
        try:
            sample = self.source.sample(self._busy)
        except Exception as error:
            sample = Sample(problem=f"reading it failed: {error!r}")
        self._calling_since = None
        self._sampled_at = time.monotonic()
        self._wall_s = self._sampled_at - started
        # Smoothed, since some systems count CPU time in ticks far longer than a call.
        self._cpu_s += (min(time.thread_time() - cpu_before, self._wall_s) - self._cpu_s) / 4
        timed = Timed(started, self._sampled_at, sample)
        self.on_sample(timed)
        self.track.add(timed)

    def _describe(self) -> None:
        self._calling_since = time.monotonic()
        try:
            status = self.source.describe()
        except Exception as error:
            status = unreadable(self.source.key, f"reading it failed: {error!r}")
        self._calling_since = None
        with self._changed:
            self._status = status
            self._changed.notify_all()


def unreadable(key: str, reason: str) -> DeviceStatus:
    return DeviceStatus(DeviceId("unknown", label=key), name=key, unknown={"used_bytes": reason})
