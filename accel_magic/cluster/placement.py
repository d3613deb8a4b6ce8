"""Starts a worker's sampler: in this process, or outside it where this is a notebook's kernel."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

import psutil
from distributed import SpecCluster

from accel_magic.cluster.outside import OutsideSampler
from accel_magic.cluster.sampler import Sampler, Subject
from accel_magic.devices.vendors import VENDORS


def start(
    nanny: Any, pid: int, limit_bytes: int | None, pace_s: float, post: Callable[[object], None]
) -> Sampler | OutsideSampler:
    subject = Subject(pid, limit_bytes, pace_s, _selectors(nanny, pid))
    # A LocalCluster's nannies live in the user's own program, where no driver may be called.
    in_users_program = SpecCluster._instances or "accel_magic.shell" in sys.modules
    return OutsideSampler(subject, post) if in_users_program else Sampler(subject, post)


def _selectors(nanny: Any, pid: int) -> dict[str, str]:
    """A worker starts with its nanny's environment as it was then, and adds the nanny's `env`."""
    environment = dict(os.environ)
    if nanny is not None:
        with contextlib.suppress(psutil.Error, OSError):
            environment = psutil.Process(pid).environ() or environment
        environment |= nanny.env
    names = (name for vendor in VENDORS for name in vendor.selectors)
    return {name: str(environment[name]) for name in names if name in environment}
