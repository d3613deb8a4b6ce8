"""Says what the doctor's quick checks find, in place of the advice to run them."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.findings import Finding, FixKind, as_fix, doctor, has, without
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.diagnose.setup.checks import check
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.setup import Setup

_THE_REST = doctor("run `%accel doctor` for all its checks, and the versions that it found")
_NOTHING = "Set-up check: the driver and the installed builds show no fault."
# These come from a device that is in use, which a build without its code never is.
_ON_A_DEVICE = ("hardware-fault", "library-init-failed", "unsupported-architecture")
# The other faults leave a program on the CPU, or raise an error of their own.
_CAN_CRASH = ("library-version-mismatch", "library-missing", "unsupported-architecture")


def with_quick_checks(finding: Finding, evidence: Evidence) -> Finding:
    """They read only the set-up that is gathered already, so they import and start nothing."""
    setup = evidence.setup
    if setup is None or not has(finding.fixes, FixKind.DOCTOR):
        return finding
    if setup.torch_probe or setup.driver.state == "unknown":  # the doctor ran them, or cannot yet
        return finding
    leads = as_fix(finding.fixes[0]).kind is FixKind.DOCTOR
    others = without(finding.fixes, FixKind.DOCTOR)
    fault = _fault(finding, setup, in_kernel=evidence.failure.origin == "exception")
    if fault is None and leads and not setup.tpu_chips:
        fault = why_no_gpu(setup, finding.facts.get("framework"))
    if fault is None:
        if not (leads and setup.visible):
            return finding
        return replace(finding, findings=(*finding.findings, _NOTHING), fixes=(*others, _THE_REST))
    if _subject(fault) == _subject(finding):
        return finding
    place = 0 if leads else 1
    return replace(
        finding,
        findings=(*finding.findings, f"Set-up check: {fault.title}."),
        fixes=(*others[:place], *fault.fixes[:2], *others[place:], _THE_REST),
    )


def _fault(finding: Finding, setup: Setup, *, in_kernel: bool) -> Finding | None:
    """The first error that can bear on this one. Another framework's cannot."""
    named = finding.facts.get("framework")
    frameworks = (named,) if named else setup.imported if in_kernel else tuple(setup.installed)
    errors = (f for f in check(setup) if f.severity == "error" and _can_cause(f, finding))
    return next((e for e in errors if e.facts.get("framework") in (None, *frameworks)), None)


def _can_cause(fault: Finding, finding: Finding) -> bool:
    if finding.code == "process-died":
        return fault.code in _CAN_CRASH
    return fault.code != "cpu-only-build" or finding.code not in _ON_A_DEVICE


def _subject(finding: Finding) -> tuple[object, ...]:
    return finding.code, finding.cause, finding.facts.get("framework")
