"""The kernel's handle on its watcher. Nothing here blocks past a deadline."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import cast

from accel_magic.detached import start_detached
from accel_magic.log import log_error, log_path
from accel_magic.model.children import Child
from accel_magic.model.disks import Survey
from accel_magic.model.readings import DeviceStatus, Driver
from accel_magic.model.stall import LockFile, Usage
from accel_magic.watcher import protocol
from accel_magic.watcher.transport import Receiver, sender_for, unblock

if sys.platform == "win32":
    from accel_magic.devices import windows

_SETTLE_TIMEOUT_S = 0.1
_USAGE_TIMEOUT_S = 1.0
_TRANSIT_S = 0.05
_MOST_SOURCE = 18_000  # characters
_MOST_SHORT_LIVES = 5
_SHORT_LIFE_S = 60.0


class WatcherError(RuntimeError):
    pass


class _Connection:
    """One watcher process, and the pipes to it."""

    def __init__(self, config: protocol.WatcherConfig, dispatch: Callable[[object], None]) -> None:
        self.started_at = time.monotonic()
        self.guard_events: Receiver | None = None
        self._ended = False
        with contextlib.ExitStack() as kept, contextlib.ExitStack() as handed_over:
            # We keep the reading end open too, so that no write of ours can raise SIGPIPE.
            inbox, outbox = os.pipe()
            kept.callback(os.close, inbox)
            self.sender = sender_for(outbox)
            kept.callback(self.sender.close)
            descriptors: tuple[int | None, ...] = ()
            if sys.platform != "win32":
                config = self._with_descriptors(config, kept, handed_over)
                descriptors = (config.log, config.relay_pipe, config.guard_pipe)
            errors = subprocess.DEVNULL
            if path := log_path():
                with contextlib.suppress(OSError):
                    errors = handed_over.enter_context(open(path, "ab")).fileno()
            self._pid, self._output = start_detached(
                "accel_magic.watcher.process",
                str(os.getpid()),
                stdin=inbox,
                stderr=errors,
                inherited=[descriptor for descriptor in descriptors if descriptor is not None],
            )
            self._reader = threading.Thread(
                target=self._read, args=[dispatch], name="accel_magic reader", daemon=True
            )
            self._reader.start()
            self._close_pipes = kept.pop_all().close
        if sys.platform == "win32" and config.log is not None:
            try:
                config = config._replace(log=windows.give(config.log, self._pid))
            except OSError:
                config = config._replace(log=None)
        self.sender.send(config)

    @property
    def lost(self) -> bool:
        return self._ended or self.sender.broken

    def close(self) -> None:
        self._kill()
        self._reader.join(0.5)  # a driver can hold a dying process
        self._close_pipes()

    def _kill(self) -> None:
        if not self._ended:  # else its PID may be another's by now
            with contextlib.suppress(OSError):
                os.kill(self._pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _with_descriptors(
        self,
        config: protocol.WatcherConfig,
        kept: contextlib.ExitStack,
        handed_over: contextlib.ExitStack,
    ) -> protocol.WatcherConfig:
        events, guard_pipe = os.pipe()
        kept.callback(os.close, events)
        handed_over.callback(os.close, guard_pipe)
        unblock(events)
        self.guard_events = Receiver(events)
        log = None
        with contextlib.suppress(OSError):
            if config.log is not None:
                log = os.dup(config.log)  # the watcher's own 2 leads elsewhere
                handed_over.callback(os.close, log)
        return config._replace(log=log, guard_pipe=guard_pipe)

    def _read(self, dispatch: Callable[[object], None]) -> None:
        try:
            for message in Receiver(self._output.fileno()):
                dispatch(message)
        except Exception as error:
            self._kill()  # the stream is lost; the next cell starts a new watcher
            log_error("hearing the watcher", error)
        finally:
            self._ended = True
            self._output.close()


class WatcherClient:
    """Starts a watcher, replaces a lost one, and gives each the settings that are in force."""

    def __init__(self, on_news: Callable[[object], None]) -> None:
        self.drivers: dict[str, Driver] = {}  # by vendor; replaced whole, for other threads
        self.guard: protocol.SetGuard | None = None
        self.host_limit: int | None = None
        # Where the watcher has no signal to send, its events come with the other news.
        self.on_guard_event: Callable[[], None] = lambda: None
        self._guard_events: collections.deque[protocol.GuardEvent] = collections.deque(maxlen=64)
        self._on_news = on_news
        self._config = protocol.WatcherConfig()
        self._connection: _Connection | None = None
        self._owner_pid = os.getpid()
        self._short_lives = 0
        self._numbers = itertools.count()
        self._answered = threading.Condition()
        self._answers: dict[int, object] = {}
        self._overdue = False

    def ensure_running(self) -> None:
        """Start the watcher, or start it again if it has died or stopped reading."""
        earlier = self._connection
        if (earlier and not earlier.lost) or os.getpid() != self._owner_pid:
            return
        if earlier:
            short = time.monotonic() - earlier.started_at < _SHORT_LIFE_S
            self._short_lives = self._short_lives + 1 if short else 0
            self.stop()
            if self._short_lives >= _MOST_SHORT_LIVES:
                self._short_lives = 0
                raise WatcherError("its process keeps ending")
        self._connection, self._overdue = _Connection(self._config, self._dispatch), False
        self.set_host_limit(self.host_limit)
        self.set_guard(self.guard)

    def stop(self) -> None:
        connection, self._connection = self._connection, None
        if connection and os.getpid() == self._owner_pid:
            connection.close()

    def configure(self, config: protocol.WatcherConfig) -> None:
        """Descriptors pass only at a start, so a watcher that lacks one is replaced."""
        earlier, self._config = self._config, config
        if config.folder not in (None, earlier.folder):
            self.stop()

    def set_guard(self, guard: protocol.SetGuard | None) -> None:
        self.guard = guard
        self.send(protocol.DropGuard() if guard is None else guard)

    def guard_problem(self, timeout_s: float) -> str | None:
        """Why the guard could not stop a cell now, by the watcher's own account."""
        answer = cast("protocol.GuardHealth | None", self._ask(protocol.CheckGuard(), timeout_s))
        return "the watcher process does not answer" if answer is None else answer.problem

    def await_stopped(self, timeout_s: float) -> frozenset[int]:
        """Gives the PIDs of the processes that the guard has ended, in any cell."""
        ended = self._ask(protocol.AwaitStopped(timeout_s), timeout_s * 1.25 + _TRANSIT_S)
        return frozenset(cast("tuple[int, ...] | None", ended) or ())

    def guard_events(self) -> list[protocol.GuardEvent]:
        """Those since the last call. Safe in a signal handler."""
        events = self._connection and self._connection.guard_events
        with contextlib.suppress(OSError):
            if events and os.getpid() == self._owner_pid:
                return cast("list[protocol.GuardEvent]", list(events))
        return [self._guard_events.popleft() for _ in range(len(self._guard_events))]

    def begin(self, cell: protocol.Begin) -> None:
        self.send(cell._replace(source=cell.source[:_MOST_SOURCE] if self._config.folder else ""))

    def set_host_limit(self, limit_bytes: int | None) -> None:
        self.host_limit = limit_bytes
        self.send(protocol.SetHostLimit(limit_bytes))

    def send(self, message: protocol.ToWatcher) -> bool:
        """Whether there is a watcher that will get it."""
        connection = self._connection
        if connection is None or connection.lost or os.getpid() != self._owner_pid:
            return False
        connection.sender.send(message)
        return True

    def settle(self) -> None:
        """Give the ended cells' figures a moment to arrive, unless the watcher is stuck."""
        if not self._overdue:
            self._ask(protocol.Settle(_SETTLE_TIMEOUT_S), _SETTLE_TIMEOUT_S + _TRANSIT_S)

    def describe(self, timeout_s: float) -> list[DeviceStatus] | None:
        answer = self._ask(protocol.Describe(timeout_s), timeout_s * 1.25 + _TRANSIT_S)
        return cast("list[DeviceStatus] | None", answer)

    def children(self, timeout_s: float) -> list[Child]:
        answer = None if self._overdue else self._ask(protocol.ListChildren(), timeout_s)
        return cast("list[Child]", answer or [])

    def disks(self, question: protocol.ReadDisks) -> Survey | None:
        if self._overdue:
            return None
        return cast("Survey | None", self._ask(question, question.timeout_s * 2))

    def replay(
        self, seconds: float | None, columns: int, timeout_s: float, *, aligned: bool = True
    ) -> protocol.Replayed | None:
        if self._overdue:
            return None
        answer = self._ask(protocol.Replay(seconds, columns, aligned), timeout_s)
        return cast("protocol.Replayed | None", answer)

    def usage(self, closely: bool, lock: LockFile | None = None) -> Usage | None:
        answer = self._ask(protocol.ReadUsage(closely, lock), _USAGE_TIMEOUT_S)
        return answer if isinstance(answer, Usage) else None

    def _ask(self, question: protocol.Question, timeout_s: float) -> object:
        number = next(self._numbers)
        with self._answered:
            self._answers[number] = None
            try:
                if self.send(protocol.Ask(number, question)):
                    answered = self._answered.wait_for(
                        lambda: self._answers[number] is not None, timeout_s
                    )
                    self._overdue = not answered
                return self._answers[number]
            finally:
                del self._answers[number]

    def _dispatch(self, message: object) -> None:
        match message:
            case Driver():
                self.drivers = {**self.drivers, message.vendor: message}
            case protocol.GuardEvent():
                self._guard_events.append(message)
                self.on_guard_event()
            case protocol.Answer(number, value):
                with self._answered:
                    self._overdue = False
                    if number in self._answers:
                        self._answers[number] = value
                        self._answered.notify_all()
            case _:
                self._on_news(message)
