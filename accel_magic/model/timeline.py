"""Devices over time. Times are `time.monotonic()`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from accel_magic.model.cells import CellRecord
from accel_magic.model.progress import Deadline
from accel_magic.model.readings import Sample, Trace

if TYPE_CHECKING:
    from accel_magic.model.cluster import WorkerLanes


class Lane(NamedTuple):
    """One device's row in a chart."""

    id: str
    name: str
    trace: Trace
    latest: Sample


class Line(NamedTuple):
    """A line of the user's own code."""

    place: str  # "In [7]", or a file's path
    line_number: int
    source: str
    function: str | None = None


class Band(NamedTuple):
    """The stretch of time in which one cell ran."""

    execution_count: int | None
    start: float
    end: float
    failed: bool = False
    diagnosed: bool = False


class Timeline(NamedTuple):
    start: float
    end: float
    end_unix_time: float
    lanes: Sequence[Lane]
    bands: Sequence[Band]
    workers: "Sequence[WorkerLanes]" = ()  # the fullest first, and then the rest summed


class Activity(NamedTuple):
    """One frame of the live view."""

    timeline: Timeline
    running: CellRecord | None
    recent: Sequence[CellRecord]
    watcher_cpu_s: float = 0.0  # what it cost the watcher to make
    line: Line | None = None  # that is running
    seconds_to_go: float | None = None  # for the running cell, at its pace
    deadline: Deadline | None = None
