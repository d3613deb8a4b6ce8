"""Array, data-frame and boosting libraries, and the other training frameworks."""

from __future__ import annotations

from collections.abc import Mapping

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.parsers import ANY_SIZE
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.device_oom.advice import (
    ALLOCATED,
    ANY_LIBRARY,
    ASKED_AND_FREE,
    FREE,
    GPU_FULL,
    LESS_DATA,
    NO_ROOM,
    REQUESTED,
    SMALLER_BATCH,
    START_AFRESH,
    TOTAL,
    WHO_HOLDS,
)
from accel_magic.model.units import parse_size

_CUPY = (
    LESS_DATA,
    "`del` arrays that you no longer need, then run"
    " `cupy.get_default_memory_pool().free_all_blocks()`",
    WHO_HOLDS,
)
_RAPIDS = (LESS_DATA, 'let cuDF spill to RAM: `cudf.set_option("spill", True)`', WHO_HOLDS)
_FAISS = (
    WHO_HOLDS,
    "add or search fewer vectors at once, or use a compressed index such as `IndexIVFPQ`",
    "shrink Faiss's scratch space with `setTempMemory`, or keep the index on the CPU",
)
_ON_CPU = "train on a sample of the rows or columns, or on the CPU"
_LIGHTGBM = ("lower `max_bin` (63 suits a GPU) or `num_leaves`", _ON_CPU, WHO_HOLDS)
_CATBOOST = (WHO_HOLDS, "lower `depth`, `border_count` or `max_ctr_complexity`", _ON_CPU)


def _in_mib(groups: Mapping[str, str]) -> dict[str, int]:
    return {name: parse_size(f"{number}MiB") for name, number in groups.items()}


