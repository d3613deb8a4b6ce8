"""The kernel's link to one Dask client. Nothing here waits long for the cluster."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import sys
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from accel_magic.cluster import (
    placement,  # noqa: F401  # for the nannies in this process, whose thread may not import
    plugins,
)
from accel_magic.cluster.installing import how_to_install
from accel_magic.cluster.record import Record
from accel_magic.log import log_error

_SCHEDULER_S, _WORKERS_S, _DETACH_S = 3.0, 1.0, 1.0
_GIVE_UP_S = 30.0


class Cluster(Record):
    """It hears on Dask's own thread, and holds the client weakly."""

    def __init__(self, client: Any, name: str) -> None:
        super().__init__()
        self.name = name
        self.client = weakref.ref(client)
        self._version = sys.modules["accel_magic"].__version__
        self._topic = f"accel-magic-{os.urandom(4).hex()}"
        self._detached = False
        self._problem: str | None = None
        self._told: set[str] = set()

    def attach(self) -> None:
        client: Any = self.client()
        source = inspect.getsource(plugins)
        order = plugins.Order(self._topic, client.id, self._version, source)
        relay = plugins.Shipped(source, "Relay", *order)
        client.subscribe_topic(plugins.news_topic(self._topic), self._on_event)
        self._on_loop(lambda client: client.register_plugin(relay, name=self._topic))
        self.await_workers(_SCHEDULER_S, _WORKERS_S)

    def detach(self) -> bool:
        """Whether the scheduler has confirmed it. If not, it clears up as soon as it can."""
        self._detached = True
        self.check_client()
        if not self.stopped:
            self._ask_to_stop()
        confirmed = self.await_stop(_DETACH_S)
        self.stop(time.monotonic())
        return confirmed

    def problem(self) -> str | None:
        """Why no worker is watched."""
        if self.stopped:
            return self._problem or self._lost("was closed, or lost its scheduler")
        return None if self.started else f"The scheduler of `{self.name}` has not answered yet."

    def remark(self) -> str | None:
        """What status says where it has no worker to show."""
        empty = f"`{self.name}` is attached, but has no worker now, so its tasks wait."
        return self.problem() or (None if self.has_workers() else empty)

    def news(self) -> list[str]:
        """What the user has not been told yet, each kind once. On the cell's thread."""
        self.check_client()
        lines = {}
        for worker in (unwatched := self.take_unwatched()):
            if worker.trouble not in self._told and worker.trouble not in lines:
                alike = [other for other in unwatched if other.trouble == worker.trouble]
                lines[worker.trouble] = how_to_install(alike, self._version, self.name)
        self._told.update(lines)
        return list(lines.values())

    def _lost(self, how: str) -> str:
        return f"`{self.name}` {how}, so no worker is watched. `%accel attach` takes a new client."

    def check_client(self) -> None:
        """The scheduler clears up after a client that has gone, even if it then reconnects."""
        client = self.client()
        if not self.stopped and (client is None or client.status != "running"):
            self.stop(time.monotonic())

    def _ask_to_stop(self) -> None:
        self._on_loop(lambda client: client.log_event(self._topic, plugins.STOP))

    def _on_loop(self, call: Callable[[Any], Awaitable[object]]) -> None:
        """There the client's methods return awaitables, so the cell need not wait for them."""

        async def run() -> None:
            client: Any = self.client()
            try:
                if client is not None:
                    await asyncio.wait_for(call(client), _GIVE_UP_S)
            except asyncio.TimeoutError:
                pass  # the request is on its way, and is answered if the scheduler recovers
            except Exception as error:
                log_error("asking the scheduler", error)
                if not self.started:
                    self._problem = f"The scheduler of `{self.name}` cannot be watched: {error}"
                    with contextlib.suppress(Exception):
                        client.unsubscribe_topic(plugins.news_topic(self._topic))
                    self._drop_handler()
                    self.stop(time.monotonic())

        if (client := self.client()) is not None:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                client.loop.add_callback(run)

    def _drop_handler(self) -> None:
        """Which `unsubscribe_topic` keeps."""
        getattr(self.client(), "_event_handlers", {}).pop(plugins.news_topic(self._topic), None)

    def _on_event(self, event: tuple[float, Any]) -> None:
        try:
            sent, news = event[1]
            if not self.stopped:
                self.hear(sent, news, time.monotonic())
            if news[-1][0] == plugins.STOPPED:
                self._drop_handler()  # the scheduler drops the topic, and our subscription with it
            elif self._detached and any(piece[0] == plugins.STARTED for piece in news):
                self._ask_to_stop()  # the first request overtook the plug-in
        except Exception as error:  # Dask would print it under the user's cell
            log_error("hearing the cluster", error)
