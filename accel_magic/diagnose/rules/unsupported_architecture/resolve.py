"""Whether the card is too old or too new for the build, and the build that has code for it."""

from __future__ import annotations

import re
from dataclasses import replace

from accel_magic.diagnose.findings import Advice, Finding, FixKind, has, without
from accel_magic.diagnose.needs import NOT_A_MAC, needing
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.setup import builds, remedies
from accel_magic.diagnose.text import cleaned
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.setup import Setup

Capability = tuple[int, int]
_TURING, _BLACKWELL = (7, 5), (10, 0)  # new builds drop what is below one; old ones lack the other
_OLDEST_IN_CU126 = (5, 0)
_CARD = re.compile(
    r"(?:with CUDA capability sm_|which is of (?:cuda|compute) capability (?:\(CC\) )?"
    r"|your GPU has capability \()(\d{1,2})(?:\.|, )?(\d)(?!\d)"
)
_BUILT_FOR = re.compile(r"install supports CUDA capabilities((?: sm_\d{2,3}[af]?){1,30})")
_A_T4 = "or switch to a newer GPU: a T4 will do"
_TORCH_FOR_OLD_CARDS = needing(
    remedies.pip_install(
        "--force-reinstall torch --index-url https://download.pytorch.org/whl/cu126"
    ),
    systems=NOT_A_MAC,
)


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding, setup = match.finding, evidence.setup
    is_torch = finding.facts.get("framework") == "torch"
    if match.may_be_nvidia:
        finding = _for_the_cards_age(finding, evidence, is_torch)
    if setup is None:
        return finding
    fixes: list[Advice] = []
    if match.may_be_nvidia:
        if (_oldest_card(setup) or _TURING) < _TURING:
            fixes += remedies.choose_accelerator(setup, "a T4 GPU")
        fixes += remedies.install_gpu_build(setup, "torch") if is_torch else []
    return remedies.led_by(finding, fixes, builds.describe(match, setup))


def _for_the_cards_age(finding: Finding, evidence: Evidence, is_torch: bool) -> Finding:
    """Without the advice for a card of the other kind."""
    text = " ".join(cleaned(evidence.failure.text)[1].split())
    named, listed = _CARD.search(text), _BUILT_FOR.search(text)
    card = (int(named[1]), int(named[2])) if named else _oldest_card(evidence.setup)
    if card is None:
        return finding
    built_for = [divmod(int(n), 10) for n in re.findall(r"\d+", listed[1] if listed else "")]
    if card > max(built_for) if built_for else card >= _BLACKWELL:
        return replace(finding, fixes=without(finding.fixes, FixKind.OLDER_BUILD))
    if card >= min(built_for, default=_TURING):
        return finding
    fixes = without(finding.fixes, FixKind.NEWER_BUILD)
    if is_torch and has(fixes, FixKind.OLDER_BUILD) and card >= _OLDEST_IN_CU126:
        fixes = (_TORCH_FOR_OLD_CARDS, _A_T4, *without(fixes, FixKind.OLDER_BUILD))
    # A sign that offers only a newer build knows that this one is older than the card.
    only_newer = not without(fixes, FixKind.DOCTOR)
    return finding if only_newer else replace(finding, fixes=fixes)


def _oldest_card(setup: Setup | None) -> Capability | None:
    cards = setup.visible if setup else ()
    return min((card.capability for card in cards if card.capability), default=None)
