"""not-finite: NaN or infinity in a loss, in gradients or in probabilities."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule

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
        fixes=(
            "check the inputs and labels for NaN and infinity",
            "make or load the model again, and train it with a tenth of the learning rate",
            "if it runs in float16, use bfloat16 or float32",
        ),
    ),
)
