"""Checks the set-up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from accel_magic.diagnose.engine import resolve
from accel_magic.diagnose.findings import Finding, word
from accel_magic.diagnose.setup.checks import check
from accel_magic.model.diagnosis import Diagnosis, Evidence, Failure
from accel_magic.model.setup import ProbeResult, Setup
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.setup import gather
from accel_magic.probes import torch_build

_DRIVER_TIMEOUT_S = 10.0


def examine(monitor: Monitor, progress: Callable[[str], None]) -> tuple[Setup, list[Diagnosis]]:
    setup = gather(monitor.status(_DRIVER_TIMEOUT_S), ["libcudnn"])
    torch = setup.installed.get("torch")
    if not (torch and torch.cuda_version and setup.visible):
        return setup, list(map(word, check(setup)))
    progress(f"Checking PyTorch in a separate process (at most {torch_build.TIMEOUT_S} s)...")
    probed = torch_build.probe()
    torch = torch._replace(architectures=probed.architectures, cudnn_version=probed.cudnn_built)
    setup = setup._replace(installed={**setup.installed, "torch": torch}, torch_probe=probed)
    return setup, list(map(word, [*_failed_import(probed, setup), *check(setup)]))


def _failed_import(probed: ProbeResult, setup: Setup) -> list[Finding]:
    if probed.failure is None:
        return []
    finding = f"A separate process that only imports PyTorch {probed.failure}."
    for known in resolve([Evidence(Failure(probed.stderr, origin="output"), setup=setup)])[:1]:
        return [replace(known, severity="error", findings=(finding, *known.findings))]
    return [
        Finding(
            "process-died",
            "PyTorch could not be checked" if probed.inconclusive else "PyTorch fails to import",
            severity="warning" if probed.inconclusive else "error",
            findings=(finding,),
            fixes=('run `python -c "import torch"` in a terminal, to see what it prints',),
        )
    ]
