"""model-placement: a model that is split, offloaded, quantized or empty is used as any other."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.findings import Finding, FixKind, has
from accel_magic.diagnose.rule import Match, Rule
from accel_magic.diagnose.rules.model_placement.signs import (
    ASSIGN,
    LEAVE,
    MAKE_IT_FIT,
    SIGNS,
    UPGRADE,
)
from accel_magic.model.diagnosis import Evidence


def _resolve(match: Match, evidence: Evidence) -> Finding:
    finding, failure = match.finding, evidence.failure
    if finding.cause == "meta" and finding.severity == "error":
        return _why_empty(finding, evidence)
    calls = (call.function for call in failure.calls)
    while_loading = "dispatch_model" in calls or " in dispatch_model" in failure.text
    if while_loading and has(finding.fixes, FixKind.MOVE):
        why = "Accelerate moved it while loading, which these versions of the libraries refuse."
        return replace(finding, findings=(why,), fixes=(UPGRADE,))
    return finding


def _applies(match: Match, evidence: Evidence) -> bool:
    """Between the CPU and `meta`, `device-mismatch` says more if it can name the variables."""
    return match.certain or not evidence.failure.placements


def _why_empty(finding: Finding, evidence: Evidence) -> Finding:
    """A model on the failing line shows why its tensors have no values."""
    for name, device, kind, _ in evidence.failure.placements:
        if kind == "sharded" and "meta" in device:
            return replace(
                finding,
                cause="offloaded",
                findings=(f"`device_map` has offloaded part of `{name}`.",),
                fixes=(f"load `{name}` without `device_map`, if it fits", MAKE_IT_FIT),
            )
        if kind == "model" and device == "meta":
            return replace(
                finding,
                findings=(f"`{name}` is on `meta`.",),
                fixes=(
                    f"if you have its checkpoint, {ASSIGN}",
                    "otherwise make it again, outside `init_empty_weights()` and not on `meta`",
                ),
            )
    return finding


RULE = Rule(
    page=Finding(
        code="model-placement",
        title="a model that is split, offloaded, quantized or empty was used as an ordinary one",
        findings=(
            "`device_map` places a model layer by layer: on the GPUs, then in RAM, then on disk."
            " A layer that is left off the GPUs shows as being on the `meta` device, which has"
            " shapes and no values, and is fetched each time that it runs.",
            "Such a model, like a quantized one, gets its devices and its dtype when it is loaded."
            " To change them, load it again.",
        ),
        fixes=(LEAVE, MAKE_IT_FIT),
    ),
    signs=SIGNS,
    near_misses=(
        "If you see `Cannot copy out of meta tensor`, turn off offloading.",
        "tensor(..., device='meta', size=(2, 2))",
        "ValueError: Metadata inference failed. Please provide `meta=`",
        "ValueError: `shuffle` is not supported for 8-bit images",
        "The model is already on multiple devices. Skipping the move.",
        "You are attempting to use Flash Attention 2.0 with a model not initialized on GPU.",
        "load_tensors: offloaded 33/33 layers to GPU",
    ),
    resolve=_resolve,
    applies=_applies,
)
