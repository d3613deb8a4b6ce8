"""Our Dask plug-ins: one in the scheduler, and one that it puts beside each worker.

This file travels as text, since the scheduler and the workers may have another Python, or lack our
package. So it imports only `distributed` and the standard library.

Dask's own lists of plug-ins for new workers are left alone. A worker is approached only once it has
joined, so nothing here can keep it from starting, and a worker with a nanny runs none of our code.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import pickle
import socket
import sys
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple

from distributed import NannyPlugin, SchedulerPlugin, WorkerPlugin
from distributed.comm import connect
from distributed.core import send_recv

# To the scheduler: STOP, or (kind, address, content). To the kernel: (time, news), with each piece
# of news as (kind, address, the scheduler's time, content).
STOP = "stop"
STARTED, JOINED, PLACED, REPORT, LEFT, STOPPED, PAUSED = range(7)
MISSING, OTHER_VERSION, FAILED, UNREACHED = "missing", "other-version", "failed", "unreached"

_SHORTEST_PACE_S = 0.5
_REPORTS_A_SECOND = 125  # from all workers together
_SHORTEST_BATCH_S = 0.02
_LAST_REPORT_S = 10.0
_RETRY_S = 2.0
_GOODBYE_S = 0.5
_EVALUATE = "exec(compile(source, '<accel_magic>', 'exec'), globals()) or globals()[name]"


def pace_for(workers: int) -> float:
    """The seconds between one worker's reports. It doubles, so that it seldom has to be sent."""
    pace_s = _SHORTEST_PACE_S
    while workers / pace_s > _REPORTS_A_SECOND:
        pace_s *= 2
    return pace_s


def news_topic(name: str) -> str:
    return f"{name}-news"


class Order(NamedTuple):
    """What a notebook asks of a cluster."""

    name: str  # of its plug-ins, and of the topic that its workers report to
    client: str
    version: str
    source: str  # this file's


class Shipped(SchedulerPlugin):  # type: ignore[misc]
    """Unpickles as a name that this file defines or, given arguments, as the result of its call."""

    def __init__(self, source: str, name: str, *arguments: object) -> None:
        self._scope = {"source": source, "name": name, "arguments": arguments}

    def __reduce__(self) -> tuple[Any, ...]:
        call = "(*arguments)" if self._scope["arguments"] else ""
        return eval, (f"({_EVALUATE}){call}", {"__name__": "accel_magic_plugins", **self._scope})


class _Post(NamedTuple):
    """Where one worker's plug-in is."""

    worker: str
    server: str
    in_nanny: bool
    name: str
    placing: asyncio.Task[bool]


