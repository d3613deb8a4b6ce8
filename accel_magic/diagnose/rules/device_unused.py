"""device-unused: a verdict on a running cell, from `diagnose/speed`, or a library's warning."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rank, Rule, Sign

RULE = Rule(
    Finding(
        code="device-unused",
        title="a framework is computing on the CPU while a GPU or TPU sits idle",
        severity="warning",
        findings=(
            "A framework that cannot find an accelerator, or was not told to use it, carries on"
            " without a word, often fifty times slower.",
            "`cpu-only-build`: the installed package has no code for it. `hidden`: an"
            " environment variable hides it. `not-visible-to-framework`: the build is right, but"
            " found none when it started, usually for a missing library. `not-placed`: the"
            " framework could use it, but the model is on the CPU.",
        ),
        fixes=(
            "run `%accel doctor`, which checks the builds and their libraries",
            'in PyTorch, move the model and every batch with `.to("cuda")`',
            "in TensorFlow on a TPU, build the model inside a `TPUStrategy` scope, unless it is"
            " `tensorflow-cpu`, as on Kaggle: there use Keras on JAX",
        ),
    ),
    signs=(
        Sign(
            "is passed to the `Pipeline` object",
            "Hardware accelerator e.g. GPU is available in the environment, but no `device`"
            " argument is passed to the `Pipeline` object. Model will be on CPU.",
            "transformers 4.44, pipelines/base.py",
            before="no `device` argument ",
            rank=Rank.WARNING,
            cause="not-placed",
            title="this pipeline runs on the CPU, though there is a GPU",
            fixes=("pass `device=0` to `pipeline(...)`, and run the cell again",),
        ),
        Sign(
            "Performing inference on CPU when CUDA is available",
            "UserWarning: Performing inference on CPU when CUDA is available",
            "Whisper 20240930, whisper/transcribe.py",
            rank=Rank.WARNING,
            cause="not-placed",
            title="Whisper runs on the CPU, though there is a GPU",
            fixes=('pass `device="cuda"` to `whisper.load_model`, and run the cell again',),
        ),
    ),
    near_misses=("Device set to use cuda:0",),
)
