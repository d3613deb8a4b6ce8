"""Sorts the kernel's descendants into the cells that they worked for."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from accel_magic.devices.process_tree import Descendant, ProcessTree
from accel_magic.log import log_error
from accel_magic.model.cells import INSTANT_S
from accel_magic.model.children import Child
from accel_magic.model.readings import HOST
from accel_magic.watcher import protocol
from accel_magic.watcher.followed import Followed, Part
from accel_magic.watcher.stopping import Suspect
from accel_magic.watcher.track import Timed

MOST_APART = 48  # records in a cell; the others are folded
_MOST_AWAITED = 64
_MOST_READ_OFTEN = 16
_MOVING_S = 0.5
_WORKERS = (None, "pool")
_TICK_S = 0.01  # start times are rounded down to it
_SEARCH_S, _SEARCH_CPU_SHARE = 0.1, 0.01


class _Roll:
    """The descendants during one cell."""

    def __init__(self, mark: protocol.Begin) -> None:
        self.cell, self.begin, self.end = mark.cell, mark.at, math.inf
        self.parts: dict[Followed, Part] = {}
        self.is_open = False  # it has the levels that the cell began with
        self._done: list[Child] = []

    @property
    def is_instant(self) -> bool:
        return self.end - self.begin < INSTANT_S

    def enter(self, everyone: Iterable[Followed]) -> None:
        for followed in everyone:
            if part := self.parts.get(followed):
                part.update()
            elif not followed.is_gone and followed.descendant.started_at < self.end:
                is_new = self._started(followed)
                if is_new or not self.is_instant:
                    self.parts[followed] = Part(followed, is_new=is_new)

    def retire(self) -> None:
        """Keeps only the records of those that have ended, and not too many of them."""
        gone = [p for p in self.parts.values() if p.followed.has_left_and_ended]
        self._done += self._records(gone)
        for part in gone:
            del self.parts[part.followed]
        if len(self._done) > 2 * MOST_APART:
            self._done = fold(self._done)

    def children(self) -> tuple[Child, ...]:
        return tuple(fold([*self._done, *self._records(self.parts.values())]))

    def suspects(self) -> list[Suspect]:
        return [
            Suspect(
                followed.descendant,
                max(0, part.grown_bytes),
                part.is_new,
                self._serves(followed),
                [above.descendant for above in followed.ancestors()],
            )
            for followed, part in self.parts.items()
            if not followed.is_gone and self._is_for_cell(part)
        ]

    def _is_for_cell(self, part: Part) -> bool:
        """A job that an earlier cell left running works for none, nor do its own children."""
        followed = part.followed
        if followed.descendant.identity.helper:
            return False
        if not all(program.has_rested for program in self._earlier_programs(followed)):
            return False
        seconds = min(time.monotonic(), self.end) - self.begin
        return part.is_new or (seconds >= INSTANT_S and part.has_worked(seconds))

    def _serves(self, followed: Followed) -> bool:
        """A nanny replaces its worker, which is then like a pool's."""
        above = (program.descendant.identity for program in self._earlier_programs(followed))
        return followed.descendant.identity.supervisor or not all(i.supervisor for i in above)

    def _earlier_programs(self, followed: Followed) -> Iterator[Followed]:
        """Among it and its ancestors."""
        line = (followed, *followed.ancestors())
        return (each for each in line if each.is_program and not self._started(each))

    def _started(self, followed: Followed) -> bool:
        descendant = followed.descendant
        return descendant.first_seen > self.begin and descendant.started_at > self.begin - _TICK_S

    def _records(self, parts: Iterable[Part]) -> list[Child]:
        return [part.followed.record(part.peak_bytes) for part in parts if self._is_for_cell(part)]


