"""precision-mismatch: half and full precision meet, or a gradient scaler gets half weights."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.precision_mismatch import signs
from accel_magic.diagnose.rules.precision_mismatch.resolve import applies, resolve

RULE = Rule(
    page=Finding(
        code="precision-mismatch",
        title="half precision and another precision meet",
        findings=(
            "A layer needs its input and its weights in one dtype. Data is usually float32, while"
            " a large model is often loaded in float16 (Half) or bfloat16, and a layer or an"
            " adapter that is added later is float32 again.",
            "Mixed precision is not a model in float16. It keeps the trained weights in float32,"
            " and converts them for each operation. A quantized model cannot be converted as a"
            " whole.",
        ),
        fixes=(signs.AUTOCAST, signs.CAST_INPUT, signs.LOAD_ALIKE),
    ),
    signs=signs.SIGNS,
    near_misses=(
        "RuntimeError: mat1 and mat2 must have the same dtype, but got Double and Float",
        "RuntimeError: mat1 and mat2 must have the same dtype, but got Long and Half",
        "RuntimeError: mat1 and mat2 must have the same dtype, but got Byte and Half",
        "RuntimeError: expected scalar type Long but found Float\nUsing float16",
        "RuntimeError: Found dtype Double but expected Float",
        "TypeError: Input 'y' of 'Mul' Op has type int32 that does not match type float16",
        "If you get `expected scalar type Half but found Float`, pass --no-half.",
        "UserWarning: MatMul8bitLt: inputs will be cast from torch.float32 to float16",
        "UserWarning: Mismatch dtype between input and weight: input dtype = c10::Half, weight"
        " dtype = float, Cannot dispatch to fused implementation.",
        "Flash Attention 2 only supports torch.float16 and torch.bfloat16 dtypes, but the current"
        " dype in LlamaModel is torch.float32.",
    ),
    resolve=resolve,
    applies=applies,
)