class Relay(SchedulerPlugin):  # type: ignore[misc]
    """Has each worker sampled, passes the reports on in batches, and clears up after its client."""

    def __init__(self, *order: str) -> None:
        self._order = Order(*order)
        self._posts: dict[str, _Post] = {}  # by the worker's address
        self._closing: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._news: list[tuple[int, str, float, object]] = []
        self._placed = 0
        self._pace_s = self._sent_at = 0.0
        self._stopped = False

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        if self._order.client not in scheduler.clients:
            raise LookupError("the client is not connected to it")
        # The client's own request comes by another connection, and may be later than our news.
        scheduler.subscribe_topic(news_topic(self._order.name), self._order.client)
        self._pace_s = pace_for(len(scheduler.workers))
        for address in list(scheduler.workers):
            self.add_worker(scheduler, address)
        self._tell(STARTED, "", self._pace_s)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        if self._stopped:
            return
        state = scheduler.workers[worker]
        self._keep_pace()
        self._tell(JOINED, worker, (str(state.name), state.host, state.pid, state.nanny))
        if state.status.name == "paused":
            self._tell(PAUSED, worker, True)
        self._placed += 1
        name, server = f"{self._order.name}-{self._placed}", state.nanny or worker
        subject = worker, state.pid, state.memory_limit or None, self._pace_s
        plugin = Shipped(
            self._order.source, "Beside", self._order.name, self._order.version, subject
        )
        placing = self._spawn(self._place(worker, server, bool(state.nanny), name, plugin))
        self._posts[worker] = _Post(worker, server, bool(state.nanny), name, placing)

    def remove_worker(self, scheduler: Any, worker: str, **details: Any) -> None:
        died = worker not in self._closing
        self._closing.discard(worker)
        if post := self._posts.get(worker):
            self._tell(LEFT, worker, died)
            self._keep_pace()
            if post.in_nanny:
                self._spawn(self._dismiss_later(worker, post))
            else:
                del self._posts[worker]

    def restart(self, scheduler: Any) -> None:
        self._closing.update(scheduler.workers)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._order.client:
            self._stop()

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == self._order.name:
            if msg == STOP:
                self._stop()
            elif not self._stopped:
                self._tell(*msg)
        elif topic in self._posts and isinstance(msg, dict):
            closing = msg.get("status") in ("closing", "closing_gracefully")
            if closing or msg.get("expected") or msg.get("action") == "close-worker":
                self._closing.add(topic)
            elif "paused" in (msg.get("status"), msg.get("prev-status")) and not self._stopped:
                self._tell(PAUSED, topic, msg.get("status") == "paused")

    async def close(self) -> None:
        self._stopped = True
        for task in self._tasks:
            task.cancel()

    def _tell(self, kind: int, address: str, content: object) -> None:
        """Dask's cost of delivering is by the message, so news waits a little for more."""
        if not self._news:
            gap_s = max(_SHORTEST_BATCH_S, len(self._posts) / 1000)
            wait_s = max(0.0, self._sent_at + gap_s - time.monotonic())
            asyncio.get_running_loop().call_later(wait_s, self._send)
        self._news.append((kind, address, time.monotonic(), content))

    def _send(self) -> None:
        news, self._news, self._sent_at = self._news, [], time.monotonic()
        if news:
            self._scheduler.log_event(news_topic(self._order.name), (self._sent_at, news))
            self._clear_logs()

    def _clear_logs(self, *, for_good: bool = False) -> None:
        """The scheduler would keep a thousand events of each topic, and has no call to drop one."""
        scheduler = self._scheduler
        topics = getattr(getattr(scheduler, "_broker", None), "_topics", None)
        before_2024 = ("events", "event_counts", "event_subscriber") if topics is None else ()
        tables = [getattr(scheduler, name, {}) for name in before_2024] or [topics]
        for topic in (self._order.name, news_topic(self._order.name)):
            if for_good:
                for table in tables:
                    table.pop(topic, None)
            elif log := tables[0].get(topic):
                getattr(log, "events", log).clear()

    def _keep_pace(self) -> None:
        """It slows at once, but hurries only once the cluster has shrunk well below the step."""
        workers = len(self._scheduler.workers)
        pace_s = min(max(self._pace_s, pace_for(workers)), pace_for(workers * 3 // 2))
        if pace_s != self._pace_s:
            self._pace_s = pace_s
            self._tell(STARTED, "", pace_s)
            for post in self._posts.values():
                self._spawn(self._run(post, "set_pace", pace_s))

    def _stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._spawn(self._clear_up())

    async def _clear_up(self) -> None:
        dismissals = [self._spawn(self._run(post, "dismiss")) for post in self._posts.values()]
        self._posts = {}
        if dismissals:
            await asyncio.wait(dismissals, timeout=_GOODBYE_S)
        self._tell(STOPPED, "", None)
        self._send()
        await asyncio.gather(*dismissals)  # a busy worker with no nanny answers late
        self._clear_logs(for_good=True)
        self._scheduler.remove_plugin(self._order.name)
        await self.close()

    async def _place(
        self, worker: str, server: str, in_nanny: bool, name: str, plugin: Shipped
    ) -> bool:
        """Whether the plug-in may be there. One that is too busy to answer is tried again."""
        operation = "plugin_add" if in_nanny else "plugin-add"
        while not self._stopped and worker in self._scheduler.workers:
            try:
                comm = await self._connect(worker, server)
            except OSError:
                self._tell_trouble(worker, UNREACHED, None)
                await asyncio.sleep(_RETRY_S)
                continue
            try:
                shipped = pickle.dumps(plugin, 4)
                reply = await send_recv(comm, op=operation, plugin=shipped, name=name, close=True)
                problem = reply.get("exception_text")
            except Exception as error:
                problem = repr(error)
            if problem:
                self._tell_trouble(worker, FAILED, problem)
            return True
        return False

    def _tell_trouble(self, worker: str, trouble: str, detail: str | None) -> None:
        if not self._stopped and worker in self._scheduler.workers:
            self._tell(PLACED, worker, (None, None, trouble, detail))

    async def _dismiss_later(self, worker: str, post: _Post) -> None:
        await asyncio.sleep(_LAST_REPORT_S)
        await self._run(post, "dismiss")
        if self._posts.get(worker) is post:
            del self._posts[worker]

    async def _run(self, post: _Post, function: str, *arguments: object) -> None:
        shipped = pickle.dumps(Shipped(self._order.source, function), 4)
        packed = pickle.dumps((post.name, *arguments), 4)
        while await asyncio.shield(post.placing):
            try:
                comm = await self._connect(post.worker, post.server)
            except OSError:
                if post.worker not in self._scheduler.workers:
                    return  # it has gone, and the plug-in with it
                await asyncio.sleep(_RETRY_S)
                continue
            with contextlib.suppress(Exception):
                await send_recv(comm, op="run", function=shipped, args=packed, close=True)
            return

    async def _connect(self, worker: str, server: str) -> Any:
        """Not by `broadcast`, which logs each failure and skips a nanny that is between workers."""
        timeout = None if worker in self._scheduler.workers else _RETRY_S
        return await connect(server, timeout, **self._scheduler.connection_args)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


class Beside(NannyPlugin, WorkerPlugin):  # type: ignore[misc]
    """Samples one worker process, from its nanny or else from within it."""

    restart = False

    def __init__(self, topic: str, version: str, subject: tuple[Any, ...]) -> None:
        self._topic, self._version, self._subject = topic, version, subject
        self.sampler: Any = None
        self._sending: asyncio.Task[None] | None = None

    def setup(self, nanny: Any = None, worker: Any = None) -> None:
        server, loop = nanny or worker, asyncio.get_running_loop()
        waiting: asyncio.Queue[tuple[int, object]] = asyncio.Queue()

        def post(report: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(waiting.put_nowait, (REPORT, report))

        try:
            trouble, detail = self._start(nanny, post)
        except Exception as error:
            trouble, detail = FAILED, repr(error)
        waiting.put_nowait((PLACED, (socket.gethostname(), sys.executable, trouble, detail)))
        self._sending = asyncio.ensure_future(self._send(server, waiting))

    def teardown(self, nanny: Any = None, worker: Any = None) -> None:
        if self._sending:
            self._sending.cancel()
        if self.sampler:
            self.sampler.stop()

    def _start(self, nanny: Any, post: Any) -> tuple[str | None, str | None]:
        if "accel_magic" not in sys.modules:
            importlib.invalidate_caches()  # it may have been installed since the last try
        try:
            version = getattr(importlib.import_module("accel_magic"), "__version__", None)
        except ModuleNotFoundError:
            return MISSING, None
        if version is None:  # a folder of that name, and nothing more
            del sys.modules["accel_magic"]
            return MISSING, None
        if version != self._version:
            return OTHER_VERSION, version
        placement = importlib.import_module("accel_magic.cluster.placement")
        self.sampler = placement.start(nanny, *self._subject[1:], post)
        return None, None

    async def _send(self, server: Any, waiting: asyncio.Queue[tuple[int, object]]) -> None:
        """One at a time and in order, unlike a nanny's own `log_event`."""
        while True:
            kind, content = await waiting.get()
            # Behind a scheduler that has stopped answering, only what describes a device is kept.
            if kind == REPORT and waiting.qsize() > 500 and not content[1]:  # type: ignore[index]
                continue
            with contextlib.suppress(Exception):
                message = kind, self._subject[0], content
                await server.scheduler.log_event(topic=self._topic, msg=message)


def set_pace(name: str, pace_s: float, dask_worker: Any) -> None:
    if sampler := getattr(dask_worker.plugins.get(name), "sampler", None):
        sampler.set_pace(pace_s)


async def dismiss(name: str, dask_worker: Any) -> None:
    if name in dask_worker.plugins:
        await dask_worker.plugin_remove(name)
