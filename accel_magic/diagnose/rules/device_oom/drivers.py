"""The drivers' own errors, which any library may pass on."""

from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.device_oom.advice import (
    ANY_LIBRARY,
    GPU_FULL,
    NO_ROOM,
    REQUESTED,
    WHO_HOLDS,
)

# TensorFlow retries these with less, and pinned memory is the computer's.
_NOT_FINAL = r"from ?device: ?(?:CUDA_ERROR_OUT_OF|hipError)|on ?host: ?CUDA_ERROR"
# An error's name in a sentence, in a list of names or in its enum's definition.
_NOT_A_MENTION = (
    r"(?! (?:if|is|when|means|occurred|occurs)\b|['\"], ['\"][A-Za-z_]+['\"]| = \d|: \d+>)"
)


def _says(
    anchor: str, example: str, source: str, *, before: str = "", rank: Rank = Rank.ERROR
) -> Sign:
    return Sign(
        anchor,
        example,
        source,
        before=before,
        then="" if " " in anchor else _NOT_A_MENTION,
        unless=_NOT_FINAL,
        rank=rank,
        title=GPU_FULL,
        fixes=ANY_LIBRARY,
    )


SIGNS = (
    _says(
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CudaAPIError: [2] Call to cuMemAllocManaged results in CUDA_ERROR_OUT_OF_MEMORY",
        "the CUDA driver, through Numba, TensorFlow and others; public bug reports",
    ),
    _says(
        "cudaErrorMemoryAllocation",
        "CUDARuntimeError: cudaErrorMemoryAllocation: out of memory",
        "the CUDA runtime, through RAPIDS, XGBoost and others; public bug reports",
    ),
    _says("hipErrorOutOfMemory", "RuntimeError: hipErrorOutOfMemory", "ROCm, public bug reports"),
    _says(
        "out of memory",
        "F0412 syncedmem.cpp:71] Check failed: error == cudaSuccess (2 vs. 0)  out of memory",
        "the CUDA runtime, through Caffe; public bug reports",
        before=r"\(2 vs\. 0\) ",
    ),
    _says(
        "out of memory",
        "CUDA failure 2: out of memory ; GPU=0",
        "the CUDA runtime, through ONNX Runtime, NCCL and Paddle; public bug reports",
        before=r"(?i:cuda|hip) (?:runtime |driver )?(?i:failure|error) ?(?:\(?2\)?[:,]? '?|')",
    ),
    _says(
        "out of memory",
        "RuntimeError: CUDA failed with error out of memory",
        "CTranslate2 and tiny-cuda-nn, public bug reports",
        before=r"(?:CUDA|\b(?:cuda|cu|hip)[A-Z]\w+(?:\(.{0,160}\))?) failed with error ",
    ),
    _says(
        "out of memory",
        "MXNetError: cudaMalloc retry failed: out of memory",
        "the CUDA runtime, through MXNet, Theano and others; public bug reports",
        before=r"(?:CUDA|HIP|\b(?:cuda|cu|hip)[A-Z]|\bCuda|GpuArrayException)[^:]{0,40}"
        r"(?<!\bC error)(?:: ?\S{1,40})?: (?:b?')?",
        rank=Rank.WEAK,
    ),
    _says(
        "[CUDA]: out of memory",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "Triton, public bug reports",
    ),
    _says(
        "Failed to CUDA calloc",
        "NCCL WARN Failed to CUDA calloc 10485760 bytes",
        "NCCL, public bug reports",
        rank=Rank.WEAK,
    ),
    _says(
        "_ERROR_OUT_OF_DEVICE_MEMORY",
        "RuntimeError: level_zero backend failed with error: 39"
        " (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)",
        "Intel's GPU runtime, public bug reports",
    ),
    _says(
        "ErrorOutOfDeviceMemory",
        "vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
        "Vulkan, public bug reports",
        rank=Rank.WEAK,
    ),
    _says(
        "kIOGPUCommandBufferCallbackErrorOutOfMemory",
        "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "Apple's Metal, public bug reports",
    ),
    _says(
        "error=2 : out of memory",
        "THCudaCheck FAIL file=THCGeneral.cpp line=50 error=2 : out of memory",
        "Torch and early PyTorch, public bug reports",
        rank=Rank.WEAK,
    ),
    _says(
        "parallel_for failed: out of memory",
        "RuntimeError: parallel_for failed: out of memory",
        "Thrust, public code that handles it",
    ),
    _says(
        "Memory allocation failed",
        "MXNetError: Memory allocation failed out of memory",
        "MXNet, public bug reports",
        before=r"MXNetError: |pooled_storage_manager\.h:\d+: ",
    ),
    _says(
        "(out of memory)",
        "[TRT] [E] Error Code 1: Cuda Runtime (out of memory)",
        "TensorRT, public bug reports",
        before=r"Cuda (?:Runtime|Driver|Error in \S+: 2) ",
    ),
    _says(
        "Error Code 2: OutOfMemory",
        "[TRT] [E] Error Code 2: OutOfMemory (no further information)",
        "TensorRT, public bug reports",
    ),
    _says(
        "MEM_OBJECT_ALLOCATION_FAILURE",
        "clEnqueueNDRangeKernel failed: MEM_OBJECT_ALLOCATION_FAILURE",
        "OpenCL, through PyOpenCL; public code that handles it",
        before="failed: ",
    ),
    _says(
        "DML allocator out of memory",
        "[W dml_heap_allocator.cc:120] DML allocator out of memory!",
        "torch-directml, public bug reports",
        rank=Rank.WEAK,
    ),
    _says(
        "8007000E",
        r"DmlExecutionProvider\src\MLOperatorAuthorImpl.cpp(2410) Exception(2) tid(51c)"
        " 8007000E Not enough memory resources are available to complete this operation.",
        "DirectML, through ONNX Runtime; public bug reports",
        before=r"DmlExecutionProvider.{0,240}tid\(\w+\) ",
        rank=Rank.WEAK,
    ),
    _says(
        "out of memory",
        "[enforce fail at context_gpu.cu:40] error == cudaSuccess. 2 vs 0. Error at:"
        " caffe2/core/context_gpu.cu:40: out of memory",
        "the CUDA runtime, through Caffe2; public bug reports",
        before=r"== cudaSuccess\. 2 vs 0\. .{0,240}",
    ),
    _says(
        "CUDA error 2 out of memory",
        "Faiss assertion 'err__ == cudaSuccess' failed; details: CUDA error 2 out of memory",
        "the CUDA runtime, through Faiss; public bug reports",
    ),
    _says(
        "OutOfMemory Error in ",
        "[TensorRT] ERROR: WeightsPtr.cpp (80) - OutOfMemory Error in allocate: 0",
        "TensorRT in older releases, public bug reports",
        before=r"\(\d+\) - ",
    ),
    Sign(
        "Requested amount of ",
        then=rf"(?:GPU )?memory \({REQUESTED}\) could not be allocated",
        rank=Rank.WARNING,
        title=NO_ROOM,
        finding="While it builds an engine, TensorRT may skip that tactic and go on.",
        fixes=(WHO_HOLDS, "use a smaller workspace, batch or input shape for the engine"),
        example="[TRT] [W] Requested amount of GPU memory (8589934592 bytes) could not be"
        " allocated.",
        source="TensorRT, public bug reports",
        foresees="error",
    ),
    _says(
        "Insufficient Memory (IOAF code",
        "Error Domain=MTLCommandBufferErrorDomain Code=8 Insufficient Memory (IOAF code 8)",
        "Apple's Metal, public bug reports",
    ),
    _says(
        "Allocation is out of device memory",
        "RuntimeError: Allocation is out of device memory on current platform.",
        "Intel's extension for PyTorch, its source",
        before=r"(?<![\"'`])",
    ),
    Sign(
        "_OUT_OF_RESOURCES)",
        before=r"(?:returns|error): ?-?\d+ \((?:PI_ERROR|UR_RESULT_ERROR|CL)",
        rank=Rank.WEAK,
        title="the Intel GPU ran out of resources, likely its memory",
        fixes=ANY_LIBRARY,
        example="RuntimeError: Native API failed. Native API returns: -5"
        " (PI_ERROR_OUT_OF_RESOURCES)",
        source="Intel's GPU runtime, public bug reports",
    ),
    *(
        Sign(
            anchor,
            f"{anchor} 2",
            source,
            then=r" 2\b(?![.:]\d)",  # cudaErrorMemoryAllocation
            rank=Rank.WEAK,
            title=GPU_FULL,
            fixes=ANY_LIBRARY,
        )
        for anchor, source in (
            ("Cuda Error in allocate:", "TensorRT 5.0, runtime.cpp"),
            ("cuda execution failed with error", "spconv 1.2, tensorview/tensorview.h"),
        )
    ),
)
