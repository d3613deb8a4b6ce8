"""Which operating system this is."""

from __future__ import annotations

import os
import sys

from accel_magic.model.machine import System

_SYSTEMS: dict[str, System] = {"win32": "windows", "darwin": "macos"}


def system() -> System | None:
    if sys.platform == "linux":
        return "wsl" if "microsoft" in os.uname().release.lower() else "linux"
    return _SYSTEMS.get(sys.platform)


def job_end_time() -> int | None:
    """When Slurm means to end the job that we are in, as Unix time."""
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    return int(end) if end.isdecimal() and len(end) < 12 else None
