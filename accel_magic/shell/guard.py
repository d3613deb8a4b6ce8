"""The kernel's side of `%accel guard`: it turns the watcher's signal into an exception."""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from IPython.core.error import UsageError

from accel_magic.devices.resident import read_own_memory
from accel_magic.model.units import MIB, format_bytes, parse_size
from accel_magic.monitor.monitor import Monitor
from accel_magic.program.pauses import from_signal_handler
from accel_magic.program.stacks import Call, is_library, other_threads, stack_of
from accel_magic.shell.guard_stop import (
    DELAY_S,
    MOST_DELAYS,
    Stop,
    StoppedByGuard,
    is_delicate,
    stop_threads,
)
from accel_magic.watcher import protocol

if sys.platform == "win32":
    _SIGNAL = signal.SIGBREAK  # only simulated, by our reader thread
else:
    _SIGNAL = signal.SIGURG  # ignored by default, so one that comes late does no harm
_TIMEOUT_S = 1.0
_MOST_REPEATS = 50
_MARGIN_BYTES = 32 * MIB
_CLEAN_UP_BYTES = 256 * MIB  # for a `finally` that saves a checkpoint
_USAGE = "Give on, off, a size such as 12GiB, or a share of the limit such as 90%"


class Stopped(NamedTuple):
    """How the guard stopped a cell."""

    event: protocol.GuardEvent
    raised_at: Call | None  # the user's line that was interrupted first
    caught_at: Call | None  # where the cell's own code first swallowed the exception
    threads: int  # that it started, and that still run
    ended: frozenset[int]  # the PIDs of the processes that the guard has ended


def parse_guard(text: str) -> protocol.SetGuard | None:
    if text in ("on", "off"):
        return protocol.SetGuard() if text == "on" else None
    try:
        if not text.endswith("%"):
            size = parse_size(text)
            if size >= 16 * MIB:
                return protocol.SetGuard(size_bytes=size)
        elif 1 <= float(text[:-1]) <= 100:
            return protocol.SetGuard(fraction=float(text[:-1]) / 100)
    except ValueError:
        pass
    raise UsageError(f"{_USAGE}, not {text!r}.")


