"""Gathers a running cell's printed progress, and what its code says of its course."""

from __future__ import annotations

import threading

from accel_magic.diagnose.progress.reader import Reader
from accel_magic.model.progress import Run
from accel_magic.model.snapshot import Snapshot
from accel_magic.monitor.running import Running
from accel_magic.program import pauses
from accel_magic.program.frames import Frames
from accel_magic.program.long_run import read_run
from accel_magic.program.stacks import Stack

_LOOK_EVERY_S = 1.0, 5.0  # at first, and once the cell is a minute old


class Progress:
    def __init__(self, cell: Running, timed_body: str) -> None:
        self._cell = cell
        self._timed_body = timed_body
        self._reader = Reader()
        self._run: Run | None = None
        self._news = False
        self._look_due = 0.0

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        """Takes what was shown since the last call."""
        shown = self._cell.shown
        bars, losses = self._reader.read([shown.popleft() for _ in range(len(shown))])
        self._news |= bool(bars or losses)
        return snapshot._replace(bars=bars, losses=losses, run=self._run)

    def ask(self, stack: Stack, seconds: float) -> None:
        """For a look, if the cell has shown progress since the last one."""
        possible = self._cell.thread == threading.main_thread().ident and pauses.has_room(stack)
        due = self._news and seconds >= self._look_due
        if due and possible and pauses.at_next_pause(self._look):
            self._news, self._look_due = False, seconds + _LOOK_EVERY_S[seconds > 60]

    def _look(self, frames: Frames) -> None:
        if not self._cell.ended_at:
            with pauses.if_readable():
                self._run = read_run(frames, self._timed_body)
