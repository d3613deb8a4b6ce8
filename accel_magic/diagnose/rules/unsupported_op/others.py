"""The messages of CUDA itself, and of libraries other than the large frameworks."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import doctor
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.unsupported_op.common import bfloat16

_paddle_kernel = partial(
    Sign,
    source="PaddlePaddle, public bug reports",
    title="PaddlePaddle has no `{_op}` for this device and dtype",
    fixes=("convert the input to float32", "or run this step on another device"),
)
_catboost = partial(
    Sign,
    source="CatBoost, public bug reports",
    before=r"(?:Cat[Bb]oostError|catboost/).{0,250}",
    title="CatBoost does not have this option on the GPU",
    fixes=("remove the option, loss or callback that the error names", 'or pass `task_type="CPU"`'),
)

SIGNS = (
    Sign(
        "No operator found for `memory_efficient_attention",
        (
            "NotImplementedError: No operator found for"
            " `memory_efficient_attention_forward` with inputs:"
        ),
        "xFormers, public bug reports",
        rank=Rank.WEAK,
        title="xFormers has no attention kernel for this card and input",
        fixes=(
            "turn xFormers off, and use PyTorch's own attention",
            "install the `xformers` that was built for your `torch`",
        ),
    ),
    Sign(
        "FlashAttention only support ",
        "RuntimeError: FlashAttention only support fp16 and bf16 data type",
        "FlashAttention, its source",
        then="fp16",
        title="FlashAttention does not take this dtype",
        fixes=("load the model in float16 or bfloat16", 'or pass `attn_implementation="sdpa"`'),
    ),
    bfloat16(
        "Bfloat16 is only supported on GPUs",
        ("ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0."),
        "vLLM, public bug reports",
        fixes=('pass `dtype="half"`, or `--dtype=half`',),
    ),
    bfloat16(
        "setup doesn't support bf16",
        "ValueError: Your setup doesn't support bf16/gpu.",
        "transformers, public bug reports",
        rank=Rank.WEAK,
        fixes=(
            "pass `bf16=False`, with `fp16=True` if there is a GPU",
            doctor("run `%accel doctor` to check that PyTorch can use the GPU"),
        ),
    ),
    Sign(
        "not supported in this architecture",
        'ValueError("type fp8e4nv not supported in this architecture.")',
        "Triton, public bug reports",
        before=r"fp8\w+ ",
        title="this card does not have that 8-bit float type",
        fixes=("use float16 or bfloat16 weights and cache",),
    ),
    Sign(
        "out of resource: ",
        (
            "OutOfResources: out of resource: shared memory, Required: 131072, Hardware"
            " limit: 65536."
        ),
        "Triton, public bug reports",
        then=(
            r"[\w ]{1,30}, Required: (?P<_needed>\d+), Hardware limit:"
            r" (?P<_limit>\d+)|shared memory"
        ),
        title="a Triton kernel needs more of the chip than this card has",
        finding=(
            "It needs {_needed} where the card allows {_limit}. This is on the chip itself,"
            " so freeing GPU memory does not help."
        ),
        fixes=(
            "lower the kernel's block sizes or `num_stages`",
            "turn off the compiled or fused path that uses this kernel",
        ),
    ),
    Sign(
        "Could not find an implementation for ",
        "NOT_IMPLEMENTED : Could not find an implementation for ConvInteger(10) node",
        "ONNX Runtime, public bug reports",
        then=r"(?P<_op>\w+)\(\d+\)|the node",
        title="ONNX Runtime has no `{_op}` for this dtype and provider",
        fixes=("upgrade ONNX Runtime, or export the model again with another opset or dtype",),
    ),
    Sign(
        "only supports head dimension at most",
        "RuntimeError: FlashAttention forward only supports head dimension at most 256",
        "FlashAttention, its source",
        title="the model's attention heads are too large for this kernel",
        fixes=('pass `attn_implementation="sdpa"`',),
    ),
    _catboost(
        "not supported for GPU",
        "CatBoostError: User defined loss functions, metrics and callbacks"
        " are not supported for GPU",
    ),
    _catboost(
        "is unimplemented for task type GPU",
        "CatBoostError: Error: change of option rsm is unimplemented for task type GPU",
    ),
    _catboost(
        "for GPU is not yet supported",
        "CatBoostError: Training continuation for GPU is not yet supported",
    ),
    _catboost(
        " evaluation impossible",
        "CatBoostError: Model contains text features, GPU evaluation impossible",
        source="CatBoost, libs/model/cuda/evaluator.cpp",
        before=r"Model (?:contains \w+ features|is not oblivious), (?:GPU|gpu)",
        title="CatBoost cannot predict with this model on the GPU",
        fixes=('pass `task_type="CPU"` to `predict`; training can stay on the GPU',),
    ),
    Sign(
        " cannot run on GPU",
        "LightGBMError: bin size 700 cannot run on GPU",
        "LightGBM, public bug reports",
        before=r"bin size (?P<_bins>\d+)",
        title="a feature has {_bins} bins, more than LightGBM allows on the GPU",
        finding="`max_bin` does not limit a categorical feature: each category gets a bin.",
        fixes=(
            "keep `max_bin` below 250, and encode features with many categories as numbers",
            'or pass `device="cpu"`',
        ),
    ),
    Sign(
        " compute type, but the target device or backend do",
        "ValueError: Requested int8_float16 compute type, but the target device or backend do not"
        " support efficient int8_float16 computation.",
        "CTranslate2, public bug reports",
        before=r"Requested (?P<_dtype>\w+)",
        title="CTranslate2 cannot compute in `{_dtype}` on this device",
        fixes=(
            'pass `compute_type="float32"`, or `"int8"`',
            doctor("run `%accel doctor` if it should have run on a recent GPU"),
        ),
    ),
    bfloat16(
        "bf16 mixed precision requires PyTorch",
        "ValueError: bf16 mixed precision requires PyTorch >= 1.10 and a supported device.",
        "Accelerate, public bug reports",
        then=r" >= [\d.]+ and a supported device",
        fixes=('pass `mixed_precision="fp16"`, or `"no"`',),
    ),
    Sign(
        "cuBLAS error 15 at ",
        "cuBLAS error 15 at ggml-cuda.cu:5120: the requested functionality is not supported",
        "ggml, public bug reports",
        rank=Rank.WEAK,
        title="cuBLAS does not have this matrix product for this card",
        fixes=("upgrade llama.cpp or its binding, and build it for this card", "or run on the CPU"),
    ),
    Sign(
        "--tf32 requires Ampere",
        "ValueError: --tf32 requires Ampere or a newer GPU arch",
        "transformers, public bug reports",
        rank=Rank.WEAK,
        title="this device does not have the TF32 format",
        fixes=(
            "pass `tf32=False`",
            doctor("run `%accel doctor` if it should have run on a recent GPU"),
        ),
    ),
    Sign(
        "Error: Type fp16 is not supported",
        "ValueError: Type fp16 is not supported.",
        "DeepSpeed, public bug reports",
        then=r"\.",
        title="DeepSpeed cannot train in float16 on this device",
        fixes=(
            "turn `fp16` off in its configuration",
            doctor("run `%accel doctor` if it should have run on a recent GPU"),
        ),
    ),
    Sign(
        ": unsupported op '",
        "ggml_metal_encode_node: error: unsupported op 'POOL_2D'",
        "ggml, public bug reports",
        before=r"ggml_\w+: error",
        then=r"(?P<_op>\w+)'",
        title="ggml has no `{_op}` for this device",
        fixes=("upgrade the program or its binding", "or run on the CPU"),
    ),
    Sign(
        " does not support ",
        "RuntimeError: ProcessGroupGloo does not support reduce_scatter",
        "PyTorch, public bug reports",
        before=r"ProcessGroup(?P<_backend>NCCL|Gloo|MPI)",
        then=r"(?P<_op>\w+)",
        unless="Warning",
        title="PyTorch's {_backend} backend has no `{_op}`",
        fixes=("upgrade PyTorch", "or make that call in a group with another backend"),
    ),
    Sign(
        "operation not supported when calling `cusparse",
        "CUDA error: operation not supported when calling `cusparseLtMatmulPlanInit(&handle)`",
        "PyTorch, public bug reports",
        then=r"(?!Create\()",  # that one starts the library, and is no operation
        rank=Rank.WEAK,
        title="cuSPARSE does not have this operation for this card, shape or dtype",
        fixes=("use dense tensors for that step", "or upgrade the framework"),
    ),
    Sign(
        "This flash attention build does not support ",
        "RuntimeError: This flash attention build does not support headdim not being a"
        " multiple of 32.",
        "FlashAttention in vLLM, public bug reports",
        title="this build of FlashAttention lacks something that the model needs",
        fixes=("choose another attention backend",),
    ),
    _paddle_kernel(
        "The kernel with key (",
        "(NotFound) The kernel with key (CPU, NCHW, float16) of kernel `sin` is not registered.",
        then=r".{1,80}\) of kernel `(?P<_op>\w+)` is not registered",
    ),
    _paddle_kernel(
        ") does not have kernel for ",
        "NotFoundError: Operator (mean) does not have kernel for {data_type[float16]",
        before=r"Operator \((?P<_op>\w+)",
    ),
    _paddle_kernel(
        ") with key (",
        "(NotFound) The kernel (conv2d) with key (GPU, NCHW, uint8) is not found",
        before=r"The kernel \((?P<_op>\w+)",
        then=r".{1,80}\) is not found",
    ),
    Sign(
        "is not implemented for GPU.",
        "MXNetError: src/imperative.cc:81: Operator _cvimresize is not implemented for GPU.",
        "MXNet, public reports",
        before=r"\d: Operator (?!_zeros |_ones )\w+ ",
        title="this MXNet has no GPU code for this operation",
        fixes=(
            "run that step on `mx.cpu()`",
            "if every operation fails so, install an `mxnet-cu*` build",
        ),
    ),
    *(
        Sign(
            f"Error: {words}",
            f"RuntimeError: {words}",
            "Triton 3.2, backends/nvidia/compiler.py and python/src/ir.cc",
            rank=Rank.WEAK,
            title="Triton could not compile a kernel for this GPU",
            finding="The compiler's own reason is printed above, or in the terminal.",
            fixes=(
                "on a T4 or a V100, use float16 in place of bfloat16",
                "run without `torch.compile`, or without the library's Triton kernels",
                "try another release of PyTorch, with the Triton that goes with it",
            ),
        )
        for words in ("PassManager::run failed", "Internal Triton PTX codegen error")
    ),
    Sign(
        "uses-fp64-math",
        'RuntimeError: Native API returns: -996\ninvalid_kernel("uses-fp64-math")',
        "Intel Extension for PyTorch 1.13, from its SYCL runtime",
        before=r"invalid_kernel\(.",
        title="this Intel GPU does not have float64",
    ),
    Sign(
        "cuFFT error: CUFFT_NOT_",
        "RuntimeError: cuFFT error: CUFFT_NOT_SUPPORTED",
        "PyTorch 2.13, ATen/native/cuda/CuFFTUtils.h",
        then="SUPPORTED|IMPLEMENTED",
        title="cuFFT cannot run this transform here",
    ),
)
