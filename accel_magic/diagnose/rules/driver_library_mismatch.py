"""driver-library-mismatch: the two halves of the NVIDIA driver are of different versions."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import needing, own_linux, own_machine
from accel_magic.diagnose.rule import Rank, Rule, Sign
from accel_magic.diagnose.wordings import (
    CARRIES_ON,
    DRIVER_HALVES_DIFFER,
    numbered,
    unnamed_by_numba,
)

_VERSION = r"\d+(?:\.\d+)+"
_BOTH = (
    "The driver's library is {loaded_version}, but its module in the running Linux kernel is"
    " {expected_version}."
)
_REBOOT = needing(
    "reboot the machine (on a hosted one, start a new session): a new kernel is not enough",
    hosted="start a new session: a new kernel is not enough",
)
_COMPAT = own_linux("in a container, take any `cuda/compat` folder off `LD_LIBRARY_PATH`")
_REINSTALL = own_machine("if it remains, reinstall the NVIDIA driver from one source only")
_nvml = partial(Sign, rank=Rank.ROOT, source="NVML, public bug reports")
_cuda = partial(Sign, rank=Rank.ROOT, unless=CARRIES_ON, source="CUDA runtime, its errors")
_on_cpu = partial(Sign, rank=Rank.WARNING, source="PyTorch and TensorFlow, public bug reports")
_COMBINATION = "unsupported display driver"
_FORWARD = "forward compatibility was attempted"

RULE = Rule(
    page=Finding(
        code="driver-library-mismatch",
        title="the two halves of the NVIDIA driver are of different versions",
        findings=(
            "The NVIDIA driver is a module in the operating system, plus libraries that programs"
            " load. The two must be of exactly the same version.",
            "An update, often an automatic one, replaces the libraries at once, while the"
            " old module"
            " runs until the next boot. So a GPU that worked yesterday stops with no change"
            " of yours,"
            " and reinstalling Python packages does not help.",
            "A container can also bring driver libraries of its own (`cuda-compat`), which"
            " work only"
            " with some drivers, and not on GeForce cards.",
        ),
        fixes=(_REBOOT, _COMPAT, _REINSTALL),
    ),
    signs=(
        _nvml(
            "river/library version mismatch",
            then=rf"(?: NVML library version: (?P<loaded_version>{_VERSION}))?",
            finding="The driver's library is {loaded_version}, and its running module is not.",
            example="Failed to initialize NVML: Driver/library version mismatch\n"
            "NVML library version: 550.120",
        ),
        _nvml(
            "NVML/RM version mismatch",
            example="NVMLError: RM has detected an NVML/RM version mismatch.",
            source="pynvml.py",
        ),
        _nvml("LibRmVersionMismatch", example="pynvml.NVMLError_LibRmVersionMismatch"),
        _nvml("LIB_RM_VERSION_MISMATCH", example="nvmlInit: NVML_ERROR_LIB_RM_VERSION_MISMATCH"),
        _nvml(
            "API mismatch: the client has",
            then=rf"(?: the version (?P<loaded_version>{_VERSION}), but.{{0,100}}?"
            rf" module has the version (?P<expected_version>{_VERSION}))?",
            finding=_BOTH,
            example="NVRM: API mismatch: the client has the version 550.120, but\n"
            "NVRM: this kernel module has the version 535.183.01.",
            source="NVIDIA's kernel module, source and public reports",
        ),
        _on_cpu(
            "does not match DSO version",
            before=rf"(?:kernel version (?P<expected_version>{_VERSION}) )?",
            then=rf"(?: (?P<loaded_version>{_VERSION}))?",
            finding=_BOTH,
            example="kernel version 535.54.3 does not match DSO version 535.86.5 -- cannot find",
            source="TensorFlow, public bug reports",
        ),
        _cuda(
            _COMBINATION,
            example="CUDA error: system has unsupported display driver / cuda driver combination",
        ),
        _on_cpu(
            _COMBINATION,
            example="CUDA initialization: Error 803: system has unsupported display driver",
        ),
        _cuda(
            _FORWARD, example="CUDA error: forward compatibility was attempted on non supported HW"
        ),
        _on_cpu(
            _FORWARD, example="CUDA initialization: Error 804: forward compatibility was attempted"
        ),
        *(
            _cuda(name, example=f"CUDARuntimeError: {name}")
            for name in ("cudaErrorSystemDriverMismatch", "cudaErrorCompatNotSupportedOnDevice")
        ),
        *(
            sign
            for name in (
                "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
                "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
            )
            for sign in (
                _cuda(name, example=f"CUDADriverError: {name}", source="CUDA driver, cuda.h"),
                _on_cpu(name, example=f"failed call to cuInit: {name}"),
            )
        ),
        _nvml(
            "Mismatch in versions between nvidia-smi",
            title="`nvidia-smi` is from a different version of the NVIDIA driver",
            fixes=(own_machine("reinstall the NVIDIA driver from one source only, and reboot"),),
            example="Mismatch in versions between nvidia-smi and NVML.",
        ),
        _nvml(
            "river / library version mismatch",
            example="Failed to initialize NVML: Driver / library version mismatch",
        ),
        _nvml(
            "initialize NVML: Function Not Found",
            title="`nvidia-smi` and its library are from different versions of the NVIDIA driver",
            example="Failed to initialize NVML: Function Not Found",
        ),
        *numbered(803, 804),
        unnamed_by_numba(_cuda, 803, 804),
        _on_cpu(
            "kernel reported version is",
            near=DRIVER_HALVES_DIFFER,
            finding=_BOTH,
            example="libcuda reported version is: 535.86.5\nkernel reported version is: 535.54.3",
            source="TensorFlow, public bug reports",
        ),
    ),
    near_misses=(
        "libcuda reported version is: 535.54.3\nkernel reported version is: 535.54.3",
        "RuntimeError: client/server version mismatch",
    ),
)
