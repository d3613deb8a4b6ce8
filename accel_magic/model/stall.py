"""What a cell waits for, and whether anything is working meanwhile."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from accel_magic.model.children import Child
from accel_magic.model.timeline import Line

WaitKind = Literal[
    "loader",
    "pool",  # multiprocessing's
    "futures",
    "joblib",
    "empty-queue",
    "full-queue",
    "unfinished-queue",
    "pipe",
    "lock",
    "file-lock",
    "build-lock",  # the marker of an extension that is being compiled
    "event",
    "thread",
    "process",
    "ranks",  # the processes that torch.multiprocessing started
    "rendezvous",
    "collective",
]
FILE_LOCKS = ("file-lock", "build-lock")


class LockFile(NamedTuple):
    path: str
    is_marker: bool = False  # it locks by existing, so it can outlast the process that made it


class LockHolder(NamedTuple):
    """A process that holds a lock file. A stopped one may be anybody's."""

    pid: int
    kind: Literal["kernel", "child", "stopped", "other"]


class Wait(NamedTuple):
    """A cell's wait, which no other thread of the kernel's is about to end."""

    kind: WaitKind
    line: Line
    caller: Line | None = None  # the cell's own, where `line` is a helper's
    guessed: bool = False  # from the line's text, as a lock that is written in C has no frame
    threads: tuple[Line, ...] = ()  # where the user's other threads are waiting too
    call: str = ""  # the library's function that the user called, such as "starmap"
    file: LockFile | None = None
    may_be_copied: bool = False  # a `queue.Queue`, in a kernel that has started a process


class Paused(NamedTuple):
    """A cluster whose workers Dask has all paused, with the figures of the first."""

    workers: int
    own_bytes: int | None
    limit_bytes: int | None


class Usage(NamedTuple):
    """The running totals of the kernel's processes. Only a close reading has the rest."""

    own_cpu_s: float
    own_io_bytes: int
    children_cpu_s: float = 0.0
    children_io_bytes: int = 0
    children: frozenset[int] = frozenset()
    workers: int = 0  # the children, without multiprocessing's own helpers
    afresh: bool = False  # one of them was started by spawn or forkserver
    resting: bool | None = False  # one sleeps, or waits for a disk; None where that is not shown
    networked: bool = False  # one listens, or has a connection
    reaches_out: bool = False  # and to a process that is not the kernel's
    polling: bool = False  # one waits as a server does, perhaps on a socket of the kernel's
    on_lock: bool = False  # the kernel's main thread is known to wait for one
    writing: bool | None = None  # a child waits for room in a pipe
    holders: Sequence[LockHolder] | None = None  # of the lock file that was asked about
    died: Child | None = None  # the first of the cell's workers that failed
