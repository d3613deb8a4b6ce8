"""Asks a Dask cluster what became of a worker, whether or not we are attached to it.

Every question goes through the client's own connection, and has a deadline. What was learnt by
then stands. Nothing here needs this package on the cluster.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import pickle
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import psutil

from accel_magic.model.tasks import UNKNOWN_SIGNAL, Fate, Host, Worker

_DEADLINE_S = 1.0
_PAUSE_S = 0.05
_LOG_LINES = 200
_LOGGED_WITHIN_S = 0.3  # from a process's end to its nanny's line about it
_SAME_DEATH_S = 2
_TOPICS = ("worker-restart-memory", "all", "scheduler")

Events = Sequence[tuple[float, Any]]


def worker_of(state: Any) -> Worker:
    """From the scheduler's record, which a `KilledWorker` carries."""
    limit = state.memory_limit or None
    return Worker(state.address, str(state.name), state.pid, state.nthreads, limit, state.nanny)


def fate_of(client: Any, killed: Any) -> Fate:
    """Of the last worker that a `KilledWorker` names."""
    if client.status == "closed":
        return _from_closed(client, killed)
    inquiry = _Inquiry(client, killed)
    _ask(client, inquiry.run)
    return inquiry.fate


def raiser_of(client: Any, error: BaseException, keys: Sequence[Any]) -> Worker | None:
    """The worker on which a task raised that error. `keys` are those that the cell waited for."""
    text, found = repr(error), []

    # It is sent by value, so it may name nothing from this module.
    def look_up(dask_scheduler: Any) -> tuple[Any, ...] | None:
        waited = filter(None, map(dask_scheduler.tasks.get, keys))
        blamed = {task.exception_blame.key for task in waited if task.exception_blame}
        for task in dask_scheduler.erred_tasks:  # the latest first
            if task.exception_text == text and (task.key in blamed or not blamed):
                for address in task.erred_on:
                    if (state := dask_scheduler.workers.get(address)) is None:
                        return (address,)
                    limit = state.memory_limit or None
                    return address, str(state.name), state.pid, state.nthreads, limit, state.nanny
        return None

    async def ask() -> None:
        python = (await client.scheduler.versions())["host"]["python"]
        # Bytecode from another release of Python could crash the scheduler.
        if python.startswith("{}.{}.".format(*sys.version_info)):
            function = sys.modules["cloudpickle"].dumps(look_up)
            found.append((await client.scheduler.run_function(function=function))["result"])

    if client.status != "closed":
        _ask(client, ask)
    elif scheduler := _own_scheduler(client):
        found.append(look_up(scheduler))
    return Worker(*found[0]) if found and found[0] else None


def _ask(client: Any, questions: Callable[[], Awaitable[None]]) -> None:
    # An asynchronous client's loop is this very thread, and cannot answer while we wait.
    if client.status == "running" and not client.asynchronous:
        with contextlib.suppress(Exception):  # a cluster in trouble fails in many ways
            client.sync(questions, callback_timeout=_DEADLINE_S)


