"""memory-growth: memory is climbing toward its limit. It is seen in samples, not in a message."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule

RULE = Rule(
    Finding(
        code="memory-growth",
        title="memory is climbing steadily toward its limit",
        severity="warning",
        findings=(
            "A training loop needs the same memory at every step. When the level keeps rising,"
            " something is kept from each one, most often in a list.",
            "A PyTorch tensor that came out of a model keeps the record of how it was computed, and"
            " until `backward()` every activation with it. So one stored loss can hold a whole"
            " batch.",
            "The warning comes once memory has climbed for ten seconds, is past half the limit and"
            " is still climbing. Loading a large data set looks the same, and is fine if it ends"
            " in time.",
        ),
        fixes=(
            "store `loss.item()` and not `loss`, and `x.detach().cpu()` for other results",
            "in Keras, build the model once, outside the loop",
            "write results to disk as they come, and keep only a summary",
        ),
    )
)
