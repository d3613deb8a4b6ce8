"""Time that goes to the start of Keras's `predict`, which a loop calls again and again."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.model.speed import Pace

_FEWEST_SAMPLES = 4
_FEWEST_TRACES = 3  # each call traces its pipeline, which tells many calls from one slow one
_NOTABLE_SHARE = 0.4


def predict_in_loop(pace: Pace) -> Finding | None:
    traces = sum(entry.times for entry in pace.compiled if entry.framework == "tensorflow")
    starting = len(pace.samples) >= _FEWEST_SAMPLES and pace.share("pipeline") >= _NOTABLE_SHARE
    if not starting or traces < _FEWEST_TRACES:
        return None
    return Finding(
        "input-bound",
        "Keras's `predict` builds a new input pipeline each time the loop calls it",
        cause="predict-in-loop",
        severity="warning",
        facts={"source": "tf.data", "function": "predict"},
        findings=(
            "`predict` is made for a whole data set. For a few rows, getting ready takes longer"
            " than the model does.",
        ),
        fixes=(
            "in the loop, use `model(x).numpy()` in place of `model.predict(x)`",
            "if the inputs are known beforehand, stack them and call `predict` once",
        ),
    )
