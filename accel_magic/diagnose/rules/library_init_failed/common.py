"""Wording that the libraries share."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import doctor
from accel_magic.diagnose.rule import Rank, Sign

ROOM = (
    "run `%accel status`: if the GPU is nearly full, use a smaller batch or stop what else uses it"
)
DOCTOR = doctor(
    "run `%accel doctor` to check that the CUDA libraries fit the framework and the card"
)
ON_CPU = "restart the kernel and run one batch on the CPU, to rule out a bad label, index or shape"
_USUALLY = (
    "The message gives no reason. Usually the GPU had too little free memory for the library, or"
    " its version does not fit the framework."
)
# These report an attempt after which the library tried another way.
_RETRIED = r"Plan failed with|[Ff]alling back to|trying fallback algorithms|Will attempt to recover"

# A line about memory, a failed assertion or a version in the same log is the cause of any of these.
failed = partial(Sign, rank=Rank.WEAK, finding=_USUALLY, unless=_RETRIED)
running = partial(
    failed,
    title="a GPU maths library failed in the middle of an operation",
    finding=(
        "The message gives no reason. It often follows an index out of range in an earlier"
        " operation, a nearly full GPU, or a library that does not fit the card."
    ),
    fixes=(ON_CPU, ROOM, DOCTOR),
)
