"""What the CPU builds of the deep learning frameworks print when asked for a GPU."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import LINUX, NOT_A_MAC, needing, sets
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.cpu_only_build.common import TORCH_INSTALL, TORCH_INSTEAD, build
from accel_magic.diagnose.setup.installs import (
    JAX_CUDA_IF_A_GPU,
    JAX_TPU,
    TENSORFLOW_CUDA,
)
from accel_magic.diagnose.wordings import EXTENSIONS, vendor_named

_torch = build("torch", "PyTorch", TORCH_INSTALL, TORCH_INSTEAD)
_jax = build(
    "jax",
    "JAX",
    JAX_CUDA_IF_A_GPU,
    sets(
        "without an NVIDIA GPU, set `JAX_PLATFORMS=cpu` before importing JAX",
        "JAX_PLATFORMS",
        "cpu",
    ),
)
_caffe = build(
    "caffe",
    "Caffe",
    "set `solver_mode: CPU`, or call `caffe.set_mode_cpu()`",
    "or build Caffe again without `CPU_ONLY`",
)
_tensorflow = build(
    "tensorflow",
    "TensorFlow",
    TENSORFLOW_CUDA,
)
_DEVICES = {
    "mps": "`mps`, which is an Apple GPU",
    "xpu": "`xpu`, which is an Intel GPU",
    "hip": "`hip`, which is an AMD GPU",
    "xla": "`xla`, which is usually a TPU and needs torch_xla",
    "mtia": "MTIA accelerators",
}
_other_device = partial(
    Sign,
    rank=Rank.ROOT,
    title="this build of PyTorch has no code for {_device}",
    vendor=vendor_named,
    derive=lambda groups: {"_device": _DEVICES[groups["_kind"].lower()]},
    fixes=(
        'choose a device that this machine has, or `"cpu"`',
        install("if it does have this one, install the build for it from pytorch.org, and restart"),
    ),
)
_paddle = build(
    "paddle",
    "PaddlePaddle",
    needing("replace `paddlepaddle` with `paddlepaddle-gpu`", systems=NOT_A_MAC),
)
_mxnet = build("mxnet", "MXNet", install("use `mx.cpu()`, or install an `mxnet-cu*` build"))

SIGNS = (
    _torch(
        "not compiled with CUDA enabled",
        example="AssertionError: Torch not compiled with CUDA enabled",
        source="PyTorch, torch/cuda/__init__.py",
    ),
    _torch(
        "without ATen_cuda library",
        example="RuntimeError: Cannot initialize CUDA without ATen_cuda library.",
        source="PyTorch, libtorch_cpu.so",
    ),
    _torch(
        "not linked with support for cuda",
        example="RuntimeError: PyTorch is not linked with support for cuda devices",
    ),
    _torch(
        "has no attribute '_cuda_",
        before=r"(?:'torch\._C'|'module' object) ",
        then=r"(?:setDevice|getDevice(?:Count)?|getCurrentRawStream|resetPeakMemoryStats)'",
        example="AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'",
    ),
    _torch(
        "with arguments from the 'CUDA' backend",
        before=r"'aten::empty(?:_strided|\.memory_format)' ",
        example="Could not run 'aten::empty_strided' with arguments from the 'CUDA' backend.",
    ),
    Sign(
        "' with arguments from the 'CUDA' backend",
        before=rf"Could not run '(?P<_package>{EXTENSIONS})::\w+",
        title="this build of `{_package}` has no GPU operations",
        fixes=(
            install(
                "uninstall `{_package}`, install it with `torch` in one command from the same CUDA"
                " index, and restart"
            ),
            "or run that one step on the CPU, and move its result back",
        ),
        example="NotImplementedError: Could not run 'torchvision::roi_align' with arguments from"
        " the 'CUDA' backend.",
        source="PyTorch 2.13, ATen/core/dispatch/OperatorEntry.cpp",
    ),
    _other_device(
        "Torch not compiled with",
        then=r" (?P<_kind>XPU|MTIA) enabled",
        example="AssertionError: Torch not compiled with XPU enabled",
        source="PyTorch, torch/xpu",
    ),
    _other_device(
        "not linked with support for",
        then=r" (?P<_kind>mps|xpu|hip|xla) devices",
        example="RuntimeError: PyTorch is not linked with support for mps devices",
        source="PyTorch, libtorch_cpu.so",
    ),
    _other_device(
        "without ATen_",
        then=r"(?P<_kind>xpu|hip|mps) library",
        example="RuntimeError: Cannot initialize XPU without ATen_xpu library.",
        source="PyTorch, libtorch_cpu.so",
    ),
    _jax(
        "CUDA-enabled jaxlib is not installed",
        rank=Rank.WARNING,
        finding="There seems to be an NVIDIA GPU here, but JAX is running on the CPU.",
        example="An NVIDIA GPU may be present on this machine, but a CUDA-enabled jaxlib is"
        " not installed.",
        source="JAX, _src/xla_bridge.py",
    ),
    _jax(
        "Unknown backend",
        then=r":? '?(?:gpu|cuda)\b(?!:)",
        before=r"(?:RuntimeError: |\A ?)",
        rank=Rank.WEAK,
        title="JAX has no GPU back end, most likely because this is its CPU build",
        example="RuntimeError: Unknown backend: 'gpu' requested, but no platforms that are",
        source="JAX, _src/xla_bridge.py",
    ),
    _jax(
        "Backend 'cuda' is not in the list of known backends",
        example="RuntimeError: Backend 'cuda' is not in the list of known backends: ['cpu'].",
        source="JAX, _src/xla_bridge.py",
    ),
    _jax(
        "has no attribute 'GpuAllocatorConfig'",
        # As a log line it is only JAX trying each back end in turn.
        before=r"Error: (?:Unable to initialize b|B)ackend 'cuda'.{0,70}",
        example="RuntimeError: Unable to initialize backend 'cuda': module"
        " 'jaxlib.xla_extension' has no attribute 'GpuAllocatorConfig'",
    ),
    Sign(
        "TPU-enabled jaxlib or libtpu is not installed",
        rank=Rank.WARNING,
        vendor="google",
        title="there seems to be a TPU here, but JAX is running on the CPU",
        finding="JAX says this when its TPU library is absent, and when the TPU would not open.",
        fixes=(
            JAX_TPU,
            "if it is installed, stop any other process that holds the TPU",
        ),
        example="either a TPU-enabled jaxlib or libtpu is not installed. Falling back to cpu.",
        source="JAX, _src/xla_bridge.py",
    ),
    _tensorflow(
        "TensorFlow was not compiled with CUDA",
        rank=Rank.WEAK,
        example="(Note: TensorFlow was not compiled with CUDA or ROCm support)",
        source="TensorFlow, libtensorflow_framework.so",
    ),
    _caffe(
        "Cannot use GPU in CPU-only Caffe",
        example="common.cpp:71] Cannot use GPU in CPU-only Caffe: check mode.",
    ),
    _paddle(
        "because you have installed CPU version",
        example="Cannot use GPU because you have installed CPU version PaddlePaddle.",
        source="PaddlePaddle, its source",
    ),
    _mxnet(
        "Compile with USE_CUDA=1 to",
        example="MXNetError: Compile with USE_CUDA=1 to enable GPU usage",
    ),
    _paddle(
        "PaddlePaddle is not compiled with CUDA",
        example="The device should not be 'gpu', since PaddlePaddle is not compiled with CUDA",
    ),
    _mxnet(
        "GPU is not enabled",
        before=r"src/\w+/\w+\.cc:\d+: ",
        example="MXNetError: [09:30:12] src/ndarray/ndarray.cc:1190: GPU is not enabled",
    ),
    _other_device(
        "package doesn't have NCCL built in",
        rank=Rank.ERROR,
        title="this build of PyTorch has no NCCL",
        finding="Only the GPU builds for Linux have it.",
        fixes=(
            'pass `backend="gloo"` to `init_process_group`',
            needing(
                install("with an NVIDIA GPU, install a CUDA build from pytorch.org, and restart"),
                systems=LINUX,
                condition="on Linux, ",
            ),
        ),
        example="RuntimeError: Distributed package doesn't have NCCL built in",
        source="PyTorch, public bug reports",
    ),
    _other_device(
        "Tried to instantiate dummy base class",
        then=r" _?(?:Cuda|CUDA|Xpu|(?:Stream|Event)\b)",
        example="RuntimeError: Tried to instantiate dummy base class Event",
        source="PyTorch, torch/_utils.py",
    ),
    _torch(
        "Stream requires CUDA support",
        example="RuntimeError: torch.cuda.Stream requires CUDA support",
        source="PyTorch, torch/cuda/streams.py",
    ),
    _paddle(
        "Place in CPU only version",
        before=r"Cannot use CUDA(?:Pinned)?",
        example="EnforceNotMet: Cannot use CUDAPlace in CPU only version",
    ),
    _torch(
        "NVTX functions not installed",
        example="RuntimeError: NVTX functions not installed. Are you sure you have a CUDA build?",
        source="PyTorch, torch/cuda/nvtx.py",
    ),
    _torch(
        "CUDA is not supported for torch.Generator",
        example="RuntimeError: Device type CUDA is not supported for torch.Generator() api.",
        source="PyTorch, torch/csrc/Generator.cpp",
    ),
    _mxnet(
        "is not implemented for GPU",
        before=r"[Oo]perator _(?:zeros|ones) ",  # which every GPU build has
        example="MXNetError: src/imperative.cc:81: Operator _ones is not implemented for GPU.",
    ),
    _mxnet(
        "cannot be run; requires at least one of FCompute",
        before=r"Operator _(?:zeros|ones) ",
        example="Operator _ones cannot be run; requires at least one of FCompute<xpu>",
    ),
    _mxnet(
        "GPU support is disabled. Compile MXNet",
        example="GPU support is disabled. Compile MXNet with USE_CUDA=1 to enable GPU support.",
    ),
    build("tensorflow", "TensorFlow", install("to use an NVIDIA GPU, install TensorFlow in WSL 2"))(
        "TensorFlow GPU support is not available on native Windows",
        before="WARNING:tensorflow:",
        rank=Rank.WARNING,
        example="WARNING:tensorflow:TensorFlow GPU support is not available on native Windows",
    ),
)
