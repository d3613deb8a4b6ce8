"""Requests for RAM that were refused, as the system, Python and the frameworks say it."""

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.parsers import numpy, python, torch
from accel_magic.diagnose.parsers.python import NOT_RAM
from accel_magic.diagnose.parsers.tensorflow import IN_RAM, TENSOR, tensor_facts
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.host_oom.advice import (
    LARGER_PAGING_FILE,
    NO_ROOM,
    ON_THE_CPU,
    RELEASE,
    REQUESTED,
)

_PAGING_TITLE = "Windows ran out of RAM and of paging file together"
_PAGING_FINDING = (
    "Every worker process loads the framework again, and each copy sets aside gigabytes."
)
_PAGING = (
    "use fewer loader workers (`num_workers=0`), and close other notebooks and programs",
    LARGER_PAGING_FILE,
)
_ABOUT_A_GPU = r"(?!.{0,80}(?i:cuda ?error|hipError|rmm|out_of_memory|cnmem))"

SIGNS = (
    Sign(
        "array with shape",
        before=r"Unable to allocate .{0,30}",
        parse=numpy.host_refusal,
        example=(
            "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array"
            " with shape (100000, 100000) and data type float64"
        ),
        source="NumPy, _core/_exceptions.py",
    ),
    Sign(
        "you tried to allocate",
        parse=torch.host_refusal,
        example="DefaultCPUAllocator: can't allocate memory: you tried to allocate 8192 bytes.",
        source="PyTorch, c10/core/impl/alloc_cpu.cpp",
    ),
    Sign(
        "MemoryError",
        line=r"(?:[\w.]+\.)?(?:Arrow)?MemoryError(?::.*)?",
        parse=python.host_refusal,
        rank=Rank.WEAK,
        example="MemoryError",
        source="CPython",
    ),
    Sign(
        "OOM when allocating",
        then=rf"{TENSOR} on \S+ {IN_RAM}",
        derive=tensor_facts,
        title=NO_ROOM,
        finding="TensorFlow asked for {_tensor}, in RAM and not on a GPU.",
        fixes=ON_THE_CPU,
        example="ResourceExhaustedError: OOM when allocating tensor with shape[50000,224,224,3] and"
        " type double on /job:localhost/replica:0/task:0/device:CPU:0 by allocator cpu",
        source="TensorFlow, libtensorflow_framework",
    ),
    Sign(
        "ran out of memory trying to allocate",
        before=r"(?:cpu|host_bfc)\) ",
        then=rf"(?!.{{0,80}}(?:freed_by_count|caller indicates|not a failure)) {REQUESTED}",
        title=NO_ROOM,
        fixes=ON_THE_CPU,
        example="Allocator (gpu_host_bfc) ran out of memory trying to allocate 6.00GiB",
        source="TensorFlow, bfc_allocator.cc",
    ),
    Sign(
        "bytes on host: CUDA_ERROR_",
        then="OUT_OF_MEMORY|OPERATING_SYSTEM",
        before=r"(?P<requested_bytes>\d+) ",
        rank=Rank.WARNING,
        title="TensorFlow could not lock {requested_bytes} of RAM for copies to the GPU",
        finding="This is the computer's RAM, not the GPU's. It tries again with less.",
        example="E cuda_driver.cc:796] failed to alloc 2147483648 bytes on host:"
        " CUDA_ERROR_OUT_OF_MEMORY",
        source="TensorFlow, public bug reports",
        foresees="error",
    ),
    Sign(
        "Out of memory allocating ",
        then=r"(?P<requested_bytes>\d+) bytes(?! \()",
        near=r"RESOURCE_EXHAUSTED|Resource exhausted|(?:Xla|Jax)RuntimeError",
        title=NO_ROOM,
        finding="XLA was computing on the CPU.",
        fixes=ON_THE_CPU,
        example="XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 320000000000 bytes.",
        source="XLA's CPU backend, in TensorFlow's libraries",
    ),
    Sign(
        "unable to mmap ",
        then=rf"{REQUESTED}.{{0,300}}: Cannot allocate memory",
        title="the system refused to map {requested_bytes} into memory",
        fixes=(
            RELEASE,
            Fix(
                FixKind.SMALLER_MODEL, "for a checkpoint, load a smaller one or one saved in shards"
            ),
            "for tensors from loader workers, keep copies (`.clone()`): each original holds a"
            " mapping",
        ),
        example="RuntimeError: unable to mmap 9663676416 bytes from file <model.safetensors>:"
        " Cannot allocate memory (12)",
        source="PyTorch, libtorch_cpu",
    ),
    Sign(
        "Cannot allocate memory",
        before=r"\[Errno 12\] |: ",
        unless=r"ibv_|NCCL WARN|m(?:un)?lock|static TLS|modprobe",
        rank=Rank.WEAK,
        title="the system had no RAM left to give",
        fixes=(
            RELEASE,
            "start fewer worker processes (`num_workers`, `n_jobs`): each needs RAM of its own",
            "load the data a piece at a time",
        ),
        example="OSError: [Errno 12] Cannot allocate memory",
        source="the C library's text for ENOMEM",
    ),
    Sign(
        ": cannot allocate memory",
        then=r"(?! in static TLS)",
        unless=r"ibv_|NCCL WARN|m(?:un)?lock|modprobe",
        rank=Rank.WEAK,
        title="the system had no RAM left to give",
        fixes=(RELEASE, "close other notebooks and programs, or load less at once"),
        example="fatal error: runtime: cannot allocate memory",
        source="Go's runtime, its source",
    ),
    Sign(
        "[Errno 12] ",
        then=r"(?!Cannot allocate memory)",  # in another language
        rank=Rank.WEAK,
        title="the system had no RAM left to give",
        example="OSError: [Errno 12] 无法分配内存",
        source="CPython, with the C library's translations",
    ),
    Sign(
        "std::bad_alloc",
        before=r"instance of '|Error: b?'|(?<!Raises)(?<!Throws): |\A",
        then=_ABOUT_A_GPU,
        rank=Rank.WEAK,
        title="a native library could not get the RAM that it asked for",
        fixes=(
            Fix(FixKind.SMALLER_BATCH, "use less data at once, or a smaller batch"),
            RELEASE,
            "if it happens on import or with RAM to spare, a package was likely built for another"
            " release of your framework: `%accel doctor` checks the set-up",
        ),
        example="terminate called after throwing an instance of 'std::bad_alloc'\n  what(): "
        " std::bad_alloc",
        source="the C++ library, public bug reports",
    ),
    Sign(
        "bad allocation",
        before=r"(?:Error|Message|Exception during initialization|what\(\)): |\[LightGBM\]"
        r" \[\w+\] ",
        rank=Rank.WEAK,
        title="a native library could not get the RAM that it asked for",
        example="RuntimeError: bad allocation",
        source="the C++ library on Windows, public bug reports",
    ),
    Sign(
        "paging file is too small",
        rank=Rank.ROOT,  # libraries then fail to load, as if they were missing
        title=_PAGING_TITLE,
        finding=_PAGING_FINDING,
        fixes=_PAGING,
        example="OSError: The paging file is too small for this operation to complete.",
        source="Windows, public bug reports",
    ),
    Sign(
        "1455",
        before=r"WinError |[Ee]rror code:? <?|\(os error ",
        then=r"(?!\d)",
        near=r"WinError|\.dll|file mapping|\(os error 1455\)",
        rank=Rank.ROOT,
        title=_PAGING_TITLE,
        finding=_PAGING_FINDING,
        fixes=_PAGING,
        example="RuntimeError: Couldn't open shared file mapping: <torch_4120_77>, error code:"
        " <1455>",
        source="Windows, through PyTorch and TensorFlow; public bug reports",
    ),
    Sign(
        "posix_memalign(",
        then=r".{0,60}== 0\. 12 vs 0",
        title="PyTorch could not get the RAM that it asked for",
        fixes=ON_THE_CPU,
        example="RuntimeError: posix_memalign(&data, gAlignment, nbytes) == 0. 12 vs 0",
        source="early PyTorch, public bug reports",
    ),
    Sign(
        "DefaultCPUAllocator: ",
        then=r"can't allocate memory|not enough memory",
        rank=Rank.WEAK,  # a message that was cut off before its size
        title="PyTorch could not get the RAM that it asked for",
        fixes=ON_THE_CPU,
        example="RuntimeError: DefaultCPUAllocator: can't allocate memory",
        source="PyTorch, libc10",
    ),
    Sign(
        " MemoryError",  # a traceback that lost its line breaks
        line=r'.*File "[^"]+", line \d+, in \S+ .*(?<!raise)(?<!except)(?<!,) MemoryError',
        rank=Rank.WEAK,
        title="Python could not get the RAM that it asked for",
        example='File "fit.py", line 8, in <module>     x = x * 2.0 MemoryError',
        source="CPython, public bug reports",
    ),
    Sign(
        "MemoryError",  # as pytest or a logger passes it on
        line=r"(?:E +|(?!INFO|DEBUG)[\w.]+ - |.*(?:ERROR|Error in|Exception)\b.*[]:-] )"
        r"(?:[\w.]+\.)?(?:Arrow)?MemoryError"
        rf"(?:\(\)|:(?!.*(?i:{NOT_RAM})).*)?",
        rank=Rank.WEAK,
        title="Python could not get the RAM that it asked for",
        example="E   MemoryError",
        source="CPython, through pytest; public bug reports",
    ),
    Sign(
        "[WinError 8]",
        rank=Rank.WEAK,
        title="Windows had no RAM left to give",
        fixes=_PAGING,
        example="OSError: [WinError 8] Not enough memory resources are available to process this"
        " command",
        source="Windows, public bug reports",
    ),
)
