"""What is printed when an extension or a plug-in does not fit its framework."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import LINUX, needing, on_linux
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.library_version_mismatch.common import (
    EXPECTED,
    LOADED,
    OPTIONAL,
    facts,
)

_FRAMEWORK_SYMBOL = r"[A-Z]{1,4}(?:3c10|2at|5torch|6caffe2|10tensorflow|3tsl|3xla)"

_torchvision = partial(
    Sign,
    rank=Rank.ROOT,
    derive=partial(facts, library="torchvision"),
    title="`torchvision` was built for a different PyTorch",
    fixes=(
        install("reinstall `torch` and `torchvision` in one command, from one index, and restart"),
    ),
    source="torchvision, public bug reports",
)
_extension = partial(
    Sign,
    rank=Rank.ROOT,
    derive=facts,
    title="`{library}` was built for a different version of its framework",
    finding="A compiled extension works only with the version that it was built against.",
    fixes=(
        install(
            "install the extension's wheel for your exact framework and CUDA versions, and restart"
        ),
        install(
            "or build it again, with `--no-cache-dir --no-build-isolation --force-reinstall"
            " --no-deps`"
        ),
        "or go back to the version of the framework that it was installed with",
    ),
)
_toolkit = partial(
    Sign,
    derive=partial(facts, library="cuda"),
    rank=Rank.ROOT,
    title="the CUDA compiler is of a different version from PyTorch's CUDA",
    finding="`nvcc` is from CUDA {loaded_version}, and PyTorch from {expected_version}.",
    fixes=(
        install("install a ready-made wheel of the extension, if there is one"),
        install("install the CUDA {expected_version} toolkit, and set `CUDA_HOME` to it"),
        install("or install a PyTorch that is built for the CUDA of `nvcc --version`"),
    ),
)
_jaxlib = partial(
    Sign,
    rank=Rank.ROOT,
    derive=partial(facts, library="jaxlib"),
    title="JAX's packages are of versions that do not go together",
    fixes=(
        needing(
            install(
                "upgrade them in one command, `%pip install -U jax` (with an NVIDIA GPU on Linux,"
                ' `"jax[cuda12]"`), and restart'
            ),
            systems=LINUX,
            instead=dict.fromkeys(
                ("windows", "macos"), "run `%pip install -U jax jaxlib`, and restart"
            ),
        ),
    ),
    source="JAX, _src/lib/__init__.py",
)

SIGNS = (
    _extension(
        "undefined symbol: _Z",
        before=r"(?:-packages/(?P<_library>(?!torch/|tensorflow/)"
        r"[A-Za-z0-9]+(?:_attn)?)\S{0,200} )?",
        then=_FRAMEWORK_SYMBOL,
        unless=OPTIONAL,
        example="ImportError: /env/site-packages/vllm/_C.so: undefined symbol:"
        " _ZN3c104cuda9SetDeviceEi",
        source="the Linux loader, public bug reports",
    ),
    _extension(
        "xFormers was built for",
        then=":",
        derive=lambda _: {"library": "xformers"},
        rank=Rank.WARNING,
        example="xFormers can't load C++/CUDA extensions. xFormers was built for:",
        source="xFormers, public bug reports",
    ),
    _extension(
        "compiled with different CUDA",
        before=r"(?:PyTorch and (?P<_library>\w+) )?were ",
        title="`{library}` and PyTorch were built for different versions of CUDA",
        fixes=(install("reinstall both in one command, from the same CUDA index, and restart"),),
        example="Detected that PyTorch and torchvision were compiled with different CUDA versions.",
        source="torchvision, public bug reports",
    ),
    _torchvision(
        "operator torchvision::",
        then=r"\w+ does not exist",
        example="RuntimeError: operator torchvision::roi_align does not exist",
    ),
    _torchvision(
        "Couldn't load custom C++ ops",
        example="RuntimeError: Couldn't load custom C++ ops. This can happen if your PyTorch",
    ),
    _toolkit(
        "mismatches the version that was used to compile",
        before=rf"(?:\({LOADED}\) )?",
        then=rf"(?: ?PyTorch \({EXPECTED}\))?",
        example="The detected CUDA version (11.5) mismatches the version that was used"
        " to compile"
        " PyTorch (12.4).",
        source="PyTorch, torch/utils/cpp_extension.py",
    ),
    _jaxlib(
        "but this version of jax requires",
        before=rf"jaxlib is version {LOADED}\S{{0,20}} ",
        then=rf"(?: version >= {EXPECTED})?",
        example="jaxlib is version 0.4.20, but this version of jax requires version >= 0.4.27.",
    ),
    _jaxlib(
        "incompatible with jax version",
        example="jaxlib version 0.5.1 is newer than and incompatible with jax version 0.4.30.",
    ),
    _jaxlib(
        "Mismatched PJRT plugin",
        example="Mismatched PJRT plugin PJRT API version (0.61) and framework PJRT API version",
        source="XLA, source and public bug reports",
    ),
    _jaxlib(
        "not compatible with the installed jaxlib",
        rank=Rank.WARNING,
        example="jax_cuda12_plugin is installed, but it is not compatible with the"
        " installed jaxlib",
        source="JAX, public bug reports",
    ),
    _torchvision(
        "'torchvision' has no attribute 'extension'",
        example="partially initialized module 'torchvision' has no attribute 'extension'",
    ),
    _toolkit(
        "does not match the version torch was compiled with",
        before=rf"(?:version {LOADED} )?",
        then=rf"(?: {EXPECTED})?",
        unless="APIs are compatible",
        example="CUDA version 11.6 does not match the version torch was compiled with 12.4",
        source="DeepSpeed, public bug reports",
    ),
    _jaxlib(
        "plugin is likely built with a later version",
        title="the device plug-in, such as `libtpu`, is too new for this framework",
        derive=None,
        fixes=(
            on_linux(
                install("reinstall the framework with its extra, such as `jax[tpu]`, and restart")
            ),
        ),
        example="The plugin is likely built with a later version than the framework.",
        source="XLA, public bug reports",
    ),
    _jaxlib(
        "not available in this library",
        before=r"\bF \S{0,120}tpu_\w+\.\w+:\d+\] \w+ ",  # only where it is fatal
        title="the installed `libtpu` lacks a function that this framework needs",
        derive=None,
        fixes=(
            install("install the `libtpu` that goes with the framework that failed, and restart"),
        ),
        example="F tpu_library_init_fns.inc:72] TpuUtil_Example not available in this library.",
        source="XLA, public bug reports",
    ),
    _extension(
        "undefined symbol: ",
        then=r"(?:THNN_|_ZN4thpp)",
        title="PyTorch's compiled parts come from different versions",
        finding="",
        fixes=(install("uninstall `torch` until no copy is left, install it again, and restart"),),
        example="ImportError: libATen.so: undefined symbol: THNN_CudaAbs_updateOutput",
        source="older PyTorch, public bug reports",
    ),
    _extension(
        "undefined symbol: iJIT_",
        derive=partial(facts, library="mkl"),
        title="the installed MKL is too new for this PyTorch",
        finding="Conda's older builds of PyTorch need a function that MKL 2024.1 dropped.",
        fixes=(
            install('run `%conda install "mkl<2024.1"` and restart'),
            install("or install PyTorch with pip"),
        ),
        example="ImportError: libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent",
        source="PyTorch, public bug reports",
    ),
    _extension(
        "Symbol not found: __Z",
        then=_FRAMEWORK_SYMBOL,
        unless=rf"{OPTIONAL}|torchvision/image\.so",
        example="OSError: dlopen(_ops.so, 0x0006): Symbol not found: __ZN2at4_ops4ones4callE",
        source="the macOS loader, public bug reports",
    ),
    _extension(
        "failed while importing flash",
        then=r"_?attn\w*_cuda",
        rank=Rank.ERROR,
        derive=lambda _: {"library": "flash_attn"},
        title="`flash_attn` could not load, likely as it was built for another PyTorch or CUDA",
        example="ImportError: DLL load failed while importing flash_attn_2_cuda",
        source="FlashAttention on Windows, public bug reports",
    ),
    _extension(
        "version mismatch! DeepSpeed ops",
        derive=lambda _: {"library": "deepspeed"},
        example="RuntimeError: PyTorch version mismatch! DeepSpeed ops were compiled and installed",
        source="DeepSpeed, source and public bug reports",
    ),
    _toolkit(
        "match the version used to compile Pytorch",
        then=rf"(?: binaries\. Pytorch binaries were compiled with Cuda {EXPECTED})?",
        example="a version of Cuda that does not match the version used to compile Pytorch"
        " binaries. Pytorch binaries were compiled with Cuda 12.4.",
        source="Apex, source and public bug reports",
    ),
    _toolkit(
        "is only supported on CUDA 1",
        then=r"\d\.\d and above",
        rank=Rank.ERROR,
        title="the CUDA compiler is too old to build this extension",
        fixes=(
            install("install a ready-made wheel of the extension, if there is one"),
            install("or install a newer CUDA toolkit, and set `CUDA_HOME` to it"),
        ),
        example="RuntimeError: FlashAttention is only supported on CUDA 11.7 and above.",
        source="FlashAttention and its relatives, their setup.py",
    ),
    _extension(
        "Cannot find DGL C++",
        then=r" \w+ library",
        derive=lambda _: {"library": "dgl"},
        fixes=(
            install("install DGL's wheel for your exact PyTorch, or a PyTorch that it supports"),
        ),
        example="FileNotFoundError: Cannot find DGL C++ graphbolt library at /env/dgl",
        source="DGL, public bug reports",
    ),
    _torchvision(
        "No such operator torchvision::",
        example="RuntimeError: No such operator torchvision::roi_align",
    ),
    _extension(
        "symbol not found in flat namespace",
        then=rf" ['(]__Z{_FRAMEWORK_SYMBOL}",
        unless=rf"{OPTIONAL}|torchvision/image\.so",
        example="OSError: dlopen(_ops.so, 0x0006): symbol not found in flat namespace"
        " '__ZN2at4_ops4ones4callE'",
        source="the macOS loader, public bug reports",
    ),
    _extension(
        "libmetal_plugin.dylib",
        then=r"[^:]{0,12}: (?:[Ss]ymbol not found|Library not loaded: @rpath/_pywrap)",
        derive=lambda _: {"library": "tensorflow-metal"},
        fixes=(
            install(
                "install a TensorFlow that Apple lists for your `tensorflow-metal`, and restart"
            ),
            install("or uninstall `tensorflow-metal`, and use the CPU"),
        ),
        example="NotFoundError: dlopen(libmetal_plugin.dylib, 6): Symbol not found: _TF_Assign",
        source="TensorFlow on macOS, public bug reports",
    ),
    _jaxlib(
        "UNIMPLEMENTED: default_memory_space is not supported",
        derive=None,
        title="the device plug-in, most often `jax-metal`, is too old for this JAX",
        fixes=(
            install(
                "for `jax-metal`, run `%pip install jax==0.5.0 jaxlib==0.5.0` and restart the"
                " kernel"
            ),
            install("or uninstall the plug-in, and use the CPU"),
        ),
        example="XlaRuntimeError: UNIMPLEMENTED: default_memory_space is not supported.",
        source="JAX on macOS, public bug reports",
    ),
    _extension(
        "undefined symbol",
        then=r":? _Z\d+\w{1,120}?N2at6Tensor",  # one of its own functions, which takes tensors
        rank=Rank.ERROR,
        title="this extension was built from parts that do not go together",
        finding="",
        fixes=(
            "delete its `build` folder, and any folder of its in `~/.cache/torch_extensions`",
            install("install it again with `--no-cache-dir --force-reinstall --no-deps`"),
        ),
        example="ImportError: ops.so: undefined symbol: _Z7forwardRKN2at6TensorE",
        source="glibc 2.35, elf/dl-lookup.c",
    ),
    _extension(
        "undefined symbol: ",
        then=r"(?:ggml|llama)_",
        rank=Rank.ERROR,
        title="llama.cpp's compiled parts come from different builds",
        finding="",
        fixes=(install("reinstall it with `--no-cache-dir --force-reinstall`, and restart"),),
        example="RuntimeError: libllama.so: undefined symbol: ggml_cuda_init",
        source="glibc 2.35, elf/dl-lookup.c",
    ),
)
