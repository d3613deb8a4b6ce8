"""device-mismatch: one operation was given values on different devices."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.device_mismatch import checks, others, pytorch
from accel_magic.diagnose.rules.device_mismatch.common import MOVE_INPUT, MOVE_MODEL, MOVE_NEW
from accel_magic.diagnose.rules.device_mismatch.resolve import resolve

RULE = Rule(
    page=Finding(
        code="device-mismatch",
        title="one operation was given values on different devices",
        findings=(
            "The CPU and each accelerator have memory of their own, and an operation needs all its"
            " inputs in one place. PyTorch and CuPy never move data for you.",
            "`model.to(device)` changes the model in place, but `x.to(device)` returns a copy and"
            " leaves `x` where it was. Labels, masks and hidden states are easy to miss, as are"
            " layers in a plain list and tensors that are not registered as buffers.",
            "`x.device` shows where a tensor is, and `next(model.parameters()).device` a model.",
        ),
        fixes=(MOVE_INPUT, MOVE_MODEL, MOVE_NEW),
    ),
    signs=(*pytorch.SIGNS, *checks.SIGNS, *others.SIGNS),
    near_misses=(
        "TypeError: expected TensorOptions(dtype=float, device=cpu)"
        " (got TensorOptions(dtype=double, device=cpu))",
        "ValueError: bad shape\nInputs must be on GPU",
        "RuntimeError: expected scalar type Double but found Float\nInput should be a CUDA tensor",
        'AssertionError: "must be a CUDA tensor" does not match "bad shape"',
        "AssertionError: expected 'x must be a CUDA tensor' in message",
        "RuntimeError: Expected a float32 tensor, but got a CUDA tensor of dtype int64",
        "RuntimeError: Expected 3D input, but got tensor on cuda:0 with shape [4, 4]",
        "ValueError: Expected x not to be a CUDA tensor",
        "NameError: name 'x' is not defined\nThe input must be a CUDA tensor",
        "ValueError: bad shape\n# data must be on GPU before the call",
        "The input must be a CUDA tensor, so we move it first.",
        "KeyError: 'x'. Note that the model must be on GPU for speed.",
        "ValueError: object __array__ method not producing an array",
        (
            "TypeError: torch.gather received an invalid combination of arguments - got"
            " (torch.cuda.FloatTensor, int, torch.cuda.IntTensor), but expected (torch.LongTensor)"
        ),
        (
            "RuntimeError: Input type (torch.cuda.DoubleTensor) and weight type"
            " (torch.cuda.FloatTensor) should be the same"
        ),
        (
            "RuntimeError: Input type (torch.ByteTensor) and weight type (torch.FloatTensor)"
            " should be the same"
        ),
        (
            "RuntimeError: Expected object of type torch.cuda.LongTensor but found type"
            " torch.cuda.IntTensor"
        ),
        "RuntimeError: expected device cuda:0 and dtype Float but got device cuda:0 and dtype Long",
        "OSError: source and destination must be on the same device",
    ),
    resolve=resolve,
)
