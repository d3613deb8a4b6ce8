"""Watches the host's memory against its limit, many times a second, while a cell runs."""

from __future__ import annotations

import collections
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import psutil

from accel_magic.devices.host import Host
from accel_magic.model.machine import Machine
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB, format_bytes
from accel_magic.watcher import protocol
from accel_magic.watcher.children import ChildWatch
from accel_magic.watcher.stopping import Blame, Stopper, blame
from accel_magic.watcher.transport import Sender

_PRESSURE, _RELIEF, _DEFAULT_GUARD = 0.90, 0.85, 0.95  # of the limit
_READING_INTERVAL_S = 0.4
_RATE_WINDOW_S = 0.5
_LEAD_S = 0.1  # how long a signal may take to stop a cell
_CHILDREN_LEAD_S = 0.05  # they are ended, and need not come to a bytecode
_WORKERS_LEEWAY = 0.02  # of the limit
_LEAST_GROWTH_BYTES = 16 * MIB
_LARGEST_STEP_BYTES = 256 * MIB
_NEAR_BYTES = 4096 * MIB
_SETTLED_S = 0.06


class _Reading(NamedTuple):
    at: float
    used: int
    own: int  # this kernel's, that cannot be reclaimed
    resident: int
    cells_own: int  # of `own`: the kernel process's, and what those that work for this cell added
    machine: Machine


