"""TensorFlow, and XLA beneath JAX and torch_xla, on GPUs and TPUs."""

from accel_magic.diagnose.findings import Advice, Fix, FixKind
from accel_magic.diagnose.memory.pools import EITHER_AS_NEEDED, MORE_FOR_JAX
from accel_magic.diagnose.parsers import ANY_SIZE
from accel_magic.diagnose.parsers.tensorflow import IN_RAM, TENSOR, tensor_facts
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.device_oom.advice import (
    ASKED_AND_FREE,
    FREE,
    GPU_FULL,
    NO_ROOM,
    REQUESTED,
    SMALLER_BATCH,
    START_AFRESH,
    TOTAL,
    WHO_HOLDS,
)

_USUAL = (SMALLER_BATCH, START_AFRESH, WHO_HOLDS)
_SHARE_THE_CARD: tuple[Advice, ...] = (
    WHO_HOLDS,
    *EITHER_AS_NEEDED,
    SMALLER_BATCH,
)
_TPU = (
    Fix(FixKind.SMALLER_BATCH, "lower the batch size for each core, or the input size"),
    "compute in bfloat16, which halves the activations",
    "shard the model across the cores, or use gradient checkpointing",
)
_KERNEL_TOO_LARGE = (
    "if the kernel is your own or has block sizes (Pallas, flash attention), make them smaller",
    "otherwise try a smaller batch or input, or a newer release of the framework and libtpu",
)
IN_PIECES = "the TPU has enough unused memory, but in pieces too small for this request"
_PROGRAM = "the compiled program needs {requested_bytes}, and a TPU core has {total_bytes}"
_RESERVING = rf" {REQUESTED}(?: \(\d+ ?(?:B|bytes)\))? from device"
_OTHER_ALLOCATOR = r"(?<!cpu\) ran )(?<!host_bfc\) ran )"

