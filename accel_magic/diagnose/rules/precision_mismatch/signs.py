"""How libraries say that two precisions met."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.needs import needing
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.precision_mismatch.dtypes import named
from accel_magic.diagnose.wordings import IF_YOU_GET

_TORCH = "PyTorch 2.13, aten/src/ATen/"
_TENSORFLOW = "TensorFlow 2.22, "
CAST_INPUT = Fix(
    FixKind.CAST,
    "convert the input to the weights' dtype, as in `x.to(next(model.parameters()).dtype)`, but"
    " leave token ids and class labels as they are",
)
AUTOCAST = Fix(
    FixKind.AUTOCAST, "run the model inside `torch.autocast`, which converts each layer's inputs"
)
LOAD_ALIKE = "load every part of the model with the same dtype"
_CAST_ONE = "convert one to the other's dtype on the failing line, as in `b.to(a.dtype)`"
_CAST_TENSOR = "convert one to the other's dtype on the failing line, with `tf.cast(b, a.dtype)`"
_LAST_LAYER = 'under a mixed precision policy, give the last layer `dtype="float32"`'
_MIXED = "one operation was given both {_one} and {_other}"


def keep_in_float32(model: str) -> str:
    return (
        f"keep the trained weights in float32: run `{model}.zero_grad()` and `for p in"
        f" {model}.parameters(): p.data = p.data.float() if p.requires_grad else p.data`"
    )


def _pair(anchor: str, example: str, source: str, lead: str = "", count: int = 2) -> Sign:
    """The first `count` dtypes after the anchor and `lead` are the operands'."""
    return Sign(
        anchor,
        example,
        source,
        then=rf"{lead}(?P<_said>.{{1,{50 * count + 20}}})",
        unless=IF_YOU_GET,
        derive=partial(named, count=count),
        title=_MIXED,
        fixes=(_CAST_ONE, LOAD_ALIKE),
    )


_LAYERS = (
    _pair(
        "same dtype",
        "RuntimeError: mat1 and mat2 must have the same dtype, but got Half and Float",
        _TORCH + "native/LinearAlgebra.cpp and native/Blas.cpp",
        lead=r",? but (?:got|found)(?! query| \(self)",
    ),
    _pair(
        "xpected scalar type ",
        "RuntimeError: expected scalar type BFloat16 but found Float",
        _TORCH + "templates/TensorMethods.cpp",
        lead=r"(?=\S+ but found)",
    ),
    _pair(
        "xpected object of ",
        "RuntimeError: Expected object of scalar type Half but got scalar type Float for argument",
        "PyTorch 1.4, aten/src/ATen/Utils.h",
        lead="(?:scalar )?type ",
    ),
    _pair(
        "Input type (",
        "RuntimeError: Input type (c10::Half) and bias type (float) should be the same",
        _TORCH + "native/Convolution.cpp",
    )._replace(rank=Rank.WEAK),  # where the devices differ too, that comes first
    _pair(
        "to have the same type as tensor for",
        "RuntimeError: Expected tensor for argument #1 'input' to have the same type as tensor for"
        " argument #2 'weight'; but type torch.cuda.HalfTensor does not equal"
        " torch.cuda.FloatTensor",
        _TORCH + "TensorUtils.cpp",
        lead=".{1,60}? but type ",
    ),
    _pair(
        "but got query.dtype",
        "RuntimeError: Expected query, key, and value to have the same dtype, but got query.dtype:"
        " float key.dtype: float and value.dtype: c10::Half instead.",
        _TORCH + "native/transformers/attention.cpp",
        count=3,
    ),
    _pair(
        "addmv input tensors must have the same dtype",
        "RuntimeError: addmv input tensors must have the same dtype, but got Half, Half, and Float",
        _TORCH + "native/Blas.cpp",
        count=3,
    ),
    _pair(
        "Input dtypes must be the same",
        "RuntimeError: Input dtypes must be the same, got: input float, batch1: float, batch2:"
        " c10::Half",
        _TORCH + "native/LinearAlgebra.cpp",
        count=3,
    ),
    _pair(
        "Type promoting not supported",
        "RuntimeError: prelu: Type promoting not supported. Got Half and Float",
        _TORCH + "native/Activation.cpp",
    ),
)

