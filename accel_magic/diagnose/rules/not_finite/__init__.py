"""not-finite: NaN or infinity in a loss, in gradients or in probabilities."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.findings import Finding, FixKind, without
from accel_magic.diagnose.rule import Match, Rule
from accel_magic.diagnose.rules.not_finite.signs import CHECK_DATA, LOWER_RATE, SIGNS, WIDER
from accel_magic.model.diagnosis import Evidence


def _resolve(match: Match, evidence: Evidence) -> Finding:
    model = evidence.workload and evidence.workload.model
    if model and model.dtypes and "float16" not in model.dtypes:
        return replace(match.finding, fixes=tuple(without(match.finding.fixes, FixKind.CAST)))
    return match.finding


RULE = Rule(
    page=Finding(
        code="not-finite",
        title="a result is NaN or infinite",
        findings=(
            "NaN comes from 0 / 0, from the logarithm or root of a negative number, from infinity"
            " minus infinity, or from NaN in the data. float16 overflows to infinity above 65,504,"
            " which bfloat16 and float32 do not.",
            "NaN spreads to all that is computed from it. After one optimizer step it is in the"
            " weights, and the model has to be made or loaded again.",
        ),
        fixes=(CHECK_DATA, LOWER_RATE, WIDER),
    ),
    signs=SIGNS,
    resolve=_resolve,
    near_misses=(
        "ValueError: Input X contains NaN.",
        "ValueError: cannot convert float NaN to integer",
        "NameError: name loss_nan is not defined",
        "KeyError: 'loss'\n   age  fare\n0  NaN  7.25",
        "RuntimeWarning: invalid value encountered in cast",
        "RuntimeWarning: invalid value encountered in divide",
        "Gradient overflow. Skipping step, loss scaler 0 reducing loss scale to 32768.0",
        "ValueError: Expected parameter scale of distribution Normal() to satisfy the constraint"
        " GreaterThan(lower_bound=0.0), but found invalid values:\ntensor([-1.])",
        "If you get `probability tensor contains either inf, nan or element < 0`, use bfloat16.",
        "loss: 0.41 - val_loss: nan\n{'eval_loss': nan}\nValidation Loss: nan",
        "step 1 loss=nan\nstep 2 loss=2.31",
    ),
    # In a live kernel a printed loss is watched while the cell runs.
    applies=lambda match, evidence: match.certain or evidence.failure.origin == "text",
)