class _Inquiry:
    """The questions about one death. `fate` holds the answers so far."""

    def __init__(self, client: Any, killed: Any) -> None:
        self.fate = Fate()
        self._client = client
        self._killed = killed
        self._worker = worker_of(killed.last_worker)

    async def run(self) -> None:
        worker, scheduler = self._worker, self._client.scheduler
        asked = (scheduler.events(topic=topic) for topic in (worker.address, *_TOPICS))
        self.fate = fate = from_events(self._killed, *await asyncio.gather(*asked))
        if fate.host and worker.nanny and fate.silent_s is None:
            if fate.closed_for is None:
                await self._read_log()
            if self.fate.over_limit:
                await self._measure_host(fate.host.workers)

    async def _read_log(self) -> None:
        """The scheduler may learn of a death before the nanny has written of it."""
        gone_at = None
        while not self.fate.over_limit:
            log = await self._to_nanny("get_logs", n=_LOG_LINES)
            told = with_log(self.fate, self._worker, (line for _, line in log))
            if told != self.fate:
                self.fate = told
                return
            if gone_at is None and not await self._on_nanny(psutil.pid_exists, self._worker.pid):
                gone_at = time.monotonic()
            elif gone_at is not None and time.monotonic() - gone_at > _LOGGED_WITHIN_S:
                # Status 0 is the one end that a nanny does not log.
                if len(log) < _LOG_LINES and any(level == "INFO" for level, _ in log):
                    self.fate = self.fate._replace(exit_status=0)
                return
            await asyncio.sleep(_PAUSE_S)

    async def _measure_host(self, workers: int) -> None:
        if _is_local(self._client):
            total, memory = sys.modules["distributed.system"].MEMORY_LIMIT, psutil.virtual_memory()
        elif self.fate.closed_for is None:
            total, memory = await asyncio.gather(
                self._on_nanny(sys.modules["distributed.system"].memory_limit),
                self._on_nanny(psutil.virtual_memory),
            )
        else:
            return
        listed = (await self._client.scheduler.identity())["workers"]
        host = host_of(self._worker.address)
        alive = [worker for address, worker in listed.items() if host_of(address) == host]
        held = sum(worker["metrics"].get("memory", 0) for worker in alive)
        self.fate = self.fate._replace(host=Host(max(workers, len(alive)), total, memory[1], held))

    async def _on_nanny(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Only functions that every installation of Dask has, which are sent by name."""
        sent = {"function": pickle.dumps(function), "args": pickle.dumps(arguments)}
        return (await self._to_nanny("run", **sent))["result"]

    async def _to_nanny(self, op: str, **arguments: object) -> Any:
        """By its own address: Dask's `nanny=True` finds a nanny through its living worker."""
        nanny = self._worker.nanny
        # A scheduler in this kernel would print an error, much later, if the nanny is gone.
        if _own_scheduler(self._client):
            return await getattr(self._client.rpc(nanny), op)(**arguments)
        return await self._client.scheduler.proxy(msg={"op": op, **arguments}, worker=nanny)


def _own_scheduler(client: Any) -> Any:
    """The one that runs in this kernel, if any does."""
    scheduler = getattr(client.cluster, "scheduler", None)
    return scheduler if hasattr(type(scheduler), "get_events") else None


def _is_local(client: Any) -> bool:
    return isinstance(client.cluster, sys.modules["distributed"].LocalCluster)


def _from_closed(client: Any, killed: Any) -> Fate:
    """After `with Client(...)`. A local cluster's scheduler and nannies were in this process."""
    worker, scheduler = worker_of(killed.last_worker), _own_scheduler(client)
    if scheduler is None:
        return Fate()
    fate = from_events(killed, *map(scheduler.get_events, (worker.address, *_TOPICS)))
    if fate.host is None or not _is_local(client):
        return fate
    logs = (getattr(h, "deque", ()) for h in logging.getLogger("distributed.nanny").handlers)
    records = sorted((r for log in logs for r in list(log)), key=lambda r: -r.created)
    total = sys.modules["distributed.system"].MEMORY_LIMIT
    fate = fate._replace(host=Host(fate.host.workers, total, psutil.virtual_memory().available))
    return with_log(fate, worker, (record.getMessage() for record in records))


def from_events(
    killed: Any, its_own: Events, kills: Events, everyone: Events, alarms: Events
) -> Fate:
    """What the scheduler's events say of that very process. With no `host`, they do not know it."""
    worker, key = worker_of(killed.last_worker), killed.task
    # An address outlives its process where the port is fixed.
    removals = _actions(its_own, "remove-worker")
    removals = [(at, e) for at, e in removals if key in e.get("processing-tasks", ())]
    if not removals:
        return Fate(answered=True)
    ended, removal = removals[-1]
    began = max((at for at, _ in _actions(its_own, "add-worker") if at <= ended), default=0.0)
    # Soon after a restart, a nanny gives the new process's pid with the old one's address.
    own = [
        kill
        for at, kill in kills
        if kill.get("pid") == worker.pid and began <= at <= ended + _SAME_DEATH_S
        if host_of(kill.get("worker") or worker.address) == host_of(worker.address)
    ]
    fate = Fate(True, bool(own), own[-1].get("rss") if own else None)
    silences = _actions(alarms, "worker-ttl-timed-out")
    silences = [(at, e) for at, e in silences if worker.address in e["workers"]]
    closings = _actions(its_own, "closing-worker")
    fate = fate._replace(
        silent_s=next((e["ttl"] for at, e in silences if began <= at <= ended), None),
        closed_for=next((str(e["reason"]) for at, e in closings if began <= at <= ended), None),
        tasks=len(removal["processing-tasks"]),
        host=Host(most_at_once(everyone, host_of(worker.address))),
    )
    if (
        fate.closed_for
        and not fate.over_limit
        and fate.silent_s is None
        and killed.allowed_failures
    ):
        return _with_death_before(fate, key, ended, kills, everyone)
    return fate


def _with_death_before(
    fate: Fate, key: object, ended: float, kills: Events, everyone: Events
) -> Fate:
    """A cluster closes a worker that has been away too often, and counts that as one more death."""
    earlier = [
        (at, removal["worker"])
        for at, removal in _actions(everyone, "remove-worker")
        if at < ended and key in removal.get("processing-tasks", ())
    ]
    for removed_at, address in earlier[-1:]:
        for at, kill in kills:
            if kill.get("worker") == address and abs(at - removed_at) < _SAME_DEATH_S:
                return fate._replace(over_limit=True, used_bytes=kill.get("rss"), instead=address)
    return fate


def with_log(fate: Fate, worker: Worker, lines: Iterable[str]) -> Fate:
    """Adds what a nanny's log, the latest line first, says of that process."""
    ended = re.compile(
        rf"Worker process {worker.pid} (?:exited with status (\d+)|was killed by signal (\d+)"
        r"|was killed by unknown signal)"
    )
    lines = list(lines)
    if any(f" (pid={worker.pid}) exceeded " in line for line in lines):
        return fate._replace(over_limit=True)
    for match in filter(None, map(ended.search, lines)):
        if match[2]:
            return fate._replace(signal=int(match[2]))
        return fate._replace(exit_status=int(match[1] or UNKNOWN_SIGNAL))
    return fate


def most_at_once(events: Events, host: str) -> int:
    """How many workers that machine runs. Just after deaths, the scheduler lists fewer."""
    joined: set[str] = set()
    most = 1
    for _, event in _actions(events, "add-worker", "remove-worker"):
        if host_of(event["worker"]) == host:
            (joined.add if event["action"] == "add-worker" else joined.discard)(event["worker"])
            most = max(most, len(joined))
    return most


def host_of(address: str) -> str:
    return address.rpartition("://")[2].rpartition(":")[0]


def _actions(events: Events, *actions: str) -> list[tuple[float, Mapping[str, Any]]]:
    return [(at, e) for at, e in events if isinstance(e, dict) and e.get("action") in actions]