class MemoryLimitWatch:
    """Asks for the holders when RAM moves, warns near the limit, and sets the guard off."""

    def __init__(
        self,
        host: Host,
        children: ChildWatch,
        config: protocol.WatcherConfig,
        send: Callable[[protocol.ToKernel], None],
    ) -> None:
        self.guard: protocol.SetGuard | None = None
        self.holders: list[dict[str, Any]] = []
        self._host = host
        self._children = children
        self.stopper = Stopper(host.tree)
        self._config = config
        self._send = send
        self._guard_events = None if config.guard_pipe is None else Sender(config.guard_pipe)
        self._judging = threading.Lock()
        self._recent: collections.deque[_Reading] = collections.deque(maxlen=64)
        self._cell: protocol.Begin | None = None
        self._at_start: int | None = None
        self._warned: tuple[int, int] | None = None  # the cell, and the most that we held in it
        self._counted_at = 64 * MIB  # a kernel's own size
        self._rose_at: float | None = None
        self._signalled_at = 0.0

    @property
    def guard_is_near(self) -> bool:
        """Whether children could reach its bound between two of the host's samples."""
        guard, last = self.guard, list(self._recent)[-1:]
        if guard is None or not last:
            return False
        return any(bound - level < _NEAR_BYTES for level, bound, _ in self._bounds(guard, last[0]))

    def set_limit(self, limit_bytes: int | None) -> None:
        """What counts as in use depends on the limit, so the earlier readings say nothing now."""
        with self._judging:
            self._host.limit_setting, self._host.last_used = limit_bytes, (0.0, 0)
            self._recent.clear()

    def begin(self, cell: protocol.Begin) -> None:
        self._host.machine.begin_cell()
        self._cell, self._at_start = cell, None

    def end(self) -> None:
        cell, self._cell = self._cell, None
        with self._judging, contextlib.suppress(OSError, psutil.Error):
            resident = self._host.tree.resident_bytes()
            if cell and self._recent and abs(resident - self._recent[-1].resident) >= 4 * MIB:
                self._warn(cell, self._read(time.monotonic(), resident))
            if cell and (self._rose_at or abs(resident - self._counted_at) >= self._step()):
                self._ask_for_holders(cell, resident)

    def last_level(self) -> tuple[int, int] | None:
        """The most in use in the last moments that the kernel was seen alive, and the limit."""
        recent = sorted([self._host.last_used, *((r.at, r.used) for r in list(self._recent))])
        moments = [used for at, used in recent if used and at > recent[-1][0] - 0.5]
        return (max(moments), self._host.limit_bytes) if moments else None

    def last_machine(self) -> Machine:
        """At its fullest in those moments: a dying kernel's commit is released before it ends."""
        recent = list(self._recent)
        moments = [
            r.machine for r in recent if r.at > max(recent[-1].at - 0.5, time.monotonic() - 5)
        ]
        return max(moments, key=lambda m: m.commit_bytes or 0, default=self._host.machine.fixed)

    def observe(self, now: float, resident: int) -> None:
        cell = self._cell
        if cell is None or resident <= self._host.tree.children_bytes:  # it is dying
            return
        last = self._recent[-1] if self._recent else None
        calm = last and abs(resident - last.resident) < 4 * MIB and self._at_start is not None
        if (
            last
            and calm
            and now - last.at < (0.03 if self.guard is not None else _READING_INTERVAL_S)
        ):
            if self._rose_at and now - self._rose_at > _SETTLED_S:
                self._ask_for_holders(
                    cell, resident
                )  # a new array has its name only once it is full
            return
        with self._judging:
            reading = self._read(now, resident)
            self._at_start = reading.cells_own if self._at_start is None else self._at_start
            if resident - self._counted_at >= self._step():
                self._ask_for_holders(cell, resident)
                self._rose_at = now
            elif self._rose_at and last and resident - last.resident >= 4 * MIB:
                self._rose_at = now
            self._warn(cell, reading)
            if self.guard is not None:
                self._enforce(self.guard, cell, reading)

    def _read(self, now: float, resident: int) -> _Reading:
        own = self._host.tree.unreclaimable_bytes()
        suspects = [] if self.guard is None else self._children.suspects()
        in_cell = own - self._host.tree.children_bytes + sum(s.grown_bytes for s in suspects)
        used, machine = self._host.used_bytes() or own, self._host.machine.read()
        self._recent.append(_Reading(now, used, own, resident, in_cell, machine))
        return self._recent[-1]

    def _step(self) -> int:
        return min(self._host.limit_bytes // 20, _LARGEST_STEP_BYTES)

    def _ask_for_holders(self, cell: protocol.Begin, resident: int) -> None:
        self._counted_at, self._rose_at = resident, None
        if self._config.folder:
            self._send(protocol.HoldersWanted(cell.cell))

    def _warn(self, cell: protocol.Begin, reading: _Reading) -> None:
        limit = self._host.limit_bytes
        if self._warned and self._warned[0] == cell.cell:
            self._warned = cell.cell, max(self._warned[1], reading.own)
            return
        strained = reading.machine.is_strained
        if reading.used < _RELIEF * limit and not strained:
            self._warned = None
        # A later cell is warned only if it makes things worse.
        worse = self._warned is None or reading.own - self._warned[1] > limit / 50
        if (strained or reading.used >= _PRESSURE * limit) and worse:
            self._warned = cell.cell, reading.own
            self._send(
                protocol.Pressure(cell.cell, reading.used, limit, reading.own, reading.machine)
            )
            threading.Thread(target=self._log, args=(cell, reading, limit), daemon=True).start()

    def _log(self, cell: protocol.Begin, reading: _Reading, limit: int) -> None:
        """When a whole container is killed, its log is all that is left."""
        log = self._config.log
        if log is None or not self._config.in_kernel:  # a terminal shows the warning itself
            return
        where = f" in In [{cell.execution_count}]" if cell.execution_count else ""
        text = (
            f"memory-pressure: RAM is {reading.used / limit:.0%} full{where}:"
            f" {format_bytes(reading.used)} of {format_bytes(limit)} (accel_magic)\n"
        )
        text += "".join(
            f"  {format_bytes(holder['bytes'])} {holder['name']!r}: {holder['description']}\n"
            for holder in self.holders[:3]
            if holder["device"] == HOST
        )
        with contextlib.suppress(OSError):
            os.write(log, text.encode(errors="replace"))

    def _enforce(self, guard: protocol.SetGuard, cell: protocol.Begin, now: _Reading) -> None:
        window = [r for r in self._recent if r.at >= max(cell.at, now.at - _RATE_WINDOW_S)]
        levels = [reading.cells_own for reading in window] or [now.cells_own]
        grown = now.cells_own - (self._at_start or 0) >= _LEAST_GROWTH_BYTES
        if not (grown and now.cells_own == max(levels) > levels[0]):
            return
        rate = (now.cells_own - levels[0]) / max(now.at - window[0].at, 0.01)
        blamed = blame(self._children.suspects(), now.cells_own - (self._at_start or 0))
        lead_s = childrens_lead_s(levels) if any(blamed) else _LEAD_S
        for level, bound, of in self._bounds(guard, now):
            ahead = min(rate, bound) * lead_s
            if level + ahead >= bound and now.at - self._signalled_at > 0.02:
                self._signalled_at = now.at
                event = protocol.GuardEvent(cell.cell, level, of, rate, bound - level)
                self._signal(event, blamed, now)
                return

    def _bounds(self, guard: protocol.SetGuard, now: _Reading) -> list[tuple[int, int, int]]:
        """Each level that the guard holds down, with its bound and the limit that is named."""
        limit = self._host.limit_bytes
        bounds = [(now.used, int(limit * (guard.fraction or _DEFAULT_GUARD)), limit)]
        if guard.size_bytes:
            bounds.insert(0, (now.own, int(guard.size_bytes * _DEFAULT_GUARD), guard.size_bytes))
        return bounds

    def _signal(self, event: protocol.GuardEvent, blamed: Blame, now: _Reading) -> None:
        tree = self._host.tree
        event = event._replace(
            resident_bytes=now.resident - tree.children_bytes,
            pids=tuple(child.process.pid for child in blamed.started[:200]),
            workers=len(blamed.workers),
            servers=len(blamed.servers),
            scripts=bool(blamed.scripts),
            mapped_bytes=max(0, now.resident - now.own),
        )
        with self.stopper.stopping(blamed, int(event.limit_bytes * _WORKERS_LEEWAY)):
            if sys.platform == "win32":
                self._send(event)
            elif self._guard_events:
                self._guard_events.send(event)
                os.kill(tree.kernel.pid, signal.SIGURG)


def childrens_lead_s(levels: Sequence[int]) -> float:
    """How far ahead their rate is trusted: not at all, unless the last reading shows them rising.

    The rate is an average, which stays high for a while after they have reached their size.
    """
    return _CHILDREN_LEAD_S if levels[-1] > levels[-2] + MIB else 0
