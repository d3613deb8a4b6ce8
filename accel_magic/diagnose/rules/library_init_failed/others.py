"""Libraries that report a failure by number, or in words of their own."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.needs import LINUX, needing, own_machine
from accel_magic.diagnose.rule import Rank
from accel_magic.diagnose.rules.library_init_failed.common import (
    DOCTOR,
    ROOM,
    failed,
    running,
)
from accel_magic.diagnose.wordings import NOT_PROSE

_PADDLE = "PaddlePaddle, public bug reports"
_CAFFE = "Caffe, public bug reports"
_MXNET = "MXNet, public bug reports"
# Of cuBLAS's numbers, 8 is a card that it does not support, and 15 an unsupported operation.
_CUBLAS_STATUS = r"(?!(?:0|8|15)\b)\d+"
_cublas = partial(failed, title="cuBLAS could not start or run")
_rocm = partial(
    failed,
    source="ROCm, its source and public bug reports",
    fixes=("check that this ROCm release supports the card", ROOM),
)

SIGNS = (
    running(
        " error executing cu",
        "Status Message: CUDNN error executing cudnnConvolutionForward(handle, &alpha)",
        "ONNX Runtime, public bug reports",
        before="CUDNN",
        then=r"dnn\w+\(",
        fixes=(ROOM, DOCTOR),
    ),
    _cublas(
        "cuBLAS error ",
        "cuBLAS error 13 at ggml-cuda.cu:5120",
        "ggml, public bug reports",
        then=_CUBLAS_STATUS + " at ",
        fixes=("put fewer layers on the GPU, or use a shorter context", ROOM, DOCTOR),
    ),
    _cublas(
        "CUBLAS error(",
        "OSError: (External) CUBLAS error(7).",
        _PADDLE,
        then=_CUBLAS_STATUS + r"\)",
        fixes=(DOCTOR, ROOM),
    ),
    failed(
        "CUSPARSE error(",
        "OSError: (External) CUSPARSE error(1).",
        _PADDLE,
        then=r"[12]\)",
        title="cuSPARSE could not start",
        fixes=(DOCTOR, ROOM),
    ),
    failed(
        "Error while calling cu",
        "RuntimeError: Error while calling cudnnCreate(&handle) in file cudnn_dlibapi.cpp:91."
        " code: 4, reason: A call to cuDNN failed",
        "dlib, public bug reports",
        then=r"(?:blas|dnn|rand|solver)\w+\(.{0,700}? code: \d+, reason:",
        title="a GPU maths library could not start or run",
    ),
    failed(
        "Could not initialize cu",
        "Cudnn Error in initializeCommonContext: 4 (Could not initialize cudnn, please check"
        " cudnn installation.)",
        "TensorRT, public bug reports",
        then="(?:dnn|blas), please check",
        fixes=(DOCTOR, ROOM),
    ),
    failed(
        " handle failed",
        "Check failed: err == CUSOLVER_STATUS_SUCCESS (7 vs. 0) Create cusolver handle failed",
        _MXNET,
        before="Create cu(?:blas|solver)",
    ),
    _cublas(
        "== CUBLAS_STATUS_SUCCESS (",
        "Check failed: err == CUBLAS_STATUS_SUCCESS (1 vs. 0)",
        _MXNET,
        then=_CUBLAS_STATUS + r" vs\. 0\)",
    ),
    _cublas(
        "Cannot create Cublas handle",
        "E common.cpp:114] Cannot create Cublas handle. Cublas won't be available.",
        _CAFFE,
        rank=Rank.SYMPTOM,  # also logged where there is no GPU at all
    ),
    _cublas(
        "problem in cublas create", "what():  problem in cublas create", "EDDL, public bug reports"
    ),
    failed(
        "_SUCCESS (",
        "Check failed: status == CUDNN_STATUS_SUCCESS (4 vs. 0)",
        "TensorFlow and Caffe, public bug reports",
        # Numbers that mean an unsupported card or operation are left out.
        before=r"== (?:CUDNN_STATUS|CUFFT)",
        then=r"[12478] vs\. 0\)",
        title="a GPU maths library could not start or run",
    ),
    _cublas(
        "CUDA error: the resource allocation failed",
        "CUDA error: the resource allocation failed",
        "ggml, public bug reports",
        before=NOT_PROSE,
        title="cuBLAS could not get the GPU memory that it needs",
        finding="",
        fixes=("put fewer layers on the GPU, or use a shorter context", ROOM),
    ),
    _rocm(
        "MIOpen Error: ",
        "MIOpen Error: src/hipoc/hipoc_program.cpp:301: Code object build failed.",
        then=r"\S+\.[ch]pp:\d+: (?!Invalid (?:filter|tensor|dim))",
        title="MIOpen could not start or run",
    ),
    _rocm(
        "rocblas_status_",
        "rocBLAS error: rocblas_status_internal_error",
        before=r"(?i:error|failed|failure)\b.{0,80}",
        then="(?:internal|memory)_error",
        title="rocBLAS could not start or run",
    ),
    failed(
        "DNN error: CUDNN_STATUS_SUCCESS",
        "RuntimeError: CuDNN error: CUDNN_STATUS_SUCCESS",
        "PyTorch 0.4, public bug reports",
        title="cuDNN failed, though the status that PyTorch shows says otherwise",
        finding="This old PyTorch likely predates the card.",
        fixes=("upgrade PyTorch", DOCTOR),
    ),
    failed(
        "RuntimeError: could not create an engine",
        "RuntimeError: could not create an engine",
        "PyTorch on XPU, public bug reports",
        then=r"(?! (?:for|from|with)\b)",
        title="oneDNN could not start on the device",
        finding="",
        fixes=(own_machine("update Intel's GPU driver and its OpenCL runtime, then PyTorch"),),
    ),
    running(
        "CUDNN_FE failure ",
        "CUDNN_FE failure 11: CUDNN_BACKEND_API_FAILED ; GPU=1",
        "ONNX Runtime, public bug reports",
        then=r"\d+: ",
        fixes=(DOCTOR, ROOM),
    ),
    failed(
        "Failed to initialize CUDNN Frontend",
        "Status Message: Failed to initialize CUDNN Frontend",
        "ONNX Runtime, public bug reports",
        title="cuDNN found no way to run a convolution",
        fixes=(DOCTOR, ROOM),
    ),
    _cublas(
        "== CUBLAS_STATUS_SUCCESS' failed",
        "Faiss assertion 'err == CUBLAS_STATUS_SUCCESS' failed in void runMatrixMult",
        "Faiss, public bug reports",
        finding="Usually this build of Faiss is older than the card.",
        fixes=(
            needing(
                "install a `faiss-gpu` built for this card's CUDA",
                systems=LINUX,
            ),
            ROOM,
        ),
    ),
    running(
        "(Cask ",
        "Error Code 1: Cask (Cask convolution execution)",
        "TensorRT, public bug reports",
        then=r"[Cc]onvolution execution\)",
        fixes=("run the engine in the thread and CUDA context that loaded it", DOCTOR),
    ),
    _cublas(
        "== CUBLAS_STATUS_SUCCESS failed",
        "Internal Error (Assertion cublasStatus == CUBLAS_STATUS_SUCCESS failed. )",
        "TensorRT, public bug reports",
        fixes=(DOCTOR, ROOM),
    ),
    failed(
        "MAGMA not initialized",
        "Error in magma_getdevice_arch: MAGMA not initialized (call magma_init() first)",
        "MAGMA, public bug reports",
        before=r"Error in magma_\w+: ",
        title="MAGMA did not start on this device",
        finding="",
        fixes=("choose the GPU with `CUDA_VISIBLE_DEVICES`, before any import", DOCTOR),
    ),
    failed(
        "CUSPARSE ERROR (code = ",
        "CUSPARSE ERROR (code = 1, initialization error) at device_utils.c:900",
        "hypre, public bug reports",
        then="[12],",
        title="cuSPARSE could not start",
        fixes=(DOCTOR, ROOM),
    ),
)
