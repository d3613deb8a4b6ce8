"""A model that is given too little at a time: Keras's `predict`, or a transformers pipeline."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.speed.idle import LOW_PCT, SOME_PCT, about
from accel_magic.model.diagnosis import Location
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


def one_at_a_time(pace: Pace) -> Finding | None:
    seen = [(s.feeder, s.line) for s in pace.samples if s.feeder and s.feeder.kind == "pipeline"]
    device = pace.busiest
    if len(seen) < max(_FEWEST_SAMPLES, len(pace.samples) / 2) or device is None:
        return None
    utilization = device.utilization_pct
    working = device.allocating or (utilization or 0) >= SOME_PCT
    if utilization is None or utilization >= LOW_PCT or not working:
        return None
    feeder, line = max(seen, key=seen.count)
    has = feeder.has or frozenset()
    if "list" in has:
        fix = "pass `batch_size=16` to the pipeline, with all the inputs in one call"
    else:
        fix = "call the pipeline once, on a list of all the inputs"
        fix += ", with `batch_size=16`" * ("batch size" not in has)
    settings = ["`pad_token` to its `eos_token`"] * ("no padding" in has)
    settings += ['`padding_side` to `"left"`'] * ("right padding" in has)
    if settings:
        fix = f"set the {' and the '.join(settings)} on the pipeline's `tokenizer`; then {fix}"
    return Finding(
        "input-bound",
        f"the transformers pipeline gives {device.id} one item at a time",
        cause="one-at-a-time",
        severity="warning",
        facts={"source": "pipeline", "utilization_pct": round(utilization, 1)},
        location=Location(*line) if line else None,
        findings=(
            f"{device.id} is busy {utilization:.0f}% of the time.",
            f"The pipeline takes {about(len(seen) / len(pace.samples))} of the cell's time.",
        ),
        fixes=(fix,),
    )
