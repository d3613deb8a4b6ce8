"""One descendant through its life, and its part in one cell."""

from __future__ import annotations

import collections
import contextlib
import math
import threading
import time
from collections.abc import Iterator, Mapping

from accel_magic.devices.process_tree import Descendant, lives
from accel_magic.model.children import Child
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB
from accel_magic.watcher.ending import Ending, await_notice, of_zombie

_SHORTEST_STRETCH_S = 0.15  # CPU time is counted in ticks of 10 ms
_WORKING_SHARE, _RESTING_SHARE = 0.1, 0.05  # of a core; an idle server's timers take less
_LEAST_WORK_S = 0.03
_LEAST_SERVICE_S = 0.2
_LEAST_GROWTH_BYTES = 16 * MIB
_REST_S = 1.0
_STATUS_WAIT_S = 0.2  # for a thread that has been woken already
_WINDING_UP_S, _KILLED_S = 2.0, 0.3  # how long before its end a process may be letting go


class Descent:
    """The levels through which a process's memory has fallen, since it last rose."""

    def __init__(self) -> None:
        self._level = 0
        self._left: collections.deque[tuple[float, int]] = collections.deque()  # when, and which

    def add(self, now: float, size: int) -> None:
        if size > self._level + _LEAST_GROWTH_BYTES:
            self._left.clear()
        elif size < self._level:
            self._left.append((now, self._level))
            while self._left[0][0] < now - _WINDING_UP_S:
                self._left.popleft()
        self._level = size

    def before_end(self, ended_at: float, ending: Ending) -> int:
        """An error unwinds the stack, and an exit clears the modules, while it is still sampled."""
        since = ended_at - (_KILLED_S if ending.signal_name else _WINDING_UP_S)
        return max([self._level, *(size for left_at, size in self._left if left_at >= since)])


class Followed:
    """A descendant's memory on each device, its work, and its end."""

    def __init__(self, descendant: Descendant) -> None:
        self.descendant = descendant
        self.parent: Followed | None = None
        self.last_bytes: dict[str, int] = {}
        self.peak_bytes: dict[str, int] = {}
        self.work_s = 0.0  # CPU time, in the stretches when it was busy
        self.has_rested = False  # as a server does between requests, and a job does not
        self._descents: dict[str, Descent] = collections.defaultdict(Descent)
        self._ended_at: float | None = None
        self._ending = Ending()
        self._waiter: threading.Thread | None = None
        self._stretch = self._calm = descendant.first_seen, descendant.cpu_s

    @property
    def is_program(self) -> bool:
        """Rather than a worker, which does what its parent hands it."""
        return self.descendant.identity.role == "program" and not self.descendant.identity.helper

    @property
    def is_gone(self) -> bool:
        return self._ended_at is not None or self.descendant.gone_at is not None

    @property
    def has_left_and_ended(self) -> bool:
        return self.descendant.gone_at is not None and self._end()[0] is not None

    @property
    def is_awaited(self) -> bool:
        return self._waiter is not None and self._waiter.is_alive()

    def ancestors(self) -> Iterator[Followed]:
        """Its parent first."""
        above = self.parent
        while above:
            yield above
            above = above.parent

    def await_end(self) -> None:
        """On a thread that sleeps until then: the status may be there only for a moment."""
        waiter = threading.Thread(target=self._await_end, daemon=True)
        with contextlib.suppress(RuntimeError):  # no more threads
            waiter.start()
            self._waiter = waiter

    def hold(self, device: str, size: int) -> None:
        self.last_bytes[device] = size
        self._descents[device].add(time.monotonic(), size)
        self.peak_bytes[device] = max(size, self.peak_bytes.get(device, 0))

    def read_memory(self) -> None:
        if self.descendant.private_bytes:  # a dying process has none
            self.hold(HOST, self.descendant.added_bytes)

    def read_work(self, now: float, *, at_edge: bool) -> None:
        cpu_s = self.descendant.cpu_s
        seconds, used = now - self._stretch[0], cpu_s - self._stretch[1]
        if seconds < _SHORTEST_STRETCH_S and not at_edge:
            return
        self._stretch = now, cpu_s
        if used >= max(_LEAST_WORK_S, _WORKING_SHARE * min(seconds, 1)):
            self.work_s += used
        since, cpu_then = self._calm
        if now - since >= _REST_S:
            idle = cpu_s - cpu_then < _RESTING_SHARE * (now - since)
            self.has_rested |= idle and self.descendant.moved_at <= since
            self._calm = now, cpu_s

    def record(self, peak_bytes: Mapping[str, int]) -> Child:
        descendant, identity = self.descendant, self.descendant.identity
        ended_at, ending = self._end()
        last_bytes = dict(self.last_bytes)
        if ended_at is not None:
            for device, descent in self._descents.items():
                # Not what it held in an earlier cell.
                held = descent.before_end(ended_at, ending)
                last_bytes[device] = min(held, peak_bytes.get(device, held))
        return Child(
            descendant.process.pid,
            identity.command,
            dict(peak_bytes),
            last_bytes,
            identity.role,
            identity.rank,
            descendant.parent_pid,
            ended_at,
            None if ending.signal_name else ending.code,
            ending.signal_name,
            shell=identity.shell,
        )

    def _await_end(self) -> None:
        if ending := await_notice(self.descendant.process.pid):
            self._ending, self._ended_at = ending, time.monotonic()

    def _end(self) -> tuple[float | None, Ending]:
        descendant = self.descendant
        missed = descendant.gone_at is not None or not descendant.private_bytes
        # An orphan leaves the tree, and lives on.
        if self._ended_at is None and missed and not lives(descendant.process):
            if self._waiter:
                self._waiter.join(_STATUS_WAIT_S)
            if self._ended_at is None:
                self._ending = of_zombie(descendant.process.pid) or Ending()
                self._ended_at = time.monotonic()
        if self._ended_at is None:
            return None, Ending()
        return min(self._ended_at, descendant.gone_at or math.inf), self._ending


class Part:
    """What a descendant held and did since a cell began."""

    def __init__(self, followed: Followed, *, is_new: bool) -> None:
        self.followed = followed
        self.is_new = is_new  # it was started during the cell
        self.peak_bytes = dict(followed.peak_bytes if is_new else followed.last_bytes)
        self._first_bytes = {} if is_new else dict(followed.last_bytes)
        self._first_work_s = followed.work_s

    @property
    def grown_bytes(self) -> int:
        """In RAM."""
        return self.followed.descendant.added_bytes - self._first_bytes.get(HOST, 0)

    def update(self) -> None:
        for device, size in self.followed.last_bytes.items():
            self.peak_bytes[device] = max(size, self.peak_bytes.get(device, 0))

    def has_worked(self, seconds: float) -> bool:
        """In a cell that has run for so long."""
        rises = (size - self._first_bytes.get(key, 0) for key, size in self.peak_bytes.items())
        least_s = _LEAST_WORK_S
        if self.followed.is_program:
            least_s = max(_LEAST_SERVICE_S, _WORKING_SHARE * seconds)
        worked = self.followed.work_s - self._first_work_s >= least_s
        return self.is_new or worked or max(rises, default=0) >= _LEAST_GROWTH_BYTES
