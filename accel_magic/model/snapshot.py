"""A running cell at one moment. It holds numbers and strings, so any thread may read it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accel_magic.model.copies import InChildren
from accel_magic.model.disks import Survey
from accel_magic.model.holders import Holders, Layout
from accel_magic.model.machine import Machine
from accel_magic.model.progress import Bar, Deadline, Loss, Run
from accel_magic.model.readings import Allocator
from accel_magic.model.speed import Compiled, Feeder, StackSample
from accel_magic.model.stall import Paused, Wait
from accel_magic.model.timeline import Lane, Line


class Count(NamedTuple):
    """The holders, and how many seconds into the cell they were counted."""

    seconds: float
    holders: Holders


class RamPressure(NamedTuple):
    """RAM as it stood when it came near its limit."""

    used_bytes: int
    limit_bytes: int
    own_bytes: int
    guarded: bool = False
    after_failure: bool = False  # a recent cell that moved much memory failed
    machine: Machine | None = None


class InputTime(NamedTuple):
    """What `%%accel` has timed so far."""

    seconds: float | None = None  # None where no input in Python was seen
    in_background: bool = False
    feeder: Feeder | None = None


class Snapshot(NamedTuple):
    seconds: float  # since the cell began
    ended: bool = False
    source: str = ""
    cpu_s: float = 0.0  # the process's
    # Each device since the last snapshot that had any, which is about once a second.
    lanes: Sequence[Lane] = ()
    allocators: Sequence[Allocator] = ()
    counted: Count | None = None  # the latest
    pressure: RamPressure | None = None
    stack_sample: StackSample | None = None
    compiled: Sequence[Compiled] = ()
    fallbacks: Mapping[str, int] = {}
    crowding: float = 0.0  # the machine's runnable threads for each core
    input_time: InputTime | None = None  # under %%accel
    line: Line | None = None  # that is running
    arrays: Mapping[str, Layout] = {}  # those that the cell names, as they were when it began
    wait: Wait | None = None
    paused: Paused | None = None  # the cluster that it waits for, if that does no work
    failed: bool = False  # it ended in an error or an interrupt
    filling: Survey | None = None  # a disk that it is using up
    bars: Sequence[Bar] = ()  # shown since the last snapshot
    losses: Sequence[Loss] = ()  # likewise
    run: Run | None = None
    deadline: Deadline | None = None
    unix_time: float = 0.0
    in_children: Mapping[str, InChildren] = {}  # by device, where one is over half full
    kernel_rise_bytes: int = 0  # of its own RAM since the cell began, without its children's