class ChildWatch:
    """Follows each descendant, and tells the kernel of those that worked for a cell."""

    def __init__(self, tree: ProcessTree, send: Callable[[protocol.ToKernel], None]) -> None:
        self._tree = tree
        self._send = send
        self._lock = threading.Lock()
        self._followed: dict[Descendant, Followed] = {}
        self._cards: dict[str, Mapping[int, int]] = {}  # by PID, at the last sample of each
        self._rolls: list[_Roll] = []
        self._next_search = 0.0

    def begin(self, mark: protocol.Begin) -> None:
        with self._lock:
            for earlier in self._rolls[-1:]:
                earlier.end = min(earlier.end, mark.at)  # in case its end mark was dropped
            self._rolls.append(_Roll(mark))

    def end(self, mark: protocol.End) -> None:
        with self._lock:
            for roll in self._rolls[-1:]:
                roll.end = mark.at

    def add(self, device: str, timed: Timed) -> None:
        """A sample of any device. No error may end the thread that brings it."""
        try:
            with self._lock:
                if device == HOST:
                    self._read_tree(timed.started)
                else:
                    self._cards[device] = timed.sample.by_pid
                    if timed.sample.by_pid and self._followed:
                        self._open_rolls()
                        self._read_cards(self._followed.values())
                        self._enter(self._followed.values())
        except Exception as error:
            log_error("following children", error)

    def follow(self, *, closely: bool) -> None:
        """Between samples, reads those whose memory moves; `closely`, all, and looks for more."""
        now = time.monotonic()
        if closely and now >= self._next_search:
            cpu_before = time.thread_time()
            self._tree.refresh(True)
            with self._lock:
                self._read_tree(-math.inf)
            cost_s = time.thread_time() - cpu_before
            self._next_search = now + min(1, max(_SEARCH_S, cost_s / _SEARCH_CPU_SHARE))
        elif everyone := self._followed:
            wanted = [d for d in everyone if closely or now - d.moved_at < _MOVING_S]
            wanted = sorted(wanted, key=lambda d: -d.moved_at)[:_MOST_READ_OFTEN]
            if wanted:
                self._tree.read_again(wanted)
                with self._lock:
                    self._open_rolls()
                    for descendant in wanted:
                        everyone[descendant].read_memory()
                    self._enter(everyone[descendant] for descendant in wanted)

    def suspects(self) -> list[Suspect]:
        """Those that work for the running cell, whoever started them."""
        with self._lock:
            return self._rolls[-1].suspects() if self._rolls else []

    def first_death(self) -> Child | None:
        """Among the running cell's workers. A pool that is closed ends its own with SIGTERM."""
        with self._lock:
            children = self._rolls[-1].children() if self._rolls else ()
        dead = [c for c in children if c.failed and c.signal != "SIGTERM" and c.role in _WORKERS]
        return min(dead, key=lambda child: child.ended_at or math.inf, default=None)

    def living(self) -> list[Child]:
        """With the peaks of their whole lives, and only the cards that they are on now."""
        with self._lock:
            found = []
            for descendant, followed in self._followed.items():
                if descendant.private_bytes and not descendant.identity.helper:
                    now = {HOST: descendant.added_bytes} | self._on_cards(descendant)
                    found.append(followed.record(followed.peak_bytes)._replace(last_bytes=now))
            return found

    def _read_tree(self, sampled_at: float) -> None:
        self._open_rolls()
        self._update_followed()
        ended = [roll for roll in self._rolls if roll.end <= sampled_at]
        everyone, now = self._followed.values(), time.monotonic()
        for followed in everyone:
            followed.read_memory()
            followed.read_work(now, at_edge=bool(ended))
        self._read_cards(everyone)
        if not all(roll.is_instant for roll in ended):
            for roll in self._rolls[len(ended) :]:  # what was done until now was the last cell's
                roll.parts = {f: part for f, part in roll.parts.items() if part.is_new}
        self._enter(everyone)
        del self._rolls[: len(ended)]
        for roll in self._rolls:
            roll.retire()
        for roll in ended:
            if children := roll.children():
                self._send(protocol.Worked(roll.cell, children))

    def _open_rolls(self) -> None:
        """Just before new figures are taken, so that a cell's mark itself costs nothing."""
        for roll in self._rolls:
            if not roll.is_open and not roll.is_instant:
                roll.is_open = True
                roll.enter(self._followed.values())

    def _update_followed(self) -> None:
        known = self._followed
        self._followed = {d: known.get(d) or Followed(d) for d in self._tree.descendants()}
        if new := [followed for d, followed in self._followed.items() if d not in known]:
            by_pid = {d.process.pid: followed for d, followed in self._followed.items()}
            for followed in new:
                followed.parent = by_pid.get(followed.descendant.parent_pid)
            room = _MOST_AWAITED - sum(followed.is_awaited for followed in by_pid.values())
            for followed in new[:room]:
                followed.await_end()

    def _read_cards(self, everyone: Iterable[Followed]) -> None:
        for followed in everyone:
            for card, size in self._on_cards(followed.descendant).items():
                followed.hold(card, size)

    def _on_cards(self, descendant: Descendant) -> dict[str, int]:
        pid = descendant.process.pid
        return {card: sizes[pid] for card, sizes in self._cards.items() if sizes.get(pid)}

    def _enter(self, everyone: Iterable[Followed]) -> None:
        listed = list(everyone)
        for roll in self._rolls if listed else ():
            roll.enter(listed)


def fold(children: list[Child]) -> list[Child]:
    """Keeps apart the first failures and the largest. Of the rest, one stands for its like."""

    def size(child: Child) -> int:
        return sum(child.peak_bytes.values())

    failures = sorted((c for c in children if c.failed), key=lambda c: c.ended_at or math.inf)
    first = {id(child) for child in failures[: MOST_APART // 2]}
    ranked = sorted(children, key=lambda c: (c.alike > 1, id(c) not in first, -size(c)))
    kinds: dict[object, Child] = {}
    for child in sorted(ranked[MOST_APART:], key=size, reverse=True):
        kind = child.role, child.ended_at is None, child.exit_status, child.signal
        if largest := kinds.get(kind):
            command = largest.command if largest.command == child.command else "various"
            child = largest._replace(command=command, rank=None, alike=largest.alike + child.alike)
        kinds[kind] = child
    return sorted([*ranked[:MOST_APART], *kinds.values()], key=lambda child: child.pid)
