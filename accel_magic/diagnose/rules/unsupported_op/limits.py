"""Operations that a device has, though not for this size, dtype or option."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import doctor
from accel_magic.diagnose.rule import Sign
from accel_magic.diagnose.rules.unsupported_op.common import UPGRADE

_too_large = partial(
    Sign,
    source="PyTorch, source and public bug reports",
    title="this operation cannot take a tensor of over about two billion elements",
    fixes=("use a smaller batch, or split the tensor and work on it in parts", UPGRADE),
)

SIGNS = (
    _too_large(
        "Expected canUse32BitIndexMath(",
        "RuntimeError: Expected canUse32BitIndexMath(input) to be true, but got false.",
        before="Error: ",
    ),
    _too_large(
        "than INT_MAX elements",
        "RuntimeError: nonzero is not supported for tensors with more than INT_MAX elements",
        before=r"Error: [\w ]{1,100}(?:more|less) ",
    ),
    Sign(
        "cuda::blas::gemm: not implemented for",
        "RuntimeError: at::cuda::blas::gemm: not implemented for N3c108BFloat16E",
        "PyTorch, aten/src/ATen/cuda/CUDABlas.h",
        title="this PyTorch cannot multiply matrices of this dtype on the GPU",
        fixes=("convert the tensors to float32 or float16", UPGRADE),
    ),
    Sign(
        "bf16 path needs the cpu support",
        "RuntimeError: mkldnn_linear: bf16 path needs the cpu support avx512bw",
        "PyTorch, its oneDNN source",
        title="this ran on a CPU that cannot compute in bfloat16",
        fixes=("use float32", doctor("run `%accel doctor` if it should have run on a GPU")),
    ),
    Sign(
        "Unsupported algorithm on the current device(s): ALG_DOT",
        "UNIMPLEMENTED: Unsupported algorithm on the current device(s): ALG_DOT_BF16_BF16_F32",
        "XLA, source and public reports",
        title="this device cannot multiply matrices in the precision that was asked for",
        fixes=("use float32, or on a T4 or V100 float16 in place of bfloat16",),
    ),
    Sign(
        "You are passing a RNN mask that does not correspond to right-padded",
        "assertion failed: [You are passing a RNN mask that does not correspond to right-padded",
        "Keras 3, source and public reports",
        title="cuDNN's recurrent layers take a mask only for padding at the end",
        fixes=(
            'pad with `padding="post"`, and drop sequences that are all padding',
            "or pass `use_cudnn=False` to the layer, which is slower",
        ),
    ),
    Sign(
        "non-DMA-copy attempted of tensor type: string",
        "During Variant Host->Device Copy: non-DMA-copy attempted of tensor type: string",
        "TensorFlow, public reports",
        title="TensorFlow cannot copy strings to the GPU",
        fixes=("turn the text into numbers in the `tf.data` pipeline, before the model",),
    ),
    Sign(
        "Error: Only interpret mode is supported on CPU",
        "ValueError: Only interpret mode is supported on CPU backend.",
        "JAX, pallas/pallas_call.py",
        title="a Pallas kernel cannot be compiled for the CPU",
        fixes=(
            doctor("run `%accel doctor` if it should have run on a GPU or TPU"),
            "to try it on the CPU, pass `interpret=True` to `pallas_call`",
        ),
    ),
)
