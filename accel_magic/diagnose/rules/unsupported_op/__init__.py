"""unsupported-op: the device has no implementation of an operation, or not for this dtype."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.unsupported_op import (
    apple,
    general,
    limits,
    others,
    pytorch,
    tensorflow_xla,
)
from accel_magic.diagnose.rules.unsupported_op.common import ON_CPU, UPGRADE

RULE = Rule(
    page=Finding(
        code="unsupported-op",
        title="this device cannot run the operation as it was asked",
        findings=(
            "Each operation is written separately for each kind of device and each dtype, and some"
            " pairs are missing. Apple's GPUs have no float64, older NVIDIA cards no bfloat16, and"
            " TPUs run only what XLA can compile.",
            "Nothing is broken, so running the cell again does not help. Change the dtype, use"
            " another operation, or run that one step on the CPU.",
        ),
        fixes=("convert the operation's inputs to float32", ON_CPU, UPGRADE),
    ),
    signs=(
        *pytorch.SIGNS,
        *tensorflow_xla.SIGNS,
        *others.SIGNS,
        *apple.SIGNS,
        *limits.SIGNS,
        *general.SIGNS,
    ),
    near_misses=(
        "Validation Error: 0.04\nsparse is not supported on GPU",
        'AssertionError: "not supported on CUDA" does not match "bad shape"',
        (
            "ValueError: bad shape\nUserWarning: 'pin_memory' argument is set as true but not"
            " supported on MPS now, device pinned memory won't be used."
        ),
        "RuntimeError: CUDA error: operation not supported when calling `cusparseCreate(handle)`",
        "TypeError: Type fp16 is not supported by the CSV writer",
        "RuntimeError: CPU not supported by this BIOS",
        "MPS: Unsupported Ops",
        "MPSNDArray.mm:120: failed assertion `subRange.start (5) is not less than length'",
        "Sparse layers are not supported on TPU, so we use dense ones.",
        "RuntimeError: symlinks are not supported on Windows",
        "(mpsFileLoc): input types 'tensor<4xf32>' and 'tensor<3xf32>' are not broadcast"
        " compatible",
        (
            "[warning] The compute type inferred from the saved model is float16, but the target"
            " device or backend do not support efficient float16 computation."
        ),
        "RuntimeError: User specified an unsupported autocast device_type 'cuda:0'",
        (
            'RuntimeError: "nll_loss_forward_reduce_cuda_kernel_2d_index" not implemented for'
            " 'Float'"
        ),
        "RuntimeError: \"log_softmax_lastdim_kernel_impl\" not implemented for 'Long'",
        "UserWarning: 'pin_memory' argument is set as true but not supported on MPS now",
        "Could not find an implementation for backend serial",
    ),
)