SIGNS = (
    Sign(
        "Out of memory allocating ",
        # XLA words a lack of RAM alike, but with neither commas nor brackets.
        then=rf"(?=\d+,\d|\d+ bytes \(){REQUESTED}(?: \(allocated so far: {ALLOCATED}"
        rf"(?:, limit set to: (?P<allowed_bytes>{ANY_SIZE}))?)?",
        title=NO_ROOM,
        finding="CuPy asked for {requested_bytes} on top of the {allocated_bytes} that it holds.",
        fixes=_CUPY,
        example="cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 3,200,000,000 bytes"
        " (allocated so far: 12,800,000,000 bytes).",
        source="CuPy, cupy/cuda/memory.pyx",
    ),
    Sign(
        "out of memory to allocate ",
        then=r"(?P<requested_bytes>\d+) bytes \(total",
        title=NO_ROOM,
        fixes=_CUPY,
        example="cupy.cuda.memory.OutOfMemoryError: out of memory to allocate 8388608 bytes (total"
        " 7918845952 bytes)",
        source="CuPy in older releases, its source",
    ),
    Sign(
        "std::bad_alloc",
        then=r": (?:out_of_memory|CUDA error(?= at.{0,250}(?:MemoryAllocation|out of memory)"
        r"| at: \S+_memory_resource\.hpp(?!\S* cudaError))"
        r"|RMM failure)"
        rf"(?:.{{0,250}}?\(failed to allocate {REQUESTED})?",
        title=GPU_FULL,
        finding="RAPIDS asked for {requested_bytes}.",
        fixes=_RAPIDS,
        example="MemoryError: std::bad_alloc: out_of_memory: CUDA error at:"
        " rmm/mr/device/cuda_memory_resource.hpp:62: cudaErrorMemoryAllocation out of memory",
        source="RMM, public bug reports",
    ),
    Sign(
        "RMM failure",
        then=r".{0,250}?(?:Maximum pool size exceeded|Exceeded memory limit)"
        rf"(?: \(failed to allocate {REQUESTED})?",
        title="the RAPIDS memory pool could not grow any further",
        fixes=(LESS_DATA, "raise the pool's `maximum_pool_size` if you set one", WHO_HOLDS),
        example="RMM failure at: pool_memory_resource.hpp:179: Maximum pool size exceeded",
        source="RMM, public bug reports",
    ),
    Sign(
        "RMM_ERROR_OUT_OF_MEMORY",
        then=r"(?: \(\d+\) Attempted to allocate: (?P<requested_bytes>\d+) bytes)?",
        title=GPU_FULL,
        finding="RAPIDS asked for {requested_bytes}.",
        fixes=(LESS_DATA, WHO_HOLDS, START_AFRESH),
        example="RMMError: RMM_ERROR_OUT_OF_MEMORY",
        source="RMM in older releases, public bug reports",
    ),
    Sign(
        "Memory allocation error on worker",
        then=rf"(?:.{{0,300}}?Free memory: (?P<free_bytes>{ANY_SIZE}|\d+).{{0,8}}"
        rf"Requested memory: (?P<requested_bytes>{ANY_SIZE}|\d+))?",
        title=GPU_FULL,
        finding=ASKED_AND_FREE,
        fixes=(
            "use `xgboost.QuantileDMatrix`, and lower `max_bin` or `max_depth`",
            _ON_CPU,
            WHO_HOLDS,
        ),
        example="XGBoostError: Memory allocation error on worker 0: std::bad_alloc:"
        " cudaErrorMemoryAllocation: out of memory\n- Free memory: 1.5GB\n- Requested memory: 6GB",
        source="XGBoost, public bug reports",
    ),
    Sign(
        "[CUDA] out of memory",
        title=GPU_FULL,
        fixes=_LIGHTGBM,
        example="lightgbm.basic.LightGBMError: [CUDA] out of memory",
        source="LightGBM, public bug reports",
    ),
    Sign(
        "Memory Object Allocation Failure",
        before=r": ",
        title="the GPU refused one of LightGBM's buffers",
        finding="OpenCL can limit one buffer to a quarter of the card, so this can happen with room"
        " left.",
        fixes=_LIGHTGBM,
        example="  what():  Memory Object Allocation Failure",
        source="LightGBM, public bug reports",
    ),
    Sign(
        "Out of memory. Requested ",
        then=r"(?P<requested_bytes>[\d.]+)(?: MB)?; Free (?P<free_bytes>\d+\.\d+|\d+(?![\d.]))",
        derive=_in_mib,
        title=NO_ROOM,
        finding=ASKED_AND_FREE,
        fixes=_CATBOOST,
        example="stack_like_memory_pool.h:303: Error: Out of memory. Requested 2400 MB; Free 812.5"
        " MB",
        source="CatBoost, public bug reports",
    ),
    Sign(
        "NCudaLib::TOutOfMemoryError",
        title=GPU_FULL,
        fixes=_CATBOOST,
        example="    type -> NCudaLib::TOutOfMemoryError",
        source="CatBoost, public bug reports",
    ),
    Sign(
        "Error: not enough memory for ",
        then=r"tree-ctrs|learning",
        title="the GPU has too little free memory for CatBoost",
        fixes=_CATBOOST,
        example="CatBoostError: Error: not enough memory for tree-ctrs: 900.5 available, need at"
        " least 3100.25",
        source="CatBoost, its source and public bug reports",
    ),
    Sign(
        "Out of memory error on GPU ",
        then=rf"\d+\.(?: Cannot allocate {REQUESTED}(?: (?:memory on GPU \d+|GPU memory),"
        rf"(?: {ALLOCATED} memory has been allocated and)? available memory is (?:only"
        rf" )?{FREE})?)?",
        title=NO_ROOM,
        finding=ASKED_AND_FREE,
        fixes=(SMALLER_BATCH, WHO_HOLDS, START_AFRESH),
        example="ResourceExhaustedError: Out of memory error on GPU 0. Cannot allocate 2.000000GB"
        " memory on GPU 0, 14.250000GB memory has been allocated and available memory is only"
        " 512.500000MB.",
        source="PaddlePaddle, its CUDA allocator's source",
    ),
    Sign(
        "enforce allocating <= available failed, ",
        then=r"(?P<requested_bytes>\d+) > (?P<free_bytes>\d+)",
        title=NO_ROOM,
        finding=ASKED_AND_FREE,
        fixes=(WHO_HOLDS, "lower `FLAGS_fraction_of_gpu_memory_to_use`", SMALLER_BATCH),
        example="EnforceNotMet: enforce allocating <= available failed, 4000000000 > 900000000",
        source="PaddlePaddle in older releases, public bug reports",
    ),
    Sign(
        "Memory not available to allocate buffer: ",
        then=r"(?P<requested_bytes>\d+)",
        title=NO_ROOM,
        fixes=ANY_LIBRARY,
        example="MIOpen Error: handlehip.cpp:70: Memory not available to allocate buffer:"
        " 536870912",
        source="MIOpen, public bug reports",
    ),
    Sign(
        "bytes of device memory ",
        before=r"Error allocating (?P<requested_bytes>\d+) ",
        then=r"[(<] ?(?:out of memory|CNMEM_STATUS_OUT_OF_MEMORY) ?[)>]"
        rf"(?:\. Driver report {FREE} free and {TOTAL})?",
        title=NO_ROOM,
        finding=ASKED_AND_FREE,
        fixes=ANY_LIBRARY,
        example="MemoryError: Error allocating 419430400 bytes of device memory (out of memory).",
        source="Theano, its documentation and public bug reports",
    ),
    Sign(
        "CudaNdarray_ZEROS: allocation failed",
        before=r"(?<!['\"`])",
        rank=Rank.WEAK,
        title="Theano could not make an array on the GPU, likely because its memory is full",
        fixes=ANY_LIBRARY,
        example="RuntimeError: CudaNdarray_ZEROS: allocation failed.",
        source="Theano, its source and public bug reports",
    ),
    Sign(
        "[metal::malloc] Attempting to allocate ",
        then=REQUESTED,
        title="one array of {requested_bytes} is more than the Mac's GPU allows in one piece",
        fixes=(Fix(FixKind.SMALLER_BATCH, "use a smaller batch, image or sequence"),),
        example="RuntimeError: [metal::malloc] Attempting to allocate 34359738368 bytes",
        source="MLX, public bug reports",
    ),
    Sign(
        "cudaMalloc error out of memory",
        before=r"(?:size (?P<requested_bytes>\d+) bytes \(|(?<![\"'`]))",
        title=NO_ROOM,
        fixes=_FAISS,
        example="StandardGpuResources: alloc fail type FlatData dev 0 space Device stream 0 size"
        " 3072000000 bytes (cudaMalloc error out of memory [2])",
        source="Faiss, public bug reports",
    ),
    Sign(
        "ailed to cudaMalloc ",
        then=r"(?P<requested_bytes>\d+) bytes(?!(?: on device \d+)? \(error (?!2\b))",
        title=NO_ROOM,
        fixes=_FAISS,
        example="Error: 'err == cudaSuccess' failed: failed to cudaMalloc 805306368 bytes (error 2"
        " out of memory)",
        source="Faiss in older releases, public bug reports",
    ),
    *(
        Sign(
            f"[{function}] Unable to allocate ",
            then=REQUESTED,
            title="MLX had no room for {requested_bytes} more",
            fixes=(SMALLER_BATCH, "load the model in float16, or quantized", START_AFRESH),
            example=f"RuntimeError: [{function}] Unable to allocate 67108864 bytes.",
            source=source,
        )
        for function, source in (
            ("malloc_or_wait", "MLX 0.0, mlx/allocator.cpp"),
            ("malloc", "MLX 0.31, mlx/backend/metal/allocator.cpp"),
        )
    ),
    Sign(
        "[metal::malloc] Resource limit (",
        then=r"\d+\) exceeded",
        title="MLX holds more arrays than the Mac's GPU allows at once",
        finding="The limit is on their number. A result that is not evaluated keeps its inputs.",
        fixes=("call `mx.eval` at each step on all that the loop keeps", START_AFRESH),
        example="RuntimeError: [metal::malloc] Resource limit (499000) exceeded.",
        source="MLX 0.31, mlx/backend/metal/allocator.cpp",
    ),
    Sign(
        "greater than the recommended max working set size",
        rank=Rank.WARNING,
        foresees="error",
        title="the model takes more memory than the Mac's GPU should use",
        fixes=("use a smaller or more quantized model, or a shorter context",),
        example="warning: current allocated size is greater than the recommended max working set"
        " size",
        source="llama.cpp of January 2024, ggml-metal.m",
    ),
    Sign(
        "ot enough free memory on device ",
        then=r"\d(?:.{1,60}needed=(?P<requested_bytes>\d+), free=(?P<free_bytes>\d+))?",
        rank=Rank.WEAK,
        title=GPU_FULL,
        finding=ASKED_AND_FREE,
        fixes=(LESS_DATA, START_AFRESH),
        example="Not enough free memory on device 0 to run kneighbors. needed=4294967296,"
        " free=1073741824",
        source="cuML of May 2019, its nearest neighbours",
    ),
    Sign(
        "failed in faiss::gpu::StackDeviceMemory::Stack::Stack",
        rank=Rank.WEAK,
        title="Faiss could not reserve its scratch memory, likely as the GPU is full",
        fixes=_FAISS,
        example="Faiss assertion 'err == cudaSuccess' failed in"
        " faiss::gpu::StackDeviceMemory::Stack::Stack(int, size_t)",
        source="Faiss of October 2017, gpu/utils/StackDeviceMemory.cpp",
    ),
)
