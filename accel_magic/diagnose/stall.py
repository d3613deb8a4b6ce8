"""stalled: the cell waits for something that is doing nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accel_magic.diagnose.findings import Finding, known
from accel_magic.model.diagnosis import Location
from accel_magic.model.readings import HOST
from accel_magic.model.stall import FILE_LOCKS, Paused, Usage, Wait, WaitKind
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
    "pipe": "the other end of a `Pipe`",
    "lock": "a lock",
    "file-lock": "a lock on a file",
    "build-lock": "another build of a PyTorch extension",
    "event": "an event, a condition or a barrier",
    "thread": "a thread to end",
    "process": "a process to end",
    "ranks": "its ranks to end",
    "rendezvous": "the other ranks to join",
    "collective": "the other ranks, in a collective",
}
_CALL_IT = "call the function yourself, with no pool, to see its error or where it stops"
_END_MARKER = "put one `None` on that for each reader, and have each leave its loop at `None`"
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
    "pool": ("if a worker was killed for memory, use fewer workers, or give each less at a time",),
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
        "start the consumer before this line, and have it handle each item (an end marker such as"
        " `None` too) in a `try`, with an `except` that prints the error and a `finally` that"
        " calls `task_done()`",
    ),
    "pipe": (
        "`close()` this kernel's copy of the worker's end just after `start()`: `recv` then raises"
        " `EOFError` if the worker ends without sending",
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
        "end that thread's own wait before you `join` it. If it reads a queue, " + _END_MARKER,
        "if it waits for an event or a lock, set or release that first",
    ),
    "process": (
        "`get` any results that it puts on a queue before you `join`: it cannot end until they"
        " are read",
        "end its own wait before you `join` it. If it reads a queue, " + _END_MARKER,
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
# An executor's `map` is lazy: without `list`, the error is never raised.
_WITH_EXECUTOR = {
    "starmap": "`list(pool.map(function, *zip(*items)))`",
    "apply": "`pool.submit(function, *args).result()`",
    **dict.fromkeys(
        ("get", "wait", "join"), "`pool.submit(function, *args)` and each task's `result()`"
    ),
}
_POOLS = ("pool", "futures", "joblib")
_IN_C = ("rendezvous", "collective")  # these do not return for an interrupt


def stalled(wait: Wait, waited_s: float, usage: Usage, lanes: Sequence[Lane]) -> Finding:
    cards = [lane for lane in lanes if lane.id != HOST and lane.latest.kernel_bytes]
    card = max(cards, key=lambda lane: lane.latest.kernel_bytes or 0, default=None)
    first, *others = _fixes(wait, usage)
    stop = "restart the kernel" if _needs_restart(wait, usage) else "interrupt the cell"
    if wait.kind == "pool" and usage.workers > 1:  # an interrupted one can keep its queue's lock
        stop += " (twice, if it does not stop)"
    return Finding(
        CODE,
        f"this cell is waiting for {_FOR[wait.kind]}, and nothing is working",
        cause=wait.kind,
        severity="warning",
        facts=known(
            waited_s=round(waited_s),
            child_processes=usage.workers,
            lock_file=wait.file and wait.file.path,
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


def _needs_restart(wait: Wait, usage: Usage) -> bool:
    # PyTorch does not build an extension that this process has asked for once already.
    held_here = any(holder.kind == "kernel" for holder in usage.holders or ())
    return wait.kind in (*_IN_C, "build-lock") or held_here


def _fixes(wait: Wait, usage: Usage) -> tuple[str, ...]:
    if wait.kind in FILE_LOCKS:
        return (_free_the_file(wait, usage),)
    if wait.kind == "pipe" and wait.call.startswith("send"):
        return ("start what reads the other end before this line: a pipe holds only a little",)
    if wait.kind == "pipe" and (usage.workers or wait.threads) and not usage.died:
        return "have the other end `send` an answer for every `recv` here", *_FIXES["pipe"]
    if wait.may_be_copied and not wait.threads:
        return (_share_the_queue(wait.kind),)
    if wait.kind == "process" and usage.writing is False:
        return _FIXES["process"][1:]
    if wait.kind in _POOLS and wait.threads and not usage.workers:
        return _STUCK_TASK, _CALL_IT
    if wait.kind == "pool" and not usage.workers:
        return (_CALL_IT,)
    if wait.kind == "pool":
        return tuple(_pool_fixes(wait, usage))
    return _FIXES[wait.kind]


def _share_the_queue(kind: WaitKind) -> str:
    """The only fix to give: lifting a copy's `maxsize` would end the wait with the items unread."""
    name = "JoinableQueue" if kind == "unfinished-queue" else "Queue"
    return (
        f"make it a `multiprocessing.{name}` if another process uses it: each process has its own"
        f" copy of a `queue.Queue`. If only threads use it, {_FIXES[kind][0]}"
    )


def _pool_fixes(wait: Wait, usage: Usage) -> Iterator[str]:
    signal = usage.died and usage.died.signal
    if usage.afresh and not signal:
        yield _FROM_A_FILE
    call = _WITH_EXECUTOR.get(wait.call, "`list(pool.map(function, items))`")
    yield (
        f"make the pool a `concurrent.futures.ProcessPoolExecutor`, and use {call}: that raises an"
        " error when a worker dies, where a `Pool` waits for ever"
    )
    if signal == "SIGKILL" or not usage.died:
        yield from _FIXES["pool"]
    if not signal:  # or it would end the kernel too
        yield _CALL_IT


def _free_the_file(wait: Wait, usage: Usage) -> str:
    holders = usage.holders or ()
    if wait.file and wait.file.is_marker:
        return (
            f"run `import os; os.remove({wait.file.path!r})`, and this cell again. Not if another"
            " container shares that folder, and is building there"
        )
    if any(holder.kind == "kernel" for holder in holders):
        return (
            "release this lock before you take it again: take it by `with`, or close the file that"
            " you gave to `flock`"
        )
    pids = " ".join(str(holder.pid) for holder in holders)
    if all(holder.kind == "stopped" for holder in holders):
        return f"let its holder go on with `!kill -CONT {pids}`, or end it with `!kill -9 {pids}`"
    return f"end its holder with `!kill -9 {pids}`. Deleting the file is not needed"


def _about_the_file(path: str, usage: Usage) -> Iterator[str]:
    if not usage.holders:
        yield f"No process here has {path} open: a build that was killed leaves that file behind."
    for holder in (usage.holders or ())[:_MOST_THREADS]:
        who = {"kernel": "This kernel", "child": f"Its child process {holder.pid}"}
        yield f"{who.get(holder.kind, f'Process {holder.pid}, which is suspended,')} holds {path}."


def _findings(wait: Wait, waited_s: float, usage: Usage) -> Iterator[str]:
    children = f"its {usage.workers} child process" + "es" * (usage.workers > 1)
    who = f"this kernel and {children} have" if usage.workers else "this kernel has"
    yield f"For {waited_s:.0f} s or more, {who} done no work."
    if wait.file:
        yield from _about_the_file(wait.file.path, usage)
    elif died := usage.died:
        how = died.signal or f"exit status {died.exit_status}"
        yield f"A process that worked for this cell has ended with {how}."
    for line in wait.threads[:_MOST_THREADS]:
        yield f"Another thread is waiting too, at {Location(*line)}."
    if wait.kind.endswith(("queue", "event", "pipe")) and not (wait.threads or usage.workers):
        yield "No other thread of yours could end the wait, and no child process."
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