_OPERANDS = (
    _pair(
        "RNN input dtype (",
        "ValueError: RNN input dtype (torch.float16) does not match weight dtype (torch.float32).",
        "PyTorch 2.13, torch/nn/modules/rnn.py",
    )._replace(fixes=(CAST_INPUT,)),
    _pair(
        "input must have the type ",
        "ValueError: input must have the type torch.float32, got type torch.bfloat16",
        "PyTorch 2.1, torch/nn/modules/rnn.py",
    )._replace(fixes=(CAST_INPUT,)),
    _pair(
        "Found dtype ",
        "RuntimeError: Found dtype Float but expected Half",
        _TORCH + "TensorIterator.cpp",
        lead=r"(?=\w+ but expected)",
    )._replace(fixes=("give the loss both in float32, as in `output.float()`, `target.float()`",)),
    _pair(
        "source and destination dtypes match",
        "RuntimeError: Index put requires the source and destination dtypes match, got Float for"
        " the destination and Half for the source.",
        _TORCH + "native/TensorAdvancedIndexing.cpp",
    )._replace(fixes=("convert what is assigned, as in `a[index] = b.to(a.dtype)`", LOAD_ALIKE)),
    _pair(
        "(): self ",
        "RuntimeError: index_add_(): self (Float) and source (Half) must have the same scalar type",
        _TORCH + "native/TensorAdvancedIndexing.cpp",
        lead=r"(?:and source expected to have the same dtype|(?=\(\w+\) and source))",
    ),
    _pair(
        "to have same dtypes but",
        "RuntimeError: masked_scatter: expected self and source to have same dtypes but gotFloat"
        " and Half",
        _TORCH + "native/TensorAdvancedIndexing.cpp",
    ),
    _pair(
        "xpected dtype ",
        "RuntimeError: expected dtype float for `end` but got dtype c10::Half",
        _TORCH + "native/Lerp.cpp",
        lead=r"(?=\S+ (?:for \S+ )?but got)",
    ),
    _pair(
        "Expected out tensor to have dtype",
        "RuntimeError: Expected out tensor to have dtype float, but got c10::Half instead",
        _TORCH + "templates/RegisterDispatchDefinitions.ini",
    ),
    _pair(
        "but got attn_mask.dtype",
        "RuntimeError: Expected attn_mask dtype to be bool or float or to match query dtype, but"
        " got attn_mask.dtype: c10::Half and query.dtype: float instead.",
        _TORCH + "native/transformers/attention.cpp",
    )._replace(fixes=("convert the mask to the query's dtype, with `mask.to(query.dtype)`",)),
    _pair(
        "assign a gradient with dtype",
        "RuntimeError: attempting to assign a gradient with dtype 'float' to a tensor with"
        " grad_dtype 'Half'.",
        "PyTorch 2.13, torch/csrc/autograd/python_variable.cpp",
    ),
    _pair(
        "with uniform dtype but got",
        "ValueError: Must flatten tensors with uniform dtype but got torch.bfloat16 and"
        " torch.float32",
        "PyTorch 2.13, torch/distributed/fsdp/_flat_param.py",
    )._replace(fixes=(f"{LOAD_ALIKE}, its adapters too, before FSDP wraps it",)),
    _pair(
        "all have the same dtype",
        "ValueError: Query/Key/Value should all have the same dtype\n  query.dtype: torch.float32"
        "\n  key.dtype  : torch.float16\n  value.dtype: torch.float16",
        "xFormers 0.0.22, ops/fmha/common.py",
        lead=r".{0,90}?query\.dtype",
        count=3,
    ),
    _pair(
        "Both operands must be same",
        "AssertionError: Both operands must be same dtype. Got fp32 and bf16",
        "Triton 3.2, language/semantic.py",
    ),
    _pair(
        "First input (",
        "AssertionError: First input (fp32) and second input (fp16) must have the same dtype!",
        "Triton 2.1, language/semantic.py",
    ),
    _pair(
        "requires arguments to have the same dtypes",
        "TypeError: lax.add requires arguments to have the same dtypes, got bfloat16, float32.",
        "JAX 0.10, _src/lax/lax.py",
    )._replace(fixes=("convert one to the other's dtype, as in `b.astype(a.dtype)`",)),
    _pair(
        "Unexpected input data type. Actual",
        "INVALID_ARGUMENT : Unexpected input data type. Actual: (tensor(float)) , expected:"
        " (tensor(float16))",
        "ONNX Runtime 1.18, core/session/inference_session.cc",
    )._replace(fixes=('convert the input, as in `x.astype("{_other}")`',)),
)

_IN_TENSORFLOW = (
    _pair(
        "was expected to be a ",
        "InvalidArgumentError: cannot compute Mul as input #1(zero-based) was expected to be a"
        " half tensor but is a float tensor [Op:Mul]",
        _TENSORFLOW + "core/common_runtime/eager/execute.cc",
        lead=r"(?=\w+ tensor but)",
    ),
    _pair(
        "Op has type ",
        "TypeError: Input 'y' of 'Sub' Op has type float16 that does not match type float32 of"
        " argument 'x'.",
        _TENSORFLOW + "python/framework/op_def_library.py",
    ),
    _pair(
        "Op have types [",
        "TypeError: Tensors in list passed to 'values' of 'ConcatV2' Op have types [float16,"
        " float32] that don't all match.",
        _TENSORFLOW + "python/framework/op_def_library.py",
    ),
    _pair(
        "conversion requested dtype ",
        "ValueError: Tensor conversion requested dtype float32 for Tensor with dtype float16",
        _TENSORFLOW + "python/framework/tensor.py",
    ),
    _pair(
        "must have the same dtype, got",
        "TypeError: `x` and `y` must have the same dtype, got tf.float16 != tf.float32.",
        _TENSORFLOW + "python/ops/math_ops.py",
    ),
)

