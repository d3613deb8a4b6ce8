"""Whether a GPU build would help here, and which."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.setup import builds
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.model.diagnosis import Evidence


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding, setup = match.finding, evidence.setup
    if setup is None:
        return finding
    absent = why_no_gpu(setup, finding.facts.get("framework")) if match.may_be_nvidia else None
    if absent is None or absent.cause != "no-gpu":
        return builds.with_right_build(match, setup)
    driver = setup.driver
    no_use = (
        f"No {driver.title} GPU was found here, so a {driver.runtime} build alone would not help."
    )
    findings = (*finding.findings, *builds.describe(match, setup), no_use)
    return replace(finding, findings=findings, fixes=absent.fixes)
