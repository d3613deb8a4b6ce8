"""fork-after-init: a process was forked after its parent had started the device."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rank, Rule, Sign

_XLA = "torch_xla, public bug reports"
_UNTOUCHED = (
    "restart the kernel, and move all that touches the device, the model included, into the"
    " function that you launch"
)
_SPAWN = (
    'start workers with `multiprocessing.get_context("spawn")`, with their function in a `.py` file'
)

_launcher = partial(
    Sign,
    title="the notebook had used the device before it launched its workers",
    fixes=(_UNTOUCHED, "or put the training in a script, and launch that"),
)
_likely = partial(
    Sign,
    rank=Rank.WEAK,
    title="CUDA could not start, likely because this is a forked worker",
    finding="If the error did not come from a worker process, `%accel doctor` checks the driver.",
    unless=r"cuInit|cudaGetDeviceCount",
)

RULE = Rule(
    page=Finding(
        code="fork-after-init",
        title="a worker process was forked after the device had been started",
        findings=(
            "On Linux, `multiprocessing` and data loaders make workers by forking: copying the"
            " running process. A connection to a GPU or TPU does not survive the copy, and the"
            " worker cannot make a new one.",
            "Little is needed to start the device: `torch.cuda.is_available()`, one tensor, or"
            " importing a library that does either. Only a restart undoes it.",
            "A spawned worker starts afresh and may use the device, but it cannot see functions"
            " that were defined in a notebook.",
        ),
        fixes=(
            "in a `DataLoader`, keep the dataset on the CPU, or pass `num_workers=0`",
            _SPAWN,
            _UNTOUCHED,
        ),
    ),
    signs=(
        Sign(
            "Cannot re-initialize ",
            "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
            "PyTorch, cuda/__init__.py and xpu/__init__.py",
            then=r"\w+ in forked subprocess",
        ),
        _likely(
            ": initialization error",
            "RuntimeError: CUDA error: initialization error",
            "PyTorch, public bug reports",
            before=(
                r"(?:CUDA|Cuda)(?: [Ee]rror(?: \(3\))?)?|cuda runtime error \(3\) ?|error=3"
                r" |CUDA_ERROR_NOT_INITIALIZED|\[CUDA\]|CUDA failure 3"
            ),
        ),
        _likely(
            "cuInit failed: initialization error",
            "LogicError: cuInit failed: initialization error",
            "PyCUDA, public bug reports",
            before="LogicError: ",
            unless="",
        ),
        _likely(
            "cudaErrorInitializationError",
            "CUDARuntimeError: cudaErrorInitializationError",
            "CUDA, driver_types.h",
        ),
        _likely(
            "could not retrieve CUDA device count: CUDA_ERROR_NOT_INIT",
            (
                "E cuda_driver.cc:1301] could not retrieve CUDA device count:"
                " CUDA_ERROR_NOT_INITIALIZED"
            ),
            "TensorFlow, public bug reports",
            fixes=(_SPAWN, "import TensorFlow only inside the workers"),
        ),
        Sign(
            "CUDA initialized before forking",
            "CudaDriverError: CUDA initialized before forking",
            "Numba, public bug reports",
            fixes=(_SPAWN, _UNTOUCHED),
        ),
        Sign(
            "in combination with fork-based multiprocessing",
            (
                "RuntimeError: Unable to handle autograd's threading in combination with"
                " fork-based multiprocessing."
            ),
            "PyTorch, its library's strings",
            title="a worker was forked after its parent had run a backward pass",
            fixes=(_SPAWN, _UNTOUCHED),
        ),
        _launcher(
            "create new processes if CUDA is already initialized",
            "RuntimeError: Lightning can't create new processes if CUDA is already initialized.",
            "Lightning, public bug reports",
        ),
        _launcher(
            "CUDA has been initialized before the",
            (
                "RuntimeError: CUDA has been initialized before the `notebook_launcher` could"
                " create a forked subprocess."
            ),
            "Accelerate, its source",
        ),
        _launcher(
            "To launch a multi-GPU training from your notebook",
            (
                "ValueError: To launch a multi-GPU training from your notebook, you need to"
                " avoid running any instruction using `torch.cuda` in any cell."
            ),
            "Accelerate, its source",
        ),
        _launcher(
            "Runtime is already initialized. Do not use the XLA",
            "RuntimeError: Runtime is already initialized. Do not use the XLA device",
            _XLA,
        ),
        _launcher(
            "Cannot replicate if number of devices",
            "RuntimeError: Cannot replicate if number of devices (1) is different from 4",
            _XLA,
        ),
        Sign(
            "os.fork() is incompatible with multithreaded code",
            (
                "RuntimeWarning: os.fork() was called. os.fork() is incompatible with"
                " multithreaded code, and JAX is multithreaded"
            ),
            "JAX, public bug reports",
            rank=Rank.WARNING,
            # Every `!command` forks in pty.py, and runs another program at once.
            unless=r"pty\.py|subprocess\.py|forkpty|_fork_exec",
            title="a process was forked while JAX was running, and may hang",
            finding="This is harmless if the workers finish and never use JAX.",
            fixes=("if a data loader hangs, pass `num_workers=0`", _SPAWN),
            foresees="hang",
        ),
        _likely(
            "Failed setting context: CUDA_ERROR_NOT_INIT",
            "F cuda_driver.cc:205] Failed setting context: CUDA_ERROR_NOT_INITIALIZED",
            "TensorFlow, public bug reports",
            fixes=(_SPAWN, "import TensorFlow only inside the workers"),
        ),
        _launcher(
            "the `Accelerator` should only be initialized inside",
            (
                "ValueError: To train on TPU in Colab or Kaggle Kernel, the `Accelerator`"
                " should only be initialized inside your training function."
            ),
            "Accelerate, its source",
        ),
        _launcher(
            "Libraries known to initialize CUDA upon import",
            (
                "RuntimeError: Could not start distributed process. Libraries known to"
                " initialize CUDA upon import have been imported already."
            ),
            "Accelerate, its source",
            fixes=(
                (
                    "restart the kernel, and import the libraries that it names inside the"
                    " function that you launch"
                ),
            ),
        ),
        _likely(
            "cudaSuccess (3 vs. 0)",
            "Check failed: error == cudaSuccess (3 vs. 0) initialization error",
            "Caffe, public bug reports",
            fixes=(_SPAWN, _UNTOUCHED),
        ),
        _likely(
            "rror(3), initialization error",
            "OSError: (External) CUDA error(3), initialization error.",
            "PaddlePaddle, public bug reports",
            before="(?:CUDA|Cuda) e",
            fixes=(_SPAWN, _UNTOUCHED),
        ),
        Sign(
            "CUDA must not be initialized in the main process on Spaces",
            "RuntimeError: CUDA must not be initialized in the main process on Spaces",
            "Hugging Face's spaces package, its source",
            title="the GPU was used outside the worker that this Space starts for it",
            fixes=("`import spaces` first, and use the GPU only in functions under `@spaces.GPU`",),
        ),
        _likely(
            "details: CUDA error 3",
            "Faiss assertion 'err__ == cudaSuccess' failed; details: CUDA error 3",
            "Faiss 1.7, gpu/utils/DeviceUtils.h",
            then=r"\b",
            fixes=(_SPAWN, _UNTOUCHED),
        ),
        _likely(
            "code: 3, reason: initialization error",
            "Error while calling cudaGetDevice(&id). code: 3, reason: initialization error",
            "dlib, public bug reports",
            fixes=(_SPAWN, _UNTOUCHED),
        ),
    ),
    near_misses=(
        (
            "huggingface/tokenizers: The current process just got forked, after parallelism has"
            " already been used."
        ),
        (
            "/usr/lib/python3.12/pty.py:95: RuntimeWarning: os.fork() was called. os.fork() is"
            " incompatible with multithreaded code"
        ),
        "sqlite: initialization error",
    ),
)
