"""PyTorch, on every backend."""

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.parsers import ANY_SIZE
from accel_magic.diagnose.parsers.torch import device_refusal
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.device_oom.advice import (
    ALLOCATED,
    GPU_FULL,
    NO_ROOM,
    REQUESTED,
    SMALLER_BATCH,
    START_AFRESH,
    TOTAL,
)

_HALF_PRECISION = Fix(
    FixKind.SMALLER_MODEL,
    "load the model in half precision (`torch.float16`), or choose a smaller one",
)

SIGNS = (
    Sign(
        "out of memory",
        before=r"\b(?:CUDA|HIP|XPU) ",
        parse=device_refusal,
        example=(
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 128.00 MiB. GPU 0 has a"
            " total capacity of 14.74 GiB of which 46.12 MiB is free. Including non-PyTorch memory,"
            " this process has 14.69 GiB memory in use. Of the allocated memory 14.31 GiB is"
            " allocated by PyTorch, and 251.40 MiB is reserved by PyTorch but unallocated."
        ),
        source="PyTorch, c10/cuda/CUDACachingAllocator.cpp",
    ),
    Sign(
        "Allocation on device",
        parse=device_refusal,
        example="Allocation on device 0 would exceed allowed memory. (out of memory)",
        source="PyTorch, c10/cuda/CUDAMallocAsyncAllocator.cpp",
    ),
    Sign(
        "Allocation on device",
        before=r"OutOfMemoryError - \*\*Exception Message:\*\* ",
        title=GPU_FULL,
        fixes=(SMALLER_BATCH, _HALF_PRECISION),
        example="- **Exception Type:** torch.OutOfMemoryError\n- **Exception Message:** Allocation"
        " on device",
        source="PyTorch, through ComfyUI; public bug reports",
    ),
    Sign(
        "error: out of memory",
        parse=device_refusal,
        example="RuntimeError: CUDA error: out of memory",
        source="PyTorch, c10/cuda/CUDAException.cpp",
    ),
    Sign(
        "runtime error (2)",
        parse=device_refusal,
        example="RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58",
        source="PyTorch 0.x, THCGeneral.c",
    ),
    Sign(
        "MPS backend out of memory",
        then=rf"(?: \(MPS allocated: {ALLOCATED}"
        rf"(?:, other allocations: {ANY_SIZE}, max allowed: {TOTAL}\)"
        rf"(?:\. Tried to allocate {REQUESTED})?)?)?",
        title="the Mac's GPU reached the limit of the memory that it may use",
        finding="PyTorch asked for {requested_bytes} on top of {allocated_bytes} of tensors. The"
        " limit is {total_bytes}, and comes out of the computer's RAM.",
        fixes=(SMALLER_BATCH, _HALF_PRECISION, START_AFRESH),
        example="RuntimeError: MPS backend out of memory (MPS allocated: 17.52 GB, other"
        " allocations: 412.30 MB, max allowed: 18.13 GB). Tried to allocate 384.00 MB on private"
        " pool.",
        source="PyTorch, aten/src/ATen/mps/MPSAllocator.mm",
    ),
    Sign(
        "Invalid buffer size: ",
        then=r"(?P<requested_bytes>\d+\.\d+ [MGT]i?B)",
        title="one tensor of {requested_bytes} is more than the Mac's GPU allows in one piece",
        fixes=(
            Fix(
                FixKind.SMALLER_BATCH,
                "use a smaller batch, image or sequence: attention grows with the square of its"
                " length",
            ),
            _HALF_PRECISION,
        ),
        example="RuntimeError: Invalid buffer size: 21.40 GB",
        source="PyTorch on MPS, public bug reports",
    ),
    Sign(
        "Could not allocate tensor with ",
        then=REQUESTED,
        title=NO_ROOM,
        fixes=(SMALLER_BATCH, _HALF_PRECISION, START_AFRESH),
        example="RuntimeError: Could not allocate tensor with 67108864 bytes. There is not enough"
        " GPU video memory available!",
        source="torch-directml, public bug reports",
    ),
    Sign(
        "NPU out of memory. Tried to allocate ",
        then=rf"{REQUESTED}(?: \(NPU \d+; {TOTAL} total capacity; {ALLOCATED} already allocated)?",
        title="the NPU had no room for {requested_bytes} more",
        finding="Tensors already held {allocated_bytes} of its {total_bytes}.",
        fixes=(SMALLER_BATCH, _HALF_PRECISION, START_AFRESH),
        example="RuntimeError: NPU out of memory. Tried to allocate 96.00 MiB (NPU 0; 29.50 GiB"
        " total capacity; 28.10 GiB already allocated; 28.10 GiB current active; 12.00 MiB free)",
        source="PyTorch on Ascend, public bug reports",
    ),
    Sign(
        "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
        then=r" at \S{0,200}CUDACachingAllocator",
        rank=Rank.WEAK,
        title="the GPU likely ran out of memory",
        finding="PyTorch fails this way while it words its usual message, on a MIG slice or a"
        " Jetson.",
        fixes=(SMALLER_BATCH, _HALF_PRECISION, START_AFRESH),
        example="RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at"
        ' "../c10/cuda/CUDACachingAllocator.cpp":900, please report a bug to PyTorch.',
        source="PyTorch, public bug reports",
    ),
)
