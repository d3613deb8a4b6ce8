"""What extensions and other libraries print when they were built without GPU code."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import LINUX, NOT_A_MAC, needing, own_machine
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.cpu_only_build.common import build
from accel_magic.diagnose.setup.installs import BITSANDBYTES
from accel_magic.diagnose.wordings import LEAD, raised

# Not "CUDA 12", "CUDA graphs" or "CUDA-aware MPI", which a GPU build may lack.
_GPU_CODE = r"(?:CUDA|GPU|ROCm)(?= support| enabled|[.,!;]| ?\Z| (?-i:[A-Z(]))"
_xgboost = build(
    "xgboost",
    "XGBoost",
    needing(
        "with an NVIDIA GPU, replace this build with PyPI's `xgboost`, and restart the kernel",
        systems=NOT_A_MAC,
    ),
    'without an NVIDIA GPU, pass `device="cpu"` and `tree_method="hist"`',
)
_lightgbm = build(
    "lightgbm",
    "LightGBM",
    'pass `device="cpu"`, which is often about as fast',
    install("or reinstall LightGBM from source, with the CMake option that the message names"),
)
_onnx = build(
    "onnxruntime",
    "ONNX Runtime",
    needing(
        install(
            "uninstall both `onnxruntime` and `onnxruntime-gpu`, install only the second, and"
            " restart"
        ),
        systems=NOT_A_MAC,
    ),
    'without a GPU, pass `providers=["CPUExecutionProvider"]`',
)
_bitsandbytes = build(
    "bitsandbytes",
    "bitsandbytes",
    "check that `torch.cuda.is_available()` is true, as bitsandbytes follows PyTorch",
    BITSANDBYTES,
)
_llama = build(
    "llama_cpp",
    "llama.cpp",
    needing(
        'build it again with `CMAKE_ARGS="-DGGML_CUDA=on"`, and without pip\'s cache',
        systems=NOT_A_MAC,
        instead={"macos": "install it again with an arm64 Python, which builds it for Metal"},
    ),
)
_ctranslate = build(
    "ctranslate2",
    "CTranslate2",
    'pass `device="cpu"`',
    install("or install a CUDA build of `ctranslate2`; there is none for a Mac"),
)
_catboost = build(
    "catboost",
    "CatBoost",
    'pass `task_type="CPU"`',
    install("or reinstall `catboost` from PyPI on Linux or Windows; a Mac's has no GPU code"),
)
_extension = partial(
    Sign,
    title="an extension was built without its GPU code",
    finding="That happens when no CUDA compiler or no GPU is found while it is installed.",
    fixes=(
        "check that `torch.cuda.is_available()` is true and that `nvcc --version` runs",
        install("then reinstall the extension, with `--no-cache-dir` so that pip builds it again"),
    ),
)
_faiss = build(
    "faiss",
    "Faiss",
    needing(
        install("uninstall `faiss-cpu`, install `faiss-gpu`, and restart the kernel"),
        systems=LINUX,
        condition="on Linux, ",
    ),
    "or keep the index on the CPU",
)
_opencv = build(
    "cv2",
    "OpenCV",
    "use the CPU functions: PyPI's `opencv-python` has no CUDA code",
    needing("or build OpenCV from source with `-DWITH_CUDA=ON`", systems=NOT_A_MAC),
)

SIGNS = (
    _xgboost(
        "XGBoost version not compiled with GPU",
        example="XGBoostError: XGBoost version not compiled with GPU support.",
        source="XGBoost, AssertGPUSupport",
    ),
    _lightgbm(
        "Tree Learner was not enabled",
        example="LightGBMError: GPU Tree Learner was not enabled in this build.",
    ),
    _catboost(
        "Environment for task type [GPU] not found",
        example="CatBoostError: Environment for task type [GPU] not found",
    ),
    _onnx(
        "is not in available provider names",
        before=r"CUDAExecutionProvider'? ",
        rank=Rank.WARNING,
        example="Specified provider 'CUDAExecutionProvider' is not in available provider names.",
    ),
    _bitsandbytes(
        "bitsandbytes was compiled without GPU",
        rank=Rank.WARNING,
        example="The installed version of bitsandbytes was compiled without GPU support.",
    ),
    _llama(
        "ot compiled with GPU offload",
        rank=Rank.WARNING,
        example="warning: not compiled with GPU offload support, --gpu-layers option will be",
    ),
    _ctranslate(
        "CTranslate2 package was not compiled with CUDA",
        example="ValueError: This CTranslate2 package was not compiled with CUDA support",
    ),
    _extension(
        "Not compiled with GPU support",
        example="RuntimeError: Not compiled with GPU support",
        source="PyTorch extensions, their sources and public bug reports",
    ),
    _extension(
        "xFormers wasn't build with CUDA",
        title="this xFormers has no GPU code that this PyTorch can load",
        finding="",
        fixes=(
            needing(
                install(
                    "reinstall `xformers` and `torch` in one command, from the same CUDA index"
                ),
                systems=NOT_A_MAC,
            ),
        ),
        derive=lambda _: {"framework": "xformers"},
        example="xFormers wasn't build with CUDA support",
        source="xFormers, source and public bug reports",
    ),
    _llama(
        "llama.cpp was compiled without",
        rank=Rank.WARNING,
        title="llama.cpp found no GPU, perhaps because it was built without GPU code",
        example="warning: one possible reason is that llama.cpp was compiled without GPU support",
    ),
    _extension(
        "Error: Not compiled with CUDA support",
        example="RuntimeError: Not compiled with CUDA support",
        source="PyTorch Geometric's extensions, public bug reports",
    ),
    build("spacy", "spaCy", install("install the `cupy-cuda*` package for your CUDA, and restart"))(
        "Cannot use GPU, Cu",
        then=r"[Pp]y is not installed",
        example="ValueError: Cannot use GPU, CuPy is not installed",
    ),
    _extension(
        "not compiled with GPU support",
        before=r"(?:Error: [\w ]{1,50} is|GPU execution requested, but) ",
        example="RuntimeError: roi_align is not compiled with GPU support",
        source="MMCV, its relatives and warp-ctc, sources and public bug reports",
    ),
    _extension(
        "implementation for device cuda:",
        before=r"_impl\w{0,20}: ",
        then=r"\d+ not found",
        example="RuntimeError: roi_align_forward_impl: implementation for device cuda:1 not found.",
        source="MMCV, public bug reports",
    ),
    _faiss(
        "'faiss' has no attribute 'Gpu",
        example="AttributeError: module 'faiss' has no attribute 'GpuClonerOptions'",
    ),
    _faiss(
        "has no attribute 'StandardGpuResources'",
        example="AttributeError: module 'faiss' has no attribute 'StandardGpuResources'",
    ),
    build(
        "dgl", "DGL", install("install DGL's wheel for your PyTorch and CUDA versions, and restart")
    )(
        "install the cuda version of dgl",
        example="DGLError: Device API cuda is not enabled. Please install the cuda version of dgl.",
    ),
    _opencv(
        "The library is compiled without CUDA support",
        example="cv2.error: (-216:No CUDA support) The library is compiled without CUDA support",
    ),
    _opencv(
        "DNN module was not built with CUDA",
        rank=Rank.WARNING,
        example="setUpNet DNN module was not built with CUDA backend; switching to CPU",
    ),
    _onnx(
        "execution provider is not enabled in this build",
        before=r"CUDA ",
        example="CUDA execution provider is not enabled in this build.",
    ),
    build(
        "torch",
        "PyTorch",
        needing(install("install a CUDA build from pytorch.org, and restart"), systems=NOT_A_MAC),
    )(
        "this PyTorch installation does not support CUDA",
        example="GPU support was requested but this PyTorch installation does not support CUDA.",
        source="Horovod, public bug reports",
    ),
    _extension(
        "CUDA WAS NOT COMPILED IN",
        title="this Kaldi was built without its GPU code",
        fixes=("run its `configure` again where `nvcc` is found, and build it again",),
        example="### CUDA WAS NOT COMPILED IN! ###",
        source="Kaldi, public bug reports",
    ),
    *raised(
        rf"(?!(?i:(?:the|this) (?:model|engine)))"
        rf"{LEAD}(?i:(?:(?:not|n't)(?: been)? (?:compiled|built) (?:with|for)"
        rf"|(?:compiled|built) without) {_GPU_CODE})",
        "k2 compiled without CUDA support",
    ),
    _extension(
        "C++ ops. Running on CPU mode Only",
        rank=Rank.WARNING,
        title="this extension's GPU code was not built, or would not load",
        example="UserWarning: Failed to load custom C++ ops. Running on CPU mode Only!",
        source="Grounding DINO, public bug reports",
    ),
    build(
        "decord",
        "Decord",
        "use `decord.cpu()`",
        needing("or build it with `-DUSE_CUDA=ON`", systems=NOT_A_MAC),
    )(
        "CUDA not enabled. Requested context GPU",
        example="CUDA not enabled. Requested context GPU(1).",
    ),
    _catboost(
        "Can't load GPU learning library",
        title="CatBoost has no GPU code, or none that this driver can load",
        fixes=(
            "upgrade `catboost`",
            own_machine("if it remains, update the NVIDIA driver"),
            'or pass `task_type="CPU"`',
        ),
        example="CatboostError: Can't load GPU learning library. Module was not compiled or",
    ),
    _bitsandbytes(
        "libbitsandbytes_cpu.so: undefined symbol: c",
        before=r"AttributeError: \S*",
        rank=Rank.WEAK,  # it also loads this file when it cannot find CUDA's libraries
        title="bitsandbytes loaded its CPU library, which lacks this GPU function",
        example="AttributeError: libbitsandbytes_cpu.so: undefined symbol: cquantize_blockwise",
    ),
)
