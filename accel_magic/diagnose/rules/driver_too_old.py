"""driver-too-old: the NVIDIA driver predates the CUDA that a library was built with."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from accel_magic.diagnose.findings import Finding, doctor, install
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.rule import Match, Rank, Rule, Sign
from accel_magic.diagnose.setup import builds
from accel_magic.diagnose.wordings import (
    CARRIES_ON,
    LEAD,
    PRINTED_BY,
    cuda_version,
    numbered,
    printed_by,
    raised,
)
from accel_magic.model.diagnosis import Evidence


def _torch_facts(groups: Mapping[str, str]) -> dict[str, object]:
    found = groups.get("_found")
    return {"framework": "torch", "loaded_version": found and cuda_version(found)}


_OLDER_BUILD = install(
    "install a build of the library for the CUDA version that `nvidia-smi` shows"
)
_UPDATE = own_machine("on a machine of your own, update the NVIDIA driver and reboot")
_OLD_OR_NONE = "the NVIDIA driver is too old for this CUDA build, or there is none"
_OLD_OR_NONE_FIXES = (
    doctor("run `%accel doctor`, to see whether there is a GPU and which CUDA its driver runs"),
    _OLDER_BUILD,
    _UPDATE,
)
_DRIVER = r"(?:NVIDIA|CUDA)(?: GPU| graphics| display)? driver"
_cuda = partial(
    Sign, before=PRINTED_BY, derive=printed_by, rank=Rank.ROOT, source="CUDA runtime, its errors"
)
_insufficient = partial(
    _cuda,
    title=_OLD_OR_NONE,
    finding="CUDA says the same on a machine with no NVIDIA driver at all.",
    fixes=_OLD_OR_NONE_FIXES,
)
_ptx = partial(
    _cuda,
    title="the NVIDIA driver is too old to compile this library's GPU code",
    finding="The code is PTX from a newer CUDA than the driver's, where even a minor step counts.",
)
_torch = partial(
    Sign,
    "driver on your system is too old",
    then=r"(?: \(found version (?P<_found>\d{4,5})\))?",
    derive=_torch_facts,
    title="the NVIDIA driver is too old for this build of PyTorch",
    finding="The driver runs CUDA up to {loaded_version}, and this PyTorch needs a newer one.",
    source="PyTorch, public bug reports",
)


def _resolve(match: Match, evidence: Evidence) -> Finding:
    return builds.with_right_build(match, evidence.setup) if evidence.setup else match.finding


RULE = Rule(
    page=Finding(
        code="driver-too-old",
        title="the NVIDIA driver is too old for this CUDA build",
        findings=(
            "A library's wheel brings its own CUDA, but the driver belongs to the machine, and pip"
            " cannot change it. The CUDA version that `nvidia-smi` shows is the driver's, not that"
            " of anything installed.",
            "Mostly the major version is what counts: CUDA 11 needs driver 450 or later, CUDA 12"
            " needs 525 and CUDA 13 needs 580. Code that the driver must compile itself (PTX) is"
            " the exception, and needs a driver as new as the CUDA that made it.",
            "This often starts after an upgrade, when a library's default wheel has moved"
            " to a newer"
            " CUDA. On a hosted or shared machine, change the wheel.",
        ),
        fixes=(_OLDER_BUILD, _UPDATE, doctor("run `%accel doctor` to compare the two versions")),
    ),
    signs=(
        _torch(
            unless=CARRIES_ON,
            rank=Rank.ROOT,
            example="RuntimeError: The NVIDIA driver on your system is too old (found"
            " version 11060).",
        ),
        _torch(
            rank=Rank.WARNING,
            example="CUDA initialization: The NVIDIA driver on your system is too old",
        ),
        _insufficient(
            "driver version is insufficient",
            example="RuntimeError: CUDA error: CUDA driver version is insufficient for CUDA"
            " runtime",
        ),
        _insufficient(
            "ErrorInsufficientDriver",
            example="CUDARuntimeError: cudaErrorInsufficientDriver",
            source="CUDA runtime, its errors",
        ),
        _insufficient(
            "cuda runtime error (35)",
            example="RuntimeError: cuda runtime error (35)",
            source="older PyTorch, public bug reports",
        ),
        _insufficient(
            "cudaGetDeviceCount returned 35",
            example="cudaGetDeviceCount returned 35",
            source="CUDA samples' deviceQuery, public bug reports",
        ),
        _ptx(
            "compiled with an unsupported toolchain",
            example="CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        ),
        _ptx("cudaErrorUnsupportedPtxVersion", example="cudaErrorUnsupportedPtxVersion"),
        _ptx(
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
            example="numba.cuda.cudadrv.driver.LinkerError: CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
            source="CUDA driver, cuda.h",
        ),
        _ptx(
            "Unsupported .version",
            before=r"ptx input.{0,40}",
            example="ptxas application ptx input, line 9; fatal : Unsupported .version 8.6",
            source="CUDA driver, public bug reports",
        ),
        _cuda(
            "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER",
            example="CUDADriverError: CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER",
            source="CUDA driver, cuda.h",
        ),
        _cuda(
            "call is not supported in the installed CUDA driver",
            example="CUDA error: API call is not supported in the installed CUDA driver",
        ),
        Sign(
            "driver's CUDA version is",
            then=r" (?P<loaded_version>[\d.]+) which is older than the"
            r"(?:[\w ]{1,30}\(?(?<![\d.])(?P<expected_version>\d+(?:\.\d+)+))?",
            rank=Rank.WARNING,
            title="the NVIDIA driver is older than XLA's compiler, so compiling is slower",
            finding="The driver runs CUDA {loaded_version} and the compiler is {expected_version}."
            " Results are not affected.",
            fixes=("carry on, unless compiling takes too long", _UPDATE),
            example="The NVIDIA driver's CUDA version is 12.4 which is older than the ptxas CUDA"
            " version (12.6.77).",
            source="XLA, public bug reports",
            foresees="error",
        ),
        Sign(
            "unsatisfied condition: cuda",
            then=r" ?>= ?(?P<expected_version>\d+\.\d+)?",
            rank=Rank.ROOT,
            finding="The container's image needs a driver for CUDA {expected_version}.",
            fixes=("choose an image for the CUDA version that `nvidia-smi` shows", _UPDATE),
            example="nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.6",
            source="NVIDIA Container Toolkit, public bug reports",
        ),
        Sign(
            "update your NVIDIA GPU Driver to support CUDA",
            derive=lambda _: {"framework": "cudf"},
            rank=Rank.ROOT,
            example="UnsupportedCUDAError: Please update your NVIDIA GPU Driver to support"
            " CUDA Runtime.",
            source="RAPIDS cuDF, validate_setup",
        ),
        _cuda("cudaErrorCallRequiresNewerDriver", example="cudaErrorCallRequiresNewerDriver"),
        _insufficient(
            "likely using older driver or on CPU machine",
            rank=Rank.WARNING,
            finding="",
            example="UserWarning: cudaGetDeviceCount() returned cudaErrorNotSupported, likely using"
            " older driver or on CPU machine",
            source="PyTorch, public bug reports",
        ),
        Sign(
            "requires minor version compatibility",
            before=r"CUDA driver version \(\d+, \d+\) ",
            rank=Rank.WARNING,
            derive=lambda _: {"framework": "cudf"},
            title="the NVIDIA driver is older than the CUDA toolkit that cuDF uses",
            example="with CUDA driver version (12, 1) requires minor version compatibility",
            source="RAPIDS cuDF, public bug reports",
            foresees="error",
        ),
        Sign(
            "CUDA Toolkit is newer than CUDA driver",
            rank=Rank.WARNING,
            title="the NVIDIA driver is older than the CUDA toolkit that Numba uses",
            example="UserWarning: CUDA Toolkit is newer than CUDA driver.",
            source="RAPIDS cuDF, public bug reports",
            foresees="error",
        ),
        Sign(
            "container was built for NVIDIA Driver Release",
            then=r" [\d.]+ or later, but.{0,60}version \d[\d.]+ was detected",
            rank=Rank.WARNING,
            title="the NVIDIA driver is older than this container was built for",
            fixes=("if the GPU does not work in it, choose an older image", _UPDATE),
            example="This container was built for NVIDIA Driver Release 560.35 or later, but\n"
            "version 535.54.03 was detected",
            source="NVIDIA's containers, their entry point",
        ),
        *numbered(35, title=_OLD_OR_NONE, fixes=_OLD_OR_NONE_FIXES),
        *numbered(222),
        *raised(
            rf"{LEAD}(?i:{_DRIVER}[\w .()]{{0,40}}? (?:too old|outdated|out of date)"
            rf"|(?:insufficient|outdated) {_DRIVER}"
            rf"|requires? (?:an? )?{_DRIVER}(?: version)? (?:>= ?|of at least )?\d)",
            "The NVIDIA driver (470.82) is too old",
        ),
        Sign(
            "Insufficient ",
            then=rf"{_DRIVER}(?:(?: version, Required|:) \d| version\. The minimum)",
            example="Insufficient NVIDIA driver version, Required 570.00, Installed 535.98",
            source="NVEnc, ethminer and Warp, public bug reports",
        ),
        Sign(
            "undefined symbol: nvml",
            then=r"(?P<_function>Device\w+)",
            title="the NVIDIA driver is too old to have `nvml{_function}`",
            fixes=(
                install("install an older release of the caller, such as `nvidia-ml-py`"),
                _UPDATE,
            ),
            example="libnvidia-ml.so.1: undefined symbol: nvmlDeviceGetMemoryInfo_v2",
            source="the Linux loader, public bug reports",
        ),
        Sign(
            'find the entry point "nvml',
            example='Cannot find the entry point "nvmlInitWithFlags" in the "nvml" DLL.',
            source=".NET, public bug reports",
        ),
        Sign(
            "NVMLError_FunctionNotFound: Function",
            rank=Rank.WEAK,
            title="the NVIDIA driver is too old for this release of `pynvml`",
            fixes=(install("install an older `nvidia-ml-py`"), _UPDATE),
            example="pynvml.NVMLError_FunctionNotFound: Function Not Found",
            source="pynvml.py, public bug reports",
        ),
    ),
    near_misses=(
        "max CUDA error 35 ulp",
        "How to fix CUDA error 35?",
        "RuntimeError: the ODBC driver is too old",
        "CUDA error 350",
        "| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: 12.4 |",
        "SessionNotCreatedException: This version of ChromeDriver only supports Chrome version 114",
    ),
    resolve=_resolve,
)
