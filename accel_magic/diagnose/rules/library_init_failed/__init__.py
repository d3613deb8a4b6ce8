"""library-init-failed: cuDNN, cuBLAS or one of their kin could not start or run."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.memory.pools import EITHER_AS_NEEDED
from accel_magic.diagnose.rule import Rule, Sign
from accel_magic.diagnose.rules.library_init_failed import others, tensorflow_xla
from accel_magic.diagnose.rules.library_init_failed.common import (
    DOCTOR,
    ON_CPU,
    ROOM,
    failed,
    running,
)

_TORCH = "PyTorch, public bug reports"


def _statuses(library: str, prefix: str, source: str) -> tuple[Sign, ...]:
    """NVIDIA's libraries share the names of their statuses."""
    return (
        failed(
            prefix,
            f"RuntimeError: {prefix}ALLOC_FAILED",
            source,
            then="ALLOC_FAILED",
            title=f"{library} could not get the GPU memory that it needs",
            finding="It needs memory of its own, outside what the framework has already taken.",
            fixes=(
                ROOM,
                *EITHER_AS_NEEDED,
            ),
        ),
        failed(
            prefix,
            f"RuntimeError: {prefix}NOT_INITIALIZED",
            source,
            then="NOT_INITIALIZED",
            title=f"{library} could not start",
        ),
        running(
            prefix,
            f"RuntimeError: {prefix}INTERNAL_ERROR",
            source,
            then="INTERNAL_ERROR",
            title=f"{library} failed, and does not say why",
            fixes=(ROOM, DOCTOR, ON_CPU),
        ),
        running(
            prefix,
            f"RuntimeError: {prefix}EXECUTION_FAILED",
            source,
            then="EXECUTION_FAILED|MAPPING_ERROR",
            title=f"{library} failed in the middle of an operation",
        ),
    )


