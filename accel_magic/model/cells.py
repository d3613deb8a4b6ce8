"""What one cell did to each device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from accel_magic.model.readings import Sample, Trace
from accel_magic.model.units import shorten

if TYPE_CHECKING:
    from accel_magic.model.children import Child
    from accel_magic.model.cluster import WorkerUse
    from accel_magic.model.diagnosis import Diagnosis
    from accel_magic.model.peak import PeakBreakdown

INSTANT_S = 0.005  # a cell this quick is not worth a wait for the watcher
# Drivers average utilization over as much as a second, so a shorter cell reads its neighbour's.
SHORTEST_JUDGED_S = 1.0
NOT_SAMPLED = "sampling had not begun"


class Span(NamedTuple):
    """The watcher's samples of one device through one cell, boiled down."""

    first: Sample | None
    last: Sample | None
    first_was_late: bool = False  # sampling began after the cell did
    peak_used_bytes: int | None = None
    peak_kernel_bytes: int | None = None
    had_children: bool = False
    utilization_pct: float | None = None
    problem: str | None = None
    trace: Trace = Trace()


class Level(NamedTuple):
    """A quantity of memory before, after and at its highest. An inexact peak is a lower bound."""

    start_bytes: int | None = None
    end_bytes: int | None = None
    peak_bytes: int | None = None
    peak_exact: bool = False

    @property
    def delta_bytes(self) -> int | None:
        if self.start_bytes is None or self.end_bytes is None:
            return None
        return self.end_bytes - self.start_bytes

    @property
    def moved_bytes(self) -> int:
        known = [b for b in (self.start_bytes, self.end_bytes, self.peak_bytes) if b is not None]
        return max(known) - min(known) if known else 0


class AllocatorUse(NamedTuple):
    framework: str
    allocated: Level
    reserved: Level


class Usage(NamedTuple):
    """One device through one cell."""

    memory: Level = Level()
    scope: Literal["kernel", "device"] = "device"
    utilization_pct: float | None = None
    allocator: AllocatorUse | None = None
    problem: str | None = None
    course: Sequence[float] = ()  # a few levels through the cell, for its sparkline
    limit_bytes: int | None = None

    @property
    def in_use(self) -> Level:
        """A framework's cache hides its frees from the driver."""
        return self.allocator.allocated if self.allocator else self.memory

    @property
    def moved_bytes(self) -> int:
        in_allocator = self.allocator.allocated.moved_bytes if self.allocator else 0
        return max(self.memory.moved_bytes, in_allocator)


class Split(NamedTuple):
    """A cell's time, by explicit timing."""

    seconds: float
    input_s: float | None  # None where no input in Python was seen
    compile_s: float | None  # None where a framework does not report it
    in_background: bool = False  # the input was fetched while steps ran
    compile_unknown: str | None = None  # a sentence on why

    @property
    def rest_s(self) -> float:
        return max(0.0, self.seconds - (self.input_s or 0) - (self.compile_s or 0))


class PeakChange(NamedTuple):
    """A device's peak in two runs of one cell."""

    device: str
    framework: str | None  # whose allocated memory the levels are, if not the device's own
    now: Level
    before: Level
    start_shift_bytes: int = 0  # how much higher it began, where that is most of the change
    failed_in: str | None = None  # the earlier run's label, if it failed


class Rerun(NamedTuple):
    """What differs from a cell's earlier run by more than noise."""

    execution_count: int | None  # the earlier run's, as are the seconds
    seconds: float | None
    peaks: tuple[PeakChange, ...]


class CellRecord(NamedTuple):
    """A finished cell, with devices under the ids that the user's code knows them by."""

    execution_count: int | None
    source: str
    seconds: float
    devices: dict[str, Usage]
    failed: bool = False
    diagnoses: "tuple[Diagnosis, ...]" = ()
    notes: tuple[str, ...] = ()
    split: Split | None = None
    peak_by: "PeakBreakdown | None" = None  # under %%accel memory
    rerun: Rerun | None = None  # only while its footer is drawn
    processes: "tuple[Child, ...]" = ()
    workers: "Sequence[WorkerUse]" = ()


def cell_label(execution_count: int | None) -> str:
    return "an unnumbered cell" if execution_count is None else f"In [{execution_count}]"


def first_line(source: str, width: int = 44) -> str:
    """The line that best identifies a cell: its first that is no comment, import or cell magic."""
    lines = [line.strip() for line in source[:5000].splitlines() if line.strip()] or [""]
    telling = (
        line for line in lines if not line.startswith(("#", "%%", "%accel", "import ", "from "))
    )
    return shorten(next(telling, lines[0]), width)
