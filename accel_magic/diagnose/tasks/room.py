"""Ways to give a Dask task more room, in the words of the user's own program."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.model.tasks import Collection, Host, Job, Worker
from accel_magic.model.units import GIB, MIB, format_bytes, parse_size

_USABLE = 0.8  # of a machine's room: the rest is for the kernel, the scheduler and the system
_WORTHWHILE = 1.5  # times the limit that a worker had
_CHUNKS_AT_ONCE = 10  # that a thread should have room for
_FINER = 8
_LEAST_CHUNK_BYTES = MIB
_SHORT_SOURCE = 40
_DEFAULT_BLOCK_BYTES = 64 * MIB

KEEP_APART = (
    "`.compute()` joins a whole result in one worker: make it small first, as with `.sum()` or"
    " `.mean()`, or write it to disk in its place (`.to_parquet(...)`, `.to_zarr(...)`)"
)


def more_room(worker: Worker, job: Job, host: Host | None, at_once: int) -> list[Fix]:
    """A larger limit where the machine has room, else fewer workers; and one task at a time.

    Dask works out whichever of the three settings is not given from the others, so that changing
    one alone can shrink the limit. Hence each fix sets them all.
    """
    limit, threads = worker.limit_bytes, 1 if at_once > 1 else worker.threads
    if limit is None or host is None:
        return []
    room = _room(host)
    counts = dict.fromkeys((host.workers, max(1, host.workers // 2), 1))
    larger = [(n, size) for n in counts if (size := _rounded(room // n)) >= _WORTHWHILE * limit]
    fixes = []
    for count, size in larger[:1]:
        why = (
            f"the machine has room for {format_bytes(size)} a worker"
            if count == host.workers
            else f"{count} in place of {host.workers} workers can have {format_bytes(size)}"
            + " each" * (count > 1)
        )
        fixes.append(_restart_with(job, host, count, threads, size, why))
    if at_once > 1 and not larger:
        why = "one task at a time has the whole limit"
        fixes.append(_restart_with(job, host, host.workers, 1, limit, why))
    return fixes


def _room(host: Host) -> int:
    if host.total_bytes is None or host.free_bytes is None:
        return 0
    return int(_USABLE * min(host.total_bytes, host.free_bytes + host.held_bytes))


def _rounded(size: int) -> int:
    step = GIB if size >= 4 * GIB else 100 * MIB
    return size // step * step


def _restart_with(
    job: Job, host: Host, workers: int, threads: int | None, limit: int, why: str
) -> Fix:
    size = f"{limit // GIB}GiB" if limit % GIB == 0 else f"{math.ceil(limit / MIB)}MiB"
    if job.is_local:
        call = job.started_by
        settings = f'n_workers={workers}, threads_per_worker={threads}, memory_limit="{size}"'
        where = (
            f"`{call.function}(...)` ({call.place})" if call else "the call that starts the cluster"
        )
        stop = f"run `{job.client_name}.shutdown()`" if job.client_name else "restart the kernel"
        text = f"{stop}, " * job.is_open + f"set `{settings}` in {where}, and run again from there"
    elif job.on_command_line:
        which = "the workers" if workers == host.workers else f"only {workers} on that machine"
        flags = f"--nthreads {threads} --memory-limit {size}"
        text = f"start {which} anew, giving `dask worker` the flags `{flags}`"
    else:  # each kind of cluster has names of its own for these
        which = "" if workers == host.workers else f", {workers} to a machine"
        text = f"start the cluster anew with {size} and {threads} thread(s) for each worker{which}"
    return Fix(FixKind.MORE_RAM, f"{text}{'' if job.is_local else then_again(job)}: {why}")


def one_at_a_time(worker: Worker, job: Job, why: str) -> Fix:
    return _restart_with(job, Host(job.workers), job.workers, 1, worker.limit_bytes or 0, why)


def then_again(job: Job) -> str:
    """The end of a fix that leaves the task as it is."""
    return f", then run `{forget(job)}` and the cell" if job.by_futures else ", and run it again"


def forget(job: Job) -> str:
    """Without it, the same call gets the failure that Dask has kept."""
    return f"{job.client_name or 'client'}.restart()"


def chunk_room(worker: Worker) -> int | None:
    """The largest chunk that leaves a worker at ease."""
    return worker.limit_bytes and worker.limit_bytes // (_CHUNKS_AT_ONCE * (worker.threads or 1))


def smaller_pieces(collection: Collection, room: int | None = None) -> Fix:
    """They must be made smaller where they are made: to split one later is to load it whole."""
    chunk, call = collection.chunk_bytes, collection.split_by
    finer = max(_FINER, 2 ** math.ceil(math.log2(chunk / room))) if chunk and room else _FINER
    pieces = "chunks" if collection.kind == "array" else "partitions"
    later = collection.resplit_by
    if later and collection.whole_axis:
        size = max(room or _DEFAULT_BLOCK_BYTES, MIB) // MIB
        text = (
            f"in `{later.function}(...)` ({later.place}), keep `-1` only for an axis that must be"
            f' whole, give each other axis `"auto"`, and add `block_size_limit="{size}MiB"`'
        )
        return Fix(FixKind.SMALLER_REQUEST, text)
    if later == call:
        later = None
    if later or call is None or (change := _finer(call.keywords, finer, chunk)) is None:
        how = "`chunks=`" if collection.kind == "array" else "more files, or `blocksize=`"
        text = f"make the {pieces} {finer} times smaller where they are first made ({how})"
        text += f", and in `{later.function}(...)` ({later.place})" if later else ""
        return Fix(FixKind.SMALLER_REQUEST, text)
    text = (
        f"use smaller {pieces}: set `{change}` in `{call.function}(...)` ({call.place}), and run"
        " again from there"
    )
    return Fix(FixKind.SMALLER_REQUEST, text, quotes=change)


def _finer(keywords: Mapping[str, str], finer: int, chunk: int | None) -> str | None:
    if count := keywords.get("npartitions"):
        if count.isdigit():
            return f"npartitions={int(count) * finer}"
        return f"npartitions={finer} * ({count})" if len(count) < _SHORT_SOURCE else None
    if chunks := keywords.get("chunks"):
        # Along the first axis alone, so that a function which needs whole rows still gets them.
        rows = re.match(r"\((\d+)(,.*)", chunks)
        if rows and int(rows[1]) >= finer:
            return f"chunks=({int(rows[1]) // finer}{rows[2]}"
        if chunk is None or chunk // finer < _LEAST_CHUNK_BYTES:
            return None
        return f'chunks="{chunk // finer // MIB}MiB"'
    try:
        block = parse_size(keywords.get("blocksize", "None").strip('"'))
    except ValueError:  # none, or not written out
        block = _DEFAULT_BLOCK_BYTES
    return f'blocksize="{block // finer // MIB}MiB"' if block // finer >= MIB else None
