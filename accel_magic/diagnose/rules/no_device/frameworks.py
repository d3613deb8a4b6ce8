"""What frameworks print when they were asked for a GPU and see none."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.no_device.drivers import ATTACH, DOCTOR, on_cpu
from accel_magic.diagnose.setup.installs import JAX_CUDA, JAX_CUDA_IF_A_GPU
from accel_magic.diagnose.wordings import said_by, vendor_named

# These only repeat that a framework saw no GPU, so its own reason comes first.
_asked = partial(Sign, rank=Rank.WEAK, certain=False)
_xgboost = partial(
    _asked,
    fixes=(DOCTOR, ATTACH, 'without a GPU, pass `tree_method="hist"`'),
    derive=said_by("xgboost"),
    source="XGBoost, public bug reports",
)

SIGNS = (
    _asked(
        "only supported with GPUs, no GPUs found",
        example="ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!",
        source="PyTorch, public bug reports",
    ),
    on_cpu(
        "CUDA is not available",
        then=r"(?: or torch_xla is imported)?\. Disabling",
        example="torch.cuda.amp.GradScaler is enabled, but CUDA is not available.  Disabling.",
        source="PyTorch, torch/amp",
    ),
    _asked(
        "but available devices are",
        before=r"GPU:\d+'? ",
        then=r" \[(?![^\]]*[/:](?:GPU|gpu):)[^\]]*\]",
        finding="TensorFlow has no ordinary GPU device; an `XLA_GPU` in its list is not one.",
        example="MatMul was explicitly assigned to /device:GPU:0 but available devices are"
        " [ /job:localhost/replica:0/task:0/device:CPU:0 ].",
        derive=said_by("tensorflow"),
        source="TensorFlow, public bug reports",
    ),
    _asked(
        "GPU device not found",
        before=r"Error: ",
        example="SystemError: GPU device not found",
        derive=said_by("tensorflow"),
        source="Colab's sample notebook, public bug reports",
    ),
    _asked(
        "No visible GPU devices",
        unless=r"(?<!Error: )Unable to initialize backend|backend failed to initialize",
        example="XlaRuntimeError: FAILED_PRECONDITION: No visible GPU devices.",
        derive=said_by("jax"),
        source="JAX, public bug reports",
    ),
    _asked(
        "no supported devices found for platform",
        unless=r"OUT_OF_MEMORY|pre-allocating|(?<!Error: )Unable to initialize backend",
        finding="JAX also says this of a GPU that is full or that it cannot open.",
        example="INTERNAL: no supported devices found for platform CUDA",
        derive=said_by("jax"),
        source="JAX, _src/xla_bridge.py",
    ),
    on_cpu(
        "No GPU/TPU found",
        title="JAX found no accelerator, so it runs on the CPU",
        fixes=(DOCTOR, JAX_CUDA_IF_A_GPU, ATTACH),
        example="WARNING:absl:No GPU/TPU found, falling back to CPU.",
        derive=said_by("jax"),
        source="JAX, public bug reports",
    ),
    on_cpu(
        "CUDA backend failed to initialize",
        then=r": .{0,250}?failed: CUDA_ERROR_NOT_INITIALIZED",
        title="JAX could not start CUDA, so it runs on the CPU",
        fixes=(JAX_CUDA, DOCTOR),
        example="CUDA backend failed to initialize: operation failed: CUDA_ERROR_NOT_INITIALIZED",
        derive=said_by("jax"),
        source="JAX, public bug reports",
    ),
    _asked(
        "No supported gpu backend found",
        example="MisconfigurationException: No supported gpu backend found!",
        source="Lightning, public bug reports",
    ),
    _asked(
        "your machine only has: []",
        example="You requested gpu: [0]\n But your machine only has: []",
        source="Lightning, source and public bug reports",
    ),
    _asked(
        "can not run on your system",
        before=r"(?P<_kind>CUDA|GPU|MPS)Accelerator`? ",
        vendor=vendor_named,
        example="`CUDAAccelerator` can not run on your system since the accelerator is not",
        source="Lightning, source and public bug reports",
    ),
    _asked(
        "No GPU found. A GPU is needed",
        example="RuntimeError: No GPU found. A GPU is needed for quantization.",
        source="transformers, its quantizers",
    ),
    _asked(
        "CUDA is required but not available",
        example="RuntimeError: CUDA is required but not available",
        source="several projects' sources",
    ),
    _asked(
        "Torch is not able to use GPU",
        example="RuntimeError: Torch is not able to use GPU; add --skip-torch-cuda-test",
        source="Stable Diffusion web UI, public bug reports",
    ),
    _asked(
        "Invalid CUDA '",
        then=r"(?:--)?device[= ]",
        near=r"is_available\(\): False|device[= ](?:0|cuda|cuda:0)' requested",
        example="ValueError: Invalid CUDA 'device=0' requested. Use 'device=cpu' or pass valid",
        source="Ultralytics, public bug reports",
    ),
    _asked(
        "Failed to infer device type",
        example="RuntimeError: Failed to infer device type",
        source="vLLM, public bug reports",
    ),
    _asked(
        "RuntimeError: 0 active drivers",
        example="RuntimeError: 0 active drivers",
        source="Triton, public bug reports",
    ),
    on_cpu(
        "No visible GPU is found",
        example="WARNING: No visible GPU is found, setting device to CPU.",
        derive=said_by("xgboost"),
        source="XGBoost, source and public bug reports",
    ),
    on_cpu(
        "Device is changed from GPU to CPU",
        example="WARNING: Device is changed from GPU to CPU as we couldn't find any",
        derive=said_by("xgboost"),
        source="XGBoost, public bug reports",
    ),
    Sign(
        "No OpenCL device found",
        vendor="other",
        title="OpenCL can see no GPU",
        finding='LightGBM\'s `device="gpu"` uses OpenCL, which can be absent where CUDA works.',
        fixes=(
            'pass `device="cpu"`',
            own_machine(install("install the card's OpenCL driver; `clinfo` lists it")),
        ),
        example="LightGBMError: No OpenCL device found",
        source="LightGBM, public bug reports",
    ),
    on_cpu(
        "No NVIDIA GPU detected",
        before=r"UserWarning: ",
        title="RAPIDS can see no NVIDIA GPU",
        example="UserWarning: No NVIDIA GPU detected",
        derive=said_by("cudf"),
        source="RAPIDS cuDF, validate_setup",
    ),
    Sign(
        "No XPU devices are available",
        vendor="intel",
        title="PyTorch can see no Intel GPU",
        fixes=(
            own_machine(
                install("install Intel's GPU driver, and on Linux join the `render` group")
            ),
        ),
        example="RuntimeError: No XPU devices are available.",
        source="PyTorch, source and public bug reports",
    ),
    *(
        _asked(anchor, example=f"{kind}Error: {anchor}", source=source)
        for kind, anchor, source in (
            ("NotImplemented", "Unsloth: No NVIDIA GPU found", "Unsloth, public bug reports"),
            (
                "NotImplemented",
                "Unsloth cannot find any torch accelerator",
                "Unsloth, public bug reports",
            ),
            (
                "NotImplemented",
                "Unsloth currently only works on NVIDIA",
                "Unsloth, source and public bug reports",
            ),
            (
                "Assertion",
                "Not enough GPU hardware devices",
                "a much-copied TensorFlow snippet",
            ),
        )
    ),
    _asked(
        "can only be used on CUDA",
        before=r"fp16_full_eval`\) ",
        fixes=(DOCTOR, ATTACH, "without a GPU, pass `fp16=False`"),
        example="half precision evaluation (`--fp16_full_eval`) can only be used on CUDA devices.",
        source="transformers, TrainingArguments",
    ),
    _asked(
        "GPUs requested but none are available",
        example="MisconfigurationException: GPUs requested but none are available.",
        source="Lightning, its source",
    ),
    _asked(
        "`, but GPUs are not available",
        example="You passed `accelerator='gpu'`, but GPUs are not available",
        source="Lightning, its tests",
    ),
    _asked(
        "Error: CUDA unavailable, invalid device",
        example="AssertionError: CUDA unavailable, invalid device 0 requested",
        source="YOLOv5 and its copies, their sources",
    ),
    _asked(
        "GPU is not accessible. Was the library",
        finding="spaCy reaches the GPU through CuPy, so this also happens when CuPy cannot load.",
        example="ValueError: GPU is not accessible. Was the library installed correctly?",
        derive=said_by("spacy"),
        source="spaCy, public bug reports",
    ),
    on_cpu(
        "No GPU detected! Check your CUDA",
        example="WARNING: No GPU detected! Check your CUDA paths.",
        source="bitsandbytes, public bug reports",
    ),
    _asked(
        "GPU count is: 0",
        before=r"received id is: \d+\. ",
        example="Device id must be less than GPU count, but received id is: 1. GPU count is: 0.",
        derive=said_by("paddle"),
        source="PaddlePaddle, source and public bug reports",
    ),
    _asked(
        "there is no GPU detected",
        before=r"(?:Cannot use GPU because|GPU version PaddlePaddle, but) ",
        example="Cannot use GPU because there is no GPU detected on your machine.",
        derive=said_by("paddle"),
        source="PaddlePaddle, public bug reports",
    ),
    on_cpu(
        "but no GPU found in runtime",
        example="Compiled with WITH_GPU, but no GPU found in runtime.",
        derive=said_by("paddle"),
        source="PaddlePaddle, public bug reports",
    ),
    on_cpu(
        "Paddle, but your CUDA device is not set",
        example="You are using GPU version Paddle, but your CUDA device is not set properly.",
        derive=said_by("paddle"),
        source="PaddlePaddle, public bug reports",
    ),
    _xgboost(
        "Must have at least one device",
        before=r"\(-1 vs\. 0\) ?: ",
        example="Check failed: ctx_->gpu_id >= 0 (-1 vs. 0) : Must have at least one device",
    ),
    _xgboost("Check failed: gpu_predictor_", example="XGBoostError: Check failed: gpu_predictor_"),
    _asked(
        "GPU Device not found",
        before=r"\.cpp:\d+: ",
        example="CatboostError: catboost/libs/train_lib/train_model.cpp:702: GPU Device not found.",
        derive=said_by("catboost"),
        source="CatBoost, public bug reports",
    ),
    _asked(
        "Error: CUDA is not available",
        before=r"(?:Assertion|Runtime|Value)",
        example="AssertionError: CUDA is not available",
        source="several projects, public bug reports",
    ),
    _asked(
        "Error: fp16 mixed precision requires a GPU",
        unless=r"\(not 'mps'\)",
        fixes=(DOCTOR, ATTACH, 'without a GPU, pass `mixed_precision="no"`'),
        example="ValueError: fp16 mixed precision requires a GPU",
        source="Accelerate, source and public bug reports",
    ),
    *(
        _asked(
            anchor, example=f"{start}{anchor}", source=f"{library}, source and public bug reports"
        )
        for library, start, anchor in (
            (
                "PyTorch",
                "RuntimeError: Cannot ",
                "access accelerator device when none is available",
            ),
            ("transformers", "RuntimeError: ", "GPU is required to quantize or run"),
            (
                "transformers",
                "is not available on CPU. ",
                "Please make sure torch can access a CUDA",
            ),
            ("diffusers", "ValueError: torch.cuda.", "is_available() should be True but is False"),
        )
    ),
    on_cpu(
        "available - defaulting to CPU",
        before=r"(?:CUDA not|Neither CUDA nor MPS are) ",
        example="CUDA not available - defaulting to CPU. Note: This module is much faster",
        source="EasyOCR, public bug reports",
    ),
    _asked(
        "this machine only has: [",
        then=r"'/cpu:0'(?:, '/xla_\w+:\d+')*\]",
        example="However this machine only has: ['/cpu:0']. Try reducing `gpus`.",
        derive=said_by("tensorflow"),
        source="Keras 2, public bug reports",
    ),
    _asked(
        "device:GPU:0 unknown device",
        example="RuntimeError: /job:localhost/replica:0/task:0/device:GPU:0 unknown device.",
        derive=said_by("tensorflow"),
        source="TensorFlow, public bug reports",
    ),
    on_cpu(
        'msg="no compatible GPUs were discovered"',
        title="Ollama found no GPU that it can use, so it runs on the CPU",
        example='level=INFO source=gpu.go:380 msg="no compatible GPUs were discovered"',
        derive=said_by("ollama"),
        source="Ollama, source and public reports",
    ),
    on_cpu(
        "Warning: XPU device count is zero",
        vendor="intel",
        title="PyTorch can see no Intel GPU",
        fixes=(
            own_machine(
                install("install Intel's GPU driver, and on Linux join the `render` group")
            ),
        ),
        example="UserWarning: XPU device count is zero!",
        source="PyTorch, c10/xpu/XPUFunctions.cpp",
    ),
    on_cpu(
        "CUDA backend failed to initialize",
        then=r": FAILED_PRECONDITION: No visible GPU",
        example="CUDA backend failed to initialize: FAILED_PRECONDITION: No visible GPU devices.",
        derive=said_by("jax"),
        source="JAX 0.4.25, _src/xla_bridge.py",
    ),
    on_cpu(
        "no GPU detected, will be using CPU",
        example="WARNING: no GPU detected, will be using CPU",
        derive=said_by("jax"),
        source="ColabFold 1.5.5, colabfold/batch.py",
    ),
    on_cpu(
        "Failed to create a PhysX CUDA Context Manager",
        title="PhysX could not start CUDA, so it runs on the CPU",
        example="Failed to create a PhysX CUDA Context Manager. Falling back to CPU.",
        source="Isaac Gym Preview 4, carb.gym.plugin",
    ),
    _asked(
        "No compatible CUDA device is available",
        example="OpenMMException: No compatible CUDA device is available",
        source="OpenMM 7.4, platforms/cuda/src/CudaContext.cpp",
    ),
)
