"""Takes a running cell's snapshots, and gives them to the watches."""

from __future__ import annotations

import functools
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from accel_magic.devices.resident import read_own_memory
from accel_magic.diagnose.children.copies import in_children
from accel_magic.frameworks import imported_names
from accel_magic.model.copies import InChildren
from accel_magic.model.readings import HOST, Status
from accel_magic.model.setup import Setup
from accel_magic.model.snapshot import InputTime, RamPressure, Snapshot
from accel_magic.model.speed import Feeder, StackSample
from accel_magic.model.timeline import Lane, Line
from accel_magic.monitor.history import Entry
from accel_magic.monitor.looks import Looks
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.progress import Progress
from accel_magic.monitor.running import Running
from accel_magic.monitor.setup import gather
from accel_magic.monitor.watches import Notice, Watch, growth, speed
from accel_magic.monitor.watches.deadline import DeadlineWatch
from accel_magic.monitor.watches.disk import FillingWatch
from accel_magic.monitor.watches.loss import LossWatch
from accel_magic.monitor.watches.paused import PausedWatch
from accel_magic.monitor.watches.pressure import PressureWatch
from accel_magic.monitor.watches.stall import StallWatch
from accel_magic.probes.places import places
from accel_magic.program.activity import Question, crowding, sample_of
from accel_magic.program.holders.roots import Roots
from accel_magic.program.operands import arrays_passed
from accel_magic.program.source import FindCellLine, cells_line, located, users_line
from accel_magic.program.stacks import Stack, stack_of
from accel_magic.program.waits import wait_of, waits_for_cluster
from accel_magic.watcher.protocol import WatchDisks

_LONGEST_WAIT_S = 0.5
_LANES_INTERVAL_S = 1.0
_COLUMNS_A_SECOND, _MOST_COLUMNS = 4, 240
_TIMEOUT_S = 0.2
_RECENT_CELLS = 20
_TIME_MAGIC = re.compile(r"^%%time\b.*\n", re.M)


class ShellAccess(NamedTuple):
    """What the shell lends. Only `roots` touches the user's objects."""

    roots: Roots
    find_cell_line: FindCellLine
    options: Callable[[], speed.SpeedOptions]
    show: Callable[[str, Notice], None]  # in place of the last notice on that topic
    sources: Sequence[str]  # of every cell so far, by number


