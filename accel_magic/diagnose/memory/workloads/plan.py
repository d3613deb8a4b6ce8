"""What a workload's advice consists of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.diagnose.findings import Fix


class Plan(NamedTuple):
    title: str | None  # it names what did not fit, and not the last request
    fixes: Sequence[Fix]
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()
    overrules: bool = False  # it goes before even the message's own specific advice
    cures_growth: bool = False
