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
from accel_magic.probes.builds import BUILD_PROBES, BuildProbe

_DRIVER_TIMEOUT_S = 10.0


def examine(monitor: Monitor, progress: Callable[[str], None]) -> tuple[Setup, list[Diagnosis]]:
    setup = gather(monitor.status(_DRIVER_TIMEOUT_S), ["libcudnn"])
    failed_imports: list[Finding] = []
    for probe in BUILD_PROBES:
        if probe.is_needed(setup):
            limit = f"at most {probe.timeout_s} s"
            progress(f"Checking {probe.title} in a separate process ({limit})...")
            probed = probe.run()
            setup = probe.record(setup, probed)
            failed_imports += _failed_import(probe, probed, setup)
    return setup, list(map(word, [*failed_imports, *check(setup)]))


def _failed_import(probe: BuildProbe, probed: ProbeResult, setup: Setup) -> list[Finding]:
    if probed.failure is None:
        return []
    finding = f"A separate process that only imports {probe.title} {probed.failure}."
    for known in resolve([Evidence(Failure(probed.stderr, origin="output"), setup=setup)])[:1]:
        return [replace(known, severity="error", findings=(finding, *known.findings))]
    return [
        Finding(
            "process-died",
            f"{probe.title} {'could not be checked' if probed.inconclusive else 'fails to import'}",
            severity="warning" if probed.inconclusive else "error",
            findings=(finding,),
            fixes=(
                f'run `python -c "import {probe.module}"` in a terminal, to see what it prints',
            ),
        )
    ]
