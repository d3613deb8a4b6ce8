"""Which copy of the library was loaded, and whether the right one is here too."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.setup import copies, remedies
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.diagnose.setup.compatibility import cudnn_serves
from accel_magic.model.diagnosis import Evidence


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding, setup = match.finding, evidence.setup
    if setup is None:
        return finding
    stem = copies.stem_of(finding.facts)
    if stem == "libcuda" and (absent := why_no_gpu(setup)):
        return remedies.led_by(finding, absent.fixes, absent.findings)  # it comes with the driver
    if stem is None or stem not in setup.libraries:
        return remedies.led_by(finding, remedies.fresh_start(setup))
    found = setup.libraries[stem]
    loaded, needed = finding.facts.get("loaded_version"), finding.facts.get("expected_version")
    chosen = copies.winner(found, loaded or needed)
    if chosen and not chosen.loaded and not cudnn_serves(chosen.version, str(loaded)):
        chosen = None  # not the one that the message is about
    right = copies.fitting(found, chosen, str(needed))
    fixes = copies.path_fix(chosen, right) or remedies.install_library(setup, stem, needed)
    fixes += remedies.fresh_start(setup)
    return remedies.led_by(finding, fixes, copies.describe(found, chosen))
