"""What loaders, frameworks and compilers print when a GPU library is not there."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Fix, FixKind, doctor, install
from accel_magic.diagnose.needs import LINUX, NOT_A_MAC, needing, own_linux, own_machine
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.setup.installs import BITSANDBYTES, JAX_CUDA, NO_CUDA, TENSORFLOW_CUDA

_STEMS = (
    r"cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|cufile|nvrtc|nvJitLink|nvjitlink"
    r"|nvToolsExt|nvvm|nvshmem|nvcuda|nvidia-|nccl(?!-)|torch_cuda|c10_cuda|torch_hip|amdhip"
    r"|hipblas|rocblas|MIOpen|rccl|caffe2_nvrtc|cudf|npp(?:c|s|i[a-z]*)(?=[.6])"
)
_ENDING = r"[\w-]{0,40}\.(?:so(?:\.\d+){0,4}|dll|(?:[\d.]+\.)?dylib)"
FILE = rf"(?P<library>\b(?:lib)?(?:{_STEMS}){_ENDING})"
# TensorFlow looks for CUPTI and TensorRT unasked, and does well without them.
_ANY_FILE = rf"(?P<library>\b(?:lib)?(?:{_STEMS}|cupti|(?<=Error: )libnvinfer){_ENDING})"
_NOT_AT_START_UP = r"(?!libcuda\.|nvcuda\.)"
OPTIONAL = r"image Python extension|onnxruntime_providers|NCCL INFO"

DOCTOR = doctor("run `%accel doctor`, which checks the installed frameworks and their libraries")
REINSTALL = Fix(
    FixKind.REINSTALL,
    "reinstall the package that failed, in the build for your GPU's CUDA or ROCm, and restart",
)
PATH = own_machine(
    "if the file is installed, add its folder to the library path before Jupyter starts"
)
NVCC = needing(
    install("install CUDA's compiler, such as conda's `cuda-nvcc`, and restart the kernel"),
    systems=NOT_A_MAC,
    instead={"macos": NO_CUDA},
)
XLA_FLAGS = (
    "if CUDA is installed, set `XLA_FLAGS=--xla_gpu_cuda_data_dir=/path/to/cuda` before importing"
)
_TF_FIXES = (
    TENSORFLOW_CUDA,
    needing(
        install("or install the exact CUDA and cuDNN versions that your TensorFlow lists"),
        systems=NOT_A_MAC,
    ),
    "without an NVIDIA GPU, ignore this",
)

_file = partial(Sign, rank=Rank.ROOT, title="`{library}` could not be loaded")
_tensorflow = partial(
    Sign,
    rank=Rank.WARNING,
    title="TensorFlow could not load `{library}`",
    finding="Without its CUDA libraries, TensorFlow runs on the CPU.",
    fixes=_TF_FIXES,
    source="TensorFlow, public bug reports",
)
_onnx = partial(
    Sign,
    rank=Rank.WARNING,
    title="ONNX Runtime could not load its CUDA libraries",
    finding="Each release needs one major version of CUDA and of cuDNN, or it uses the CPU.",
    fixes=(
        needing(
            install("install the `onnxruntime-gpu` release that is built for your CUDA and cuDNN"),
            systems=NOT_A_MAC,
        ),
        "if PyTorch has those versions, `import torch` before creating the session",
        PATH,
    ),
    source="ONNX Runtime, public bug reports",
)
_compiler = partial(
    Sign,
    title="XLA cannot find a part of CUDA's compiler",
    fixes=(NVCC, XLA_FLAGS),
    source="XLA, source and public bug reports",
)
_link = partial(
    Sign,
    title="the compiler cannot find a CUDA library to link with",
    fixes=(
        "add the folder that holds it to `LIBRARY_PATH`; CUDA's `lib64/stubs` has the driver's",
    ),
)
_stub = partial(
    Sign,
    title="a placeholder was loaded in place of the NVIDIA driver's library",
    fixes=(
        own_linux(install("take CUDA's `stubs` folder off `LD_LIBRARY_PATH`, and restart Jupyter")),
        DOCTOR,
    ),
)


SIGNS = (
    _file(
        "cannot open shared object",
        before=rf"(?<!dlerror: ){_ANY_FILE}: ",
        unless=OPTIONAL,
        example="ImportError: libcurand.so.10: cannot open shared object file: No such file",
        source="the Linux loader, public bug reports",
    ),
    _file(
        "Could not load library",
        then=rf" {FILE}",
        unless=r"undefined symbol|link time reference",
        rank=Rank.ERROR,  # the file that this one needs, where it is named, comes first
        example="Could not load library cudnn_cnn_infer64_8.dll. Error code 126",
        source="cuDNN, public bug reports",
    ),
    _file(
        "sure it is in your library path",
        before=r"Could not locate (?P<library>[\w.-]+\.dll)\. Please make ",
        example="Could not locate zlibwapi.dll. Please make sure it is in your library path!",
        source="cuDNN, public bug reports",
    ),
    _file(
        "Unable to load any of",
        then=rf" \{{(?:[\w.]+, ){{0,3}}?{FILE}(?:, [\w-]+\.so)?\}}",
        example="Unable to load any of {libcudnn_cnn.so.9.1, libcudnn_cnn.so.9, libcudnn_cnn.so}",
        source="cuDNN, public bug reports",
    ),
    Sign(
        "Cannot load symbol cudnn",
        title="a part of cuDNN could not be loaded",
        example="Invalid handle. Cannot load symbol cudnnCreateConvolutionDescriptor",
        source="cuDNN, public bug reports",
    ),
    Sign(
        "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        title="a part of cuDNN could not be loaded",
        example="RuntimeError: cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        source="cuDNN, public bug reports",
    ),
    _file(
        "is not found or cannot be loaded",
        before=rf"{FILE} ",
        example="RuntimeError: Library cublas64_12.dll is not found or cannot be loaded",
        source="CTranslate2, public bug reports",
    ),
    _file(
        "or one of its dependencies",
        before=rf"{_ANY_FILE}['\"] \(?",
        near=r"WinError 126|Could not find module",
        unless=r"WinError (?!126)|image Python extension",
        example='OSError: [WinError 126] Error loading "C:\\torch\\cudnn64_9.dll" or one'
        " of its dependencies.",
        source="PyTorch and ctypes on Windows, public bug reports",
    ),
    _file(
        "not found in the system path",
        before=rf"\blib(?:{_STEMS})\S{{0,30}} ",
        example="ValueError: libcublas.so.*[0-9] not found in the system path ['/srv/app']",
        source="PyTorch, its loader of CUDA libraries",
    ),
    _file(
        "TensorFlow requires that this DLL",
        before=rf"{FILE}'\.? ",
        example="ImportError: Could not find 'cudnn64_7.dll'. TensorFlow requires that this DLL",
        source="TensorFlow 1, source and public bug reports",
    ),
    _tensorflow(
        "Could not load dynamic library",
        then=rf" ['\"]{_NOT_AT_START_UP}(?!libcudart|cudart){FILE}",
        example="Could not load dynamic library 'libcusolver.so.11'",
    ),
    _tensorflow(
        "'; dlerror:",
        before=rf"'{_NOT_AT_START_UP}{FILE}",
        near=r"\A(?!.*Ignore above cudart)|Cannot dlopen some GPU",
        example="Could not load dynamic library 'cudart64_101.dll'; dlerror: not found",
    ),
    _tensorflow(
        "Couldn't open CUDA library",
        then=rf" {_ANY_FILE}",
        example="Couldn't open CUDA library libcudnn.so.5. LD_LIBRARY_PATH: /opt/lib",
    ),
    _tensorflow(
        "Cannot dlopen some GPU libraries",
        example="Cannot dlopen some GPU libraries. Please make sure the missing libraries",
    ),
    _file(
        ". Is it installed?",
        before=r"Unable to load (?P<_part>cu[A-Z]+|CUDA)",
        title="JAX could not load {_part}",
        fixes=(
            JAX_CUDA,
            needing(
                own_machine(
                    install("start Jupyter without `LD_LIBRARY_PATH`, which can hide pip's copies")
                ),
                systems=LINUX,
                removes="LD_LIBRARY_PATH",
            ),
        ),
        example="RuntimeError: Unable to load cuSPARSE. Is it installed?",
        source="JAX, its CUDA plugin",
    ),
    _compiler(
        "libdevice not found",
        then=r"(?: at \S{0,100}?(?P<library>libdevice[\w.]*\.bc))?",
        unless="Triton's bundled libdevice",
        rank=Rank.ROOT,
        example="InternalError: libdevice not found at /opt/cuda/libdevice.10.bc",
    ),
    _compiler(
        "Can't find libdevice directory",
        rank=Rank.WARNING,
        example="Can't find libdevice directory /opt/cuda/nvvm/libdevice.",
        foresees="error",
    ),
    _compiler(
        "find a suitable version of ptxas",
        example="XlaRuntimeError: NOT_FOUND: Couldn't find a suitable version of ptxas.",
    ),
    _compiler(
        "No PTX compilation provider",
        example="XlaRuntimeError: UNAVAILABLE: No PTX compilation provider is available.",
    ),
    _compiler(
        "Couldn't invoke ptxas",
        before=r"(?:Error: |\bF [^\]]{1,120}\] ).{0,120}",  # otherwise the driver compiles
        example="RuntimeError: INTERNAL: Couldn't invoke ptxas --version",
    ),
    _file(
        "libNVVM cannot be found",
        title="Numba cannot find CUDA's compiler library",
        fixes=(NVCC, "if CUDA is installed, set `CUDA_HOME` to its folder"),
        example="NvvmSupportError: libNVVM cannot be found.",
        source="Numba, public bug reports",
    ),
    _file(
        "CuPy failed to load",
        then=rf' "?{FILE}',
        example="RuntimeError: CuPy failed to load libnvrtc.so.12",
        source="CuPy, public bug reports",
    ),
    Sign(
        "CUDA Setup failed despite",
        title="bitsandbytes could not load its CUDA library",
        fixes=(BITSANDBYTES, PATH),
        example="RuntimeError: CUDA Setup failed despite GPU being available.",
        source="bitsandbytes, source and public bug reports",
    ),
    _onnx(
        "onnxruntime_providers_",
        then=rf"(?:cuda|tensorrt)\.so with error: {FILE}: cannot open",
        example="libonnxruntime_providers_cuda.so with error: libcudnn.so.9: cannot open shared",
    ),
    _onnx(
        "LoadLibrary failed with error 126",
        then=r".{0,300}?(?P<library>onnxruntime_providers_cuda\.dll)",
        example='LoadLibrary failed with error 126 "" when trying to load'
        ' "C:\\onnxruntime_providers_cuda.dll"',
    ),
    _onnx(
        "Failed to create CUDAExecutionProvider",
        example="Failed to create CUDAExecutionProvider. Please reference",
    ),
    _onnx(
        "CUDA_PATH is set but CUDA",
        example="CUDA_PATH is set but CUDA wasnt able to be loaded.",
    ),
    _link(
        "libcuda.so cannot found",
        derive=lambda _: {"library": "libcuda.so"},
        example="AssertionError: libcuda.so cannot found!",
        source="Triton, source and public bug reports",
    ),
    _link(
        "cannot find -lcuda",
        example="/usr/bin/ld: cannot find -lcuda",
        source="GNU ld, public bug reports",
    ),
    Sign(
        "CUDA_HOME environment variable is not set",
        title="building this extension needs the CUDA toolkit, and none was found",
        fixes=(
            install("install a ready-made wheel of the extension, if there is one"),
            install(
                "check that `torch.version.cuda` is set, and install the toolkit of that version"
            ),
            "if it is installed, set `CUDA_HOME` to its folder",
        ),
        example="OSError: CUDA_HOME environment variable is not set.",
        source="PyTorch, torch/utils/cpp_extension.py",
    ),
    _file(
        "NVML Shared Library Not Found",
        rank=Rank.WEAK,
        derive=lambda _: {"library": "libnvidia-ml.so.1"},
        title="the NVIDIA driver's monitoring library could not be loaded",
        example="pynvml.NVMLError_LibraryNotFound: NVML Shared Library Not Found",
        source="pynvml.py",
    ),
    _stub(
        "CUDA driver is a stub library",
        example="CUDA error: CUDA driver is a stub library",
        source="CUDA runtime, its errors",
    ),
    _stub(
        "CUDA_ERROR_STUB_LIBRARY",
        example="CUDADriverError: CUDA_ERROR_STUB_LIBRARY",
        source="CUDA driver, cuda.h",
    ),
    Sign(
        "PTX JIT compiler library not found",
        fixes=(
            own_machine(install("reinstall the NVIDIA driver, which supplies this library")),
            PATH,
        ),
        example="CUDA error: PTX JIT compiler library not found",
        source="CUDA runtime, its errors",
    ),
    _file(
        "Library not loaded: @rpath/",
        then=FILE,
        example="Library not loaded: @rpath/libcudnn.6.dylib",
        source="the macOS loader, public bug reports",
    ),
    _onnx(
        "which depends on",
        then=rf' "{FILE}" which is miss',
        example='Error loading "a.dll" which depends on "cudnn64_9.dll" which is missing',
    ),
    Sign(
        "Configured CUDA binary not found",
        title="this bitsandbytes has no library for PyTorch's version of CUDA",
        fixes=(BITSANDBYTES,),
        example="RuntimeError: Configured CUDA binary not found at /env/bitsandbytes",
        source="bitsandbytes, public bug reports",
    ),
    _file(
        "' not found. CUDA is required",
        before=FILE,
        example="kernel32.LoadLibrary():'cudnn64_7.dll' not found. CUDA is required for GPU",
        source="ONNX Runtime, public bug reports",
    ),
    _file(
        "nvrtc: error: failed to open",
        then=rf" {FILE}",
        example="RuntimeError: nvrtc: error: failed to open libnvrtc-builtins.so.12.6.",
        source="NVRTC, public bug reports",
    ),
    Sign(
        "cudaGetErrorString symbol not found",
        title="CUDA's runtime library could not be loaded",
        example="cudaGetDevice() failed. Status: cudaGetErrorString symbol not found.",
        source="TensorFlow, source and public bug reports",
    ),
    Sign(
        "CuPy is not correctly installed",
        rank=Rank.WEAK,
        title="CuPy could not load its compiled parts",
        fixes=("keep one CuPy package only, the `cupy-cuda*` for your CUDA, and restart", PATH),
        example="ImportError: CuPy is not correctly installed.",
        source="CuPy, source and public bug reports",
    ),
    _file(
        "NVIDIA-SMI couldn't find",
        then=rf" {FILE}",
        example="NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.",
        source="nvidia-smi, public bug reports",
    ),
)
