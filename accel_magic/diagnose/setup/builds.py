"""What is said of an installed build that does not suit the machine."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.setup import remedies
from accel_magic.model.setup import Setup


def describe(match: Match, setup: Setup) -> list[str]:
    """The build that the message is about, and the card that it was meant for."""
    lines = []
    if build := setup.installed.get(str(match.finding.facts.get("framework"))):
        kind = f"for CUDA {build.cuda_version}" if build.cuda_version else "for ROCm" * build.rocm
        kind = "CPU-only" if build.gpu_build is False else kind
        lines.append(" ".join(filter(None, ("Installed:", build.name, build.version, kind))) + ".")
    if setup.visible and match.may_be_nvidia:
        card = setup.visible[0]
        cuda = setup.driver.cuda_version
        lines.append(f"GPU: {card.name}" + (f", with a driver for CUDA {cuda}." if cuda else "."))
    return lines


def with_right_build(match: Match, setup: Setup) -> Finding:
    """The match's finding, led by the build that this driver and card can run."""
    fixes = remedies.install_gpu_build(setup, match.finding.facts.get("framework"))
    fixes = [*fixes, *remedies.fresh_start(setup)] if match.may_be_nvidia else []
    return remedies.led_by(match.finding, fixes, describe(match, setup))
