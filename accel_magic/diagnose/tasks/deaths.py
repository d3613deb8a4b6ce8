"""`KilledWorker`, with the reason that the cluster gave."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose import exit_codes
from accel_magic.diagnose.findings import Advice, Finding, known
from accel_magic.diagnose.tasks.room import (
    KEEP_APART,
    chunk_room,
    forget,
    more_room,
    smaller_pieces,
)
from accel_magic.model.tasks import UNKNOWN_SIGNAL, Fate, Job, Task, Worker
from accel_magic.model.units import format_bytes, format_seconds

# Linux's numbers, since the worker's system need not be the kernel's. macOS has another SIGBUS.
_SIGNALS = {1: "SIGHUP", 2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE"}
_SIGNALS |= {9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_CRASHES = exit_codes.CRASH_SIGNALS | {"SIGILL": "met an instruction that its CPU does not have"}
_JOINING = ("finalize", "repartitiontofewer")  # the tasks with which `compute` makes one result
# ipykernel replaces `faulthandler.enable` with a function that cannot be sent to a worker.
PRINT_CRASHES = 'lambda: __import__("faulthandler").enable()'
_WHO_KILLED = (
    "ask the worker's machine why: `dmesg | grep -i oom` shows a kill for want of RAM, and under"
    " Slurm `sacct -j JOBID -o State,MaxRSS,ReqMem` shows a job's limits"
)


def explain_death(
    task: Task, worker: Worker, fate: Fate, job: Job, *, oom_killed: bool = False
) -> Finding:
    """`oom_killed` is whether the kernel's own machine counted such a kill during the cell."""
    name = fate.signal and _SIGNALS.get(fate.signal, f"signal {fate.signal}")
    if fate.over_limit:
        finding = _over_limit(task, worker, fate, job)
    elif name == "SIGKILL" and oom_killed and job.is_local:
        finding = _machine_full(task, worker, job)
    else:
        finding = _died(task, worker, fate, job, name or None)
    facts = known(task=task.name, worker=worker.name, address=worker.address, pid=worker.pid)
    return replace(
        finding,
        facts=facts | finding.facts,
        findings=(_account(task, worker, fate), *finding.findings),
    )


def label(worker: Worker) -> str:
    """A worker that was given no name has its address for one."""
    named = worker.name not in (None, worker.address)
    return f"worker `{worker.name}` at {worker.address}" if named else f"worker {worker.address}"


def _account(task: Task, worker: Worker, fate: Fate) -> str:
    who = f"{label(worker)} (pid {worker.pid})"
    if task.deaths > 1:
        told = (
            f"{task.deaths} workers died while they had the task `{task.name}`; the last was {who}."
        )
    else:
        told = f"The task `{task.name}` was on {who} when that died."
    if (at_once := _at_once(worker, fate)) > 1:
        told += f" It was running up to {at_once} tasks at once, and any of them may be the cause."
    return told


def _at_once(worker: Worker, fate: Fate) -> int:
    return min(worker.threads or 1, fate.tasks or 1)


def _over_limit(task: Task, worker: Worker, fate: Fate, job: Job) -> Finding:
    limit, collection = format_bytes(worker.limit_bytes), job.collection
    reached = f"at {format_bytes(fate.used_bytes)}" if fate.used_bytes else "near that limit"
    stopped = "Its nanny stopped it"
    if fate.instead:
        stopped = f"Dask had closed that one. The one before, {fate.instead}, was stopped"
    findings = [f"{stopped} {reached}. How much more it needed is not known."]
    fixes: list[Advice] = [*more_room(worker, job, fate.host, _at_once(worker, fate))]
    if collection and task.name.startswith(_JOINING):
        size = f", {format_bytes(collection.result_bytes)}," if collection.result_bytes else ""
        findings.append(f"That task holds the whole result{size} and all of its pieces.")
        fixes = [KEEP_APART, *fixes]
    elif collection:
        room, chunk = chunk_room(worker), collection.chunk_bytes
        too_large = bool(chunk and room and chunk > room)
        if too_large:
            findings.append(f"A chunk takes {format_bytes(chunk)}, and a task needs several.")
        # A cluster that has closed workers may have none left to run it again.
        fixes.insert(
            0 if too_large and not fate.instead else len(fixes), smaller_pieces(collection, room)
        )
    else:
        fixes.append(_less_in_each(task))
    return Finding(
        "host-oom",
        f"a Dask worker reached its memory limit of {limit}, and was stopped",
        facts=known(limit_bytes=worker.limit_bytes, used_bytes=fate.used_bytes),
        findings=tuple(findings),
        fixes=tuple(fixes),
    )


