"""Notices a cell that waits for something which is doing nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from accel_magic.diagnose.findings import word
from accel_magic.diagnose.stall import CODE, MOVED_ON, stalled
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.readings import HOST
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.stall import FILE_LOCKS, LockFile, Usage, Wait
from accel_magic.model.timeline import Lane
from accel_magic.monitor.watches import Notice, Watch
from accel_magic.monitor.watches.speed import SpeedOptions

_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.5, 5.0
# The stacks show what the kernel's Python threads do. These leave room for ours and ipykernel's.
_OWN_CORES, _OWN_BYTES_PER_S = 0.1, 2**18
_CHILDREN_CORES = 0.005
_CPU_ROUNDING_S = 0.025  # CPU time is counted in ticks of 10 ms
_IDLE_PCT = 2
_UNWINDING_S = 2.0  # from an interrupt to the cell's end, in the user's own `finally`
_MISLEADING = ("input-bound", "device-unused")


class StallWatch:
    """Stands before the watch on speed, since a stalled loader looks like a slow one.

    `usage(closely, lock)` asks the watcher, and is called only once the cell has waited a while.
    """

    wants_count = False

    def __init__(
        self,
        speed: Watch,
        options: Callable[[], SpeedOptions],
        usage: Callable[[bool, LockFile | None], Usage | None],
    ) -> None:
        self._speed = speed
        self._options = options
        self._usage = usage
        self._wait: Wait | None = None
        self._still_since = self._read_at = self._seen_at = self._lanes_until = 0.0
        self._last: Usage | None = None
        self._idle: Usage | None = None  # the latest reading, if it showed no work
        self._lanes: Sequence[Lane] = ()
        self._stall: Diagnosis | None = None
        self._withdrawn: Diagnosis | None = None
        self._ran_s = 0.0  # since that was withdrawn

    def observe(self, snapshot: Snapshot) -> Notice | None:
        before = self._stall
        self._follow_devices(snapshot)
        if snapshot.ended:
            unwound = self._withdrawn if self._ran_s <= _UNWINDING_S else None
            self._stall = (before or unwound) if snapshot.failed else None
        elif snapshot.line:  # else the user's code is over, and its traceback is being drawn
            self._follow_wait(snapshot)
        self._seen_at = snapshot.seconds
        still = self._idle or self._stall
        verdict = self._speed.observe(snapshot._replace(stack_sample=None) if still else snapshot)
        if still and isinstance(verdict, Diagnosis) and verdict.code in _MISLEADING:
            verdict = None
        if CODE in self._options().muted:
            return verdict
        if before and not self._stall:
            self._withdrawn, self._ran_s = before, 0.0
            return verdict or MOVED_ON
        return self._stall or verdict

    def _follow_wait(self, snapshot: Snapshot) -> None:
        now, wait, slow_after_s = snapshot.seconds, snapshot.wait, self._options().slow_after_s
        if wait is None:
            self._ran_s += now - self._seen_at
        if wait is None or wait != self._wait:
            self._wait, self._last, self._read_at = wait, None, now
            self._moved(now)
            return
        elapsed = now - self._read_at
        if elapsed >= min(max(slow_after_s / 6, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S):
            # On a starved machine one late reading can span the whole time, so it takes two.
            self._read_at, was_idle = now, self._idle
            self._read(wait, now, elapsed)
            waited_s = now - self._still_since
            is_due = was_idle and self._lanes and waited_s >= slow_after_s
            if is_due and self._idle and not self._stall:
                self._stall = word(stalled(wait, waited_s, self._idle, self._lanes))

    def _read(self, wait: Wait, now: float, elapsed: float) -> None:
        last, self._last = self._last, self._usage(False, None)
        if self._last is None:
            if self._stall is None:  # a late answer is no sign of life either
                self._moved(now)
        elif last and _worked(last, self._last, elapsed):
            self._moved(now)
        elif last:
            close = self._usage(True, wait.file)
            if close and not _may_go_on(wait, close):
                self._idle = close
            elif close or self._stall is None:
                self._moved(now)

    def _follow_devices(self, snapshot: Snapshot) -> None:
        if not snapshot.lanes:
            return
        start, self._lanes_until, self._lanes = self._lanes_until, snapshot.seconds, snapshot.lanes
        for lane in snapshot.lanes:
            if lane.id == HOST or lane.latest.kernel_bytes == 0:  # others may work on that one
                continue
            latest = lane.latest.utilization_pct
            if latest is None or latest > _IDLE_PCT:
                self._moved(snapshot.seconds)
            columns = lane.trace.utilization_pct
            if busy := [n for n, value in enumerate(columns, 1) if (value or 0) > _IDLE_PCT]:
                self._moved(start + (snapshot.seconds - start) * busy[-1] / len(columns))

    def _moved(self, at: float) -> None:
        if at >= self._still_since:
            self._still_since, self._idle, self._stall = at, None, None


def _worked(before: Usage, after: Usage, seconds: float) -> bool:
    return (
        after.children != before.children
        or after.children_io_bytes != before.children_io_bytes
        or after.children_cpu_s - before.children_cpu_s
        > _CHILDREN_CORES * seconds + _CPU_ROUNDING_S
        or after.own_cpu_s - before.own_cpu_s > _OWN_CORES * seconds + _CPU_ROUNDING_S
        or after.own_io_bytes - before.own_io_bytes > _OWN_BYTES_PER_S * seconds
    )


def _is_held_in_vain(wait: Wait, usage: Usage) -> bool:
    """Whether no process whose work we cannot judge holds the lock file."""
    if usage.holders is None:
        return False
    if wait.kind == "build-lock":
        return not usage.holders
    return all(holder.kind != "other" for holder in usage.holders)


def _may_go_on(wait: Wait, usage: Usage) -> bool:
    """Whether a child is only asleep, downloading or serving, or the wait is no such thing."""
    if wait.kind in FILE_LOCKS and not _is_held_in_vain(wait, usage):
        return True
    # Ranks always listen, and are connected to each other.
    only_outward = wait.kind in ("ranks", "rendezvous", "collective")
    on_network = usage.reaches_out if only_outward else usage.networked
    serves = wait.kind in ("process", "pipe", "file-lock") and usage.polling
    return bool(usage.resting or on_network or serves or (wait.guessed and not usage.on_lock))
