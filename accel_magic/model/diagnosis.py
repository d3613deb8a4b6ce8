"""What the rules are given, and what they give back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from accel_magic.model.disks import Survey
from accel_magic.model.holders import Growth, Holders
from accel_magic.model.readings import DeviceStatus
from accel_magic.model.setup import Setup, System
from accel_magic.model.timeline import Line, Timeline
from accel_magic.model.units import format_bytes

if TYPE_CHECKING:
    from accel_magic.model.changes import Change
    from accel_magic.model.checked import Checked
    from accel_magic.model.children import Child
    from accel_magic.model.ranks import RankEnd
    from accel_magic.model.workload import Workload
Ending = Literal["finished", "failed", "interrupted"]


class Location(NamedTuple):
    """The user's own line nearest to an error."""

    place: str  # "In [7]", or a file's path
    line_number: int
    source: str
    function: str | None = None
    integers: Mapping[str, int | tuple[int, ...]] = {}  # names on the line
    caller: Line | None = None  # the cell's own line, where this one is a helper's
    trail: tuple[Line, ...] = ()  # all of the user's lines that were running, the outermost first

    def __str__(self) -> str:
        inside = f", in {self.function}()" if self.function else ""
        where = f"line {self.line_number}{inside}" if self.line_number else "the cell with"
        return f"{self.place}, {where}"


class Call(NamedTuple):
    """A library's function that was running."""

    module: str
    function: str


class Placement(NamedTuple):
    """Where one of the user's variables lives."""

    name: str
    device: str
    kind: Literal["tensor", "parameter", "model", "sharded"] = "tensor"  # a model, on several
    depth: int = 0  # frames above the failing one


@dataclass(frozen=True)
class Failure:
    """The text of one exception or log. It holds no frame, so it keeps no tensor alive."""

    text: str
    location: Location | None = None
    calls: tuple[Call, ...] = ()  # the libraries' own, the outermost first
    wrapped_in: str | None = None
    gradients_off: bool = False
    origin: Literal["exception", "output", "text"] = "text"
    placements: tuple[Placement, ...] = ()  # tensors and models in the failing frames
    may_be_data: bool = False  # output of a cell in which no other program ran
    framework: str | None = None  # the package that raised it
    files: tuple[str, ...] = ()  # of its traceback
    system: System | None = None  # as its paths show; the engine fills it in
    ending: Ending | None = None  # of the cell that printed it
    seconds: float | None = None  # for which that cell ran
    remote: str = ""  # the worker's traceback that a pool attached to it
    ranks: "tuple[RankEnd, ...]" = ()  # as the launcher that raised it knows them
    in_child: bool = False  # it is another process's; the engine fills it in


class Handover(NamedTuple):
    """What a loader or a pool had given to its worker processes."""

    to_loader: bool
    afresh: bool  # they start by spawn or forkserver
    from_cells: tuple[str, ...] = ()  # the classes and functions that they then cannot find
    to_ranks: bool = False


class Share(NamedTuple):
    """One row of a table of who holds memory. `source` is user text, shown as it is."""

    bytes: int
    label: str
    source: str | None = None
    failed: bool = False


@dataclass(frozen=True)
class Evidence:
    """A failure, and whatever the live kernel adds to it. Only `failure` is always there."""

    failure: Failure
    devices: dict[str, DeviceStatus] = field(default_factory=dict)
    kept: dict[str, tuple[Share, ...]] = field(default_factory=dict)  # earlier cells, by device
    imported: tuple[str, ...] = ()
    added_bytes: dict[str, int | None] = field(default_factory=dict)  # by the failed cell itself
    setup: Setup | None = None
    host_peak_bytes: int | None = None
    oom_killed: bool = False  # Linux counted such a kill during the cell
    holders: Holders | None = None
    names_used: frozenset[str] = frozenset()  # the variables that the cell may be using
    growth: Growth | None = None
    workload: "Workload | None" = None  # read from the failed frames
    checked: "tuple[Checked, ...]" = ()  # the labels and ids behind a device-side assert
    handover: Handover | None = None
    disks: Survey | None = None
    checkpoint_limit: int | None = None  # the Trainer's, where a cell sets one
    frees_first: bool = False  # the failed cell itself ran `%accel free`
    children: "tuple[Child, ...]" = ()  # the failed cell's
    cells: Sequence[str] = ()  # every source so far, by number, if the last is the failed one
    lines: Mapping[tuple[str, int], Line] = field(default_factory=dict)  # that its text names
    files: Mapping[str, str] = field(default_factory=dict)  # the source around those, by path

    @property
    def system(self) -> System | None:
        """Where it failed: the live kernel's, or else what the text shows."""
        return (self.setup and self.setup.system) or self.failure.system


@dataclass(frozen=True)
class Diagnosis:
    """An explanation of one trouble.

    Public: `code`, `cause`, `severity`, `title`, `facts`, `evidence` and `fixes`.
    """

    code: str
    title: str
    cause: str | None = None
    severity: Literal["error", "warning"] = "error"
    facts: dict[str, object] = field(default_factory=dict)
    fixes: tuple[str, ...] = ()
    location: Location | None = None
    findings: tuple[str, ...] = ()
    breakdown: tuple[Share, ...] = ()
    held: tuple[Share, ...] = ()
    kept: tuple[Share, ...] = ()
    processes: tuple[Share, ...] = ()
    notes: tuple[str, ...] = ()
    seen_in: str | None = field(default=None, compare=False)  # the cell that had it in full
    one_line: bool = False
    quotes: tuple[str, ...] = ()  # the user's own code within the fixes
    changes: "tuple[Change | None, ...]" = field(default=(), compare=False)  # one for each fix
    release: tuple[str, ...] | None = None  # for a retry's `%accel free`; None if it needs none
    commands: tuple[str, ...] = field(default=(), compare=False)  # that take it further
    chart: Timeline | None = field(default=None, compare=False)  # of a worker, up to its death

    @property
    def lines(self) -> list[Location]:
        """The cell's own line, and then a helper's."""
        caller = self.location and self.location.caller
        return [*([Location(*caller)] if caller else []), *filter(None, [self.location])]

    @property
    def holders(self) -> list[tuple[str, tuple[Share, ...]]]:
        tables = [
            ("Other processes on it:", self.processes),
            ("Largest holders:", self.held),
            ("Earlier cells that kept the most:", self.kept),
        ]
        return [(heading, shares) for heading, shares in tables if shares]

    @property
    def evidence(self) -> tuple[str, ...]:
        return (
            *(f"{line}: {line.source}" for line in self.lines),
            *self.findings,
            *(f"{format_bytes(s.bytes, decimals=2)} {s.label}" for s in self.breakdown),
            *(f"{format_bytes(s.bytes)} in {s.label}" for s in self.held),
            *(f"{s.label} kept {format_bytes(s.bytes)}: {s.source}" for s in self.kept),
            *(
                f"{s.label} holds {format_bytes(s.bytes)}" + (f": {s.source}" if s.source else "")
                for s in self.processes
            ),
            *self.notes,
        )