def _less_in_each(task: Task) -> str:
    return f"give each call of `{task.name}` a smaller part of the data, in more tasks"


def _machine_full(task: Task, worker: Worker, job: Job) -> Finding:
    less = smaller_pieces(job.collection) if job.collection else _less_in_each(task)
    return Finding(
        "host-oom",
        "a Dask worker was killed because this machine's RAM ran out",
        facts={"signal": "SIGKILL"},
        findings=("It ended by SIGKILL, and Linux counted an OOM kill while the cell ran.",),
        fixes=(less, "start the cluster again with a lower `n_workers` and `threads_per_worker=1`"),
    )


def _died(task: Task, worker: Worker, fate: Fate, job: Job, name: str | None) -> Finding:
    status = fate.exit_status
    crash = _CRASHES.get(name or "") or exit_codes.CRASHES.get(status or 0)
    fixes: tuple[Advice, ...]
    if fate.silent_s is not None:
        title = f"a Dask worker did not answer for {format_seconds(fate.silent_s)}"
        found = "The scheduler gave it up. A long call that holds Python's GIL has this effect."
        fixes = (
            'if the task is only slow, run `dask.config.set({"distributed.scheduler.worker-ttl":'
            " None})` before the scheduler starts",
        )
    elif fate.closed_for:
        title = "a Dask worker was told to close while it had a task"
        found = f"It did not crash. Dask gives the reason as `{fate.closed_for}`."
        fixes = (_read_its_output(job),)
    elif crash:
        title = f"a Dask worker {crash}"
        found = f"It ended with {name or f'status {exit_codes.format_status(status or 0)}'}."
        fixes = (_show_the_line(task, job),)
    elif name == "SIGKILL":
        title = "a Dask worker was killed from outside, by SIGKILL"
        found = (
            "Its nanny did not stop it for its memory limit. The system's OOM killer, a batch"
            " system and `kill -9` all end a process this way, and Dask cannot tell which it was."
        )
        fixes = (_WHO_KILLED,)
    elif name:
        title = f"a Dask worker was stopped by {name}"
        found = "Its nanny did not stop it for its memory limit, and does not know who did."
        fixes = ("look for a `kill` in the task, or for a time limit on the worker's job",)
    elif status is not None and status != UNKNOWN_SIGNAL:
        title = f"a Dask worker exited with status {exit_codes.format_status(status)}"
        found = "It was not killed: code in it ended the process, as `sys.exit()` does."
        where = f"`{task.name}` ({task.defined_in})" if task.defined_in else "the task"
        fixes = (
            f"in {where} and what it calls, use `return` or `raise` in place of `sys.exit()`,"
            " `exit()` or `os._exit()`",
            _read_its_output(job),
        )
    else:
        title = "a Dask worker died, and the cluster does not say why"
        found, fixes = _unknown(task, worker, fate, job)
    facts = known(signal=name, exit_status=status)
    return Finding("process-died", title, facts=facts, findings=(found,), fixes=fixes)


def _unknown(task: Task, worker: Worker, fate: Fate, job: Job) -> tuple[str, tuple[Advice, ...]]:
    if worker.nanny is None:
        return (
            "It had no nanny, which is what records how a worker ends.",
            (
                _read_its_output(job),
                "start the workers without `--no-nanny`: the next death then has its reason",
            ),
        )
    if not fate.answered:
        why = "The scheduler could not be asked, or did not answer in time."
    else:
        why = "Its nanny did not answer in time, or has no record of how it ended."
    return why, (_read_its_output(job), *([_show_the_line(task, job)] if fate.answered else []))


def _where_it_prints(job: Job) -> str:
    if job.is_local:
        return "under the cell, or in Jupyter's log"
    return "in the worker's terminal, or in its job's log"


def _read_its_output(job: Job) -> str:
    return f"read what the worker printed last, {_where_it_prints(job)}"


def _show_the_line(task: Task, job: Job) -> str:
    if task.prints_crashes:
        return (
            f'find "Fatal Python error" {_where_it_prints(job)}: the lines below it show the call'
            f" in `{task.name}` that crashed"
        )
    if task.defined_in:
        how = (
            f"make `import faulthandler; faulthandler.enable()` the first line of `{task.name}`"
            f" ({task.defined_in})"
        )
    else:
        first = f"{forget(job)}; " * job.by_futures
        how = f"run `{first}{job.client_name or 'client'}.run({PRINT_CRASHES})`"
    return f"{how}, and run it again: the line that crashes is then printed {_where_it_prints(job)}"
