"""Apple's Metal Performance Shaders, and MLX."""

from __future__ import annotations

from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.unsupported_op.common import ON_CPU, UPGRADE

_METAL = "Metal Performance Shaders, public bug reports"

SIGNS = (
    Sign(
        "does not support input type",
        "TypeError: Operation 'neg_out_mps()' does not support input type 'int64' in MPS backend.",
        "PyTorch, public bug reports",
        then=r" '(?P<_dtype>\w+)' in MPS backend",
        title="on Apple's GPU, this operation cannot take {_dtype}",
        fixes=("convert the tensor first, to int32 or float32", UPGRADE, ON_CPU),
    ),
    Sign(
        "NDArray",
        "failed assertion `[MPSNDArray initWithDevice:descriptor:] Error: total bytes of"
        " NDArray > 2**32'",
        _METAL,
        before=r"failed assertion .\[MPS(?:Temporary)?",
        then=r"[^\]]{1,80}\] Error: (?:total bytes of NDArray|product of dimension sizes) >",
        title="one tensor is larger than Apple's GPU library can address",
        finding="The limit is on a single tensor, however much memory is free.",
        fixes=("use a smaller batch or smaller inputs", ON_CPU, UPGRADE),
    ),
    Sign(
        "Error: buffer is not large enough",
        "failed assertion `[MPSNDArray, initWithBuffer:descriptor:] Error: buffer is not large"
        " enough. Must be 4096 bytes",
        _METAL,
        before=r"\[MPSNDArray[^\]]{1,80}\] ",
        rank=Rank.WEAK,
        title="Apple's GPU library refused a tensor that the framework gave it",
        finding="This is likely a fault in the framework's support for Apple's GPUs.",
        fixes=(UPGRADE, ON_CPU),
    ),
    Sign(
        "This op is not yet supported on the GPU",
        "ValueError: [linalg::qr] This op is not yet supported on the GPU.",
        "MLX, its source and public reports",
        before=r"\[(?P<_op>linalg::\w+)\] +",
        title="MLX runs `{_op}` on the CPU only",
        fixes=("run that call inside `with mx.stream(mx.cpu):`", UPGRADE),
    ),
    Sign(
        "::eval_cpu] Currently only supports float32",
        "std::runtime_error: [Matmul::eval_cpu] Currently only supports float32.",
        "MLX, public bug reports",
        title="on the CPU, MLX has this operation for float32 only",
    ),
    Sign(
        "' are not broadcast compatible",
        "(mpsFileLoc): error: input types 'tensor<4x9xf16>' and 'tensor<1xf32>' are not"
        " broadcast compatible",
        _METAL,
        before=(
            r"'tensor<(?:\w*x)?(?P<_one>[a-z]+\d+)>' and"
            r"(?: \w+ type)? 'tensor<(?:\w*x)?(?!(?P=_one)>)(?P<_other>[a-z]+\d+)>"
        ),
        near="mpsFileLoc|MPSGraph",
        title="Apple's GPU library cannot mix {_one} and {_other} in one operation",
        fixes=("use float32 for the model and its inputs", UPGRADE),
    ),
    Sign(
        "This class only supports ",
        "MPSNDArraySort.mm:190: failed assertion Axis = 5. This class only supports axis ="
        " 0, 1, 2, 3",
        _METAL,
        before="MPSNDArray.{1,120}",
        title="Apple's GPU library cannot work on a tensor with this many dimensions",
        fixes=("reshape it to four dimensions or fewer", ON_CPU, UPGRADE),
    ),
    Sign(
        "Unsupported type byte size: ",
        "c10::Error: Unsupported type byte size: ComplexFloat",
        "PyTorch, public bug reports",
        then="Complex",
        title="Apple's GPU backend cannot do this with complex numbers",
        fixes=(UPGRADE, ON_CPU),
    ),
    Sign(
        ": failed assertion ",
        "MPSGraphConvolutionOps.mm:310: failed assertion `sourceTensor rank must be 4'",
        _METAL,
        before=r"(?:MetalPerformanceShaders\S*|MPS\w+)\.mm:\d+",
        # The last is an index out of range.
        unless=r"failed assertion [^']{0,300}(?:(?i:allocat|memory|buffer)|subRange)",
        rank=Rank.WEAK,
        title="Apple's GPU library refused an operation that the framework gave it",
        finding=(
            "If the same step works on the CPU, the framework's support for Apple's GPUs is"
            " at fault."
        ),
        fixes=(UPGRADE, ON_CPU),
    ),
    Sign(
        "MPS: Unsupported ",
        "RuntimeError: MPS: Unsupported Border padding mode",
        "PyTorch, its MPS source",
        before=r"Error: ",
        then="[A-Z]",
        title="Apple's GPU backend does not have this mode of the operation",
        fixes=(UPGRADE, ON_CPU),
    ),
    Sign(
        "OS 1",
        "TypeError: MPS BFloat16 is only supported on MacOS 14 or newer",
        "PyTorch, public bug reports",
        before=r"Error: MPS\b.{1,80}(?:only supported on|supported natively starting from) [Mm]ac",
        then=r"\d",
        title="on Apple's GPU, this needs a newer macOS",
        fixes=("update macOS", "or convert the tensor to float32", ON_CPU),
    ),
    Sign(
        "fp16 mixed precision requires a GPU (not 'mps')",
        "ValueError: fp16 mixed precision requires a GPU (not 'mps').",
        "Accelerate, source and public bug reports",
        title="this Accelerate has no mixed precision on a Mac's GPU",
        fixes=('pass `fp16=False`, or `mixed_precision="no"`',),
    ),
    Sign(
        "could not find registered platform with id: 0x",
        "NOT_FOUND: could not find registered platform with id: 0x10a2b3c40",
        "TensorFlow, source and public bug reports",
        rank=Rank.WEAK,
        title="XLA is not available on this device, which is most often a Mac's GPU",
        fixes=(
            "pass `jit_compile=False`, and in Keras 2 use `tf.keras.optimizers.legacy`",
            'or use the CPU, with `tf.config.set_visible_devices([], "GPU")` at the start',
        ),
    ),
)