class Guard:
    """The guard's setting, and its signal handler."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._replaced: Any = None
        self._cell = _CellStart((), 0, None)
        self._event: protocol.GuardEvent | None = None
        self._stop: Stop | None = None
        self._signals = self._delays = 0  # all that were handled, and those put off in a row
        monitor.watcher.on_guard_event = self._simulate_signal

    def set(self, setting: protocol.SetGuard | None) -> None:
        try:
            if setting and self._replaced is None:
                self._replaced = signal.signal(_SIGNAL, self._on_signal) or signal.SIG_DFL
            elif not setting and self._replaced is not None:
                signal.signal(_SIGNAL, self._replaced)
                self._replaced = None
        except ValueError:
            raise UsageError("The guard can be switched only from the main shell.") from None
        self._monitor.watcher.set_guard(setting)

    def describe(self) -> str:
        setting = self._monitor.watcher.guard
        if setting is None:
            return "The guard is off. `%accel guard on` interrupts a cell before RAM runs out."
        limit = format_bytes(self._monitor.status(on_demand=False).devices[0].total_bytes)
        if setting.size_bytes:
            where = (
                f"this kernel holds {format_bytes(setting.size_bytes)}, or RAM ({limit}) runs out"
            )
        elif setting.fraction:
            where = f"{setting.fraction:.0%} of {limit} of RAM is in use"
        else:
            where = f"RAM ({limit}) runs out"
        watching = self._monitor.watching
        problem = (
            self._monitor.watcher.guard_problem(_TIMEOUT_S) if watching else "accel_magic is off"
        )
        if problem:
            cure = "`%reload_ext accel_magic`, and set it again" if watching else "`%accel on`"
            return f"The guard is set, but cannot stop a cell now: {problem}. Run {cure}."
        return f"The guard is on: it interrupts a cell before {where}."

    def begin_cell(self) -> None:
        self._delays = 0
        if self._replaced is not None:
            self._cell = _CellStart(other_threads(), time.thread_time(), _current_task())

    def end_cell(self, serial: int) -> Stopped | None:
        """Whether that cell, which has just ended, was stopped."""
        stop, event, self._stop, self._event = self._stop, self._event, None, None
        if stop:
            stop.end()
        if event is None and self._replaced is not None:
            # Its children may have been stopped while it could not be.
            events = self._monitor.watcher.guard_events()
            event = next((e for e in events if e.cell == serial and e.pids), None)
        if event is None:
            return None
        ended: frozenset[int] = frozenset()
        if event.in_children:  # or the next cell could hand work to a worker that is about to go
            ended = self._await_stopped()
        raised_at, caught_at = (stop.raised_at, stop.caught_at) if stop else (None, None)
        return Stopped(event, raised_at, caught_at, len(self._cell.own_threads()), ended)

    def _await_stopped(self) -> frozenset[int]:
        """PyTorch's SIGCHLD handler raises for a loader's worker that we end. That is no news."""
        while True:
            try:
                return self._monitor.watcher.await_stopped(_TIMEOUT_S)
            except RuntimeError as error:
                if not from_signal_handler(error):
                    raise

    def _simulate_signal(self) -> None:
        if signal.getsignal(_SIGNAL) == self._on_signal:
            _thread.interrupt_main(_SIGNAL)

    def _delayed(self) -> bool:
        """Whether the signal will come again in a moment."""

        def signal_again() -> None:
            # This thread runs as the cell's lets go of the GIL. A signal that comes just before a
            # wait does not end it, so one may not be enough.
            for _ in range(_MOST_REPEATS):
                time.sleep(DELAY_S)
                if self._signals != handled:
                    return
                if sys.platform == "win32":
                    self._simulate_signal()
                else:
                    signal.pthread_kill(cells_thread, _SIGNAL)

        cells_thread, handled = threading.get_ident(), self._signals
        self._delays += 1
        with contextlib.suppress(RuntimeError):  # no more threads
            if self._delays <= MOST_DELAYS:
                _thread.start_new_thread(signal_again, ())  # `threading` takes locks
                return True
        return False

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals += 1
        running, cell = self._monitor.running, self._cell
        codes = [entry.f_code for entry, _ in traceback.walk_stack(frame)] if frame else []
        awaiting = cell.is_suspended() and all(code.co_name != "run_cell_async" for code in codes)
        if running is None or not (awaiting or _in_users_code(codes)):
            return
        if is_delicate(codes) and self._delayed():
            return
        self._delays = 0
        events = [
            event for event in self._monitor.watcher.guard_events() if event.cell == running.serial
        ]
        if not events:
            return
        event = next((event for event in events if event.in_children), events[-1])
        own = read_own_memory()
        resident = own.resident_bytes if own.complete else events[-1].resident_bytes
        if not self._still_due(event, resident, time.monotonic() - running.started):
            return
        since = max(0, resident - event.resident_bytes)  # the call that was running went on
        event = event._replace(used_bytes=event.used_bytes + since, resident_bytes=resident)
        self._event = event
        for pid in event.pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        if awaiting:
            cell.task.get_loop().call_soon_threadsafe(cell.task.cancel)
            return
        stop = self._stop = self._stop or Stop()
        reached = f"{format_bytes(event.used_bytes)} of {format_bytes(event.limit_bytes)}"
        stop.message = f"%accel guard stopped this cell at {reached}"
        if codes[0].co_filename == threading.__file__:  # it waits, so its threads are at work
            stop_threads(cell.own_threads())
        if _is_cleaning_up() or not stop.follow_if_kept():
            stop.begin()
            raise stop.error()

    def _still_due(self, event: protocol.GuardEvent, resident: int, seconds: float) -> bool:
        """Python handles a signal only after the call that is running, so much may have changed."""
        if (earlier := self._event) and earlier.cell == event.cell:
            margin = _CLEAN_UP_BYTES if _is_cleaning_up() else _MARGIN_BYTES
            if resident < earlier.resident_bytes + margin and set(event.pids) <= set(earlier.pids):
                return False
        if event.in_children:
            return True
        cell = self._cell
        if resident < event.resident_bytes - _MARGIN_BYTES or cell.only_waits(seconds):
            return False
        # Still below the bound: one call that is over may have been all, so wait for a second.
        seen, cell.seen_bytes = cell.seen_bytes, resident
        over = resident - event.resident_bytes >= event.room_bytes
        return over or (seen is not None and resident > seen + MIB)


class _CellStart:
    """Threads and CPU time at the start of the cell."""

    def __init__(self, threads: Sequence[int], cpu_s: float, task: Any) -> None:
        self.task = task
        self.seen_bytes: int | None = None
        self._other_threads = threads
        self._cpu_s = cpu_s

    def is_suspended(self) -> bool:
        """Not so in the hooks that follow the cell, where its task runs or is done."""
        return bool(self.task) and not self.task.done() and self.task is not _current_task()

    def own_threads(self) -> list[int]:
        """Those that the cell has started, and that are in the user's code."""
        new = (thread for thread in other_threads() if thread not in self._other_threads)
        return [t for t in new if not all(is_library(code) for code, _ in stack_of(t))]

    def only_waits(self, seconds: float) -> bool:
        """Whether a thread from an earlier cell does the allocating."""
        codes = (code for thread in self._other_threads for code, _ in stack_of(thread))
        idle = time.thread_time() - self._cpu_s < 0.03 + seconds / 50
        return idle and not all(map(is_library, codes))


def _is_cleaning_up() -> bool:
    return sys.exc_info()[0] is StoppedByGuard


def _current_task() -> Any:
    with contextlib.suppress(RuntimeError):
        return asyncio.current_task()


def _in_users_code(codes: list[CodeType]) -> bool:
    """Not in our own magics, or while IPython shows a traceback. The innermost comes first."""
    runner = next((n for n, code in enumerate(codes) if code.co_name == "run_code"), 0)
    ours = os.path.join(os.path.dirname(__file__), "commands.py")
    in_cell = runner and codes[runner - 1].co_name.startswith("<")
    return bool(in_cell) and all(code.co_filename != ours for code in codes)
