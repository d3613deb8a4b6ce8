"""Errors that only repeat an earlier one, which left the CUDA context unusable."""

from __future__ import annotations

import re
from collections.abc import Iterable

from accel_magic.model.diagnosis import Diagnosis, Failure

_FROM_CUDA = re.compile(
    r"(?:CUDA|HIP|cuDNN|cuFFT|cusolver|NCCL) error|(?:cuda|hip) runtime error|CUDA_ERROR_|cudaError"
    r"|CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_|device-side assert triggered|illegal memory access"
)


def follow_on_error(failures: Iterable[Failure], first: Diagnosis, cell: str) -> Diagnosis | None:
    if not any(f.origin == "exception" and _FROM_CUDA.search(f.text) for f in failures):
        return None
    return Diagnosis(
        first.code,
        f"CUDA has been unusable since {cell}; restart the kernel",
        cause=first.cause,
        facts={"restart_needed": True},
        fixes=first.fixes,
        seen_in=cell,
        one_line=True,
    )