RULE = Rule(
    page=Finding(
        code="library-init-failed",
        title="a GPU maths library could not start",
        findings=(
            "Frameworks hand convolutions to cuDNN, matrix products to cuBLAS, and other work to"
            " cuSOLVER, cuFFT and cuSPARSE. Each starts on first use, and reports only a status.",
            "The commonest cause is a full card: these libraries need memory outside the"
            " framework's pool, and TensorFlow and JAX take most of the card at the start. Next"
            " come a version that does not fit, and an earlier kernel that failed unnoticed.",
            "The real cause is often in the lines that were logged just before the error.",
        ),
        fixes=(ROOM, DOCTOR, ON_CPU),
    ),
    signs=(
        *_statuses("cuBLAS", "CUBLAS_STATUS_", _TORCH),
        *_statuses("cuDNN", "CUDNN_STATUS_", _TORCH),
        *_statuses("cuSOLVER", "CUSOLVER_STATUS_", "cuSOLVER, its list of statuses"),
        *_statuses("cuSPARSE", "CUSPARSE_STATUS_", "cuSPARSE, its list of statuses"),
        *_statuses("hipBLAS", "HIPBLAS_STATUS_", "PyTorch on ROCm, public bug reports"),
        *_statuses(
            "hipSOLVER", "HIPSOLVER_STATUS_", "PyTorch on ROCm, as quoted in its users' sources"
        ),
        failed(
            "CURAND_STATUS_",
            "CURANDError: CURAND_STATUS_INITIALIZATION_FAILED",
            "cuRAND, its list of statuses",
            then="INITIALIZATION_FAILED|ALLOCATION_FAILED|LAUNCH_FAILURE|INTERNAL_ERROR",
            title="cuRAND could not start or run",
        ),
        failed(
            "CUFFT_",
            "RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR",
            _TORCH,
            then="INTERNAL_ERROR|ALLOC_FAILED|EXEC_FAILED|SETUP_FAILED",
            title="cuFFT could not start or run",
            fixes=(DOCTOR, ROOM),
        ),
        running(
            "cublas runtime error :",
            "RuntimeError: cublas runtime error : the GPU program failed to execute",
            _TORCH,
        ),
        running(
            "RuntimeError: cublas runtime error",
            "RuntimeError: cublas runtime error",
            _TORCH,
            then=r"(?! ?:)",
        ),
        running(
            "cublasLt ran into an error",
            "RuntimeError: cublasLt ran into an error!",
            "bitsandbytes, its source",
            fixes=("upgrade `bitsandbytes`, or load the model in 4 bits and not 8", DOCTOR),
        ),
        failed(
            "miopenStatus",
            "RuntimeError: miopenStatusUnknownError",
            "PyTorch on ROCm, public bug reports",
            then="UnknownError|InternalError|NotInitialized|AllocFailed",
            title="MIOpen could not start or run",
            fixes=("check that this ROCm release supports the card", ROOM),
        ),
        failed(
            "Unable to find a valid cuDNN algorithm",
            "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution",
            _TORCH,
            title="cuDNN found no way to run a convolution",
        ),
        failed(
            "no valid convolution algorithms available in CuDNN",
            "RuntimeError: no valid convolution algorithms available in CuDNN",
            _TORCH,
            title="cuDNN found no way to run a convolution",
        ),
        failed(
            "nable to find an engine to execute",
            "RuntimeError: GET was unable to find an engine to execute this computation",
            _TORCH,
            title="cuDNN found no way to run a convolution",
            fixes=(DOCTOR, ROOM),
        ),
        failed(
            "RuntimeError: cuDNN Frontend error",
            "RuntimeError: cuDNN Frontend error: No execution plans support the graph",
            _TORCH,
            title="cuDNN found no way to run an operation",
            finding="",
            fixes=("for attention, call `torch.backends.cuda.enable_cudnn_sdp(False)`", DOCTOR),
        ),
        running(
            "CUBLAS_STATUS_INVALID_VALUE",
            "RuntimeError: CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasGemmEx`",
            _TORCH,
            title="cuBLAS refused the arguments of a matrix product",
            finding=(
                "Either the shapes do not fit, or this is not the cuBLAS that the framework"
                " expects."
            ),
            fixes=(ON_CPU, DOCTOR),
        ),
        running(
            "CUSOLVER_STATUS_INVALID_VALUE",
            "CUSOLVERError: CUSOLVER_STATUS_INVALID_VALUE",
            "CuPy and PyTorch, public bug reports",
            before="[Ee]rror: ",
            title="cuSOLVER refused a matrix",
            finding="It may be too large for cuSOLVER, or hold NaN.",
            fixes=(
                "check it with `isnan().any()`",
                "solve that step on the CPU, or in smaller parts",
            ),
        ),
        running(
            "CUDNN_STATUS_BAD_PARAM",
            "RuntimeError: cuDNN error: CUDNN_STATUS_BAD_PARAM",
            _TORCH,
            before=r"(?:[Ee]rror|ERROR|CUDNN failure \d+|cuDNN|Unknown|UNKNOWN): | vs\. 0\) ",
            title="cuDNN refused the arguments of an operation",
            finding="An input likely has the wrong dtype or shape, or is empty.",
            fixes=(ON_CPU, DOCTOR),
        ),
        *tensorflow_xla.SIGNS,
        *others.SIGNS,
        running(
            "cusparse runtime error :",
            "RuntimeError: cusparse runtime error : unknown error",
            "older PyTorch, THCGeneral.cpp",
        ),
    ),
    near_misses=(
        "MIOpen Error: src/ocl/convolutionocl.cpp:200: Invalid filter channel number",
        "RuntimeError: could not create an engine for the database",
        "Check failed: status == CUDNN_STATUS_SUCCESS (0 vs. 0)",
        "MIOpen(HIP): Warning [SQLiteBase] Unable to read system database file",
        "UserWarning: gemm error: HIPBLAS_STATUS_INTERNAL_ERROR when calling hipblasLtMatmul."
        " Will attempt to recover by calling cublas instead.",
        "None of the algorithms provided by cuDNN heuristics worked; trying fallback algorithms.",
        "Warning: No reference output found!",
        (
            "E cuda_dnn.cc:8310] Unable to register cuDNN factory: Attempting to register"
            " factory for plugin cuDNN when one has already been registered"
        ),
        (
            "UserWarning: Plan failed with a cudnnException:"
            " CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: cudnnFinalize Descriptor Failed"
            " cudnn_status: CUDNN_STATUS_NOT_SUPPORTED"
        ),
        "status: CUBLAS_STATUS_SUCCESS",
        "Browser launch failed",
    ),
)
