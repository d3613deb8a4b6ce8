"""The messages of TensorFlow, JAX and their compiler, XLA."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.memory.pools import TAKE_AS_NEEDED
from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.rule import Rank
from accel_magic.diagnose.rules.library_init_failed.common import (
    DOCTOR,
    ROOM,
    failed,
)

_TF = "TensorFlow, public bug reports"
_JAX = "JAX, public bug reports"
_GROWTH, _NO_PREALLOCATION = TAKE_AS_NEEDED["tensorflow"], TAKE_AS_NEEDED["jax"]
_tensorflow = partial(failed, source=_TF, fixes=(_GROWTH, ROOM, DOCTOR))
_xla = partial(failed, source=_JAX, fixes=(DOCTOR, _NO_PREALLOCATION, ROOM))
_no_convolution = partial(
    _xla, title="cuDNN found no way to run a convolution", fixes=(ROOM, DOCTOR), unless=""
)
_no_kernel = partial(
    _xla,
    before="INTERNAL: ",
    title="XLA tried several GPU kernels for an operation, and none of them ran",
    fixes=(
        DOCTOR,
        ROOM,
        sets(
            "restart the kernel with `XLA_FLAGS=--xla_gpu_autotune_level=0` set",
            "XLA_FLAGS",
            "--xla_gpu_autotune_level=0",
        ),
    ),
)

SIGNS = (
    _tensorflow(
        "ould not create cudnn handle",
        "E cuda_dnn.cc:352] Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR",
        title="cuDNN could not start",
        fixes=(ROOM, DOCTOR, _GROWTH),
    ),
    _tensorflow(
        "failed to create cublas handle",
        "E cuda_blas.cc:226] failed to create cublas handle: cublas error",
        title="cuBLAS could not start",
        fixes=(ROOM, _GROWTH, DOCTOR),
    ),
    _tensorflow(
        "Failed to get convolution algorithm",
        (
            "UnknownError: Failed to get convolution algorithm. This is probably because"
            " cuDNN failed to initialize"
        ),
        title="cuDNN could not start",
    ),
    _tensorflow(
        "Fail to find the dnn implementation",
        "UnknownError: Fail to find the dnn implementation.",
        title="cuDNN could not start",
    ),
    _tensorflow(
        "DNN library is not found",
        "UNIMPLEMENTED: DNN library is not found.",
        title="cuDNN could not start",
        fixes=(DOCTOR, _GROWTH, ROOM),
    ),
    _tensorflow(
        "No algorithm worked!",
        "NotFoundError: No algorithm worked!",
        title="cuDNN found no way to run a convolution",
    ),
    _tensorflow(
        " launch failed",
        "InternalError: Blas GEMM launch failed : a.shape=(16, 8)",
        before=r"Blas \w+",
        title="cuBLAS could not run a matrix product",
    ),
    _tensorflow(
        "cuDNN launch failure",
        "InternalError: cuDNN launch failure : input shape ([8,3,64,64])",
        title="cuDNN could not run an operation",
    ),
    _tensorflow(
        "Failed to call ThenRnn",
        "InternalError: Failed to call ThenRnnForward with model config:",
        title="cuDNN could not run a recurrent layer",
    ),
    _tensorflow(
        "operation using StreamExecutor without",
        "attempting to perform BLAS operation using StreamExecutor without BLAS support",
    ),
    _xla(
        "DNN library initialization failed",
        "XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed.",
        title="cuDNN could not start",
        fixes=(DOCTOR, ROOM),
    ),
    _xla(
        "Failed to determine best cudnn convolution",
        "XlaRuntimeError: UNKNOWN: Failed to determine best cudnn convolution algorithm for:",
        title="cuDNN found no way to run a convolution",
        fixes=(ROOM, DOCTOR),
    ),
    _xla(
        "cuSolver ",
        "XlaRuntimeError: INTERNAL: cuSolver internal error",
        then="internal error|has not been initialized|execution failed|allocation failed",
        title="cuSOLVER could not start or run",
    ),
    _xla(
        "Create(&handle) failed",
        "RuntimeError: operation gpusolverDnCreate(&handle) failed",
        before=r"operation (?:gpu|cu)\w+",
    ),
    _tensorflow(
        "Failed to call DoRnn",
        "InternalError: Failed to call DoRnnForward with model config:",
        title="cuDNN could not run a recurrent layer",
    ),
    _tensorflow(
        "No DNN in stream executor",
        "InvalidArgumentError: No DNN in stream executor.",
        title="cuDNN could not start",
        fixes=(DOCTOR, _GROWTH, ROOM),
    ),
    _xla(
        "Failed to initialize BLAS support",
        "INTERNAL: Failed to initialize BLAS support",
        title="cuBLAS could not start",
        fixes=(ROOM, _NO_PREALLOCATION, DOCTOR),
    ),
    failed(
        "support for stream",
        "INTERNAL: No BLAS support for stream",
        "XLA, its source",
        before=r"No (?:BLAS|Blas|DNN) ",
        fixes=(ROOM, DOCTOR),
    ),
    # As an exception this is fatal, though its details speak of falling back.
    _no_convolution(
        "Failed to determine best cudnn convolution",
        "RuntimeError: UNKNOWN: Failed to determine best cudnn convolution algorithm: INTERNAL:"
        " All algorithms tried for %conv.2 failed. Falling back to default algorithm.",
        before=r"(?:UNKNOWN|Unknown|Error): +",
    ),
    _no_convolution(
        "To ignore this failure and try to use a fallback algorithm",
        "To ignore this failure and try to use a fallback algorithm (which may have suboptimal"
        " performance), use XLA_FLAGS=--xla_gpu_strict_conv_algorithm_picker=false.",
    ),
    _no_kernel(
        "No reference output found!", "JaxRuntimeError: INTERNAL: No reference output found!"
    ),
    _no_kernel("Autotuning failed for HLO", "JaxRuntimeError: INTERNAL: Autotuning failed for HLO"),
    _tensorflow(
        " launch failed",
        "InternalError: cudnn PoolBackward launch failed",
        before=r"\b(?i:(?:cu)?dnn) \w+",
        title="cuDNN could not run an operation",
    ),
    _tensorflow(
        " launch failure",
        "InternalError: cuDNN Backward Data function launch failure : input shape",
        before=r"cuDNN [\w ]{1,30}",
        title="cuDNN could not run an operation",
    ),
    _tensorflow(
        " call failed ",
        "InternalError: cuda_solvers.cc:610: cuSolverDN call failed with status =7",
        before="cu(?:SolverDN|Blas)",
        then="(?:with )?status ?=",
        title="a GPU maths library failed in the middle of an operation",
    ),
    _tensorflow(
        "ailed to create cu",
        "Failed to create cuSolverDN instance.",
        then=r"(?:SolverDN|Blas) instance|FFT (?:\w+ )?(?:plan|handle)",
    ),
    _xla(
        "->GetBlasGemmAlgorithms(",
        "INTERNAL: RET_CHECK failure (gemm_algorithm_picker.cc:310) "
        "stream->parent()->GetBlasGemmAlgorithms(",
        before="RET_CHECK failure .{1,200}",
        title="cuBLAS could not start",
        fixes=(ROOM, _NO_PREALLOCATION, DOCTOR),
    ),
    _xla(
        "custom call 'xla.gpu.",
        "INTERNAL: custom call 'xla.gpu.cublas.lt.matmul' failed",
        then=r"cublas[\w.]*' failed",
        title="cuBLAS could not run a matrix product",
    ),
    _tensorflow(
        "Check failed: stream->parent()->GetConvolve",
        "F conv_ops.cc:672] Check failed: stream->parent()->GetConvolveAlgorithms(&algorithms)",
        title="cuDNN could not start",
        rank=Rank.SYMPTOM,  # the line before it says why
    ),
)
