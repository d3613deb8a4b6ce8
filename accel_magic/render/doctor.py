"""The doctor's closing word."""

from __future__ import annotations

from collections.abc import Sequence

from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.readings import counted
from accel_magic.model.setup import Setup


def verdict(setup: Setup, diagnoses: Sequence[Diagnosis]) -> str:
    checked = counted(setup.visible)
    if hidden := len(setup.driver.cards) - len(setup.visible):
        checked.append(f"{hidden} hidden from {setup.driver.runtime}")
    if chips := setup.tpu_chips:
        checked.append("1 TPU chip" if chips == 1 else f"{chips} TPU chips")
    checked += counted(setup.cards_for("MPS"))
    unanswered = setup.driver.state == "unknown"
    checked = checked or [f"{setup.driver.problem}" if unanswered else "no usable GPU or TPU here"]
    checked += [f"driver {setup.driver.version}"] if setup.visible and setup.driver.version else []
    checked += [f"{build.name} {build.version}".strip() for build in setup.installed.values()]
    count = f"{len(diagnoses)} problem{'s' * (len(diagnoses) > 1)} found"
    clear = "No problem found, but the GPU is unknown" if unanswered else "All clear"
    return f"{count if diagnoses else clear}. Checked: {', '.join(checked)}."
