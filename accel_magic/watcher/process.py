"""The watcher's main program. It lives exactly as long as its kernel."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Sequence

import psutil

from accel_magic.devices import Source, Vendor, vendors
from accel_magic.devices.host import Host
from accel_magic.devices.usage import read_usage
from accel_magic.log import log_error
from accel_magic.model.cells import INSTANT_S
from accel_magic.model.readings import DeviceStatus, Driver
from accel_magic.watcher import protocol
from accel_magic.watcher.children import ChildWatch
from accel_magic.watcher.disk_watch import DiskWatch
from accel_magic.watcher.edges import Edges
from accel_magic.watcher.ending import await_end, print_post_mortem
from accel_magic.watcher.memory_limit import MemoryLimitWatch
from accel_magic.watcher.poller import NOT_ANSWERING, Poller, unreadable
from accel_magic.watcher.recorder import Recorder
from accel_magic.watcher.track import Track
from accel_magic.watcher.transport import Receiver, sender_for

if sys.platform == "win32":
    from accel_magic.devices import windows

# Even the slower pace looks at a spike of 30 ms, and its rise has usually set off the faster.
_MOVING_INTERVAL_S, _CALM_INTERVAL_S = 0.012, 0.026
_MOVING_BYTES = 4 * 2**20
_SHORTEST_RUN_S = 5.0
# Windows closes a dying process's pipes before it frees its memory, which can take long.
_OUTLIVES_PIPE_S = 20.0 if sys.platform == "win32" else 1.5
_HOST_CPU_SHARE = 0.004
_CARDS_CPU_SHARE = 0.007


class Watcher:
    """Samples every device, and answers the kernel's messages."""

    def __init__(self, kernel_pid: int, output: int, config: protocol.WatcherConfig) -> None:
        self._output = sender_for(output)
        self._rss_problem: str | None = None
        self._started_at = time.monotonic()
        self._marking = threading.Lock()
        self._running: protocol.Begin | None = None
        self._busy = threading.Event()
        self._discovered = threading.Event()
        self._pollers: list[Poller] = []
        self._host = Host(kernel_pid)
        self._edges = Edges(kernel_pid, self._send)
        self._disks = DiskWatch(self._host.tree, self._send)
        self._children = ChildWatch(self._host.tree, self._send)
        self.living_children = self._children.living
        self.memory_limit = MemoryLimitWatch(self._host, self._children, config, self._send)
        self._host_track = self._poll(self._host, _HOST_CPU_SHARE).track
        threading.Thread(target=self._follow_rss, daemon=True).start()
        threading.Thread(target=self._discover, args=(kernel_pid,), daemon=True).start()

    def handle(self, message: object) -> None:
        match message:
            case protocol.Begin():
                self._edges.begin(message)
                self._children.begin(message)
                with self._marking:
                    self._running = message
                    has_children = self._host.tree.children_bytes > 0  # they work between cells
                    for poller in self._pollers:
                        prompt = has_children and poller.source is self._host
                        poller.begin(message.cell, message.at, prompt=prompt)
                self.memory_limit.begin(message)
                self._busy.set()
            case protocol.End():
                self._edges.end(message)
                self._children.end(message)
                self._busy.clear()
                with self._marking:
                    began, self._running = self._running, None
                    # The kernel reads its own memory, which is all that such a cell can move.
                    instant = began is not None and message.at - began.at < INSTANT_S
                    host_known = instant and not self._host.tree.children_bytes
                    for poller in self._pollers:
                        poller.end(
                            *message, prompt=not (host_known and poller.source is self._host)
                        )
                self.memory_limit.end()
                self._disks.end()
            case protocol.WatchDisks(cell) if self._running and self._running.cell == cell:
                self._disks.follow(message)
            case protocol.SetGuard():
                self.memory_limit.guard = message
            case protocol.DropGuard():
                self.memory_limit.guard = None
            case protocol.CellState(holders=list(holders)):
                self.memory_limit.holders = holders
            case protocol.SetHostLimit(limit_bytes):
                self.memory_limit.set_limit(limit_bytes)
            case protocol.Ask():
                # Answers wait for drivers, and the next cell's mark must not wait behind them.
                threading.Thread(target=self._answer, args=message, daemon=True).start()

    def _answer(self, number: int, question: protocol.Question) -> None:
        value: object = True
        match question:
            case protocol.Settle(timeout_s):
                deadline = time.monotonic() + timeout_s
                for poller in list(self._pollers):
                    poller.hurry()
                for poller in list(self._pollers):
                    poller.settle(deadline - time.monotonic())
            case protocol.Describe(timeout_s):
                value = self._describe(time.monotonic() + timeout_s)
            case protocol.Replay():
                value = self.replay(*question)
            case protocol.ReadUsage(closely, lock):
                tree = self._host.tree
                usage = read_usage(tree.kernel, tree.children(), closely, lock)
                value = usage._replace(died=self._children.first_death()) if usage else False
            case protocol.ListChildren():
                value = self._children.living()
            case protocol.ReadDisks():
                value = self._disks.answer(question)
            case protocol.AwaitStopped(timeout_s):
                self.memory_limit.stopper.settle(timeout_s)
                value = tuple(self.memory_limit.stopper.ended)
            case protocol.CheckGuard():
                value = protocol.GuardHealth(self._rss_problem)
        self._send(protocol.Answer(number, value))

    def replay(self, seconds: float | None, columns: int, aligned: bool) -> protocol.Replayed:
        end = time.monotonic()
        whole_run = max(end - self._started_at, _SHORTEST_RUN_S)
        if seconds is None or seconds > whole_run:
            seconds = whole_run
        elif aligned:
            end += -end % (seconds / columns)
        start = end - seconds
        devices = {p.source.key: p.replay(start, end, columns) for p in list(self._pollers)}
        return protocol.Replayed(start, end, devices, time.thread_time())

    def _describe(self, deadline: float) -> list[DeviceStatus]:
        self._pollers[0].request_status()
        self._discovered.wait((deadline - time.monotonic()) * 0.8)
        pollers = list(self._pollers)
        for poller in pollers[1:]:
            poller.request_status()
        return [
            poller.await_status(deadline - time.monotonic())
            or unreadable(poller.source.key, NOT_ANSWERING)
            for poller in pollers
        ]

    def _poll(self, source: Source, cpu_share: float) -> Poller:
        track = Track(
            source.utilization_lag_s,
            lambda spans: self._send(protocol.Measured(source.key, spans)),
        )
        poller = Poller(source, track, cpu_share)
        poller.on_sample = functools.partial(self._children.add, source.key)
        with self._marking:
            if self._running:
                poller.begin(self._running.cell, self._running.at)
            self._pollers.append(poller)
        return poller

    def _discover(self, kernel_pid: int) -> None:
        vendors.discover(kernel_pid, self._adopt)
        self._discovered.set()

    def _adopt(self, vendor: Vendor, driver: Driver, sources: Sequence[Source]) -> None:
        self._send(driver)
        readings = 1 if vendor.one_reading_for_all else len(sources)
        for source in sources:
            self._poll(source, _CARDS_CPU_SHARE / readings)

    def _follow_rss(self) -> None:
        """Catch host spikes far shorter than a poller's interval. No error may end this loop."""
        last = 0
        while self._busy.is_set() or self._busy.wait():
            level = last
            try:
                self._children.follow(closely=self.memory_limit.guard_is_near)
                level, now = self._host.tree.resident_bytes(), time.monotonic()
                if level != last:
                    self._host_track.add_kernel_level(now, level)
                self.memory_limit.observe(now, level)
                self._rss_problem = None
            except Exception as error:
                if self._rss_problem is None:
                    log_error("following RAM", error)
                self._rss_problem = f"reading RAM failed ({type(error).__name__}: {error})"
            moving, last = abs(level - last) > _MOVING_BYTES, level
            time.sleep(_MOVING_INTERVAL_S if moving else _CALM_INTERVAL_S)

    def _send(self, message: protocol.ToKernel) -> None:
        self._output.send(message)
        if self._output.broken:
            self._output.close()  # so that the kernel starts another watcher


