"""Fits an explanation to a failure that was another process's."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.children.copies import IN_THE_CHILD, copies_of, crowd
from accel_magic.diagnose.findings import Finding, FixKind, as_fix, without
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.readings import HOST
from accel_magic.model.units import format_bytes


def with_workers(finding: Finding, evidence: Evidence, device: str) -> Finding:
    """For a want of memory on that device: whether fewer workers would have had room."""
    status = evidence.devices.get(device)
    if not (evidence.failure.in_child and status and status.total_bytes):
        return finding
    copies = copies_of(evidence.children, device, evidence.cells)
    others = max(0, (status.used_bytes or 0) - (copies.living_bytes if copies else 0))
    crowded = crowd(copies, status.total_bytes - others, finding.size("requested") or 0)
    findings = [crowded.finding] if crowded else []
    if device == HOST and (status.kernel_bytes or 0) > status.total_bytes / 2 and not copies:
        findings.append(f"This kernel holds {format_bytes(status.kernel_bytes)} beside it.")
    # Where the children were seen, the general word on their number has been settled.
    fixes = without(finding.fixes, FixKind.FEWER_WORKERS) if evidence.children else finding.fixes
    return replace(
        finding,
        facts=finding.facts | (crowded.facts if crowded else {}),
        findings=(*finding.findings, *findings),
        fixes=(*crowded.fixes, *fixes) if crowded else fixes,
    )


def outside_the_kernel(finding: Finding) -> Finding:
    """Nothing that the kernel frees would help, and a retry can only change the kernel's call."""
    fixes = [
        fix if fix.kind is FixKind.FEWER_WORKERS else fix._replace(change=None)
        for fix in map(as_fix, without(finding.fixes, FixKind.RELEASE, FixKind.FREE))
    ]
    lost_all = bool(finding.fixes) and not fixes
    return replace(finding, fixes=(IN_THE_CHILD,) if lost_all else tuple(fixes), release=None)