SIGNS = (
    Sign(
        "OOM when allocating",
        then=rf"(?!.{{0,240}}?{IN_RAM})(?:{TENSOR}| tensor)",
        derive=tensor_facts,
        title="the GPU had no room for a tensor of {requested_bytes}",
        finding="TensorFlow asked for {_tensor}.",
        fixes=(
            SMALLER_BATCH,
            "if no number in that shape is your batch size, it is likely a layer's weights: shrink"
            " the layer, or pool before `Flatten`",
            START_AFRESH,
        ),
        example="ResourceExhaustedError: OOM when allocating tensor with shape[64,96,224,224] and"
        " type float on /job:localhost/replica:0/task:0/device:GPU:0 by allocator GPU_0_bfc",
        source="TensorFlow, libtensorflow_framework",
    ),
    Sign(
        "out of memory trying to allocate",
        before=rf"\b[Rr]an {_OTHER_ALLOCATOR}",
        then=rf"(?!.{{0,80}}(?:freed_by_count|caller indicates|not a failure)) {REQUESTED}",
        title=NO_ROOM,
        fixes=_USUAL,
        example="W bfc_allocator.cc:485] Allocator (GPU_0_bfc) ran out of memory trying to allocate"
        " 1.53GiB (rounded to 1644167168)requested by op Conv2D",
        source="TensorFlow and JAX, bfc_allocator.cc",
    ),
    Sign(
        "Dst tensor is not initialized",
        title="the GPU had no room for the data being copied to it",
        finding="Given whole arrays, `fit` and `from_tensor_slices` copy all of them to the GPU.",
        fixes=(
            "feed batches from a generator or a `keras.utils.Sequence`, or build the dataset under"
            ' `with tf.device("CPU"):`',
            START_AFRESH,
            WHO_HOLDS,
        ),
        example="InternalError: Failed copying input tensor from /device:CPU:0 to /device:GPU:0 in"
        " order to run Cast: Dst tensor is not initialized.",
        source="TensorFlow, libtensorflow_framework",
    ),
    Sign(
        "failed. Status: out of memory",
        title="the GPU was already too full for TensorFlow to start on it",
        fixes=(WHO_HOLDS, "shut down other notebooks of yours that use the GPU", START_AFRESH),
        example="InternalError: cudaSetDevice() on GPU:1 failed. Status: out of memory",
        source="TensorFlow, public bug reports",
    ),
    Sign(
        "SameWorkerRecvDone unable to allocate",
        title="the GPU had no room for the data being copied to it",
        fixes=_USUAL,
        example="ResourceExhaustedError: SameWorkerRecvDone unable to allocate output tensor.",
        source="TensorFlow, libtensorflow_framework",
    ),
    Sign(
        "cuMemAllocAsync failed to allocate ",
        then=r"(?P<requested_bytes>\d+)(?: bytes|:)",
        unless=r"CUDA_ERROR_(?!OUT_OF)",
        title=NO_ROOM,
        fixes=_USUAL,
        example="E gpu_async_0 cuMemAllocAsync failed to allocate 5368709120 bytes",
        source="XLA, gpu_cudamallocasync_allocator.cc",
    ),
    Sign(
        "failed to allocate memory",
        near=r"ResourceExhausted|RESOURCE_EXHAUSTED|Resource exhausted|allocate memory \[Op:",
        unless=r"device:CPU:\d\}\} failed",
        title=GPU_FULL,
        fixes=_USUAL,
        example="ResourceExhaustedError: failed to allocate memory [Op:AddV2]",
        source="TensorFlow, public bug reports",
    ),
    Sign(
        "failed to allocate",
        then=rf"{_RESERVING}: (?:CUDA_ERROR_OUT_OF_MEMORY|hipError)",
        near=r"CU(?:DNN|BLAS)_STATUS_|Blas \w+ launch failed|Failed to get convolution",
        title="the GPU was too full for the framework to start its libraries",
        finding="A request for {requested_bytes} was refused, and the other errors likely"
        " followed.",
        fixes=_SHARE_THE_CARD,
        example="E cuda_driver.cc:936] failed to allocate 96.00M (100663296 bytes) from device:"
        " CUDA_ERROR_OUT_OF_MEMORY\nE cuda_blas.cc:366] failed to create cublas handle:"
        " CUBLAS_STATUS_NOT_INITIALIZED",
        source="TensorFlow, public bug reports",
    ),
    Sign(
        "failed to allocate",
        then=rf"{_RESERVING}: (?:CUDA_ERROR_OUT_OF_MEMORY|hipError)",
        rank=Rank.WARNING,
        title="the framework could not reserve {requested_bytes} of the GPU's memory",
        finding="It tries again with less, so the run may go on with little room.",
        fixes=_SHARE_THE_CARD,
        example="I cuda_driver.cc:775] failed to allocate 7.00G (7516192768 bytes) from device:"
        " CUDA_ERROR_OUT_OF_MEMORY: out of memory",
        source="TensorFlow, public bug reports",
        foresees="error",
    ),
    Sign(
        "Out of memory while trying to allocate",
        then=rf"(?: {REQUESTED})?",
        title=NO_ROOM,
        fixes=(
            SMALLER_BATCH,
            MORE_FOR_JAX,
            WHO_HOLDS,
        ),
        example="XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate"
        " 6442450944 bytes.",
        source="XLA, as JAX printed it on an H100",
    ),
    Sign(
        "Failed to allocate request for ",
        then=rf"{REQUESTED} \(\d+B\) on device",
        title="the device had no room for {requested_bytes} more",
        fixes=_USUAL,
        example="RESOURCE_EXHAUSTED: Failed to allocate request for 3.00GiB (3221225472B) on device"
        " ordinal 0",
        source="XLA, in TensorFlow's libraries",
    ),
    Sign(
        "Can't reduce memory use below",
        then=rf" (?P<_limit_bytes>{ANY_SIZE}).{{0,60}}"
        rf" only reduced to (?P<_needed_bytes>{ANY_SIZE})",
        rank=Rank.WARNING,
        title="the compiled program may not fit on the device",
        finding="XLA expects it to need {_needed_bytes}, and aimed for {_limit_bytes}.",
        fixes=(SMALLER_BATCH, "use gradient checkpointing (`jax.checkpoint`)"),
        example="W hlo_rematerialization.cc:2941] Can't reduce memory use below 10.50GiB by"
        " rematerialization; only reduced to 19.25GiB",
        source="XLA, public bug reports",
        foresees="error",
    ),
    Sign(
        "memory in memory space hbm",
        then=rf"(?:\. Used {REQUESTED} of {TOTAL})?",
        title=_PROGRAM,
        vendor="google",
        fixes=_TPU,
        example="RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory"
        " space hbm. Used 19.20G of 15.75G hbm. Exceeded hbm capacity by 3.45G.",
        source="XLA, its pages on errors",
    ),
    Sign(
        "Exceeded hbm capacity by",
        before=rf"(?:Used {REQUESTED} of {TOTAL} hbm\. )?",
        title=_PROGRAM,
        vendor="google",
        fixes=_TPU,
        example="Used 17.00G of 15.75G hbm. Exceeded hbm capacity by 1.25G.",
        source="XLA, its pages on errors",
    ),
    Sign(
        "exceeds available HBM",
        before=rf"\({REQUESTED}\) ",
        then=rf" \({TOTAL}\)",
        title=_PROGRAM,
        vendor="google",
        fixes=_TPU,
        example="RESOURCE_EXHAUSTED: the total memory required for HLO temporaries (18.40G) exceeds"
        " available HBM (15.75G)",
        source="XLA on TPUs, public bug reports",
    ),
    Sign(
        "memory in memory space",
        then=r" (?P<_space>[vs]mem)",
        title="one operation does not fit in the TPU's small on-chip memory, {_space}",
        vendor="google",
        finding="This is separate from the TPU's main memory, so freeing arrays does not help.",
        fixes=_KERNEL_TOO_LARGE,
        example="RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem. Used 70.10M of 64.00M"
        " vmem.",
        source="XLA on TPUs, public bug reports",
    ),
    Sign(
        "would exceed memory (size=",
        before=r"\(size=(?P<requested_bytes>\d+)\) ",
        then=r"(?P<total_bytes>\d+)\)(?!.{0,200}space=[vs]mem)",
        title="one array of {requested_bytes} is more than the {total_bytes} that can hold it",
        fixes=(
            "check the shapes: a wrong size or an unintended broadcast asks for this much",
            _TPU[0],
        ),
        example="RESOURCE_EXHAUSTED: Allocation (size=42949672960) would exceed memory"
        " (size=17179869184)",
        source="XLA, its pages on errors",
    ),
    Sign(
        "would exceed memory (size=",
        then=r"\d+\).{0,200}space=(?P<_space>[vs]mem)",
        title="one block does not fit in the TPU's small on-chip memory, {_space}",
        vendor="google",
        fixes=_KERNEL_TOO_LARGE,
        example="Allocation (size=33554432) would exceed memory (size=16777216) :: #allocation2"
        " [shape = 'u8[33554432]{0}', space=vmem]",
        source="XLA on TPUs, public bug reports",
    ),
    Sign(
        "Due to fragmentation, the largest contiguous",
        before=rf"Attempting to allocate {REQUESTED}\. That was not possible\. There are"
        rf" {FREE} free\. ",
        cause="fragmentation",
        title=IN_PIECES,
        vendor="google",
        finding=ASKED_AND_FREE,
        fixes=(START_AFRESH, _TPU[0], _TPU[2]),
        example="RESOURCE_EXHAUSTED: Attempting to allocate 64.00M. That was not possible."
        " There are"
        " 90.50M free. Due to fragmentation, the largest contiguous region of free memory"
        " is 48.00M.",
        source="XLA on TPUs, public bug reports",
    ),
    Sign(
        "That was not possible",
        before=rf"Attempting to (?:allocate|reserve) {REQUESTED}(?: at the \w+ of memory)?\. ",
        then=rf"(?:\. There are {FREE} free"
        rf"(?:, \S+ reserved, and (?P<reservable_bytes>{ANY_SIZE}) reservable)?)?"
        rf"(?:.{{0,40}}?HBM capacity {TOTAL}:"
        rf".{{0,100}}?Currently allocated: (?P<allocated_bytes>{ANY_SIZE}))?",
        title="the TPU had no room for {requested_bytes} more",
        vendor="google",
        finding=ASKED_AND_FREE,
        fixes=(_TPU[0], "`del` arrays and models that earlier cells left on the TPU", _TPU[2]),
        example="ValueError: RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to"
        " allocate 256.00M. That was not possible. There are 91.20M free.; (0x0x0_HBM0)",
        source="XLA, its pages on errors",
    ),
    Sign(
        ": Out of memory",
        before=r"RESOURCE_EXHAUSTED|Resource exhausted|ResourceExhaustedError",
        then=r"(?! allocating \d)",
        rank=Rank.WEAK,
        title="the device ran out of memory",
        fixes=_USUAL,
        example="RuntimeError: RESOURCE_EXHAUSTED: Out of memory",
        source="XLA, public bug reports",
    ),
    Sign(
        "list of allocated tensors when OOM happens",
        # The hint alone says nothing about what ran out: these nodes place it on the device.
        before=r"XRT(?:Compile|Execute)\w*\}*\]\].{0,120}",
        rank=Rank.SYMPTOM,
        title="the TPU likely ran out of memory",
        vendor="google",
        finding="The figures are further up in the log.",
        fixes=(SMALLER_BATCH, START_AFRESH),
        example="[[XRTExecute_G12]]\nHint: If you want to see a list of allocated tensors when"
        " OOM happens",
        source="torch_xla, public bug reports",
    ),
)