class CellWatcher:
    """Runs the watches for one cell: `tick` on the ticker's thread, and `finish` on the cell's."""

    def __init__(self, monitor: Monitor, cell: Running, shell: ShellAccess) -> None:
        self.cell = cell
        self.notices: dict[str, Notice] = {}  # by topic
        self.growth = growth.GrowthWatch()
        self._speed = speed.SpeedWatch(shell.options, self._machine)
        self._deadline = DeadlineWatch()
        self._watches: dict[str, Watch] = {
            "the pressure warning": PressureWatch(),
            "the growth warning": self.growth,
            "the disk warning": FillingWatch(lambda: (e.source for e in monitor.entries())),
            "verdicts on speed": StallWatch(self._speed, shell.options, monitor.watcher.usage),
            "the notice of paused workers": PausedWatch(shell.options().slow_after_s),
            "the time limit's warning": self._deadline,
            "the warning of a NaN loss": LossWatch(),
        }
        self._monitor = monitor
        self._shell = shell
        self._looks = Looks(monitor, cell, shell.roots)
        self._busy = threading.Lock()
        self._lanes_until = 0.0
        self._setup: Setup | None = None
        self._finished = False
        self._timed_body = "".join(_TIME_MAGIC.split(cell.source, maxsplit=1)[1:])
        self._progress = Progress(cell, self._timed_body)
        self._find_cell_line = functools.lru_cache(shell.find_cell_line)
        monitor.watcher.send(WatchDisks(cell.serial, cell.started, places()))

    def tick(self) -> None:
        with self._busy:
            cell, stack = self.cell, stack_of(self.cell.thread)
            if cell.ended_at:
                return
            seconds = time.monotonic() - cell.started
            found = users_line(stack, self._find_cell_line, self._timed_body)
            line, depth = found or (None, 0)
            outer = stack[:depth] if line and line.function else ()
            caller = cells_line(outer, self._find_cell_line, self._timed_body)
            if (line, caller) != (cell.line, cell.caller):
                cell.line, cell.caller = line, caller
                cell.passed = (
                    arrays_passed(*stack[depth], caller.source, cell.arrays) if caller else {}
                )
                self._monitor.record_state(cell, None)
            seen = sample_of(stack, self._looks.answers) if self._judges_speed(seconds) else None
            snapshot = self._snapshot(seconds, seen if isinstance(seen, StackSample) else None)
            wait = wait_of(cell.thread, stack, line, caller, self._line_on) if line else None
            wait = self._looks.with_file(stack, wait)
            cluster = self._monitor.cluster
            paused = cluster.paused() if cluster and waits_for_cluster(stack) else None
            self._observe(snapshot._replace(wait=wait, paused=paused))
            cell.expected_end = self._deadline.expected_end
            question = seen if isinstance(seen, Question) else None
            self._looks.ask(stack, question, count=self._wants_count())
            self._progress.ask(stack, seconds)
            cell.awaits_look = self._wants_count()

    def finish(self, entry: Entry) -> None:
        if self._busy.acquire(timeout=_LONGEST_WAIT_S):
            try:
                self.cell.line = None
                unwarned = self.cell.pressure and "the pressure warning" not in self.notices
                if self._wants_count() or unwarned or self.growth.growth:
                    self._monitor.faults.run("naming holders", self._looks.count_holders)
                last = self._snapshot(entry.seconds, None, ended=True)
                self._observe(last._replace(failed=entry.failed))
            finally:
                self._busy.release()
        self._finished = True  # a tick that is stuck must show nothing later
        notices = list(self.notices.values())
        entry.diagnoses = tuple(notice for notice in notices if not isinstance(notice, str))
        entry.notes = tuple(notice for notice in notices if isinstance(notice, str))
        entry.split = self._speed.split

    def _line_on(self, stack: Stack) -> Line | None:
        found = users_line(stack, self._find_cell_line)
        return found[0] if found else None

    def _wants_count(self) -> bool:
        return self.cell.holders_moved or any(w.wants_count for w in self._watches.values())

    def _judges_speed(self, seconds: float) -> bool:
        soon = seconds > self._shell.options().slow_after_s - speed.LONGEST_WINDOW_S
        return bool(imported_names() and (soon or self.cell.input_timer))

    def _observe(self, snapshot: Snapshot) -> None:
        with_progress = functools.partial(self._progress.added_to, snapshot)
        snapshot = self._monitor.faults.run("reading progress", with_progress) or snapshot
        snapshot = snapshot._replace(deadline=self._monitor.deadline, unix_time=time.time())
        for topic, watch in self._watches.items():
            notice = self._monitor.faults.run(topic, functools.partial(watch.observe, snapshot))
            muted = (
                not isinstance(notice, str | None) and notice.code in self._shell.options().muted
            )
            if notice and not (self._finished or muted) and notice != self.notices.get(topic):
                self.notices[topic] = notice
                self._shell.show(topic, notice)

    def _snapshot(
        self, seconds: float, sample: StackSample | None, *, ended: bool = False
    ) -> Snapshot:
        cell, timer = self.cell, self.cell.input_timer
        timed = None
        if timer:
            timed = InputTime(timer.seconds, timer.in_background, self._with_source(timer.feeder))
        snapshot = Snapshot(
            seconds,
            ended,
            cell.source,
            time.process_time(),
            self._new_lanes(seconds, ended),
            cell.allocators.latest,
            self._looks.count,
            self._pressure(),
            sample and sample._replace(feeder=self._with_source(sample.feeder)),
            crowding=crowding(),
            input_time=timed,
            line=cell.line,
            filling=cell.filling,
            arrays={**cell.arrays, **cell.passed},
        )
        if held := self._in_children(snapshot):
            rise = read_own_memory().resident_bytes - cell.memory.resident_bytes
            snapshot = snapshot._replace(in_children=held, kernel_rise_bytes=rise)
        if not (imported_names() and (snapshot.lanes or ended)):
            return snapshot
        compiles = self._monitor.compiles
        counted = self._monitor.faults.run(
            "counting compilations", lambda: (compiles.compiled(cell.source), compiles.fallbacks())
        )
        return snapshot._replace(compiled=counted[0], fallbacks=counted[1]) if counted else snapshot

    def _new_lanes(self, seconds: float, ended: bool) -> Sequence[Lane]:
        """Empty until a watch could use them, so that most cells never ask the watcher."""
        elapsed = seconds - self._lanes_until
        usable = seconds >= min(growth.SHORTEST_S, self._shell.options().slow_after_s)
        due = (
            (usable or self.cell.input_timer) if ended else usable and elapsed >= _LANES_INTERVAL_S
        )
        if not due:
            return ()
        columns = min(_MOST_COLUMNS, math.ceil(elapsed * _COLUMNS_A_SECOND) or 1)
        timeout_s = _TIMEOUT_S if ended else 5 * _TIMEOUT_S
        lanes = self._monitor.lanes(max(elapsed, 0.01), columns, timeout_s)
        self._lanes_until = seconds if lanes else self._lanes_until
        return lanes

    def _in_children(self, snapshot: Snapshot) -> dict[str, InChildren]:
        """Empty unless a warning could use it."""
        lanes = () if snapshot.ended else snapshot.lanes
        devices: set[str] = {lane.id for lane in lanes if growth.is_past_half(lane)}
        if snapshot.pressure and "the pressure warning" not in self.notices:
            devices.add(HOST)
        if not devices:
            return {}
        if snapshot.ended:
            children = [
                c._replace(last_bytes=c.peak_bytes) for c in self._monitor.history()[-1].processes
            ]
        else:  # a pool's peaks may be an earlier cell's
            children = [
                c._replace(peak_bytes=c.last_bytes) for c in self._monitor.living_children()
            ]
        cells = self._shell.sources[:]
        is_last = self.cell.execution_count == len(cells) - 1
        return {d: in_children(children, d, cells if is_last else ()) for d in devices if children}

    def _pressure(self) -> RamPressure | None:
        news = self.cell.pressure
        if news is None:
            return None
        earlier = self._monitor.entries()[-_RECENT_CELLS:]
        return RamPressure(
            news.used_bytes,
            news.limit_bytes,
            news.own_bytes,
            guarded=self._monitor.watcher.guard is not None,
            after_failure=any(c.failed and c.moved_bytes > news.limit_bytes / 10 for c in earlier),
            machine=news.machine,
        )

    def _with_source(self, feeder: Feeder | None) -> Feeder | None:
        if feeder is None or feeder.line is None:
            return feeder
        path, number, _, function = feeder.line
        return feeder._replace(line=Line(*located(path, number, self._find_cell_line), function))

    def _machine(self) -> tuple[Status, Setup]:
        status = self._monitor.read_status(1.0)
        self._setup = self._setup or gather(status, ["libcudnn"])
        return status, self._setup
