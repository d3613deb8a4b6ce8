"""Whether the kernel and its descendants do anything: CPU, disk, network, or a sleep that ends."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence

import psutil

from accel_magic.devices.file_locks import holders_of
from accel_magic.devices.procfs import names_in, read_text
from accel_magic.model.stall import LockFile, Usage

if sys.platform == "darwin":
    from accel_magic.devices import macos

# Linux's names for where a thread waits. Python 3.10 sleeps in `select`.
_RESTING_IN = ("nanosleep", "select", "fuse", "request_wait_answer", "nfs", "rpc_")
_AT_WORK = (psutil.STATUS_DISK_SLEEP, psutil.STATUS_RUNNING)
_POLLING_IN = ("poll", "accept")
_AFRESH = ("--multiprocessing-fork", "multiprocessing.forkserver")
_OPEN = (psutil.CONN_ESTABLISHED, psutil.CONN_SYN_SENT, psutil.CONN_LISTEN)

_Socket = tuple[object, object]  # its own address, and its peer's if it has one


def read_usage(
    kernel: psutil.Process,
    children: Sequence[psutil.Process],
    closely: bool,
    lock: LockFile | None = None,
) -> Usage | None:
    """None where a counter is missing, or a process just ended."""
    try:
        living = [child for child in children if _lives(child)]
        usage = Usage(
            sum(kernel.cpu_times()[:2]),
            _io_bytes(kernel, "_bytes"),
            sum(sum(child.cpu_times()[:4]) for child in living),
            sum(_io_bytes(child, "_bytes", "_chars") for child in living),
            frozenset(child.pid for child in living),
        )
        if lock:
            usage = usage._replace(holders=holders_of(lock, kernel.pid, usage.children))
        return _with_details(usage, kernel, living) if closely else usage
    except (psutil.Error, OSError, AttributeError, ValueError, RuntimeError):
        return None


def _lives(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _io_bytes(process: psutil.Process, *units: str) -> int:
    """Linux's "chars" count pipes and cached files too."""
    if sys.platform == "darwin":
        return macos.disk_bytes(process.pid)
    counters = process.io_counters()._asdict()
    return sum(count for name, count in counters.items() if name.endswith(units))


def _with_details(usage: Usage, kernel: psutil.Process, living: list[psutil.Process]) -> Usage:
    commands = [" ".join(child.cmdline()) for child in living]
    resting = {_rests(child) for child in living}
    places = [read_text(f"/proc/{child.pid}/wchan") for child in living]
    threads = set().union(*map(_places, living))
    inherited = _sockets(kernel) if living else set()  # a fork has copies of these
    sockets = set().union(*map(_sockets, living)) - inherited
    ends = {own for own, _ in sockets | inherited}
    return usage._replace(
        workers=sum("resource_tracker" not in command for command in commands),
        afresh=any(mark in command for command in commands for mark in _AFRESH),
        resting=True in resting or (None if None in resting else False),
        networked=bool(sockets),
        reaches_out=any(peer and peer not in ends for _, peer in sockets),
        polling=any(name in place for place in places for name in _POLLING_IN),
        on_lock="futex" in read_text(f"/proc/{kernel.pid}/wchan"),
        writing=any("pipe_w" in place for place in threads) if threads else None,
    )


def _places(process: psutil.Process) -> set[str]:
    tasks = f"/proc/{process.pid}/task"
    return {read_text(f"{tasks}/{task}/wchan") for task in names_in(tasks)} - {"", "0"}


def _rests(process: psutil.Process) -> bool | None:
    places = _places(process)
    if any(name in place for place in places for name in _RESTING_IN):
        return True
    # One that waits for a core is in no place. Other systems call nearly all processes running.
    if sys.platform == "linux" and process.status() in _AT_WORK:
        return True
    return False if places else None


def _sockets(process: psutil.Process) -> set[_Socket]:
    listed = getattr(process, "net_connections", None) or process.connections  # before psutil 6
    return {(found.laddr, found.raddr) for found in listed("tcp") if found.status in _OPEN}
