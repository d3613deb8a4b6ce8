"""What is printed when one of NVIDIA's libraries is loaded in the wrong version."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.library_version_mismatch.common import (
    DOCTOR,
    EXPECTED,
    LOADED,
    OPTIONAL,
    SHADOWED,
    facts,
)
from accel_magic.diagnose.setup.installs import JAX_CUDA

_NVIDIA = r"nvJitLink|cublas|cudnn|nccl|cusparse|cusolver|cufft|cupti|nvrtc|cudart"
wrong_nvidia = partial(
    Sign,
    rank=Rank.ROOT,
    derive=facts,
    title="the wrong version of `{library}` was loaded",
    finding="Version {loaded_version} was loaded, but the framework needs {expected_version}.",
    fixes=(
        SHADOWED,
        install(
            "reinstall the framework, so that pip brings back the `nvidia-*` versions that it needs"
        ),
        DOCTOR,
    ),
)
wrong_cudnn = partial(
    wrong_nvidia,
    derive=partial(facts, library="cudnn"),
    title="the wrong version of cuDNN was loaded",
    finding="cuDNN {loaded_version} was loaded, but the framework was built for"
    " {expected_version}.",
    fixes=(
        install(
            "install cuDNN {expected_version} in place of {loaded_version}, and restart the kernel"
        ),
        SHADOWED,
        DOCTOR,
    ),
)
_jax = partial(
    wrong_nvidia,
    fixes=(JAX_CUDA, SHADOWED, DOCTOR),
    source="JAX, its check of CUDA's versions",
)

SIGNS = (
    wrong_cudnn(
        "Loaded runtime CuDNN library",
        then=rf"(?:: {LOADED}(?:.{{0,60}}?compiled with:? {EXPECTED})?)?",
        example="Loaded runtime CuDNN library: 6021 (compatibility version 6000) but source was"
        " compiled with 7003 (compatibility version 7000).",
        source="TensorFlow and XLA, public bug reports",
    ),
    wrong_cudnn(
        "Loaded cudnn library",
        then=rf": {LOADED} but source was compiled against {EXPECTED}",
        example="Loaded cudnn library: 5004 but source was compiled against 3007",
        source="TensorFlow 0, public bug reports",
    ),
    wrong_cudnn(
        "cuDNN version incompatibility",
        then=r"(?:.{0,40}against \((?P<_expected>[\d, ]+)\) but found runtime version"
        r" \((?P<_loaded>[\d, ]+)\))?",
        fixes=(SHADOWED, install("reinstall `torch`, which brings its own cuDNN"), DOCTOR),
        example="cuDNN version incompatibility: PyTorch was compiled against (9, 8, 0)"
        " but found"
        " runtime version (9, 3, 0).",
        source="PyTorch, torch/backends/cudnn/__init__.py",
    ),
    wrong_cudnn(
        "cuDNN version mismatch",
        then=rf": PyTorch(?:.{{0,40}}against {EXPECTED} but linked against {LOADED})?",
        example="cuDNN version mismatch: PyTorch was compiled against 7005 but linked against 7103",
        source="PyTorch, public bug reports",
    ),
    wrong_cudnn(
        "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
        title="parts of two different cuDNN versions were loaded",
        example="RuntimeError: cuDNN error: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
        source="cuDNN, public bug reports",
    ),
    wrong_cudnn(
        "Could not load symbol cudnn",
        title="parts of two different cuDNN versions were loaded",
        example="Could not load symbol cudnnGetLibConfig. Error code 127",
        source="cuDNN, public bug reports",
    ),
    wrong_nvidia(
        "undefined symbol",
        then=rf":? (?:\w+, version lib|_*)(?P<_library>{_NVIDIA})",
        unless=OPTIONAL,
        example="libcusparse.so.12: undefined symbol: __nvJitLinkCreate_12_6",
        source="the Linux loader, public bug reports",
    ),
    wrong_nvidia(
        "not defined in file",
        then=rf" lib(?P<_library>{_NVIDIA})",
        example="symbol cublasLtCreate, version libcublasLt.so.11 not defined in file"
        " libcublasLt.so.11 with link time reference",
        source="the Linux loader, public bug reports",
    ),
    wrong_nvidia(
        "undefined symbol: cuda",
        derive=partial(facts, library="cudart"),
        unless=OPTIONAL,
        example="libc10_cuda.so: undefined symbol: cudaGraphDebugDotPrint",
        source="the Linux loader, public bug reports",
    ),
    *(
        _jax(
            "but JAX was built against",
            before=rf"Found (?P<_library>\w+) version {LOADED}, ",
            then=rf"(?: version {EXPECTED})?",
            rank=rank,
            unless=unless,
            example=f"{start}: Found cuDNN version 8600, but JAX was built against version 8904",
        )
        for rank, unless, start in (
            (Rank.ROOT, "CUDA backend failed", "RuntimeError"),
            (Rank.WARNING, "", "CUDA backend failed to initialize"),
        )
    ),
    _jax(
        "installation found.",
        before=r"Outdated (?P<_library>\w+) ",
        near="Version JAX",
        then=rf"(?:.{{0,60}}supported: {EXPECTED} (?:E )?Installed version: {LOADED})?",
        example="Outdated cuBLAS installation found.\nVersion JAX was built against: 120304\n"
        "Minimum supported: 120100\nInstalled version: 120002",
    ),
    wrong_cudnn(
        "CUDNN_STATUS_VERSION_MISMATCH",
        example="RuntimeError: cuDNN error: CUDNN_STATUS_VERSION_MISMATCH",
        source="cuDNN, public bug reports",
    ),
    wrong_nvidia(
        "version `lib",
        then=rf"(?P<_library>{_NVIDIA})[\w.]+' not found",
        example="libcufft.so.11: version `libcufft.so.11' not found",
        source="the Linux loader, public bug reports",
    ),
    wrong_cudnn(
        "cuDNN compiled (",
        then=rf"{EXPECTED}\) and runtime \({LOADED}\) versions mismatch",
        example="cuDNN compiled (7401) and runtime (7104) versions mismatch",
        source="Caffe2, public bug reports",
    ),
    wrong_nvidia(
        "undefined symbol: __cuda",
        then=r"(?:P(?:op|ush)CallConfiguration|RegisterFatBinaryEnd)",
        derive=partial(facts, library="cudart"),
        title="an extension was compiled with a different CUDA from its framework's",
        fixes=(
            "build it again from clean, with the `nvcc` of the framework's CUDA version",
            DOCTOR,
        ),
        example="ImportError: _ops.so: undefined symbol: __cudaPopCallConfiguration",
        source="the Linux loader, public bug reports",
    ),
    wrong_nvidia(
        "or one of its dependencies",
        before=r"(?:WinError 127|procedure could not be found)(?:(?!WinError).){1,260}"
        rf"\b(?P<_library>{_NVIDIA})\w*\.dll. ",
        finding="Windows found the file, but a function that it needs is not in the copies loaded.",
        example='OSError: [WinError 127] Error loading "C:\\env\\cudnn_ops64_9.dll" or one of its'
        " dependencies.",
        source="PyTorch and PaddlePaddle on Windows, public bug reports",
    ),
    wrong_nvidia(
        "not compatible with this version of TensorRT",
        before=r"plan file (?:is )?",
        derive=partial(facts, library="tensorrt"),
        title="this engine file was built with another version of TensorRT",
        fixes=("build the engine again here, from the original model",),
        example="The engine plan file is not compatible with this version of TensorRT",
        source="TensorRT, public bug reports",
    ),
)
