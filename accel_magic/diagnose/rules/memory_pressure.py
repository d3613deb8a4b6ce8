"""memory-pressure: RAM is near its limit now. It is seen in samples, not in a message."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule

RULE = Rule(
    Finding(
        code="memory-pressure",
        title="RAM is nearly full",
        severity="warning",
        findings=(
            "Nine tenths of the RAM that this kernel may use are taken, not counting file cache"
            " that the system can drop. When the rest goes, the kernel is ended without an error,"
            " and every variable is lost.",
            "A GPU's memory plays no part in this, so a pool that TensorFlow or JAX has taken on a"
            " card is not pressure.",
        ),
        fixes=(
            "`%accel who` shows what holds it, and `%accel free NAME` deletes a variable",
            "save the results that would be slow to make again",
            "`%accel guard on` interrupts a cell before the limit",
        ),
    )
)
