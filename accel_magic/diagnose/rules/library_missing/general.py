"""The many ways of saying that a named library or tool of CUDA's was not found."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.library_missing.packages import NO_TOOLKIT, TOOLKIT_FIXES
from accel_magic.diagnose.rules.library_missing.signs import FILE, NVCC, OPTIONAL, PATH, XLA_FLAGS
from accel_magic.diagnose.setup.installs import BITSANDBYTES, JAX_CUDA
from accel_magic.diagnose.wordings import LEAD, raised

_CANNOT = r"(?i:(?:not|n't|unable to|failed to) (?:find|locate|load|open|dlopen)) (?:the )?"
_ABSENT = r"['\"`]? (?i:(?:is |was )?(?:not found|missing)|(?:could|can) ?not be (?:found|loaded))"
_PART = (
    r"(?P<_part>(?i:cuDNN|cuBLAS|cuFFT|cuSPARSE|cuSOLVER|cuRAND|NVRTC|NCCL|libcudart|libnccl"
    r"|CUDA(?= (?:runtime )?librar)))(?: runtime)?(?: librar(?:y|ies))?"
)
_TOOL = r"['\"`]?(?:nvcc|ptxas|(?i:CUDA (?:toolkit|installation|compiler|root directory)))\b"
# The file is there, and of another version.
_FOUND = rf"{OPTIONAL}|undefined symbol|version .lib|link time reference|WinError 127"

_toolkit = partial(Sign, title=NO_TOOLKIT, fixes=TOOLKIT_FIXES)

SIGNS = (
    *raised(
        rf"{LEAD}{_CANNOT}(?:(?:dynamic |shared )?(?:library|module|DLL):? )?['\"`]?{FILE}",
        "Cannot find libnccl.so.2",
        title="`{library}` could not be loaded",
        unless=_FOUND,
    ),
    *raised(
        rf"{LEAD}{_CANNOT}{_PART}(?=[.,:!]| ?\Z| (?:in|at|on|from)\b| [A-Z(])",
        "Unable to load the NCCL library.",
        title="{_part} could not be loaded",
        unless=_FOUND,
    ),
    *raised(
        rf"{LEAD}{FILE}{_ABSENT}",
        "nvcuda.dll not found",
        title="`{library}` could not be loaded",
        unless=_FOUND,
    ),
    *raised(rf"{_PART}{_ABSENT}", "cuDNN not found", title="{_part} could not be loaded"),
    *raised(
        rf"{LEAD}(?:{_CANNOT}{_TOOL}|{_TOOL}(?: binary| executable)?{_ABSENT})"
        r"|CUDA (?:could not be|was not) found"
        r"|\[Errno 2\] No such file or directory: '(?:nvcc|ptxas)'"
        r"|Command '\['(?:which|where)', 'nvcc'\]' returned",
        "Could not find nvcc",
        title=NO_TOOLKIT,
        fixes=TOOLKIT_FIXES,
    ),
    *(
        Sign(
            anchor,
            before=before,
            then=then,
            unless=_FOUND,
            rank=Rank.WEAK,
            title="`{library}` could not be loaded",
            example=example,
            source=f"{library}, public bug reports",
        )
        for library, before, anchor, then, example in (
            (
                "Warp",
                "CUDA error: ",
                "Could not open ",
                FILE,
                "CUDA error: Could not open libcuda.so",
            ),
            (
                "vLLM",
                "",
                "NCCL library: Cannot find ",
                FILE,
                "NCCL library: Cannot find libnccl.so.2",
            ),
            ("Theano", "", 'Could not load "', FILE + '":', 'Could not load "nvrtc64_90.dll":'),
            ("PaddlePaddle", "", "find library: ", FILE, "Can not find library: libcudnn.so."),
            (
                "PaddlePaddle",
                "",
                "Failed to find dynamic library: ",
                FILE,
                "Failed to find dynamic library: libcublas.so",
            ),
            (
                "Torch7",
                r"(?P<library>\blib(?:cu|nccl)[\w.]*)(?: \(R\d\))? ",
                "not found in library path",
                "",
                "libcudnn.so.5 not found in library path.",
            ),
        )
    ),
    _toolkit(
        "Failed to find nvcc",
        unless=r"(?i:without CUDA|CPU[- ]only)",
        example="Failed to find nvcc.\n\n  Compiler requires the CUDA toolkit.",
        source="CMake, public bug reports",
    ),
    _toolkit(
        "No CMAKE_CUDA_COMPILER could be found",
        example="No CMAKE_CUDA_COMPILER could be found.",
        source="CMake, public bug reports",
    ),
    Sign(
        " DSO",
        before=r"could not find cu\w+ in cu\w+",
        title="TensorFlow could not load one of CUDA's libraries",
        unless="undefined symbol: cudnn(?!Create;)",
        example="Check failed: s.ok() could not find cudnnCreate in cudnn DSO",
        source="TensorFlow 1, public bug reports",
    ),
    Sign(
        "Required library version not found: libbitsandbytes_cuda",
        rank=Rank.WEAK,
        title="this bitsandbytes has no library for this version of CUDA",
        fixes=(BITSANDBYTES,),
        example="CUDA SETUP: Required library version not found: libbitsandbytes_cuda121.so.",
        source="bitsandbytes, public bug reports",
    ),
    Sign(
        "CUDA environment is not correctly set up",
        rank=Rank.WEAK,
        title="Chainer could not load CuPy, which it needs for the GPU",
        fixes=(install("install the one `cupy-cuda*` package for your CUDA, and restart"), PATH),
        example="RuntimeError: CUDA environment is not correctly set up",
        source="Chainer, public bug reports",
    ),
    Sign(
        "failed: Error loading CUDA libraries",
        rank=Rank.WEAK,
        title="JAX could not load CUDA's runtime library",
        fixes=(JAX_CUDA, PATH),
        example="operation cudaRuntimeGetVersion(&version) failed: Error loading CUDA libraries.",
        source="JAX, public bug reports",
    ),
    Sign(
        "but I cannot find the",
        before=r"Caffe2 version uses (?P<_part>cuDNN|CUDA) ",
        title="this build needs {_part}'s libraries, and CMake did not find them",
        fixes=(install("install them with their development files, and tell CMake their folder"),),
        example="Your installed Caffe2 version uses cuDNN but I cannot find the cuDNN libraries.",
        source="PyTorch's CMake files, public bug reports",
    ),
    Sign(
        "cuDNN library not found. Check your",
        rank=Rank.WARNING,
        title="PyTorch could not load cuDNN",
        example="UserWarning: cuDNN library not found. Check your LD_LIBRARY_PATH",
        source="older PyTorch, public bug reports",
    ),
    Sign(
        "JIT compilation failed.",
        before=r"(?:UNKNOWN|UnknownError|Node: '[^']{1,200}'):? ",
        rank=Rank.SYMPTOM,  # the line that says why is printed elsewhere, if at all
        title="TensorFlow could not compile a GPU operation, most often for want of `libdevice`",
        fixes=(NVCC, XLA_FLAGS),
        example="UNKNOWN: JIT compilation failed.",
        source="TensorFlow, public bug reports",
    ),
)
