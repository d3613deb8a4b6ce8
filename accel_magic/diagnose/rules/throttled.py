"""throttled: a verdict on a running cell, from `diagnose/speed`. No message shows it."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule

RULE = Rule(
    Finding(
        code="throttled",
        title="the GPU is slowing itself down",
        severity="warning",
        findings=(
            "A card cuts its clocks when it is too hot, or when its power supply signals"
            " trouble. Running at its ordinary power cap under full load is normal, and is not"
            " reported.",
        ),
        fixes=(
            "on your own machine, check the fans, the airflow and the power cables",
            "on a hosted or shared one, start a new runtime, or tell its administrator",
        ),
    )
)
