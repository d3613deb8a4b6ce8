"""out-of-time: a warning under a running cell, from `diagnose/progress`. No message shows it."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule

RULE = Rule(
    Finding(
        code="out-of-time",
        title="at this pace the cell will end after the deadline",
        severity="warning",
        findings=(
            "Kaggle, Colab and Slurm stop a session at its time limit, and all that is only in"
            " memory is lost. The pace comes from the progress that the cell shows.",
        ),
        fixes=(
            "save checkpoints as the run goes, to a place that outlasts the session",
            "train for fewer epochs, or on less data",
            'if the limit is another, set it, as in `%config Accel.deadline = "24h"`',
        ),
    )
)
