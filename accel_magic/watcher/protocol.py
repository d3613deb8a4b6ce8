"""Messages between a kernel and its watcher.

Times are `time.monotonic()`, which both processes share.
"""

from collections.abc import Mapping
from typing import NamedTuple

from accel_magic.devices.resident import OwnMemory
from accel_magic.model.cells import Span
from accel_magic.model.children import Child
from accel_magic.model.disks import Place, Survey
from accel_magic.model.machine import Machine
from accel_magic.model.readings import Driver, Sample, Trace
from accel_magic.model.stall import LockFile


class WatcherConfig(NamedTuple):
    """The first message. The numbers are descriptors that the watcher has inherited."""

    folder: str | None = None  # the black box
    log: int | None = None  # the kernel's original stderr; on Windows, a handle
    relay_pipe: int | None = None
    guard_pipe: int | None = None  # for GuardEvents, which a signal handler reads; not on Windows
    in_kernel: bool = False


class Begin(NamedTuple):
    cell: int
    at: float
    execution_count: int | None
    source: str  # its beginning
    arrays: Mapping[str, tuple[object, ...]] = {}  # the layouts of those that it names


class CellState(NamedTuple):
    """Where the running cell is and what it holds, in the black box's own format."""

    cell: int | None
    line: tuple[str, int, str, str | None] | None
    holders: list[dict[str, object]] | None  # None: as before
    ids: Mapping[str, str]  # the cards' numbers, by UUID
    caller: tuple[str, int, str, str | None] | None = None
    arrays: Mapping[str, tuple[object, ...]] = {}  # the layouts of its function's parameters


class SetGuard(NamedTuple):
    size_bytes: int | None = None  # of this kernel's own memory
    fraction: float | None = None  # of the limit


class DropGuard(NamedTuple):
    pass


class GuardEvent(NamedTuple):
    """Why the guard's signal was sent."""

    cell: int
    used_bytes: int
    limit_bytes: int
    bytes_per_s: float
    room_bytes: int  # left below the guard's bound, if only the rate of growth set it off
    resident_bytes: int = 0
    pids: tuple[int, ...] = ()  # children that it stops
    workers: int = 0  # of earlier cells' pools, which it stops if they go on growing
    servers: int = 0  # that grew for this cell, and that it leaves alone
    scripts: bool = False  # it also ends the shells or scripts that ran `pids`
    mapped_bytes: int = 0  # the kernel's files, which are resident and do not count

    @property
    def in_children(self) -> bool:
        return bool(self.pids or self.workers or self.servers)


class HoldersWanted(NamedTuple):
    """Memory has moved enough for its holders to be counted again."""

    cell: int


class Pressure(NamedTuple):
    cell: int
    used_bytes: int
    limit_bytes: int
    own_bytes: int
    machine: Machine


class WatchDisks(NamedTuple):
    """For the rest of that cell."""

    cell: int
    began: float
    places: tuple[Place, ...]


class Filling(NamedTuple):
    cell: int
    survey: Survey


class ReadDisks(NamedTuple):
    """Answered with a `Survey`, which after a failed write has a closer look at its disk."""

    places: tuple[Place, ...]
    timeout_s: float
    targets: tuple[str, ...] | None = None  # where that write may have gone; None without one


class Counted(NamedTuple):
    """The kernel's memory at a cell's two ends, where it cannot read that itself."""

    cell: int
    before: OwnMemory
    after: OwnMemory


class End(NamedTuple):
    cell: int
    at: float


class SetHostLimit(NamedTuple):
    limit_bytes: int | None


class Settle(NamedTuple):
    """Answered once the ended cells' spans have been sent."""

    timeout_s: float


class Describe(NamedTuple):
    """Answered with a DeviceStatus for every device."""

    timeout_s: float


class Replay(NamedTuple):
    """Answered with `Replayed`. It covers the last `seconds`, and at most the whole run."""

    seconds: float | None
    columns: int
    aligned: bool  # to whole columns, so that a scrolling chart is steady


class DeviceReplay(NamedTuple):
    trace: Trace
    latest: Sample
    running: Span | None


class Replayed(NamedTuple):
    start: float
    end: float
    devices: dict[str, DeviceReplay]
    cpu_s: float


class CheckGuard(NamedTuple):
    """Answered with `GuardHealth`, once every earlier setting is in force."""


class AwaitStopped(NamedTuple):
    """Answered once the children that set the guard off have ended, or no longer grow."""

    timeout_s: float


class GuardHealth(NamedTuple):
    problem: str | None


class ReadUsage(NamedTuple):
    """Answered with a `Usage`, or False where that is unknown."""

    closely: bool
    lock: LockFile | None = None


class ListChildren(NamedTuple):
    """Answered with a `Child` for each living descendant, as of the last samples."""


Question = (
    ListChildren | AwaitStopped | Settle | ReadDisks | Describe | Replay | CheckGuard | ReadUsage
)


class Ask(NamedTuple):
    number: int
    question: Question


class Answer(NamedTuple):
    number: int
    value: object


class Measured(NamedTuple):
    device: str
    spans: dict[int, Span]  # by cell


class Worked(NamedTuple):
    """Comes before the host's span of that cell, and only if it had children. Cards are by UUID."""

    cell: int
    children: tuple[Child, ...]


ToWatcher = (
    WatchDisks | WatcherConfig | Begin | CellState | End | SetHostLimit | SetGuard | DropGuard | Ask
)
ToKernel = (
    Worked | Filling | Answer | Measured | Driver | HoldersWanted | Pressure | Counted | GuardEvent
)