_sign = partial(Sign, unless=IF_YOU_GET)
_OTHERS = (
    _sign(
        "Attempting to unscale FP16 gradients",
        "ValueError: Attempting to unscale FP16 gradients.",
        "PyTorch 2.13, torch/amp/grad_scaler.py",
        cause="scaler",
        title="a gradient scaler, which needs float32 weights, was given float16 ones",
        finding="Mixed precision computes in float16, but keeps the weights that it trains in"
        " float32. Frozen weights may stay as they are.",
        fixes=(
            Fix(FixKind.CAST, keep_in_float32("model")),
            needing(
                "or, on a GPU that has bfloat16, load the model in that and use no scaler: in a"
                " Trainer, `bf16=True` and `fp16=False`",
                capability=(8, 0),
            ),
        ),
    ),
    _sign(
        "mixed dtype (CPU): ",
        "RuntimeError: mixed dtype (CPU): expect parameter to have scalar type of Float",
        _TORCH + "native/cpu/mixed_data_type.h",
        title="a normalization layer on the CPU has another precision than its input",
        fixes=(CAST_INPUT, LOAD_ALIKE),
    ),
    _sign(
        " must have the same dtype",
        "RuntimeError: query and key must have the same dtype",
        "FlashAttention 2, csrc/flash_attn/flash_api.cpp",
        before="Error: query and (?:key|value)",
        title="attention was given its queries, keys and values in different precisions",
        fixes=(LOAD_ALIKE, _CAST_ONE),
    ),
    _sign(
        "invalid dtype for bias - should match query's dtype",
        "RuntimeError: invalid dtype for bias - should match query's dtype",
        _TORCH + "native/transformers/cuda/attention.cu",
        title="the attention mask has another precision than the queries",
        fixes=(LOAD_ALIKE, "convert a mask of your own, with `mask.to(query.dtype)`"),
    ),
    Sign(
        "op requires the same element type",
        "error: 'mps.add' op requires the same element type for all operands and results\n"
        '%4 = "mps.add"(%1, %3) : (tensor<1xf32>, tensor<8x4xbf16>) -> tensor<*xf32>',
        "macOS 15, MetalPerformanceShadersGraph's verifier",
        then=r".{1,400}?\(tensor<[\dx]*(?P<_a>\w+)>, tensor<[\dx]*(?P<_b>\w+)>",
        derive=lambda groups: named({"_said": f"{groups['_a']} {groups['_b']}"}),
        title=_MIXED,
        fixes=("run the model and its inputs in float32", "or upgrade PyTorch"),
        vendor="apple",
    ),
    _sign(
        "are unsafe to autocast",
        "RuntimeError: torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to"
        " autocast.",
        _TORCH + "autocast_mode.cpp",
        title="binary cross-entropy on probabilities cannot run in mixed precision",
        fixes=(
            "compute the loss after the `autocast` block, from `output.float()`",
            "or remove the last sigmoid, and use `BCEWithLogitsLoss`",
        ),
    ),
    _sign(
        "Got unsupported ScalarType ",
        "TypeError: Got unsupported ScalarType BFloat16",
        "PyTorch 2.13, torch/csrc/utils/tensor_numpy.cpp",
        then=r"(?P<_dtype>BFloat16|Float8\w+)",
        title="NumPy has no {_dtype}, so this tensor cannot become an array",
        fixes=("convert it to float32 first, as in `x.float().numpy()`",),
    ),
    _sign(
        "Half without overflow",
        "RuntimeError: value cannot be converted to type c10::Half without overflow",
        "PyTorch 2.13, c10/util/TypeCast.h",
        before=r"converted to type (?:at|c10)::",
        title="a constant is too large for float16, which ends at 65,504",
        fixes=("in place of a mask value such as -1e9, use `torch.finfo(x.dtype).min`",),
    ),
)

SIGNS = (
    *(sign._replace(fixes=(AUTOCAST, CAST_INPUT, LOAD_ALIKE)) for sign in _LAYERS),
    *_OPERANDS,
    *(sign._replace(fixes=(_CAST_TENSOR, _LAST_LAYER)) for sign in _IN_TENSORFLOW),
    *_OTHERS,
)
