"""Looks at a running cell's variables, which its own thread takes between two bytecodes.

Our threads only ask for one, and read the records that it leaves. A look imports nothing, waits
for nothing, draws nothing, and keeps no reference.
"""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import threading
import time

from accel_magic.blackbox.record import holder_entry
from accel_magic.frameworks import feeders, imported_names
from accel_magic.model.snapshot import Count
from accel_magic.model.stall import FILE_LOCKS, LockFile, Wait
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.running import Running
from accel_magic.monitor.who import holders
from accel_magic.probes.mounts import SlowMounts
from accel_magic.program import pauses
from accel_magic.program.activity import Answer, Question
from accel_magic.program.answers import answer
from accel_magic.program.blocked import polled_file
from accel_magic.program.frames import Frames
from accel_magic.program.holders.roots import Roots, names_on_other_threads, running_roots
from accel_magic.program.source import line_at
from accel_magic.program.stacks import OUR_FOLDER, Stack, is_library

_PART = "looking at running cells"
_COUNT_S = 0.05
_COUNTS_CPU_SHARE = 0.1
_MOST_RECORDED = 5  # holders, in the black box
_MOST_TRIES = 5  # at one question
_MOST_POLLS = 256  # Python runs up to 32 at each pause


class Looks:
    """One cell's looks, and what they have found."""

    def __init__(self, monitor: Monitor, cell: Running, roots: Roots) -> None:
        self.count: Count | None = None
        self.answers: dict[Question, Answer] = {}
        self._lock_file: LockFile | None = None
        self._monitor = monitor
        self._cell = cell
        self._roots = roots
        self._possible = cell.thread == threading.main_thread().ident
        self._count_wanted = False
        self._next_count = 0.0
        self._question: tuple[Question, str, SlowMounts] | None = None
        self._tries: collections.Counter[Question] = collections.Counter()
        self._modules_seen = cell.modules

    @functools.cached_property
    def _mounts(self) -> SlowMounts:
        return SlowMounts()

    def ask(self, stack: Stack, question: Question | None, *, count: bool) -> None:
        """From our own thread, with the cell's stack as it is now."""
        if question and (not self._possible or self._tries[question] >= _MOST_TRIES):
            self.answers[question], self._question = Answer(), None
        elif question:
            code, number = question.call
            self._question = question, line_at(code.co_filename, number or 0), self._mounts
        self._count_wanted = count and time.monotonic() >= self._next_count
        imported = imported_names() and len(sys.modules) != self._modules_seen
        wanted = (self._count_wanted or self._question or imported) and self._possible
        if wanted and pauses.has_room(stack) and pauses.at_next_pause(self._look) and question:
            self._tries[question] += 1

    def with_file(self, stack: Stack, wait: Wait | None) -> Wait | None:
        """From our own thread: a wait that polls a lock file gets the file, from the last look."""
        if wait is None or wait.file or wait.kind not in FILE_LOCKS:
            self._lock_file = None
            return wait
        if self._possible and pauses.has_room(stack):
            # An extension is mostly built as its module is imported.
            pauses.at_next_pause(self._find_lock_file, amid_import=True)
        return wait._replace(file=self._lock_file)

    def _find_lock_file(self, frames: Frames) -> None:
        with pauses.if_readable():
            self._lock_file = polled_file(frames)

    def count_holders(self, frames: Frames = ()) -> None:
        """On the cell's thread. `frames` are its own, unless the cell has ended."""
        cell, started = self._cell, time.thread_time()
        cell.holders_moved = self._count_wanted = False
        roots = itertools.chain(
            running_roots(frames), self._roots(names_on_other_threads() if frames else ())
        )
        found = holders(self._monitor, roots, _COUNT_S, mid_cell=bool(frames))
        self.count = Count(time.monotonic() - cell.started, found)
        self._next_count = time.monotonic() + (time.thread_time() - started) / _COUNTS_CPU_SHARE
        # At once: the next call may hold the GIL until the kernel dies.
        self._monitor.record_state(cell, list(map(holder_entry, found.holders[:_MOST_RECORDED])))

    def _may_look(self, frames: Frames) -> bool:
        """It gives up rather than come after its cell, or amid code of ours."""
        codes = (frame.f_code for frame in reversed(frames))
        paths = (code.co_filename for code in itertools.takewhile(is_library, codes))
        ours = any(path.startswith(OUR_FOLDER) and path != feeders.__file__ for path in paths)
        return self._cell is self._monitor.running and not ours

    def _look(self, frames: Frames) -> None:
        if self._may_look(frames):
            self._monitor.faults.run(_PART, lambda: self._take(frames))

    def _take(self, frames: Frames) -> None:
        if len(sys.modules) != self._modules_seen:
            self._modules_seen = len(sys.modules)
            self._monitor.attach_to_frameworks()
        asked, self._question = self._question, None
        if asked:
            question, source, mounts = asked
            if found := answer(question, source, frames, mounts):
                self.answers[question] = found
        if self._count_wanted:
            rising = self._cell.holders_moved
            self.count_holders(frames)
            if rising:
                recount = functools.partial(self._count_after_line, _users_place(frames))
                pauses.at_next_pauses(recount, _MOST_POLLS)

    def _count_after_line(self, place: object, frames: Frames) -> bool:
        """Only once the line has ended has its new array a name, and the next line may be one
        long call."""
        ended = _users_place(frames) != place
        if ended and self._may_look(frames):
            self._monitor.faults.run(_PART, lambda: self.count_holders(frames))
        return ended


def _users_place(frames: Frames) -> tuple[int, int] | None:
    frame = next((frame for frame in reversed(frames) if not is_library(frame.f_code)), None)
    return (id(frame.f_code), frame.f_lineno) if frame else None
