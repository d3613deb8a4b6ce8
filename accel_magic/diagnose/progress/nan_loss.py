"""The words for a training loss that has turned NaN."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding, known, word
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.progress import Run
from accel_magic.model.units import format_seconds

_PRECISIONS = {
    "float16": "The weights are float16, which overflows above 65,504 and rounds an optimizer's"
    " small terms to 0.",
    "mixed_float16": "It runs in mixed precision with float16, which overflows above 65,504.",
    "bfloat16": "It runs in bfloat16, which has the range of float32, so precision is an unlikely"
    " cause.",
    "float32": "It runs in full precision, so precision is an unlikely cause.",
}
_WITHOUT_FLOAT16 = {
    "transformers": "replace `fp16=True` with `bf16=True` if the device has bfloat16 (a T4 or P100"
    " has not), or else remove it",
    "lightning": 'use `precision="bf16-mixed"` if the device has bfloat16 (a T4 or P100 has not),'
    ' or else `precision="32-true"`',
    "keras": 'build the model under the policy `"mixed_bfloat16"` if the device has bfloat16 (a T4'
    ' or P100 has not), or else under `"float32"`',
    None: "give `autocast` `dtype=torch.bfloat16` if the device has bfloat16 (a T4 or P100 has"
    " not), or else take `autocast` away",
}
_CLIPPING = {
    "transformers": "`max_grad_norm=1.0`",
    "lightning": "`gradient_clip_val=1.0` in the `Trainer`",
    "keras": "`clipnorm=1.0` in the optimizer",
}


def explain_nan(run: Run, since_s: float, last_finite: str | None, *, sudden: bool) -> Diagnosis:
    """`sudden` is for a loss that was not rising, in the first epoch: where a bad row is met."""
    before = f"Its last finite value was {last_finite}." if last_finite else "No value was finite."
    findings = [
        f"It has been NaN since {format_seconds(since_s)} into the cell. {before}",
        "Weights that have become NaN stay so: stop the cell, and make the model again or load an"
        " earlier checkpoint.",
    ]
    findings += ["The Trainer shows a NaN or infinite loss as 0."] * run.nan_shown_as_zero
    findings += [_PRECISIONS[run.precision]] if run.precision else []
    fixes = []
    if run.precision == "float16":
        fixes.append(
            "keep the weights that you train in float32, or in bfloat16 if the device has it"
        )
    elif run.precision == "mixed_float16":
        fixes.append(_WITHOUT_FLOAT16[run.trainer])
    how = f" with {_CLIPPING[run.trainer]}" if run.trainer else ""
    clip = "" if run.clips_gradients else f", and clip the gradients{how}"
    general = [
        f"try a tenth of the learning rate{clip}",
        "check the inputs and labels for NaN and infinity, and the loss for a log, root or"
        " division that can meet 0",
    ]
    return word(
        Finding(
            "not-finite",
            "the training loss is NaN, and stays so",
            cause="loss",
            severity="warning",
            facts=known(precision=run.precision),
            findings=tuple(findings),
            fixes=(*fixes, *(general if last_finite and not sudden else general[::-1])),
        )
    )
