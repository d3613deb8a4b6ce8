"""What runtimes, frameworks and compilers print when they have no code for a card."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import LINUX, needing
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.unsupported_architecture.common import (
    DOCTOR,
    NEWER,
    OLDER,
)
from accel_magic.diagnose.setup.rocm import OVERRIDE
from accel_magic.diagnose.wordings import PRINTED_BY, numbered, printed_by

_CAPABILITY = r"(?P<_capability>\d+\.\d)"
_THE_CARD = "The card's compute capability is {_capability}."
_cuda = partial(Sign, before=PRINTED_BY, derive=printed_by, source="CUDA runtime, its errors")
_no_code = partial(_cuda, rank=Rank.ROOT)
_unreadable = partial(
    _cuda,
    title="the GPU could not load this library's code",
    finding="Likely it was built for other cards; a driver that is too old can also cause this.",
)
_torch = partial(
    Sign,
    rank=Rank.WARNING,
    derive=lambda _: {"framework": "torch"},
    title="this build of PyTorch has no code for this GPU",
    finding="`torch.cuda.is_available()` can be true all the same, until an operation fails.",
    source="PyTorch, torch/cuda/__init__.py",
)
_tensorflow = partial(
    Sign,
    rank=Rank.WARNING,
    derive=lambda _: {"framework": "tensorflow"},
    source="TensorFlow, public bug reports",
)
_compiler = partial(
    Sign,
    title="this CUDA compiler does not know the GPU generation that it was asked for",
    fixes=(
        install(
            "for a recent card, install a newer CUDA toolkit, or a framework build that brings one"
        ),
        "if a build names an old generation, take it off the list (`TORCH_CUDA_ARCH_LIST`)",
    ),
    source="CUDA's compilers, public bug reports",
)
_amd = partial(
    Sign,
    rank=Rank.ROOT,
    vendor="amd",
    title="this ROCm build has no code for this AMD GPU",
    fixes=(
        install("install a build that lists the card's `gfx` name, which `rocminfo` shows"),
        needing(
            f"or set `{OVERRIDE}` to a close relative (10.3.0 for RDNA 2), and restart",
            unset=(OVERRIDE,),
        ),
    ),
    source="ROCm, public bug reports",
)

SIGNS = (
    _no_code(
        "no kernel image is available",
        example="RuntimeError: CUDA error: no kernel image is available for execution",
    ),
    _no_code("cudaErrorNoKernelImageForDevice", example="cudaErrorNoKernelImageForDevice"),
    _no_code(
        "CUDA_ERROR_NO_BINARY_FOR_GPU",
        example="CUDADriverError: CUDA_ERROR_NO_BINARY_FOR_GPU",
        source="CUDA driver, cuda.h",
    ),
    _cuda(
        "invalid device function",
        unless=r"HIP error",
        example="RuntimeError: CUDA error: invalid device function",
    ),
    _no_code("cudaErrorInvalidDeviceFunction", example="cudaErrorInvalidDeviceFunction"),
    _unreadable("device kernel image is invalid", example="Status: device kernel image is invalid"),
    _unreadable("a PTX JIT compilation failed", example="Error: a PTX JIT compilation failed"),
    _unreadable(
        "CUDA_ERROR_INVALID_PTX",
        example="'cuModuleLoadData' failed with 'CUDA_ERROR_INVALID_PTX'",
        source="CUDA driver, public bug reports",
    ),
    _cuda(
        "_STATUS_ARCH_MISMATCH",
        example="RuntimeError: CUDA error: CUBLAS_STATUS_ARCH_MISMATCH when calling",
        source="cuBLAS and cuDNN, public bug reports",
    ),
    _torch(
        "is not compatible with the current PyTorch",
        before=r"sm_\w+ ",
        example="Tesla M60 with CUDA capability sm_52 is not compatible with the current PyTorch",
    ),
    _torch(
        "no longer supports this GPU",
        fixes=(OLDER, DOCTOR),
        example="PyTorch no longer supports this GPU because it is too old.",
        source="PyTorch, public bug reports",
    ),
    _torch(
        "Found GPU",
        then=rf"\d+ .{{1,80}}? which is of (?:cuda|compute) capability"
        rf" (?:\(CC\) )?{_CAPABILITY}",
        finding=_THE_CARD,
        example="Found GPU0 Tesla P4 which is of compute capability (CC) 6.1.",
    ),
    _torch(
        "does not include kernels for this GPU",
        example="Your installed torch==2.13.0 does not include kernels for this GPU.",
    ),
    _torch(
        "is not compatible with devices with SM",
        rank=Rank.ROOT,
        title="this PyTorch's cuDNN is too new for this GPU",
        finding="",
        fixes=(OLDER, DOCTOR),
        example="cuDNN version 91500 is not compatible with devices with SM < 7.5.",
        source="PyTorch, torch/backends/cudnn/__init__.py",
    ),
    _tensorflow(
        "not built with CUDA kernel binaries",
        title="this TensorFlow has no ready code for this GPU, and must compile it first",
        finding="The first run can take half an hour, and may fail on a very new card.",
        fixes=("let the first run finish: the driver keeps what it compiles", NEWER),
        example="TensorFlow was not built with CUDA kernel binaries compatible with compute",
    ),
    _tensorflow(
        "minimum required Cuda capability",
        title="this GPU is too old for this TensorFlow, which leaves it unused",
        fixes=(OLDER, DOCTOR),
        example="with Cuda compute capability 3.0. The minimum required Cuda capability is 3.5.",
    ),
    _amd(
        "The supported AMDGPU versions are",
        rank=Rank.WARNING,
        example="with AMDGPU version : gfx1031. The supported AMDGPU versions are gfx1030",
        source="TensorFlow, public bug reports",
    ),
    _amd(
        "hipErrorNoBinaryForG",
        unless="continue parsing",
        example="hipErrorNoBinaryForGpu: Unable to find code object",
    ),
    *(
        _amd(name, example=f"aborting with error : {name}", source="ROCm 6.1, core/runtime/hsa.cpp")
        for name in ("HSA_STATUS_ERROR_INVALID_ISA", "HSA_STATUS_ERROR_INVALID_CODE_OBJECT")
    ),
    _amd("HIP error: invalid device function", example="HIP error: invalid device function"),
    _amd(
        "TensileLibrary",
        then=r"(?:.{0,60}for GPU arch|\.dat: (?:No such file|Illegal seek)|_lazy_gfx\w+\.dat)",
        before=r"(?:Cannot read|Could not load) .{0,280}",
        example="Cannot read TensileLibrary.dat: Illegal seek for GPU arch : gfx1032",
    ),
    _compiler(
        "ptxas does not support CC",
        rank=Rank.WARNING,
        example="ptxas does not support CC 9.0",
        source="XLA, public bug reports",
        foresees="error",
    ),
    _compiler(
        "is not defined for option 'gpu-",
        before=r"Value '\w+' ",
        then=r"(?:name|architecture)'",
        example="ptxas fatal : Value 'sm_120' is not defined for option 'gpu-name'",
    ),
    _compiler(
        "Unsupported gpu architecture",
        example="nvcc fatal : Unsupported gpu architecture 'compute_90'",
    ),
    _compiler(
        "invalid value for --gpu-architecture",
        example="nvrtc: error: invalid value for --gpu-architecture (-arch)",
    ),
    _torch(
        "which requires CUDA_VERSION",
        fixes=(NEWER, DOCTOR),
        example="Found GPU0 Tesla T4 which requires CUDA_VERSION >= 9000 to work properly",
        source="older PyTorch, _check_capability",
        foresees="error",
    ),
    _torch(
        "PyTorch install supports CUDA capabilities",
        then=r" sm_\d",
        example="The current PyTorch install supports CUDA capabilities sm_75 sm_80 sm_90.",
        source="PyTorch, public bug reports",
    ),
    _compiler(
        "is not a recognized processor for this target",
        before=r"'sm_\w+' ",
        near="LLVM ERROR",  # alone, it is only a warning
        title="this Triton is too old for this GPU",
        fixes=(
            needing(
                "upgrade `torch` and `triton` together, for the newest CUDA, and restart",
                systems=LINUX,
                instead={"windows": "upgrade `torch` and `triton-windows` together, and restart"},
            ),
        ),
        example="'sm_100' is not a recognized processor for this target\nLLVM ERROR: Cannot select",
        source="Triton's LLVM, public bug reports",
    ),
    _compiler(
        "Unknown CUDA arch (",
        then=r"\d",
        title="this PyTorch does not know the GPU generation that it was asked to build for",
        fixes=(
            "for a recent card, upgrade PyTorch",
            "or set `TORCH_CUDA_ARCH_LIST` to a generation that it knows, such as `8.0+PTX`",
        ),
        example="ValueError: Unknown CUDA arch (9.0) or GPU not supported",
        source="PyTorch, public bug reports",
    ),
    _amd(
        "HIP error: shared object initialization failed",
        rank=Rank.WEAK,
        title="ROCm could not load this build's code, likely made for other AMD GPUs",
        example="RuntimeError: HIP error: shared object initialization failed",
    ),
    Sign(
        ", but was built for sm",
        before=r"is for sm\d+(?:-sm\d+)?",
        example="FATAL: this function is for sm80, but was built for sm610",
        source="PyTorch's and xFormers' attention, sources and public bug reports",
    ),
    Sign(
        "not compatible with Paddle installation with arch",
        rank=Rank.WARNING,
        example="Pascal, which is not compatible with Paddle installation with arch: 75 80",
        source="PaddlePaddle, its source",
    ),
    Sign(
        "is not supported by this TensorRT release",
        before=r"GPU SM \d+ ",
        example="Target GPU SM 70 is not supported by this TensorRT release.",
        source="TensorRT, public bug reports",
    ),
    Sign(
        "is generated on an incompatible device",
        title="this TensorRT engine was built for another generation of GPU",
        fixes=("build the engine again on this GPU, from the original model",),
        example="The engine plan file is generated on an incompatible device",
        source="TensorRT, public bug reports",
    ),
    _cuda(
        "architectural feature absent from the device",
        example="CUDA error: the function requires an architectural feature absent from the device",
        source="cuBLAS through llama.cpp, public bug reports",
    ),
    Sign(
        "Can not use cuDNN on context",
        then=r" \w+: Device not supported",
        rank=Rank.WARNING,
        title="this GPU is too old for cuDNN",
        fixes=("carry on without cuDNN, or change the GPU",),
        example="Can not use cuDNN on context None: Device not supported",
        source="Theano, public bug reports",
    ),
    *numbered(209),
    Sign(
        "Error named symbol not found at line",
        then=r" \d+ in file \S{0,200}ops\.cu",
        rank=Rank.WEAK,
        title="this bitsandbytes likely has no code for this GPU",
        fixes=(
            install("for a recent card, run `%pip install -U bitsandbytes` and restart the kernel"),
            "for an old card such as a P100, switch to a T4 or a later one",
            "on a Jetson, build bitsandbytes from source",
        ),
        example="Error named symbol not found at line 80 in file /src/csrc/ops.cu",
        source="bitsandbytes, public bug reports",
    ),
    Sign(
        "nullptr)' failed with 'CUDA_ERROR_INVALID_HANDLE'",
        before=r"'cuLaunchKernel\(.{0,160}",
        rank=Rank.WEAK,
        title="TensorFlow could not load its code, likely as this GPU is too new for it",
        fixes=(
            needing(
                "use NVIDIA's TensorFlow container, or a TensorFlow built for this card",
                hosted="choose another GPU for this notebook",
            ),
            DOCTOR,
        ),
        example="InternalError: 'cuLaunchKernel(function, params, nullptr)' failed with"
        " 'CUDA_ERROR_INVALID_HANDLE' [Op:Cast]",
        source="TensorFlow, public bug reports",
    ),
    *(
        Sign(
            "THCGeneral.cpp",
            before=before,
            then=then,
            rank=rank,
            title="this old PyTorch was likely built for a CUDA that is older than the GPU",
            finding="It is typical of a CUDA 9 build on an RTX 20 card.",
            fixes=(install("install a PyTorch that is built for CUDA 10 or later, and restart"),),
            example=example,
            source="PyTorch 0.4 to 1.1, public bug reports",
        )
        for rank, before, then, example in (
            (
                Rank.WARNING,
                "",
                r" line=(?:383|405|663|844) error=11 ",
                "THCudaCheck FAIL file=THC/THCGeneral.cpp line=405 error=11 : invalid argument",
            ),
            (
                Rank.WEAK,
                r"error \(11\) : invalid argument at \S*",
                r":(?:383|405|663|844)\b",
                "RuntimeError: cuda runtime error (11) : invalid argument at THCGeneral.cpp:405",
            ),
        )
    ),
    Sign(
        "has no device code compatible with",
        before=r"ERROR: (?:CUDA|HIP) kernel \w+ ",
        rank=Rank.ROOT,  # it then stops the GPU on purpose, which reads as a crash
        title="this build of llama.cpp has no code for one operation on this GPU",
        fixes=(
            "build its newest release on this machine, so that it targets this card",
            "if the operation is flash attention, turn that off",
        ),
        example="ERROR: CUDA kernel mul_mat_q has no device code compatible with CUDA arch 610.",
        source="llama.cpp, source and public reports",
    ),
)