def _prune(folder: str) -> None:
    """Reading records takes imports that most watchers can do without."""
    with contextlib.suppress(OSError):
        if len(os.listdir(os.path.dirname(folder))) > 1:
            from accel_magic.blackbox import archive

            archive.prune(os.path.dirname(folder))


def main(argument: str) -> None:
    kernel_pid = int(argument)
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            # Same share of the CPU, but waking up no longer pushes the kernel off its core.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # A driver that prints must not corrupt the pipe.
    output = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # On Windows, loading a library can wait for a read that is under way on stdin.
    messages = iter(Receiver(os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    config = next(messages)
    assert isinstance(config, protocol.WatcherConfig)
    if sys.platform == "win32" and config.log is not None:
        config = config._replace(log=windows.take(config.log))
    recorder = Recorder(kernel_pid, config) if config.folder else None
    watcher = None
    with contextlib.suppress(OSError, psutil.Error):  # the kernel has died already
        watcher = Watcher(kernel_pid, output, config)
    if watcher and recorder:
        recorder.replay = functools.partial(watcher.replay, aligned=False)
        recorder.children = watcher.living_children
        recorder.level = watcher.memory_limit.last_level
        recorder.machine = watcher.memory_limit.last_machine
    heard_all = threading.Event()

    def listen() -> None:
        try:
            for message in messages:
                if recorder:
                    recorder.handle(message)
                if watcher:
                    watcher.handle(message)
        except Exception as error:
            log_error("hearing the kernel", error)
        finally:
            heard_all.set()
            time.sleep(_OUTLIVES_PIPE_S)
            os._exit(0)  # the kernel lives on without us

    threading.Thread(target=listen, daemon=True).start()
    if config.folder:
        threading.Thread(target=_prune, args=[config.folder], daemon=True).start()
    try:
        ending = await_end(kernel_pid)
        threading.Timer(_OUTLIVES_PIPE_S, os._exit, [0]).start()  # a disk can hang
        heard_all.wait(0.1)
        if recorder and config.folder and recorder.complete(ending):
            print_post_mortem(config.folder, config.log)
            _prune(config.folder)
    finally:
        os._exit(0)  # without waiting for a thread that a driver holds
