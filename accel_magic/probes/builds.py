"""The frameworks that the doctor asks about their build, each in a separate process."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from accel_magic.model.setup import ProbeResult, Setup
from accel_magic.probes import torch_build


class BuildProbe(NamedTuple):
    title: str
    module: str
    timeout_s: float
    is_needed: Callable[[Setup], bool]
    run: Callable[[], ProbeResult]
    record: Callable[[Setup, ProbeResult], Setup]


BUILD_PROBES = (
    BuildProbe(
        "PyTorch",
        "torch",
        torch_build.TIMEOUT_S,
        torch_build.is_needed,
        torch_build.probe,
        torch_build.record,
    ),
)
