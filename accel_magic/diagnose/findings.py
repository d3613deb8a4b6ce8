"""What has been decided about a trouble, before it is worded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from accel_magic.model.diagnosis import Diagnosis, Location, Share
from accel_magic.model.setup import System

if TYPE_CHECKING:
    from accel_magic.model.changes import Change

_MOST_FIXES = 3


class FixKind(Enum):
    OTHER = auto()  # nothing needs to tell it from the rest
    # Ways to need less memory. The catalogue's give way to those worked out from the program.
    SMALLER_BATCH = auto()
    SMALLER_REQUEST = auto()
    SMALLER_MODEL = auto()
    NARROWER_DTYPE = auto()
    NO_GRAD = auto()
    RELEASE = auto()  # `del`
    FREE = auto()  # `%accel free`
    FEWER_WORKERS = auto()
    MORE_RAM = auto()  # a larger page file
    # The set-up.
    INSTALL = auto()  # or a change of the library path
    REINSTALL = auto()  # of whichever package failed
    NEWER_BUILD = auto()
    OLDER_BUILD = auto()
    DOCTOR = auto()
    FIND_THE_LINE = auto()  # of a crash
    WORKERS_STACK = auto()  # the same, in a worker of the kernel's own pool or loader
    ONE_PROCESS = auto()  # in place of those workers
    # Where things are.
    MOVE = auto()  # a stray tensor or model
    MAP_LOCATION = auto()
    OTHER_CARD = auto()
    # Precision.
    CAST = auto()
    AUTOCAST = auto()


class Needs(NamedTuple):
    """What must be true of the machine for a fix to be of use."""

    systems: tuple[System, ...] | None = None  # None: any
    condition: str = ""  # put before the fix where the system is unknown
    instead: Mapping[System, str] = {}  # what other systems are told
    own_machine: bool = False  # which Colab's and Kaggle's are not
    hosted: str | None = None  # what those two are told in its place
    sets: tuple[str, str] | None = None  # a variable, and the value that it must not have yet
    removes: str | None = None  # a variable that must be set
    unset: tuple[str, ...] = ()  # variables that must not be
    afresh: bool = False  # it is for workers that do not start by fork
    imported: str | None = None  # the framework that it is about
    package: str | None = None  # to be installed first, if it is not
    not_beside: str | None = None  # a package that rules it out
    capability: tuple[int, int] | None = None  # it needs a GPU, and of NVIDIA's at least this one


class Fix(NamedTuple):
    kind: FixKind
    text: str
    quotes: str | None = None  # the user's own code in `text`, which a report leaves out
    change: Change | None = None
    needs: Needs | None = None


Advice = Fix | str  # a plain string is of the kind OTHER


@dataclass(frozen=True)
class Finding:
    """A `Diagnosis` whose fixes still have their kinds, best first and as many as apply."""

    code: str
    title: str
    cause: str | None = None
    severity: Literal["error", "warning"] = "error"
    facts: dict[str, object] = field(default_factory=dict)
    fixes: tuple[Advice, ...] = ()
    location: Location | None = None
    findings: tuple[str, ...] = ()
    breakdown: tuple[Share, ...] = ()
    held: tuple[Share, ...] = ()
    kept: tuple[Share, ...] = ()
    processes: tuple[Share, ...] = ()
    notes: tuple[str, ...] = ()
    release: tuple[str, ...] | None = None

    def size(self, name: str) -> int | None:
        """The fact `<name>_bytes`."""
        size = self.facts.get(f"{name}_bytes")
        return size if isinstance(size, int) else None


def install(text: str) -> Fix:
    return Fix(FixKind.INSTALL, text)


def doctor(text: str) -> Fix:
    return Fix(FixKind.DOCTOR, text)


def as_fix(advice: Advice) -> Fix:
    return Fix(FixKind.OTHER, advice) if isinstance(advice, str) else advice


def has(fixes: Iterable[Advice], *kinds: FixKind) -> bool:
    return any(as_fix(fix).kind in kinds for fix in fixes)


def without(fixes: Iterable[Advice], *kinds: FixKind) -> tuple[Advice, ...]:
    return tuple(fix for fix in fixes if as_fix(fix).kind not in kinds)


def word(finding: Finding) -> Diagnosis:
    """The last step. Nothing is decided after it."""
    fixes = list({fix.text: fix for fix in map(as_fix, finding.fixes)}.values())[:_MOST_FIXES]
    worded: dict[str, Any] = {
        "fixes": tuple(fix.text for fix in fixes),
        "quotes": tuple(fix.quotes for fix in fixes if fix.quotes),
        "changes": tuple(fix.change for fix in fixes),
    }
    return Diagnosis(**vars(finding) | worded)


def known(**facts: object) -> dict[str, object]:
    return {name: value for name, value in facts.items() if value is not None}
