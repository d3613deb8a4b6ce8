"""input-bound: a verdict on a running cell, from `diagnose/speed`. No message shows it."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule

RULE = Rule(
    Finding(
        code="input-bound",
        title="the accelerator is waiting for its input",
        severity="warning",
        findings=(
            "Each step has two parts: the CPU reads and prepares a batch, and the accelerator"
            " trains on it. If the first takes longer, the accelerator idles, and a faster one"
            " would change nothing.",
            "Decoding and resizing images in Python is the usual cost. So is reading many small"
            " files from Google Drive or a network. `%%accel` measures the split.",
            "Keras's `predict` builds an input pipeline on every call. In a loop over a few rows at"
            " a time, `model(x)` does the same work without one.",
        ),
        fixes=(
            "prepare batches in parallel: `num_workers` in PyTorch, `workers` in Keras,"
            " `num_parallel_calls` and `prefetch` in `tf.data`",
            "decode and resize once beforehand, and save the result",
            "copy the data to the local disk first",
        ),
    )
)
