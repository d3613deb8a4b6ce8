"""recompiling: the same function is compiled again and again."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.rule import Rank, Rule, Sign

_SHAPES = "keep shapes the same: pad inputs to a few fixed lengths, and drop a short last batch"
_ONCE = "create the compiled function or the model once, outside the loop"
_TENSORS = "pass values that change as tensors, not as Python numbers"
_SELDOM = r"\b\d out of the last \d{3,} calls"
_warning = partial(Sign, rank=Rank.WARNING)
_xla = partial(
    _warning,
    title="torch_xla keeps compiling new graphs",
    fixes=(_SHAPES, "keep `.item()`, printing and branches on tensors out of the training step"),
    source="torch_xla's profiler, public bug reports",
)

RULE = Rule(
    page=Finding(
        code="recompiling",
        title="the same function is being compiled again and again",
        severity="warning",
        findings=(
            "`tf.function`, `torch.compile`, `jax.jit` and torch_xla compile a function for the"
            " shapes and Python values that it is called with. That takes from seconds to minutes,"
            " and pays only if the result is used many times.",
            "A new shape, a new Python value or a newly made function starts it over, while the"
            " accelerator waits. Results stay correct, and a few compilations at the start are"
            " normal.",
        ),
        fixes=(_SHAPES, _ONCE, _TENSORS),
    ),
    signs=(
        _warning(
            "triggered tf.function retracing",
            before=r"make_predict_function\..{1,120}",
            unless=_SELDOM,
            foresees="delay",
            title="Keras's `predict` keeps building its graph again",
            finding="It does so for each new model and each new shape. The results are correct.",
            fixes=(
                "for small inputs, use `model(x).numpy()` in place of `model.predict(x)`: it builds"
                " no graph",
                "if the loop loads the same model each time, load it once, before the loop",
            ),
            example="5 out of the last 7 calls to <function Model.make_predict_function.<locals>"
            ".predict_function at 0x7f00> triggered tf.function retracing.",
            source="Keras, public bug reports",
        ),
        _warning(
            "triggered tf.function retracing",
            before=r"(?:(?P<_traced>\d+) out of the last (?P<_calls>\d+) calls to .{1,250})?",
            unless=_SELDOM,
            foresees="delay",
            title="TensorFlow keeps tracing the same function again",
            finding="{_traced} of its last {_calls} calls built a new graph. That costs time, but"
            " the results are correct.",
            fixes=(_ONCE, _SHAPES, _TENSORS),
            example="6 out of the last 8 calls to <function step> triggered tf.function retracing.",
            source="TensorFlow, public bug reports",
        ),
        _warning(
            "dynamo hit",
            then=r" (?:config\.\w+_limit|recompilation cache limit)(?: \((?P<_limit>\d+)\))?",
            title="`torch.compile` compiled a function so often that it gave up",
            finding="After {_limit} versions, new cases run uncompiled.",
            fixes=(
                "if shapes vary, use `torch.compile(model, dynamic=True)`, or pad to fixed lengths",
                _TENSORS,
                sets(
                    "set `TORCH_LOGS=recompiles` to see what changed each time",
                    "TORCH_LOGS",
                    "recompiles",
                ),
            ),
            example="torch._dynamo hit config.recompile_limit (8)",
            source="PyTorch, torch/_dynamo/convert_frame.py, and TorchDynamo's bug reports",
        ),
        _warning(
            "[__recompiles] Recompiling function",
            before=r"\[\d+/(?:[4-9]|\d{2,})\] ",  # the first few are normal
            title="`torch.compile` keeps compiling the same function",
            finding="The guard failures in the log say what changed each time.",
            fixes=(_SHAPES, _TENSORS),
            example="[2/5] [__recompiles] Recompiling function step in /content/train.py:40",
            source="PyTorch, public bug reports",
        ),
        _xla(
            "CompileTime too frequent",
            example="pt-xla-profiler: CompileTime too frequent: 40 counts during 20 steps",
        ),
        _warning(
            "being re-defined repeatedly",
            title="JAX keeps compiling a function that is made anew each time",
            fixes=("define the function, and apply `jax.jit` to it, once and outside the loop",),
            example="is the function being re-defined repeatedly, preventing caching?",
            source="JAX, its explanations of cache misses",
        ),
        _warning(
            "_limit reached",
            before=r"(?:LimitHit|LimitExceeded|Unsupported): (?:recompile|cache_size)",
            title="`torch.compile` reached its limit of compilations, and had to stop",
            fixes=(_SHAPES, _TENSORS, "leave out `fullgraph=True`, so that it can run uncompiled"),
            example="FailOnRecompileLimitHit: recompile_limit reached with fullgraph=True",
            source="PyTorch, public bug reports",
        ),
        _warning(
            "Recording too many CUDAGraphs",
            then=r"(?:.{0,50}observed (?P<_sizes>\d+) distinct)?",
            title="`torch.compile` records a new CUDA graph for each size of input",
            finding="It has seen {_sizes} sizes so far.",
            fixes=(_SHAPES, 'or compile without `mode="reduce-overhead"` or `"max-autotune"`'),
            example="Recording too many CUDAGraphs may lead to extra overhead. We have observed 12"
            " distinct sizes.",
            source="PyTorch, torch/_inductor/cudagraph_utils.py",
        ),
    ),
    near_misses=(
        "5 out of the last 400 calls to <function step> triggered tf.function retracing.",
        "Compiled cluster using XLA! This line is logged at most once for the lifetime of"
        " the process.",
        "[0/1] [__recompiles] Recompiling function step in /content/train.py:40",
        "Compiling step with global shapes and types [ShapedArray(float32[8])].",
    ),
)
