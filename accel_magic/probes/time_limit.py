"""When the platform will stop this kernel."""

from __future__ import annotations

import functools
import os
import time

from accel_magic.devices.procfs import read_text, stat_fields
from accel_magic.devices.system import job_end_time
from accel_magic.model.progress import Deadline
from accel_magic.probes.machine import platform

_HOURS, _KAGGLE_TPU_HOURS = 12, 9
_START_TIME = 19  # among `stat_fields`


def platform_deadline() -> Deadline | None:
    """None where there is none, or it has passed and so was not the real one."""
    end, hosted = job_end_time(), platform()
    if end:
        found = Deadline(end, "slurm")
    elif hosted != "other" and (started := _session_start()):
        on_tpu = hosted == "kaggle" and "TPU_ACCELERATOR_TYPE" in os.environ
        hours = _KAGGLE_TPU_HOURS if on_tpu else _HOURS
        found = Deadline(started + 3600 * hours, hosted, hours)
    else:
        return None
    return found if found.unix_time > time.time() else None


@functools.cache
def _session_start() -> float | None:
    """That of the container's first process, which outlasts a kernel's restart."""
    fields, uptime = stat_fields(1) or stat_fields(os.getpid()), read_text("/proc/uptime").split()
    if not (fields and uptime):
        return None
    return time.time() - float(uptime[0]) + int(fields[_START_TIME]) / os.sysconf("SC_CLK_TCK")
