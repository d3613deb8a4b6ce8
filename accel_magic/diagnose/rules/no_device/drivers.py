"""What drivers and their runtimes print when they find no GPU."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import doctor, install
from accel_magic.diagnose.needs import needing, own_linux, own_machine
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.wordings import CARRIES_ON, DRIVER_HALVES_DIFFER

DOCTOR = doctor("run `%accel doctor`, which tells a missing GPU from a hidden one or a CPU build")
ATTACH = needing(
    "on a hosted notebook, switch the session to a GPU; in Docker, pass `--gpus all`",
    hosted="switch the session to a GPU",
)
HIDDEN = needing(
    "if `CUDA_VISIBLE_DEVICES` is set, remove it or make it `0`, and restart the kernel",
    removes="CUDA_VISIBLE_DEVICES",
)
# TensorFlow finds no device first, and says some lines later that the driver's halves differ.
_NO_MISMATCH = rf"\A(?!.*(?:does not match DSO|{DRIVER_HALVES_DIFFER}))"
_FABRIC = "On a server with NVSwitch, the GPUs wait for the fabric manager."
_START_FABRIC = own_machine(
    "have `nvidia-fabricmanager` started, in the same version as the driver"
)

_cuda = partial(Sign, unless=CARRIES_ON, source="CUDA runtime, its errors")
on_cpu = partial(
    Sign, rank=Rank.WARNING, certain=False, title="no GPU was found, so this runs on the CPU"
)
_driver = partial(
    Sign,
    title="there is no working NVIDIA driver, so perhaps no NVIDIA GPU",
    fixes=(
        ATTACH,
        own_machine(
            install("on your own machine with an NVIDIA card, install its driver and reboot")
        ),
        "without such a card, run on the CPU",
    ),
)
_amd = partial(
    Sign,
    vendor="amd",
    title="ROCm can see no AMD GPU",
    fixes=(
        "check that `rocminfo` lists the card, and that `HIP_VISIBLE_DEVICES` does not hide it",
        own_linux(
            "join the `render` and `video` groups; in Docker, pass `/dev/kfd` and `/dev/dri`"
        ),
    ),
    source="ROCm, public bug reports",
)
_would_not_start = partial(
    Sign,
    title="CUDA could not start, so no GPU is visible",
    finding="CUDA gives no reason. It is common after a suspend or a driver update.",
    fixes=(
        "restart the kernel, and set `CUDA_VISIBLE_DEVICES` only before the first import",
        own_machine("if it remains, reboot the machine"),
        DOCTOR,
    ),
    source="PyTorch and TensorFlow, public bug reports",
)
_wsl = partial(
    Sign,
    title="this system is not being given the GPU by its host",
    fixes=(
        own_machine("in WSL, update the NVIDIA driver in Windows, then run `wsl --shutdown`"),
        ATTACH,
    ),
    source="NVIDIA's tools in WSL, public bug reports",
)

SIGNS = (
    Sign(
        "No CUDA GPUs are available",
        example="RuntimeError: No CUDA GPUs are available",
        source="PyTorch 2.11, seen on an H100",
    ),
    _driver(
        "Found no NVIDIA driver",
        unless=CARRIES_ON,
        example="RuntimeError: Found no NVIDIA driver on your system.",
        source="PyTorch, public bug reports",
    ),
    _driver(
        "Found no NVIDIA driver",
        rank=Rank.WARNING,
        example="UserWarning: CUDA initialization: Found no NVIDIA driver on your system.",
        source="PyTorch, public bug reports",
    ),
    _driver(
        "communicate with the NVIDIA driver",
        before=r"failed because it .{0,12}",
        example="NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
        source="nvidia-smi, public bug reports",
    ),
    _driver(
        "nvidia-smi: command not found",
        rank=Rank.WARNING,
        example="/bin/bash: line 1: nvidia-smi: command not found",
        source="Bash, public bug reports",
    ),
    _driver(
        "Driver Not Loaded",
        before=r"NVML.{0,40}",
        example="pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded",
        source="pynvml.py",
    ),
    _driver(
        "CUDA driver library cannot be found",
        example="CudaSupportError: Error at driver init:\nCUDA driver library cannot be found.",
        source="Numba, DRIVER_NOT_FOUND_MSG",
    ),
    _driver(
        "detect the GPU driver properly",
        example="UnsupportedCUDAError: We couldn't detect the GPU driver properly.",
        source="RAPIDS cuDF, validate_setup",
    ),
    _cuda(
        "no CUDA-capable device",
        before=r"(?<![Ii]f )(?<!hen )(?<!with )(?<!there is )",  # as in a docstring
        example="RuntimeError: CUDA error: no CUDA-capable device is detected",
    ),
    _cuda("cudaErrorNoDevice", example="CUDARuntimeError: cudaErrorNoDevice"),
    _cuda(
        "CUDA_ERROR_NO_DEVICE",
        example="CudaSupportError: Call to cuInit results in CUDA_ERROR_NO_DEVICE",
        source="CUDA driver, cuda.h",
    ),
    on_cpu(
        "failed call to cuInit",
        then=r".{0,80}?(?:CUDA_ERROR_NO_DEVICE|no CUDA-capable)",
        near=_NO_MISMATCH,
        certain=True,
        example="failed call to cuInit: CUDA_ERROR_NO_DEVICE",
        source="TensorFlow, public bug reports",
    ),
    _would_not_start(
        "CUDA unknown error - this may be due",
        unless=CARRIES_ON,
        rank=Rank.WEAK,
        example="RuntimeError: CUDA unknown error - this may be due to an incorrectly set up",
    ),
    _would_not_start(
        "CUDA initialization: CUDA unknown error",
        rank=Rank.WARNING,
        example="UserWarning: CUDA initialization: CUDA unknown error - this may be due to",
    ),
    _would_not_start(
        "failed call to cuInit: CUDA_ERROR_UNKNOWN",
        near=_NO_MISMATCH,
        rank=Rank.WARNING,
        example="failed call to cuInit: CUDA_ERROR_UNKNOWN",
    ),
    _would_not_start(
        "system not yet initialized",
        before=r"802\)? ?[:,] |CUDA error: ",
        finding=_FABRIC,
        fixes=(_START_FABRIC,),
        example="Error 802: system not yet initialized",
    ),
    _would_not_start(
        "Error at driver init",
        then=r": (?:\[-?\d+ ?\] ?)?[Cc]all to cuInit results in"
        r" (?:UNKNOWN_CUDA_ERROR|CUDA_ERROR_(?:UNKNOWN|OPERATING_SYSTEM))",
        rank=Rank.WEAK,
        example="Error at driver init: Call to cuInit results in CUDA_ERROR_UNKNOWN (999)",
        source="Numba, public bug reports",
    ),
    _would_not_start(
        "CUDA failed with error unknown error",
        near=r"ctranslate2\.(?:get_|models\.)",  # while starting, and not in the middle of a run
        rank=Rank.WEAK,
        example="ctranslate2.models.Whisper(\nRuntimeError: CUDA failed with error unknown error",
        source="CTranslate2, public bug reports",
    ),
    _driver(
        "'nvidia-smi' is not recognized",
        rank=Rank.WARNING,
        example="'nvidia-smi' is not recognized as an internal or external command",
        source="Windows shells, public bug reports",
    ),
    _amd("No HIP GPUs are available", example="RuntimeError: No HIP GPUs are available"),
    _amd("no ROCm-capable device", example="HIP error: no ROCm-capable device is detected"),
    _amd("hipErrorNoDevice", example="RuntimeError: HIP error: hipErrorNoDevice"),
    Sign(
        "MPS backend is supported on",
        vendor="apple",
        title="PyTorch cannot use this Mac's GPU",
        fixes=("update macOS to the version that the message names", 'or use `device="cpu"`'),
        example="RuntimeError: The MPS backend is supported on MacOS 14.0+.",
        source="PyTorch, public bug reports",
    ),
    _would_not_start(
        "CUDA_ERROR_SYSTEM_NOT_READY",
        finding=_FABRIC,
        fixes=(_START_FABRIC,),
        example="Failed call to cuInit: CUDA_ERROR_SYSTEM_NOT_READY",
        source="JAX, public bug reports",
    ),
    _would_not_start(
        "cuDevicePrimaryCtxRetain: CUDA_ERROR_UNKNOWN",
        rank=Rank.WARNING,
        example="failed call to cuDevicePrimaryCtxRetain: CUDA_ERROR_UNKNOWN",
        source="XLA, public bug reports",
    ),
    _would_not_start(
        "cuInit failed: unknown error",
        rank=Rank.WEAK,
        example="pycuda._driver.Error: cuInit failed: unknown error",
        source="PyCUDA, public bug reports",
    ),
    _would_not_start(
        "THCGeneral.c",
        before=r"(?:cuda runtime error \((?:30|999)\) : unknown error at |FAIL file= ?)\S*",
        # Only the lines that start CUDA.
        then=r"(?:pp)?(?::\d\d\b| line=\d\d error=(?:30|999) )",
        rank=Rank.WEAK,
        example="RuntimeError: cuda runtime error (30) : unknown error at THC/THCGeneral.cpp:51",
        source="older PyTorch, public bug reports",
    ),
    *(
        _would_not_start(
            anchor,
            then=then,
            unless=unless,
            rank=rank,
            finding=finding,
            example=f"{start}: {anchor}{rest}",
            source="PyTorch, public bug reports",
        )
        for anchor, then, rest, finding in (
            (
                "CUDA driver initialization failed, you might",
                "",
                " not have a CUDA gpu.",
                "It also happens in a process that was forked after its parent used CUDA.",
            ),
            (
                "already set an error? Error",
                r" (?:101|304|500): (?!hip)",
                " 500: named symbol not found",
                "The driver failed while it counted the GPUs.",
            ),
        )
        for rank, unless, start in (
            (Rank.WEAK, CARRIES_ON, "RuntimeError"),
            (Rank.WARNING, "", "UserWarning: CUDA initialization"),
        )
    ),
    Sign(
        "Failed to initialize NVML: Unknown Error",
        rank=Rank.WEAK,
        title="the NVIDIA driver's tools cannot reach the GPU",
        finding="A running container can lose its GPUs when the host's systemd reloads.",
        fixes=(own_machine("in a container, restart the container; elsewhere, reboot"), DOCTOR),
        example="Failed to initialize NVML: Unknown Error",
        source="nvidia-smi, public bug reports",
    ),
    _wsl(
        "GPU access blocked by the operating system",
        example="Failed to initialize NVML: GPU access blocked by the operating system",
    ),
    _wsl(
        "WSL environment detected but no adapters",
        example="nvidia-container-cli: WSL environment detected but no adapters were found",
    ),
    _driver(
        "WARNING: The NVIDIA Driver was not detected",
        rank=Rank.WARNING,
        example="WARNING: The NVIDIA Driver was not detected.",
        source="NVIDIA's containers, their entry point",
    ),
    _amd(
        "Unexpected error from hipGetDeviceCount",
        then=r".{0,160}hipErrorInvalidDevice",
        example="RuntimeError: Unexpected error from hipGetDeviceCount(). hipErrorInvalidDevice",
    ),
    _driver(
        "nvml error: driver not loaded",
        example="nvidia-container-cli: initialization error: nvml error: driver not loaded",
        source="NVIDIA Container Toolkit, public bug reports",
    ),
    _would_not_start(
        "failed to initialize CUDA: ",
        before=r"ggml_cuda_init: ?",
        then=r"(?:initialization|unknown) error",
        example="ggml_cuda_init: failed to initialize CUDA: unknown error",
        source="llama.cpp, public bug reports",
    ),
    _amd("ROCk module is NOT loaded", example="ROCk module is NOT loaded, possibly no GPU devices"),
    _amd(
        "Unable to open /dev/kfd",
        rank=Rank.ROOT,  # its reason can be "Cannot allocate memory", with plenty free
        example="Unable to open /dev/kfd read-write: Cannot allocate memory",
    ),
    _amd(
        'adding custom device "/dev/kfd"',
        example='while adding custom device "/dev/kfd": no such file or directory',
        source="Docker, public bug reports",
    ),
    Sign(
        "Warning: Can't initialize NVML",
        near=r"\A(?!.*CUDA initialization: )",  # which gives the reason
        rank=Rank.WARNING,
        title="PyTorch could not reach the NVIDIA driver, so it may see no GPU",
        finding="On a machine with no NVIDIA GPU this is harmless.",
        example="UserWarning: Can't initialize NVML",
        source="PyTorch, torch/cuda/__init__.py",
        foresees="error",
    ),
    Sign(
        "PLATFORM_NOT_FOUND_KHR",
        before=r"failed: ",
        vendor="other",
        title="OpenCL has no driver, so it can see no GPU",
        fixes=(own_machine(install("install the card's OpenCL driver; `clinfo` lists it")),),
        example="LogicError: clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR",
        source="PyOpenCL, public bug reports",
    ),
    _driver(
        "initialization error: driver error",
        before=r"nvidia-container-cli: ",
        example="nvidia-container-cli: initialization error: driver error: failed to process",
        source="NVIDIA Container Toolkit, public bug reports",
    ),
)
