"""What the guard does about the children whose growth set it off."""

from __future__ import annotations

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import psutil

from accel_magic.devices.process_tree import Descendant, ProcessTree, lives
from accel_magic.model.units import MIB

_GRACE_S = 0.05  # for the kernel or a pool to end them, which a loader takes more calmly
_LOOK_S = 0.02
_CALM_S, _SETTLED_S = 0.3, 2.0


class Suspect(NamedTuple):
    """A process that works for the running cell."""

    descendant: Descendant
    grown_bytes: int  # since the cell began
    is_new: bool
    serves: bool  # it is, or belongs to, a program that is not the cell's to end
    ancestors: Sequence[Descendant] = ()  # beneath the kernel, its parent first

    @property
    def goes_with_cell(self) -> bool:
        """A loader raises wherever the kernel is, unless the kernel itself ends its workers."""
        return self.is_new or self.descendant.identity.role == "loader"


class Blame(NamedTuple):
    started: Sequence[Descendant] = ()  # stopped with the cell
    workers: Sequence[Descendant] = ()  # of an earlier cell's pool, which a kill can break
    servers: Sequence[Descendant] = ()  # never stopped
    scripts: Sequence[Descendant] = ()  # that ran the `started`, and all else that those run


def blame(suspects: Sequence[Suspect], grown_bytes: int) -> Blame:
    """`grown_bytes` is all that the cell has added, in the kernel too."""
    sizes = [suspect.grown_bytes for suspect in suspects]
    if not sizes or sum(sizes) <= grown_bytes / 3:
        return Blame()
    large = [s for s in suspects if s.grown_bytes >= max(sizes) / 4]
    started = [s for s in large if not s.serves and s.goes_with_cell]
    return Blame(
        [s.descendant for s in started],
        [s.descendant for s in large if not s.serves and not s.goes_with_cell],
        [s.descendant for s in large if s.serves],
        _scripts(started, suspects),
    )


def _scripts(ended: Sequence[Suspect], suspects: Sequence[Suspect]) -> list[Descendant]:
    """The outermost first. Each would take an ended command for a finished one, and go on.

    So would the rest of a pipeline. A nanny outlives its worker, so nothing above it is concerned.
    """
    servers = {s.descendant for s in suspects if s.serves}
    new = {s.descendant for s in suspects if s.is_new} - servers

    def above(suspect: Suspect) -> set[Descendant]:
        return new.intersection(itertools.takewhile(lambda d: d not in servers, suspect.ancestors))

    callers = {caller for suspect in ended for caller in above(suspect)}
    others = new - {s.descendant for s in ended}
    return [
        s.descendant
        for s in sorted(suspects, key=lambda s: len(s.ancestors))
        if s.descendant in callers or (s.descendant in others and callers & above(s))
    ]


class Stopper:
    """Ends the processes that are blamed."""

    def __init__(self, tree: ProcessTree) -> None:
        self.ended: collections.deque[int] = collections.deque(maxlen=1024)  # the latest PIDs
        self._tree = tree
        self._followed: set[Descendant] = set()
        self._doomed: list[Descendant] = []
        self._rose_at = 0.0

    @contextlib.contextmanager
    def stopping(self, blamed: Blame, leeway_bytes: int) -> Iterator[None]:
        """The kernel is told within it. Workers may still grow by the leeway, in all."""
        ending = [*blamed.scripts, *blamed.started]
        self._doomed = [child for child in (*self._doomed, *ending) if lives(child.process)]
        self.ended.extend(child.process.pid for child in ending)
        if workers := [worker for worker in blamed.workers if worker not in self._followed]:
            self._followed.update(workers)
            self._rose_at = time.monotonic()
            threading.Thread(target=self._follow, args=(workers, leeway_bytes), daemon=True).start()
        # Not killed yet, or the cell that waits for one would go on before it is told.
        for script in blamed.scripts:
            with contextlib.suppress(psutil.Error):
                script.process.suspend()
        try:
            yield
        finally:
            if ending:
                time.sleep(_GRACE_S)
                _kill(reversed(ending))  # a shell's end would wake those that it leaves paused

    def settle(self, timeout_s: float) -> None:
        """Waits until those that were ended are gone, and the others have stopped growing."""
        deadline = time.monotonic() + timeout_s
        while (now := time.monotonic()) < deadline:
            growing = self._followed and now - self._rose_at < _CALM_S
            if not growing and not any(lives(child.process) for child in self._doomed):
                return
            time.sleep(_LOOK_S)

    def _follow(self, workers: list[Descendant], leeway_bytes: int) -> None:
        """A task goes on after its cell was interrupted, unless its pool ends it."""
        before = {worker: worker.added_bytes for worker in workers}
        highest = 0
        time.sleep(_GRACE_S)
        try:
            while time.monotonic() - self._rose_at < _SETTLED_S:
                self._tree.read_again(workers)
                grown = {w: w.added_bytes - size for w, size in before.items() if lives(w.process)}
                total = sum(grown.values())
                if total > leeway_bytes or not grown:
                    # One that is idle may hold the lock on its pool's queue.
                    growing = [worker for worker, size in grown.items() if size > MIB]
                    self._doomed = [*self._doomed, *growing]
                    self.ended.extend(worker.process.pid for worker in growing)
                    _kill(growing)
                    return
                if total > highest + MIB:
                    highest, self._rose_at = total, time.monotonic()
                time.sleep(_LOOK_S)
        finally:
            self._followed.difference_update(workers)


def _kill(descendants: Iterable[Descendant]) -> None:
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.process.kill()
