"""Set-up errors on a machine whose GPU is AMD's. The catalogue's fixes for them are NVIDIA's."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.findings import Advice, Finding, doctor
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.setup import rocm
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.diagnose.setup.checks import why_unfit
from accel_magic.model.setup import Setup

_BUILT_FOR_ANOTHER = ("cpu-only-build", "driver-too-old", "driver-library-mismatch")
_OF_THE_SETUP = (*_BUILT_FOR_ANOTHER, "no-device", "library-missing", "library-version-mismatch")
_CHECK = doctor("run `%accel doctor`, which checks the installed builds against this card")


def resolve(match: Match, setup: Setup | None) -> Finding | None:
    """None where the code's own resolver is right here too."""
    if setup is None or not rocm.in_use(setup) or setup.cards_for("CUDA"):
        return None
    finding, of_a_gpu = match.finding, match.may_be_nvidia or match.vendor == "amd"
    if of_a_gpu and finding.code == "no-device":
        absent = why_no_gpu(setup, finding.facts.get("framework"))
        if absent:
            return replace(absent, severity=finding.severity, location=finding.location)
    if of_a_gpu and finding.code == "unsupported-architecture":
        if match.may_be_nvidia:
            finding = replace(finding, findings=(), fixes=(rocm.install_build(None),))
        return _without_code(finding, setup)
    if match.may_be_nvidia and finding.code in _OF_THE_SETUP:
        return _wrong_build(finding, setup)
    return None


def _wrong_build(finding: Finding, setup: Setup) -> Finding:
    named = finding.facts.get("framework")
    suspects = (setup.installed.get(str(name)) for name in ([named] if named else setup.imported))
    build = next((build for build in suspects if build and why_unfit(setup, build)), None)
    cards = setup.driver.cards
    here = f"The GPU here is the {cards[0].name}" if cards else "The frameworks here are AMD's"
    findings = [f"{here}, so everything that uses the GPU must be built for ROCm."]
    findings += [f"{build.name} {build.version} is {why_unfit(setup, build)}."] if build else []
    fixes: tuple[Advice, ...] = (
        rocm.install_build(build and build.name),
        *rocm.override(setup),
        _CHECK,
    )
    if finding.code == "no-device" and not build:
        fixes = (*rocm.override(setup), _CHECK, fixes[0])
    if finding.code in _BUILT_FOR_ANOTHER or (finding.code == "no-device" and build):
        finding = replace(finding, title="this code was not built for an AMD GPU")
    return replace(finding, findings=tuple(findings), fixes=fixes)


def _without_code(finding: Finding, setup: Setup) -> Finding:
    """The usual cause is a processor's own GPU, which ROCm numbers along with the real card."""
    chips = " and ".join(dict.fromkeys(card.architecture or card.name for card in setup.visible))
    here = [f"The chips that ROCm sees here: {chips}."] if chips else []
    fixes = [*rocm.override(setup), *finding.fixes]
    usable = [str(index) for index, card in enumerate(setup.visible) if card.supported]
    if 0 < len(usable) < len(setup.visible) and not setup.selection:
        choose = f'`import os; os.environ["HIP_VISIBLE_DEVICES"] = "{",".join(usable)}"`'
        fixes.insert(0, f"restart the kernel, and run {choose} before importing a framework")
    return replace(finding, findings=(*finding.findings, *here), fixes=tuple(fixes))
