"""Why the GPU is not seen: it is absent, it is hidden, or the build cannot use one."""

from __future__ import annotations

import re
from dataclasses import replace

from accel_magic.diagnose.findings import Finding, doctor
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.rules.cpu_only_build.common import CHECK, TORCH_INSTALL, TORCH_INSTEAD
from accel_magic.diagnose.setup import builds
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.model.diagnosis import Evidence

_CPU_TORCH = re.compile(
    r"\b(?i:(?:py)?torch)(?:[ ._]{1,3}(?i:version)_{0,2})?[-=: ]{1,30}v?(\d[\w.]{2,30}\+cpu)\b"
)
_WITH_A_CARD = (
    doctor("run `%accel doctor`, which checks the installed builds against this card"),
    "restart the kernel: CUDA looks for cards only once, and `CUDA_VISIBLE_DEVICES` may"
    " have been different then",
)


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding, setup = match.finding, evidence.setup
    if not match.may_be_nvidia:
        return finding
    if setup and (absent := why_no_gpu(setup, finding.facts.get("framework"))):
        return replace(absent, severity=finding.severity, location=finding.location)
    if version := _cpu_build_of_torch(match, evidence):
        build = Finding(
            "cpu-only-build",
            f"PyTorch {version} is a CPU-only build, so it can see no GPU",
            severity=finding.severity,
            facts={"framework": "torch"},
            location=finding.location,
            fixes=(TORCH_INSTALL, TORCH_INSTEAD, CHECK),
        )
        return builds.with_right_build(Match(build), setup) if setup else build
    if not (setup and setup.visible):
        return finding
    usable = f"The driver does show a usable {setup.visible[0].name}."
    return replace(finding, findings=(*finding.findings, usable), fixes=_WITH_A_CARD)


def _cpu_build_of_torch(match: Match, evidence: Evidence) -> str | None:
    """Its version, where the message may only repeat what PyTorch said."""
    failure, setup = evidence.failure, evidence.setup
    if match.certain or match.finding.facts.get("framework", "torch") != "torch":
        return None
    if named := "+cpu" in failure.text and _CPU_TORCH.search(failure.text):
        return named[1]
    # A script may run in another environment, and another framework may be the one that asked.
    if setup and failure.origin == "exception" and setup.imported == ("torch",):
        build = setup.installed.get("torch")
        return build.version if build and build.gpu_build is False else None
    return None
