"""The messages of every library but PyTorch."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.device_mismatch.common import (
    MOVE_INPUT,
    MOVE_NEW,
    on_host,
    to_host,
)

_XLA = "torch_xla, public bug reports"
_to_xla = partial(
    on_host,
    fixes=(
        Fix(
            FixKind.MOVE,
            "move the model and each batch with `.to(xm.xla_device())`, keeping the result",
        ),
        MOVE_NEW,
    ),
)
_jax = partial(
    Sign,
    title="one JAX computation was given arrays on different devices",
    fixes=("put them on one device or sharding with `x = jax.device_put(x, device)`",),
)

_to_cupy = partial(
    Sign,
    title="a NumPy array was passed to a CuPy operation",
    fixes=("copy it to the GPU first, with `cupy.asarray(x)`",),
)
_mxnet = partial(
    Sign,
    source="MXNet, public bug reports",
    fixes=(
        Fix(
            FixKind.MOVE,
            "move each input with `x = x.as_in_context(ctx)`, using the `ctx` of the network",
        ),
    ),
)

SIGNS = (
    on_host(
        "cannot be accessed from Triton",
        "ValueError: Pointer argument (at 2) cannot be accessed from Triton (cpu tensor?)",
        "Triton, public bug reports",
        fixes=(
            MOVE_INPUT,
            "if `device_map` left some layers on the CPU, load a smaller or quantized model",
        ),
    ),
    on_host(
        "input tensors need to be on the same GPU",
        (
            "RuntimeError: All input tensors need to be on the same GPU, but found some"
            " tensors to not be on a GPU"
        ),
        "bitsandbytes, its source",
    ),
    to_host(
        "Implicit conversion to a NumPy array is not allowed",
        "TypeError: Implicit conversion to a NumPy array is not allowed.",
        "CuPy 14.2, on an H200",
        fixes=("copy it first, with `x.get()` or `cupy.asnumpy(x)`",),
    ),
    to_host(
        "Implicit conversion to a host ",
        "TypeError: Implicit conversion to a host NumPy array via __array__ is not allowed",
        "cuDF, its source",
        fixes=("copy it first, with `.to_pandas()` or `.to_numpy()`",),
    ),
    _to_cupy(
        "TypeError: Unsupported type <class 'numpy.ndarray'>",
        "TypeError: Unsupported type <class 'numpy.ndarray'>",
        "CuPy, public bug reports",
        rank=Rank.WEAK,
        title="a NumPy array was passed to what is likely a CuPy operation",
    ),
    _to_xla(
        "is not an XLA tensor",
        "RuntimeError: Input tensor is not an XLA tensor: torch.LongTensor",
        _XLA,
    ),
    _to_xla(
        "Check failed: xtensor",
        "RuntimeError: aten_xla_bridge.cpp:73 : Check failed: xtensor",
        _XLA,
    ),
    _jax(
        "Received incompatible devices for",
        "ValueError: Received incompatible devices for jitted computation.",
        "JAX, its source",
    ),
    _jax(
        "must be colocated on the same device",
        (
            "ValueError: primitive arguments must be colocated on the same device, got"
            " GpuDevice(1), GpuDevice(0)"
        ),
        "JAX, public bug reports",
    ),
    Sign(
        "Trying to access resource ",
        (
            "InvalidArgumentError: Trying to access resource step located in device"
            " /job:localhost/device:CPU:0 from device /job:localhost/device:GPU:1"
        ),
        "TensorFlow, public bug reports",
        then=r".{0,500}?located (?:in|on) device",
        title="compiled TensorFlow code used a variable on another device",
        finding=(
            "TensorFlow keeps int32 variables on the CPU, and XLA cannot reach across devices."
        ),
        fixes=(
            (
                "create the model and its variables in the same `tf.device` or strategy"
                " scope that runs them"
            ),
            "make int32 variables int64",
            "pass `jit_compile=False`",
        ),
    ),
    Sign(
        "being on a device type different than your model's",
        (
            "UserWarning: You are calling .generate() with the `input_ids` being on a"
            " device type different than your model's device."
        ),
        "transformers, generation/utils.py",
        rank=Rank.WARNING,
        title="the prompt is not on the model's device",
        fixes=(Fix(FixKind.MOVE, "move it with `inputs = inputs.to(model.device)`"),),
        foresees="error",
    ),
    Sign(
        "DMatrix due to mismatched devices",
        "WARNING: Falling back to prediction using DMatrix due to mismatched devices.",
        "XGBoost, public bug reports",
        rank=Rank.WARNING,
        title="XGBoost had to copy the data to the model's device",
        finding="The predictions are right. The copy costs only time and memory.",
        fixes=(
            'for data in RAM, call `model.set_params(device="cpu")` before predicting',
            "or pass a CuPy or cuDF array to a model on the GPU",
        ),
    ),
    Sign(
        "Error: The device where the array resides",
        (
            "ValueError: The device where the array resides (2) is different from the current"
            " device (0)."
        ),
        "CuPy, public bug reports",
        title="a CuPy array is on another GPU than the current one",
        fixes=("work on it inside `with x.device:`, or copy it over with `cupy.asarray(x)`",),
    ),
    _to_cupy(
        "incorrect type (expected cupy.",
        "TypeError: Argument 'b' has incorrect type (expected cupy.core.core.ndarray,"
        " got numpy.ndarray)",
        "CuPy, public bug reports",
        then=r"[\w.]+, got numpy\.ndarray",
    ),
    _to_cupy(
        "numpy and cupy must not be used together",
        "ValueError: numpy and cupy must not be used together",
        "Chainer, public bug reports",
    ),
    _jax(
        "executable is built for device ",
        'Invalid argument: executable is built for device CUDA:1 of type "Tesla T4";'
        ' cannot run it on device CUDA:0 of type "Tesla P4"',
        "JAX, public bug reports",
        then=r".{1,100}cannot run it on device",
        title="code compiled for one kind of card was run on another",
        fixes=(
            "show cards of one kind only, with `CUDA_VISIBLE_DEVICES`, then restart the kernel",
        ),
    ),
    to_host(
        "Accessing a CuPy ndarr",
        "TypeError: Accessing a CuPy ndarry on CPU is not allowed except when using system memory",
        "CuPy, its source and public bug reports",
        before="Error: ",
        then="a?y on CPU is not allowed",
        fixes=("copy it to RAM first, with `x.get()`",),
    ),
    Sign(
        " to a graph on device ",
        'DGLError: Cannot assign node feature "x" on device cuda:1 to a graph on device cpu.',
        "DGL, public bug reports",
        before=r"on device \w+(?::\d+)?",
        title="a graph and its features are on different devices",
        fixes=(Fix(FixKind.MOVE, "move the graph as well, with `g = g.to(device)`"),),
    ),
    _mxnet(
        "was not initialized on context ",
        "RuntimeError: Parameter 'dense0_weight' was not initialized on context cpu(0). It was"
        " only initialized on [gpu(1)].",
        then=r"[cg]pu\(\d+\)",
    ),
    _mxnet(
        " live on the same context",
        "MXNetError: CachedOp requires all inputs to live on the same context.",
        before="requires? all inputs(?: to)?",
    ),
    _mxnet(
        " while binding with ctx=",
        "MXNetError: Input array is in cpu(0) while binding with ctx=gpu(1).",
        before=r"is in [cg]pu\(\d+\)",
    ),
    Sign(
        "Cannot merge devices with incompatible ",
        "InvalidArgumentError: Cannot colocate nodes 'a' and 'b': Cannot merge devices"
        " with incompatible ids: '/device:GPU:2' and '/device:GPU:0'",
        "TensorFlow, public bug reports",
        then="ids|types|jobs",
        unless="Ignoring device specification",
        title="TensorFlow was told to put operations that belong together on different devices",
        fixes=(
            "remove the `tf.device` blocks around them, or name one device in both",
            "in a session, pass `allow_soft_placement=True`",
        ),
    ),
    Sign(
        "Tensors on conflicting devices: cannot compute ",
        "InvalidArgumentError: Tensors on conflicting devices: cannot compute MatMul",
        "TensorFlow, its library's strings",
        fixes=(
            'let TensorFlow copy them, with `tf.config.experimental.set_device_policy("silent")`',
        ),
    ),
    Sign(
        "object __array__ method not producing an array",
        "numpy.asarray(cupy.ones(4))\nValueError: object __array__ method not producing an array",
        "CuPy before version 8, public bug reports",
        near=r"\bcupy\b",
        rank=Rank.WEAK,
        title="a CuPy array was likely passed to code that reads only RAM",
        fixes=("copy it first, with `x.get()` or `cupy.asnumpy(x)`",),
    ),
    Sign(
        "precision on a different device than the one",
        "ValueError: You can't train a model that has been loaded in 8-bit precision on a"
        " different device than the one you're training on.",
        "Accelerate, public bug reports",
        title="the quantized model is on another device than the one that trains it",
        fixes=(
            'load it with `device_map={"": accelerate.PartialState().local_process_index}`',
            "or show one card only, with `CUDA_VISIBLE_DEVICES`, then restart the kernel",
        ),
    ),
    Sign(
        "Memory kinds passed to jax.jit does not match",
        "ValueError: Memory kinds passed to jax.jit does not match memory kind on the respective"
        " arg. Got jit memory kind: device, arg memory kind: pinned_host",
        "JAX 0.10.2, _src/pjit.py",
        then=r".{1,80} kind: (?!None)(?P<_wanted>\w+), arg memory kind: (?!None)(?P<_given>\w+)",
        title="a function compiled for `{_wanted}` memory was given an array in `{_given}`",
        fixes=("move it first, with `jax.device_put(x, sharding)` and the function's sharding",),
    ),
    to_host(
        "object is required, not 'cupy.",
        "TypeError: a bytes-like object is required, not 'cupy.ndarray'",
        "Python 3.11, Objects/abstract.c",
        fixes=(
            "copy it first, with `x.get()`",
            "in spaCy, call `require_gpu()` in the same cell as `spacy.load`, before it",
        ),
    ),
    on_host(
        "non-scalar numpy.ndarray cannot be used for fill",
        "ValueError: non-scalar numpy.ndarray cannot be used for fill",
        "CuPy 13, cupy/_core/core.pyx",
        title="a NumPy array was assigned into a CuPy array",
        fixes=("copy it to the GPU first, with `cupy.asarray(x)`",),
    ),
)
