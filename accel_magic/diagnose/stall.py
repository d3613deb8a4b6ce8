"""stalled: the cell waits for something that is doing nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accel_magic.diagnose.findings import Finding, known
from accel_magic.model.diagnosis import Location
from accel_magic.model.readings import HOST
from accel_magic.model.stall import Paused, Usage, Wait, WaitKind
from accel_magic.model.timeline import Lane, Line
from accel_magic.model.units import format_bytes

CODE = "stalled"
MOVED_ON = "This cell stood still for a while, and has moved on."
_MOST_THREADS = 3
_FOR: dict[WaitKind, str] = {
    "loader": "a batch from the `DataLoader`'s workers",
    "pool": "a `multiprocessing` pool",
    "futures": "a `concurrent.futures` task",
    "joblib": "joblib's workers",
    "empty-queue": "an item from an empty queue",
    "full-queue": "room in a full queue",
    "unfinished-queue": "a queue's items to be marked as done",
    "lock": "a lock",
    "event": "an event, a condition or a barrier",
    "thread": "a thread to end",
    "process": "a process to end",
    "ranks": "its ranks to end",
    "rendezvous": "the other ranks to join",
    "collective": "the other ranks, in a collective",
}
_CALL_IT = "call the function yourself, with no pool, to see its error or where it stops"
_SAME_CALLS = (
    "have every rank make the same collective calls in the same order: none under"
    " `if rank == 0`, and as many batches on each"
)
_TIME_OUT = (
    "pass `timeout=datetime.timedelta(seconds=60)` to `init_process_group`, to get an error in"
    " place of a wait"
)
# The first of each follows "interrupt the cell; then".
_FIXES: dict[WaitKind, tuple[str, ...]] = {
    "loader": (
        "give the `DataLoader` `num_workers=0`, and drop any `persistent_workers`,"
        " `prefetch_factor`, `multiprocessing_context` or `timeout`: it then loads in this process,"
        " where you see its error or where it stops",
        "if it runs that way, a worker probably got a copy of a lock that was held: open files,"
        " connections and locks in `__getitem__` or a `worker_init_fn`, not in `__init__`",
    ),
    "pool": (
        "use `concurrent.futures.ProcessPoolExecutor` and its `map`: it raises an error when a"
        " worker dies, where a `Pool` waits for ever",
        "if a worker was killed for memory, use fewer workers, or give each less at a time",
        _CALL_IT,
    ),
    "futures": (_CALL_IT,),
    "joblib": (
        "pass `n_jobs=1`: the work then runs in this process, where you see where it stops",
    ),
    "empty-queue": (
        "check that the producer starts before this line and does not fail; have it put an end"
        " marker such as `None` in a `finally`, and stop reading at that",
        "give `get` a `timeout`, to get an error in place of a wait",
    ),
    "full-queue": (
        "start the consumer before you fill the queue, and check that it does not fail",
        "or make the queue with no `maxsize`",
    ),
    "unfinished-queue": (
        "have a running consumer call `task_done()` for every item that it gets, in a `finally`",
    ),
    "lock": (
        "make the lock anew, and take it only by `with`, which releases it after an error too",
        "if code that holds it takes it again, make it an `RLock`; take two locks always in the"
        " same order",
    ),
    "event": (
        "check that what should signal it starts before this line, and signals it in a `finally`",
    ),
    "thread": (
        "end that thread's own wait before you `join` it: put an end marker on its queue, set its"
        " event, or release its lock",
    ),
    "process": (
        "`get` any results that it puts on a queue before you `join`: it cannot end until they"
        " are read",
        "if it reads from a queue, put an end marker on that first",
        "call its function yourself, with no process, to see where it stops",
    ),
    "ranks": (
        "check that `world_size` is the number of processes that you start",
        _SAME_CALLS,
        _TIME_OUT,
    ),
    "rendezvous": (
        "start as many processes as `world_size` says, each with its own `rank` and the same"
        " address; for this kernel alone, pass `rank=0, world_size=1`",
        _TIME_OUT,
    ),
    "collective": (_SAME_CALLS, _TIME_OUT),
}
_FROM_A_FILE = (
    "move the pool's function, if a cell defines it, to a `.py` file, as `%%writefile` does, and"
    " import it from there: workers that start afresh cannot see a cell, and die"
)
_STUCK_TASK = (
    "end the task's own wait: tasks must not wait for others of the same pool, nor for a lock"
    " that this cell holds"
)
_POOLS = ("pool", "futures", "joblib")
_IN_C = ("rendezvous", "collective")  # these do not return for an interrupt


def stalled(wait: Wait, waited_s: float, usage: Usage, lanes: Sequence[Lane]) -> Finding:
    cards = [lane for lane in lanes if lane.id != HOST and lane.latest.kernel_bytes]
    card = max(cards, key=lambda lane: lane.latest.kernel_bytes or 0, default=None)
    first, *others = _fixes(wait, usage)
    stop = "restart the kernel" if wait.kind in _IN_C else "interrupt the cell"
    return Finding(
        CODE,
        f"this cell is waiting for {_FOR[wait.kind]}, and nothing is working",
        cause=wait.kind,
        severity="warning",
        facts=known(
            waited_s=round(waited_s),
            child_processes=usage.workers,
            device=card and card.id,
            held_bytes=card and card.latest.kernel_bytes,
        ),
        location=Location(*wait.line, caller=wait.caller),
        findings=(*_findings(wait, waited_s, usage), *_held(lanes)),
        fixes=(f"{stop}; then {first}", *others),
    )


def all_paused(paused: Paused, line: Line | None) -> Finding:
    findings = ["Dask gives a worker no new task while it is over 80% of its memory limit."]
    if paused.own_bytes and paused.limit_bytes:
        which = "It" if paused.workers == 1 else f"One of the {paused.workers}"
        held, limit = format_bytes(paused.own_bytes), format_bytes(paused.limit_bytes)
        findings.append(f"{which} holds {held} of {limit}, and is doing no work.")
    return Finding(
        CODE,
        "this cell is waiting for Dask, which has paused every worker for want of memory",
        cause="paused-workers",
        severity="warning",
        facts=known(
            workers=paused.workers, used_bytes=paused.own_bytes, limit_bytes=paused.limit_bytes
        ),
        location=Location(*line) if line else None,
        findings=tuple(findings),
        fixes=(
            "interrupt the cell; then start the cluster anew with twice the `memory_limit`"
            " (`--memory-limit` for `dask worker`), and fewer workers if RAM is short",
            "have tasks leave less behind: Dask can move their results to disk, but not their"
            " globals or caches. The client's `restart()` frees all that",
        ),
    )


def _fixes(wait: Wait, usage: Usage) -> tuple[str, ...]:
    if wait.kind in _POOLS and wait.threads and not usage.workers:
        return _STUCK_TASK, _CALL_IT
    if wait.kind == "pool" and not usage.workers:
        return (_CALL_IT,)
    if wait.kind == "pool" and usage.afresh:
        return _FROM_A_FILE, *_FIXES["pool"]
    return _FIXES[wait.kind]


def _findings(wait: Wait, waited_s: float, usage: Usage) -> Iterator[str]:
    children = f"its {usage.workers} child process" + "es" * (usage.workers > 1)
    who = f"this kernel and {children} have" if usage.workers else "this kernel has"
    yield f"For {waited_s:.0f} s or more, {who} done no work."
    for line in wait.threads[:_MOST_THREADS]:
        yield f"Another thread is waiting too, at {Location(*line)}."
    if wait.kind.endswith(("queue", "event")) and not (wait.threads or usage.workers):
        yield "No other thread of yours is running, and no child process."
    if usage.resting is None:
        yield "On this system, a child process that only sleeps looks the same."


def _held(lanes: Sequence[Lane]) -> Iterator[str]:
    held = []
    for lane in lanes:
        own, used = lane.latest.kernel_bytes, lane.latest.used_bytes
        at = f"at {lane.latest.utilization_pct or 0:.0f}%"
        if own:
            place = "of RAM" if lane.id == HOST else f"on {lane.id} {at}"
            held.append(f"{format_bytes(own)} {place}")
        elif own is None and used and lane.id != HOST:
            yield f"{lane.id} is {at}, with {format_bytes(used)} in use."
    if held:
        yield f"Meanwhile it holds {', and '.join(held)}."
