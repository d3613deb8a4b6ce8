"""A kernel that is near its end, or past it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accel_magic.model.children import Child
from accel_magic.model.holders import Holder, Layout
from accel_magic.model.machine import Machine
from accel_magic.model.timeline import Line, Timeline


class Death(NamedTuple):
    """What a black box says."""

    unix_time: float
    witnessed: bool  # False if the watcher went down too, and left only its last record
    signal: str | None = None  # such as "SIGKILL"
    exit_status: int | None = None
    oom_killed: bool = False
    execution_count: int | None = None
    source: str | None = None  # None if no cell was running
    seconds: float = 0.0
    line: Line | None = None
    line_is_sampled: bool = False
    used_bytes: int | None = None
    total_bytes: int | None = None
    holders: Sequence[Holder] = ()
    stderr: str = ""
    timeline: Timeline | None = None
    caller: Line | None = None  # the cell's own line, where `line` is a helper's
    arrays: Mapping[str, Layout] = {}  # those that the cell names, as they were when it began
    machine: Machine | None = None  # in its last moments
    job_end_time: int | None = None  # Slurm's
    children: Sequence[Child] = ()  # with their RAM, as they were last seen
