"""shared-memory-full: /dev/shm had no room for data passed between processes."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import LINUX, needing, on_linux, own_linux, sets
from accel_magic.diagnose.rule import Rank, Rule, Sign

_ENLARGE = own_linux(
    "enlarge /dev/shm: start Docker with `--shm-size=8g` or `--ipc=host`; on Kubernetes, mount an"
    " `emptyDir` with `medium: Memory` there"
)
_NO_WORKERS = "pass `num_workers=0` to the `DataLoader`, which then needs no shared memory"
_SMALLER = "use fewer workers, a smaller batch or a lower `prefetch_factor`"
_NCCL = (
    _ENLARGE,
    sets(
        'set `os.environ["NCCL_SHM_DISABLE"] = "1"` before starting, at some cost in speed',
        "NCCL_SHM_DISABLE",
        "1",
    ),
)
_NCCL_TITLE = "NCCL could not get the shared memory that links the GPUs' processes"
_LIKELY = "a loader's worker died, likely because shared memory is full"
_OTHER_REASON = r"Too many open files|Permission denied|No such file|File exists|Read-only"

RULE = Rule(
    page=Finding(
        code="shared-memory-full",
        title="shared memory (/dev/shm) had no room for data passed between processes",
        findings=(
            "Loader workers hand their batches to the main process through /dev/shm, a folder that"
            " lives in RAM. NCCL uses it between GPUs' processes too.",
            "It has a size limit of its own, which is only 64 MiB in Docker by default. So it can"
            " fill while the disk, the RAM and the GPU all have room. `df -h /dev/shm` shows it.",
        ),
        fixes=(_NO_WORKERS, _ENLARGE, _SMALLER),
    ),
    signs=(
        Sign(
            "bus error encountered in worker",
            title=_LIKELY,
            example="ERROR: Unexpected bus error encountered in worker. This might be caused by"
            " insufficient shared memory (shm).",
            source="PyTorch, libtorch_python",
        ),
        Sign(
            "killed by signal: Bus error",
            title=_LIKELY,
            example="RuntimeError: DataLoader worker (pid 731) is killed by signal: Bus error.",
            source="PyTorch, libtorch_python",
        ),
        Sign(
            "workers are out of shared memory",
            title=_LIKELY,
            example="It is possible that dataloader's workers are out of shared memory.",
            source="PyTorch, libtorch_python",
        ),
        Sign(
            "insufficient shared memory (shm)",
            title=_LIKELY,
            example="This might be caused by insufficient shared memory (shm).",
            source="PyTorch, libtorch_python",
        ),
        Sign(
            "file </torch_",
            before=r"unable to (?:write to|resize) ",
            example="RuntimeError: unable to write to file </torch_902_1177_3>: No space left on"
            " device (28)",
            source="PyTorch, libtorch_cpu",
        ),
        Sign(
            "unable to allocate shared memory",
            example="RuntimeError: unable to allocate shared memory(shm) for file </torch_88_41_0>:"
            " No space left on device (28)",
            source="PyTorch, libtorch_cpu",
        ),
        Sign(
            "unable to open shared memory object",
            then=r"(?!.*Too many open files)",  # it may follow in another traceback
            unless=_OTHER_REASON,
            rank=Rank.WEAK,
            title="PyTorch could not get another piece of shared memory",
            finding="Either /dev/shm is full, or the process has reached its limit on open files.",
            fixes=(
                _NO_WORKERS,
                _ENLARGE,
                needing(
                    "raise the limit on open files with `ulimit -n`", systems=(*LINUX, "macos")
                ),
            ),
            example="RuntimeError: unable to open shared memory object </torch_88_41> in read-write"
            " mode",
            source="PyTorch, libtorch_cpu",
        ),
        Sign(
            "while creating shared memory segment",
            then=r"(?: \S+ \(size (?P<requested_bytes>\d+))?",
            unless=_OTHER_REASON,
            rank=Rank.ROOT,  # the collective's own error follows, and says less
            title=_NCCL_TITLE,
            finding="It asked for {requested_bytes} more in /dev/shm.",
            fixes=_NCCL,
            example="NCCL WARN Error while creating shared memory segment /dev/shm/nccl-Ab12Cd"
            " (size 4194304)",
            source="NCCL, public bug reports",
        ),
        Sign(
            "failed to extend /dev/shm/",
            then=r"(?:\S+ to (?P<requested_bytes>\d+))?",
            rank=Rank.ROOT,
            title=_NCCL_TITLE,
            finding="It asked for {requested_bytes} more in /dev/shm.",
            fixes=_NCCL,
            example="NCCL WARN Error: failed to extend /dev/shm/nccl-Ab12Cd to 4194308 bytes",
            source="NCCL, public bug reports",
        ),
        Sign(
            "posix_fallocate failed",
            before=r"NCCL WARN Call to ",
            then=r" ?: No space",
            rank=Rank.ROOT,
            title=_NCCL_TITLE,
            fixes=_NCCL,
            example="NCCL WARN Call to posix_fallocate failed : No space left on device",
            source="NCCL, public bug reports",
        ),
        Sign(
            "ncclShm",
            near=r"SIGBUS|Bus error",
            title=_NCCL_TITLE,
            fixes=_NCCL,
            example="Thread 12 received signal SIGBUS, Bus error.\n0x00007f10 in ncclShmOpen ()",
            source="NCCL, public bug reports",
        ),
        Sign(
            "No space left on device",
            then=r"(?: \(28\))?: '?/dev/shm",
            fixes=(
                _ENLARGE,
                on_linux("delete the files that your own earlier runs left in /dev/shm"),
            ),
            example="OSError: [Errno 28] No space left on device: '/dev/shm/batch-7'",
            source="CPython, public bug reports",
        ),
        Sign(
            "exceeds memory available in /dev/shm",
            then=r"(?:\. The request is for (?P<requested_bytes>\d+) bytes, and the amount"
            r" available is (?P<free_bytes>\d+))?",
            finding="The object store asked for {requested_bytes}, and {free_bytes} was free.",
            fixes=(_ENLARGE, "ask for a smaller object store"),
            example="System memory request exceeds memory available in /dev/shm. The request is for"
            " 2000000000 bytes, and the amount available is 60397977 bytes.",
            source="Arrow's Plasma store, public bug reports",
        ),
        Sign(
            "because /dev/shm has only",
            then=r" (?P<free_bytes>\d+) bytes",
            rank=Rank.WARNING,
            title="/dev/shm has just {free_bytes} free, so Ray keeps its objects on disk, which is"
            " slower",
            fixes=(_ENLARGE,),
            example="WARNING: The object store is using /tmp instead of /dev/shm because /dev/shm"
            " has only 66060288 bytes available.",
            source="Ray, its source",
        ),
        Sign(
            "Insufficient space in /dev/shm",
            then=r"(?:: (?P<requested_bytes>\d+ MiB) required, (?P<free_bytes>\d+ MiB) free)?",
            finding="It needs {requested_bytes}, and {free_bytes} was free.",
            fixes=(_ENLARGE,),
            example="RuntimeError: Insufficient space in /dev/shm: 240 MiB required, 60 MiB free.",
            source="vLLM, public bug reports",
        ),
        Sign(
            "Failed to increase the shared memory pool size",
            then=r"(?:(?: for key \S+)? to (?P<requested_bytes>\d+) bytes)?",
            finding="Triton Inference Server asked for {requested_bytes} in /dev/shm.",
            fixes=(_ENLARGE,),
            example="Failed to increase the shared memory pool size for key"
            " 'triton_python_backend_shm_region_1' to 134217728 bytes.",
            source="Triton Inference Server's Python backend, its source",
        ),
        Sign(
            "[Errno 28] No space left on device",
            before=r"(?:multiprocessing/synchronize\.py(?:(?! File ).){0,200}|SemLock\( ?)"
            r"OSError: ",
            then=r"(?!: ['\"])",
            unless=r"/Users/|Python\.framework|/opt/homebrew",  # macOS has no /dev/shm
            rank=Rank.WEAK,
            title="Python could not make a lock, likely because shared memory is full",
            fixes=(_NO_WORKERS, _ENLARGE),
            example='  File "/usr/lib/python3.11/multiprocessing/synchronize.py", line 57, in'
            " __init__\nOSError: [Errno 28] No space left on device",
            source="CPython, public bug reports",
        ),
    ),
    near_misses=(
        "RuntimeError: unable to open shared memory object </torch_88_41> in read-write mode\n"
        + '  File "/usr/lib/python3.11/multiprocessing/reduction.py", line 180, in send\n' * 6
        + "OSError: [Errno 24] Too many open files",
        "shm              64M     0   64M   0% /dev/shm",
    ),
)
