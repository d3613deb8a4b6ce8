"""input-bound: a verdict from `diagnose/speed`, or transformers' warning."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rank, Rule, Sign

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
            "A transformers pipeline runs one item at a time, unless it is given a list or a data"
            " set, and a `batch_size`.",
        ),
        fixes=(
            "prepare batches in parallel: `num_workers` in PyTorch (with the data set in a `.py`"
            " file), `workers` in Keras, `num_parallel_calls` and `prefetch` in `tf.data`",
            "decode and resize once beforehand, and save the result",
            "copy the data to the local disk first",
        ),
    ),
    signs=(
        Sign(
            "You seem to be using the pipelines sequentially on GPU",
            "You seem to be using the pipelines sequentially on GPU. In order to maximize"
            " efficiency please use a dataset",
            "transformers 5.27.1, pipelines/base.py",
            rank=Rank.WARNING,
            cause="one-at-a-time",
            title="a transformers pipeline is being called again and again",
            finding="The results are correct. It says so at the eleventh call, whatever each was"
            " given: with one item a call, the GPU mostly waits.",
            fixes=(
                "call the pipeline once, on a list or data set of all the inputs, with a"
                " `batch_size` such as 16; for that its tokenizer needs a `pad_token`",
            ),
        ),
    ),
    near_misses=("Device set to use cuda:0", "The pipelines are run sequentially on the GPU."),
)
