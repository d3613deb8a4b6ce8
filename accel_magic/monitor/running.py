"""The cell that is running, and the beat to which it is looked at."""

from __future__ import annotations

import collections
import random
import sys
import threading
import time
from collections.abc import Callable, Mapping

from accel_magic.devices.resident import OwnMemory
from accel_magic.frameworks.feeders import InputTimer
from accel_magic.model.disks import Survey
from accel_magic.model.holders import Layout
from accel_magic.model.timeline import Line
from accel_magic.monitor.allocators import CellAllocators
from accel_magic.ticker import Ticker
from accel_magic.watcher.protocol import Pressure

_INTERVAL_S, _SHORT_INTERVAL_S, _PROFILING_INTERVAL_S = 0.25, 0.1, 0.02
_LINGER_S = 1.0


class Running:
    """A running cell's state, shared by its thread, the ticker's and the reader's."""

    def __init__(
        self,
        serial: int,
        execution_count: int | None,
        source: str,
        memory: OwnMemory,
        allocators: CellAllocators,
    ) -> None:
        self.serial = serial
        self.execution_count = execution_count
        self.source = source
        self.allocators = allocators
        self.thread = threading.get_ident()
        self.started = time.monotonic()
        self.memory = memory
        self.ended_at: float | None = None
        self.line: Line | None = None
        self.caller: Line | None = None  # the cell's own, where `line` is a helper's
        self.arrays: Mapping[str, Layout] = {}  # those that it names, as they were at its start
        self.passed: Mapping[str, Layout] = {}  # those of them that `line` has as parameters
        self.modules = len(sys.modules)
        self.input_timer: InputTimer | None = None  # under %%accel
        self.holders_moved = False  # by the watcher's word, since they were last counted
        self.awaits_look = False
        self.filling: Survey | None = None
        # (seconds, where, text) of its latest output, until the ticker reads the progress in it.
        self.shown: collections.deque[tuple[float, str, str]] = collections.deque(maxlen=128)
        self.expected_end: float | None = None  # in seconds since it began
        self.pressure: Pressure | None = None

    def note_shown(self, where: str, text: str) -> None:
        self.shown.append((time.monotonic() - self.started, where, text))

    def end(self) -> float:
        self.ended_at = time.monotonic()
        if self.input_timer:
            self.input_timer.stop()
        return self.ended_at

    @property
    def needs_watches(self) -> bool:
        """Most cells end too soon to be worth their cost."""
        seconds = (self.ended_at or time.monotonic()) - self.started
        return (
            bool(self.holders_moved or self.pressure or self.input_timer) or seconds >= _INTERVAL_S
        )


class Beat:
    """Calls `tick` on the ticker's thread while a cell runs, and rests between runs of cells."""

    def __init__(self, tick: Callable[[Running], None]) -> None:
        self._tick = tick
        self._cell: Running | None = None
        self._resting = True
        self._chance = random.Random(0)
        self._ticker = Ticker(self._beat, None, "ticker")
        self.wake, self.stop = self._ticker.wake, self._ticker.stop

    def follow(self, cell: Running) -> None:
        self._cell = cell
        if self._resting or cell.allocators.latest:
            self.wake()

    def _beat(self) -> float | None:
        self._resting = True  # before the look, so that a cell which begins just now wakes us
        cell, now = self._cell, time.monotonic()
        if cell is None or (cell.ended_at and now - cell.ended_at > _LINGER_S):
            return None
        self._resting = False
        if cell.ended_at:
            return _INTERVAL_S
        self._tick(cell)
        seconds = _SHORT_INTERVAL_S if cell.allocators.latest or cell.awaits_look else _INTERVAL_S
        if cell.input_timer:  # often at first, for a short cell's sake
            seconds = min(seconds, max(_PROFILING_INTERVAL_S, (now - cell.started) / 50))
        return seconds * self._chance.uniform(0.7, 1.3)  # out of step with the user's loop
