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
            "On Windows and macOS, and on Linux from Python 3.14, a loader's workers cannot see"
            " what a cell defined: its classes and functions must come from a `.py` file.",
            "Keras's `predict` builds an input pipeline on every call. In a loop over a few rows at"
            " a time, `model(x)` does the same work without one.",
        ),
        fixes=(
            "prepare batches in parallel: `num_workers` in PyTorch (with the data set in a `.py`"
            " file), `workers` in Keras, `num_parallel_calls` and `prefetch` in `tf.data`",
            "decode and resize once beforehand, and save the result",
            "copy the data to the local disk first",
        ),
    )
)
