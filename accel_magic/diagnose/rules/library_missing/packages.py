"""What packages and build tools print, in their own words, when a part of CUDA is not there."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import LINUX, needing, own_machine
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.library_missing.signs import PATH
from accel_magic.diagnose.setup.installs import BITSANDBYTES, JAX_CUDA

_part = partial(Sign, title="{_part} could not be loaded")
NO_TOOLKIT = "this build needs the CUDA toolkit's compiler, and it was not found"
TOOLKIT_FIXES = (
    install("install a ready-made wheel of the package, if there is one"),
    install("or install the CUDA toolkit, and set `CUDA_HOME` to its folder"),
)
_toolkit = partial(Sign, title=NO_TOOLKIT, fixes=TOOLKIT_FIXES)
_HEADER = (
    r"(?P<_header>(?:cuda|cudnn|cublas|cusparse|cusolver|cufft|curand|cutensor|nccl|nvrtc)\w*"
    r"|vector_types)"
)
_header = partial(
    Sign,
    title="the compiler cannot find NVIDIA's header `{_header}.h`",
    fixes=(
        install("install the development files of CUDA, or of the library that it belongs to"),
        "if they are installed, add their `include` folder to `CPATH`",
    ),
)

SIGNS = (
    _part(
        "library was not found",
        before=r"failed: The (?P<_part>cu[A-Z]+) ",
        fixes=(
            needing(
                own_machine(
                    install("start Jupyter without `LD_LIBRARY_PATH`, which can hide pip's copies")
                ),
                systems=LINUX,
                removes="LD_LIBRARY_PATH",
            ),
            JAX_CUDA,
        ),
        example="operation cusparseGetProperty failed: The cuSPARSE library was not found.",
        source="JAX, public bug reports",
    ),
    _part(
        "library not found",
        before=r"OSError: (?P<_part>cublas|cusolver|cufft) ",
        example="OSError: cufft library not found",
        source="scikit-cuda, public bug reports",
    ),
    Sign(
        "Failed to import CuPy",
        then=r"\. If you installed CuPy",
        rank=Rank.WEAK,
        title="CuPy could not load its compiled parts",
        fixes=("keep one CuPy package only, the `cupy-cuda*` for your CUDA, and restart", PATH),
        example="ImportError: Failed to import CuPy.\n\nIf you installed CuPy via wheels",
        source="CuPy, public bug reports",
    ),
    Sign(
        "Failed to load shared library",
        before=r"ExecutionProvider_Cuda: ",
        title="ONNX Runtime could not load its CUDA libraries",
        fixes=(
            install("install the ONNX Runtime release that is built for your CUDA and cuDNN"),
            PATH,
        ),
        example="OrtSessionOptionsAppendExecutionProvider_Cuda: Failed to load shared library",
        source="ONNX Runtime, public bug reports",
    ),
    *(
        Sign(
            anchor,
            before=before,
            then=then,
            title="CMake cannot find a CUDA library that this build asks for",
            fixes=(
                "upgrade CMake: old releases ask for libraries that CUDA has since dropped",
                "check with `nvcc --version` that the CUDA toolkit is installed",
            ),
            example=example,
            source="CMake and GNU ld, public bug reports",
        )
        for anchor, before, then, example in (
            (
                "correctly in the CMake files",
                "",
                r": CUDA_\w+_LIBRARY",
                "set and tested correctly in the CMake files:\nCUDA_cublas_device_LIBRARY",
            ),
            (
                "_LIBRARY-NOTFOUND",
                r"cannot find -lCUDA_\w+",
                "",
                "ld: cannot find -lCUDA_cublas_device_LIBRARY-NOTFOUND",
            ),
        )
    ),
    _part(
        "runtime library not found",
        before=r"OSError: (?P<_part>CUDA) ",
        example="OSError: CUDA runtime library not found",
        source="Hebel, public bug reports",
    ),
    _part(
        "backend failed to initialize: Unable to load",
        then=r" (?P<_part>cu[A-Z]+|CUDA)\b",
        rank=Rank.WARNING,
        title="JAX could not load {_part}, so it runs on the CPU",
        fixes=(JAX_CUDA, PATH),
        example="CUDA backend failed to initialize: Unable to load CUDA.",
        source="JAX, public bug reports",
    ),
    _part(
        "Cannot load cudnn shared library",
        title="PaddlePaddle could not load cuDNN",
        example="Error: Cannot load cudnn shared library",
        source="PaddlePaddle, public bug reports",
    ),
    _part(
        "that Paddle depends on is not configured",
        before=r"library \((?P<library>(?:lib)?(?:cu|nccl|nv)[\w.]+)[\w.;]*\) ",
        title="PaddlePaddle could not load `{library}`",
        example="dynamic library (cudnn64_8.dll) that Paddle depends on is not configured",
        source="PaddlePaddle, public bug reports",
    ),
    _part(
        "DynamicLibNotFoundError: Failure finding",
        then=r' "?(?P<library>[\w*.]+)',
        title="`{library}` could not be found",
        example='DynamicLibNotFoundError: Failure finding "libcublas.so"',
        source="cuda-pathfinder, public bug reports",
    ),
    Sign(
        "CUDA SETUP: CUDA detection failed",
        rank=Rank.WEAK,
        title="bitsandbytes could not load its CUDA library",
        fixes=(BITSANDBYTES, PATH),
        example="CUDA SETUP: CUDA detection failed! Possible reasons:",
        source="bitsandbytes, public bug reports",
    ),
    _toolkit(
        "Error: The nvcc binary could not be located",
        example="OSError: The nvcc binary could not be located in your $PATH.",
        source="a much-copied setup.py, public bug reports",
    ),
    _toolkit(
        "CUDA_HOME does not exist, unable to compile",
        example="MissingCUDAException: CUDA_HOME does not exist, unable to compile CUDA op(s)",
        source="DeepSpeed, source and public bug reports",
    ),
    _toolkit(
        "/bin/nvcc'",
        before=r"No such file or directory: '\S{0,150}",
        example="FileNotFoundError: [Errno 2] No such file or directory: '/opt/cuda/bin/nvcc'",
        source="PyTorch extensions, public bug reports",
    ),
    _header(
        ".h: No such file",
        before=rf"fatal error: {_HEADER}",
        example="ops.cpp:4:10: fatal error: cuda_runtime.h: No such file or directory",
        source="GCC, public bug reports",
    ),
    _header(
        "cannot open source file",
        then=rf' "{_HEADER}\.h"',
        fixes=(
            install(
                "install CUDA's headers, such as pip's `nvidia-cuda-runtime-cu12`, and restart"
            ),
        ),
        example='catastrophic error: cannot open source file "cuda_fp16.h"',
        source="NVRTC, CuPy's documentation",
    ),
    Sign(
        "'NoneType' object has no attribute 'c",
        before=r"AttributeError: ",  # without it, the line is printed at import and does no harm
        then=r"(?:de)?quantize_blockwise_",
        rank=Rank.WEAK,
        title="bitsandbytes could not load its compiled library",
        fixes=(
            "check that `torch.cuda.is_available()` is true, as bitsandbytes follows PyTorch",
            BITSANDBYTES,
        ),
        example="AttributeError: 'NoneType' object has no attribute 'cquantize_blockwise_fp16_nf4'",
        source="bitsandbytes, public bug reports",
    ),
    Sign(
        "Missing Blas library",
        before=r"GpuArrayException: .{0,4}",
        title="Theano could not load cuBLAS",
        example="GpuArrayException: (b'Missing Blas library', 5)",
        source="Theano, public bug reports",
    ),
    Sign(
        "Error: Failed to auto-detect CUDA root",
        title="CuPy cannot find CUDA's headers, which it needs to compile its code",
        fixes=(
            install("install the CUDA toolkit"),
            "if it is installed, set `CUDA_PATH` to its folder",
        ),
        example="RuntimeError: Failed to auto-detect CUDA root directory.",
        source="CuPy, source and public reports",
    ),
    Sign(
        "Could not find the bitsandbytes CUDA binary",
        rank=Rank.WARNING,
        title="this bitsandbytes has no library for PyTorch's version of CUDA",
        fixes=(BITSANDBYTES,),
        example="Could not find the bitsandbytes CUDA binary at PosixPath('/env/bitsandbytes')",
        source="bitsandbytes 0.45, cextension.py",
    ),
    Sign(
        "Could not load bitsandbytes native library",
        rank=Rank.WARNING,
        title="bitsandbytes could not load its compiled library",
        fixes=(BITSANDBYTES, PATH),
        example="Could not load bitsandbytes native library: invalid ELF header",
        source="bitsandbytes 0.45, cextension.py",
    ),
    Sign(
        "Cannot find a working triton installation",
        title="`torch.compile` needs Triton for a GPU, and found none that works",
        fixes=(
            "run the model without `torch.compile`",
            needing(
                install("or install the `triton` release that `%pip check` names, and restart"),
                systems=LINUX,
                instead={"windows": "or install the `triton-windows` made for your `torch`"},
            ),
        ),
        example="TritonMissing: Cannot find a working triton installation.",
        source="PyTorch 2.13, torch/_inductor/exc.py",
    ),
    *(
        Sign(
            name,
            rank=Rank.WEAK,
            title="NVRTC, which compiles kernels, could not load its `nvrtc-builtins` library",
            fixes=(install("reinstall NVRTC, for the CUDA that the package was built for"), PATH),
            example=f"NVRTCError: {name}",
            source="CUDA 12, nvrtc.h, where its number is 7",
        )
        for name in ("NVRTC_ERROR_BUILTIN_OPERATION_FAILURE", "NVRTC_ERROR unknown (7)")
    ),
    Sign(
        "or one of its dependencies",
        # Not the errors that mean a lack of RAM, or a missing function.
        before=r"WinError (?:6|126|182|193|998|1114)\](?:(?!WinError).){1,250}"
        r"\\torch\\lib\\(?P<_file>\w+\.dll). ",
        rank=Rank.WEAK,
        title="Windows could not load PyTorch's `{_file}`",
        fixes=(
            "restart the kernel, and run `import torch` before any other import",
            "install Microsoft's newest Visual C++ Redistributable for x64, and restart the kernel",
            install("or reinstall `torch`, and restart"),
        ),
        example='OSError: [WinError 1114] Error loading "C:\\env\\torch\\lib\\c10.dll" or one of'
        " its dependencies.",
        source="PyTorch 2.13, torch/__init__.py",
    ),
    Sign(
        "libbitsandbytes_cuda",
        before=r"Could not find module '[^']{1,250}",
        rank=Rank.WEAK,
        title="bitsandbytes could not load its CUDA library",
        fixes=(BITSANDBYTES, PATH),
        example="Could not find module 'C:\\env\\libbitsandbytes_cuda121.dll'",
        source="Python 3.11 on Windows, Modules/_ctypes/callproc.c",
    ),
    Sign(
        "'NoneType' object has no attribute 'causal_conv1d_",
        title="Mamba could not import the compiled part of `causal-conv1d`",
        fixes=(
            "run `import torch, causal_conv1d_cuda` to see why",
            install("install the `causal-conv1d` wheel for your exact PyTorch, and restart"),
        ),
        example="AttributeError: 'NoneType' object has no attribute 'causal_conv1d_fwd'",
        source="mamba-ssm 2.2, ops/selective_scan_interface.py",
    ),
)
