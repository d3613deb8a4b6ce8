"""invalid-launch: a device kernel was launched with a size or an argument that it cannot take."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.rule import Rank, Rule, Sign
from accel_magic.diagnose.wordings import IF_YOU_GET, NOT_PROSE, numbered

_RUNTIME = "CUDA 12, driver_types.h"
_DRIVER = "CUDA 12, cuda.h"
_OF_A_GPU = r"CUDA|[Cc]uda|HIP|hip[A-Z]|G[Pp][Uu]|\.cu\b|[Ll]aunch|[Kk]ernel"
_SMALLER = "check that no input is empty, and try a smaller batch or input"
_OWN_KERNEL = (
    "in a kernel of your own, launch at least one block, of at most 1,024 threads, and at most"
    " 65,535 blocks along y and z"
)
_LOCATE = sets(
    'to find the real line, restart the kernel and set `os.environ["CUDA_LAUNCH_BLOCKING"] = "1"`'
    " before any import",
    "CUDA_LAUNCH_BLOCKING",
    "1",
)
_SIZE = "a GPU kernel was launched with a size that the card does not allow"

_size = partial(
    Sign,
    rank=Rank.WEAK,
    unless=IF_YOU_GET,
    title=_SIZE,
    finding="The size of a launch follows from the shapes of the inputs. It may be neither zero"
    " nor above the card's limits, however much memory is free.",
)
_resources = partial(
    Sign,
    rank=Rank.WEAK,
    unless=IF_YOU_GET,
    title="a GPU kernel was launched with more threads than the card has registers for",
    finding="The limit is for each block of threads, so freeing GPU memory does not help.",
    fixes=(
        "in a kernel of your own, halve the threads in each block, and check the number and the"
        " types of its arguments",
        "if the kernel is a library's, upgrade that library, or use float32 in place of float64",
    ),
)
_argument = partial(
    Sign,
    rank=Rank.WEAK,
    unless=rf"{IF_YOU_GET}|THCGeneral\.cpp",
    certain=False,
    title="the GPU was given a size or an argument that it cannot take",
    finding="It does not say which. Common ones are an empty or a very large input, and a kernel"
    " that asks for more shared memory than this card has.",
    fixes=(
        _SMALLER,
        "if it comes from a fused or compiled kernel, such as xFormers' or FlashAttention's, turn"
        " that off or upgrade it",
        _LOCATE,
    ),
)
_own_launch = partial(_argument, certain=True, finding="", fixes=(_OWN_KERNEL, _SMALLER))

RULE = Rule(
    page=Finding(
        code="invalid-launch",
        title="a GPU kernel was launched with a size or an argument that it cannot take",
        findings=(
            "A kernel runs as a grid of blocks of threads. The card limits the threads, the"
            " registers and the shared memory of a block, and the blocks of a grid, and refuses"
            " a grid of none.",
            "Libraries work out the grid from their inputs' shapes, so an empty tensor or one very"
            " long dimension is the usual cause. The GPU can still be used afterwards.",
        ),
        fixes=(_SMALLER, _OWN_KERNEL, _LOCATE),
    ),
    signs=(
        _size(
            "invalid configuration argument",
            "RuntimeError: CUDA error: invalid configuration argument",
            f"{_RUNTIME}, as cudaGetErrorString words it",
            before=NOT_PROSE,
            then=r"(?! ['\"`]\w)",
            near=_OF_A_GPU,
        ),
        _size(
            "ErrorInvalidConfiguration",
            "CUDARuntimeError: cudaErrorInvalidConfiguration",
            f"{_RUNTIME}; HIP 6, hip_runtime_api.h",
            before=NOT_PROSE + r"\b(?:cuda|hip)",
        ),
        _size(
            "INVALID_WORK_",
            "LogicError: clEnqueueNDRangeKernel failed: INVALID_WORK_GROUP_SIZE",
            "OpenCL 3.0, cl.h",
            then="(?:GROUP|ITEM)_SIZE",
            vendor="other",
            fixes=("use a smaller work group, whose size divides the global size",),
        ),
        *numbered(9, title=_SIZE),
        _resources(
            "oo many resources requested for launch",
            "RuntimeError: CUDA error: too many resources requested for launch",
            f"{_RUNTIME}, as cudaGetErrorString words it",
        ),
        _resources(
            "ErrorLaunchOutOfResources",
            "CUDARuntimeError: cudaErrorLaunchOutOfResources",
            f"{_RUNTIME}; HIP 6, hip_runtime_api.h",
        ),
        _resources(
            "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
            "[701] Call to cuLaunchKernel results in CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
            _DRIVER,
        ),
        _resources(
            "failed: launch out of resources",
            "LaunchError: cuLaunchKernel failed: launch out of resources",
            "PyCUDA 2013, src/cpp/cuda.hpp",
        ),
        _own_launch(
            "CUDA_ERROR_INVALID_VALUE",
            "CudaAPIError: [1] Call to cuLaunchKernel results in CUDA_ERROR_INVALID_VALUE",
            f"{_DRIVER}; Numba 0.60, cuda/cudadrv/driver.py",
            before=r"Call to cuLaunch\w+ results in ",
        ),
        _own_launch(
            " failed: invalid ",
            "LogicError: cuLaunchKernel failed: invalid argument",
            "PyCUDA 2024.1, src/cpp/cuda.hpp",
            before=r"\bcu(?:Launch\w+|FuncSetBlockShape)",
            then="argument|value",
        ),
        _argument(
            "CUDA_ERROR_INVALID_VALUE",
            "CUDADriverError: CUDA_ERROR_INVALID_VALUE: invalid argument",
            f"{_DRIVER}; CuPy 13, cupy_backends/cuda/api/driver.pyx",
            before=r"CUDADriverError: |(?i:launch|kernel node).{0,200}",
        ),
        _argument(
            "ErrorInvalidValue",
            "CUDARuntimeError: cudaErrorInvalidValue: invalid argument",
            f"{_RUNTIME}; CuPy 13, cupy_backends/cuda/api/runtime.pyx",
            before=r"(?i:error|failed|exception|launch).{0,200}\b(?:cuda|hip)",
        ),
        _argument(
            "invalid argument",
            "RuntimeError: CUDA error: invalid argument",
            "PyTorch 2.13, c10/cuda/CUDAException.cpp; Triton 3, backends/nvidia/driver.c",
            before=r"(?i:(?:cuda|hip) (?:runtime |driver |kernel )?(?:error|failed)(?: ?\(\S+\))?"
            r"|Error \[(?:cuda|hip)\]) ?: (?:Code: 1, Mess\w+: )?",
        ),
        _argument(
            "invalid argument",
            "CUDA error in func 'fill' at line 12 : invalid argument",
            f"{_RUNTIME}, in programs' own checks",
            before=r"(?i:\bcuda ?(?:check)? ?error(?:\(\))? (?:in|at|failed)\b.{1,160}"
            r"|GPUassert|(?:kernel launch|launch kernel)[\w ]{0,20}) ?: ",
        ),
        _argument(
            "(error code invalid ",
            "Failed to launch add kernel (error code invalid argument)!",
            "CUDA samples 12, vectorAdd.cu",
            before=r"Failed to launch [\w ]{1,60}",
            then="argument|configuration",
        ),
        _argument(
            "Error- invalid value",
            "RuntimeError: CUDA: Error- invalid value",
            "Triton 1.1, lib/driver/error.cc",
        ),
        _size(
            "Cannot launch Triton kernel since",
            "RuntimeError: Cannot launch Triton kernel since n = 70000 exceeds the maximum CUDA"
            " blocksize = 65536.",
            "Unsloth 2023.12, kernels/utils.py",
            then=r" n = \d+ exceeds",
            finding="A row, such as one of scores for the whole vocabulary, is too long for it.",
            fixes=("upgrade the library that the kernel is from, or turn off its fused kernels",),
        ),
        _size(
            "maximum allowed threads per threadgroup",
            "ValueError: Thread group size (2048) is greater than the maximum allowed threads per"
            " threadgroup (1024).",
            "MLX 0.29, backend/metal/custom_kernel.cpp",
            vendor="apple",
            fixes=("pass a smaller `threadgroup`",),
        ),
        _argument(
            "invalid argument",
            "Non-OK-status: GpuLaunchKernel(Fill<T>, 0, 256) status: INTERNAL: invalid argument",
            "TensorFlow 2.22, core/util/gpu_kernel_helper.h",
            before=r"(?:Gpu|Cuda)LaunchKernel\(.{0,270}",
        ),
    ),
    near_misses=(
        "ValueError: invalid configuration argument 'kernel_size'",
        "OSError: [Errno 22] invalid argument",
        "InvalidArgumentError: invalid argument: Incompatible shapes on GPU:0",
        "If you get `CUDA error: invalid configuration argument`, lower the batch size.",
        "If you see CUDA error: invalid argument, open an issue.",
        "NumbaPerformanceWarning: Grid size 1 will likely result in GPU under-utilization",
    ),
)
