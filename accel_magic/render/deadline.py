"""The time that is left, as the views say it."""

from __future__ import annotations

from accel_magic.model.progress import Deadline
from accel_magic.model.units import format_whole_seconds


def time_left(deadline: Deadline, unix_time: float) -> str:
    origin = "until the Slurm job ends" if deadline.source == "slurm" else "by Accel.deadline"
    if deadline.assumed_hours:
        origin = f"assuming {deadline.source.title()}'s {deadline.assumed_hours} hours"
    seconds = deadline.unix_time - unix_time
    return f"{format_whole_seconds(seconds) if seconds >= 1 else 'none'} ({origin})"
