"""The messages of TensorFlow, JAX and their compiler, XLA."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import doctor
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.unsupported_op.common import ON_CPU, UPGRADE

_TF = "TensorFlow, its library's strings"
_TF_REPORTS = "TensorFlow, public bug reports"
_SOFT = (
    "let TensorFlow use the CPU for it, with `tf.config.set_soft_device_placement(True)`, or"
    " `allow_soft_placement=True` in a session"
)
_placement = partial(
    Sign,
    title="TensorFlow cannot run this operation on the device it was given",
    fixes=(_SOFT, "cast its inputs to float32"),
    rank=Rank.WEAK,
)
_repeatable = partial(
    Sign,
    source=_TF_REPORTS,
    title="an operation has no repeatable version on the GPU",
    fixes=(
        "remove `enable_op_determinism()` and `TF_DETERMINISTIC_OPS`, then restart the kernel",
        'or run that step inside `with tf.device("CPU"):`',
    ),
)

SIGNS = (
    _placement(
        "no supported kernel for ",
        (
            "Could not satisfy explicit device specification '/device:GPU:1' because no"
            " supported kernel for GPU devices is available."
        ),
        _TF_REPORTS,
        then=r"\w+ devices",
        rank=Rank.ERROR,
    ),
    _placement(
        "No registered '",
        "NotFoundError: No registered 'Unique' OpKernel for 'GPU' devices compatible with node",
        _TF,
        then=r"\w+' OpKernel for '?(?:GPU|TPU|XLA_\w+)",
    ),
    Sign(
        "No OpKernel was registered to support Op 'Cudnn",
        "InvalidArgumentError: No OpKernel was registered to support Op 'CudnnRNN'",
        _TF_REPORTS,
        title="a cuDNN layer runs only on an NVIDIA GPU, and TensorFlow is not using one",
        fixes=(
            doctor("run `%accel doctor` to see why TensorFlow has no GPU"),
            "use the plain `LSTM` or `GRU` layer, which runs anywhere",
        ),
    ),
    _placement(
        "No OpKernel was registered to support Op",
        "InvalidArgumentError: No OpKernel was registered to support Op 'NcclAllReduce'",
        _TF_REPORTS,
        fixes=(
            (
                "compare the operation's dtype and device with the registered kernels that"
                " the error lists"
            ),
            doctor("run `%accel doctor` if it should have run on a GPU"),
        ),
    ),
    Sign(
        "Detected unsupported operations when trying to compile",
        (
            "InvalidArgumentError: Detected unsupported operations when trying to compile"
            " graph step[] on XLA_GPU_JIT: DecodeJpeg"
        ),
        _TF,
        then=r"(?: graph \S+ on \w+: ?(?P<_op>\w+))?",
        title="XLA cannot compile `{_op}` for this device",
        fixes=(
            "move that step out of the model and into the `tf.data` pipeline",
            "on a GPU, pass `jit_compile=False`",
            "on a TPU, call `tf.config.set_soft_device_placement(True)`",
        ),
    ),
    Sign(
        "only supports NHWC",
        "InvalidArgumentError: Default MaxPoolingOp only supports NHWC on device type CPU",
        _TF,
        rank=Rank.WEAK,
        title="this operation needs its channels last on this device",
        fixes=(
            'use `data_format="channels_last"`',
            doctor("run `%accel doctor` if it should have run on a GPU"),
        ),
    ),
    Sign(
        "does not support grouped convolutions",
        "UnimplementedError: Fused conv implementation does not support grouped"
        " convolutions for now.",
        _TF_REPORTS,
        rank=Rank.WEAK,
        title="the input likely has more channels than the layer expects",
        finding="TensorFlow takes that for a grouped convolution, which it cannot run here.",
        fixes=(
            "compare the input's last dimension with the model's, such as RGB against greyscale",
            "if you meant groups, run it on a GPU, or upgrade TensorFlow",
        ),
    ),
    Sign(
        "for GPU is not currently supported without cudnn",
        "UnimplementedError: Conv2D for GPU is not currently supported without cudnn",
        _TF_REPORTS,
        title="on the GPU, TensorFlow has this operation through cuDNN only",
        fixes=("remove `use_cudnn_on_gpu=False`", ON_CPU),
    ),
    Sign(
        "grouped convolutions",
        "UnimplementedError: Gradients for grouped convolutions are not supported on CPU.",
        _TF,
        then=" are not supported on CPU",
        rank=Rank.WEAK,
        title="TensorFlow cannot train a grouped convolution on the CPU",
        fixes=(
            (
                "if you meant no groups, check that the input has as many channels as the"
                " layer expects"
            ),
            "train on a GPU",
        ),
    ),
    Sign(
        "Unimplemented primitive in Pallas",
        "NotImplementedError: Unimplemented primitive in Pallas TPU lowering for",
        "JAX, its source",
        fixes=("compute that step outside the Pallas kernel", UPGRADE),
    ),
    _placement(
        "Could not satisfy device specification '",
        (
            "Could not satisfy device specification '/device:GPU:0'."
            " enable_soft_placement=0. Supported device types [CPU]. All available devices"
            " [/device:GPU:0, /device:CPU:0]."
        ),
        _TF_REPORTS,
        then=(
            r".{0,150}Supported device types \[CPU\]\. All available devices"
            r" \[[^\]]*device:GPU"
        ),
    ),
    Sign(
        "computation to not contain X64 element types",
        "UNIMPLEMENTED: While rewriting computation to not contain X64 element types, XLA",
        "XLA, public bug reports",
        title="the TPU cannot run this operation on 64-bit values",
        fixes=("cast its inputs to float32 or int32",),
    ),
    Sign(
        "translation rule for primitive '",
        (
            "NotImplementedError: MLIR translation rule for primitive 'schur' not found for"
            " platform cuda"
        ),
        "JAX, interpreters/mlir.py",
        then=r"(?P<_op>\w+)' not found for platform",
        title="JAX has no `{_op}` for this device",
        fixes=('run that step outside `jit`, on arrays put on `jax.devices("cpu")[0]`', UPGRADE),
    ),
    Sign(
        "only supports the NHWC tensor format",
        (
            "UnimplementedError: The Conv2D op currently only supports the NHWC tensor format"
            " on the CPU."
        ),
        _TF_REPORTS,
        title="this operation needs its channels last on the CPU",
        fixes=(
            'use `data_format="channels_last"`',
            doctor("run `%accel doctor` if it should have run on a GPU"),
        ),
        rank=Rank.WEAK,
    ),
    Sign(
        "tf2xla conversion failed while converting",
        "tf2xla conversion failed while converting __inference_step_412[].",
        _TF_REPORTS,
        rank=Rank.SYMPTOM,
        unless=r"[Ss]hapes?\b|[Dd]imension",
        title="XLA could not compile this function",
        finding="The lines above this message in the error name the operation and the reason.",
        fixes=("on a GPU or CPU, pass `jit_compile=False`",),
    ),
    Sign(
        "Compilation failure: ",
        "UnimplementedError: Compilation failure: Dynamic Spatial Convolution is not supported",
        _TF_REPORTS,
        then=(
            r"Dynamic [\w ]{1,80} is not supported|Asked to propagate a dynamic dimension"
            r"|\w+ is not supported to have a dynamic dimension"
        ),
        title="XLA cannot compile an operation whose shape is not fixed",
        fixes=(
            "batch with `drop_remainder=True`, and pad inputs to one length",
            "give every tensor of the dataset a full shape, with `tf.ensure_shape`",
        ),
    ),
    Sign(
        "is only implemented on the CPU backend",
        "NotImplementedError: Nonsymmetric eigendecomposition"
        " is only implemented on the CPU backend",
        "JAX, its source and public bug reports",
        before=r"Error: .{1,80}",
        title="JAX has this operation for the CPU only",
        fixes=('run that step outside `jit`, on arrays put on `jax.devices("cpu")[0]`', UPGRADE),
    ),
    _repeatable(
        "eterministic GPU implementation of ",
        "UnimplementedError: A deterministic GPU implementation of ResizeGrad is not"
        " currently available.",
        then=r"[\w ]{1,80} not (?:currently )?available",
    ),
    _repeatable(
        "Determinism is not yet supported ",
        "Determinism is not yet supported in GPU implementation of Bincount",
        then="in GPU|for ",
    ),
    _repeatable(
        "not yet have a deterministic XLA implementation",
        "GPU MaxPool gradient ops do not yet have a deterministic XLA implementation.",
        source=_TF,
    ),
    _placement(
        "a group of nodes that required incompatible device",
        "Could not satisfy explicit device specification '/device:GPU:1' because the node was"
        " colocated with a group of nodes that required incompatible device '/device:CPU:0'",
        _TF_REPORTS,
    ),
    Sign(
        " must be a compile-time constant",
        "INVALID_ARGUMENT: Input 1 to node `tile` with op Tile must be a compile-time constant.",
        _TF_REPORTS,
        before=r"(?:with op (?P<_op>\w+)|operator)",
        title="XLA needs a shape or size for `{_op}` that is known only when it runs",
        fixes=(
            "batch with `drop_remainder=True`, and pad inputs to one length",
            "move random augmentation out of the model and into the `tf.data` pipeline",
            "on a GPU or CPU, pass `jit_compile=False`",
        ),
    ),
    Sign(
        "Unsupported data type for TPU",
        "InvalidArgumentError: Unsupported data type for TPU: string",
        _TF_REPORTS,
        title="the TPU cannot take an input of this dtype",
        fixes=(
            "in the `tf.data` pipeline, drop or encode strings, and cast the rest to"
            " float32 or int32",
        ),
    ),
    Sign(
        ": Unsupported XLA type ",
        "Error: torch_xla/csrc/convert_ops.cpp:90 : Unsupported XLA type 10",
        "torch_xla, public bug reports",
        then=r"\d",
        title="`torch_xla` cannot convert to or from this dtype",
        fixes=("use bfloat16 or float32 in place of float16", UPGRADE),
    ),
    Sign(
        "failed to legalize operation '",
        "XlaRuntimeError: UNKNOWN: model.py:12:0: error: failed to legalize operation"
        " 'mhlo.cholesky'",
        "JAX on Apple's GPUs, public bug reports",
        then=r"(?P<_op>(?:mhlo|stablehlo|chlo)\.\w+)'",
        rank=Rank.WEAK,
        title="the compiler for this device cannot translate `{_op}`",
        fixes=(ON_CPU, UPGRADE),
    ),
    Sign(
        "PyFunc' OpKernel for ",
        "NotFoundError: No registered 'PyFunc' OpKernel for 'CPU' devices compatible with node",
        _TF_REPORTS,
        before="No registered '(?:Eager)?",
        then="'?CPU",
        title="the input pipeline calls Python, which a remote TPU's host cannot run",
        fixes=(
            "replace `from_generator`, `py_function` and `numpy_function` with TensorFlow's"
            " own operations",
            "or write the data as TFRecords first",
        ),
    ),
)
