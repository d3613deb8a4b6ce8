"""Checks of a tensor's device that each operation, extension or library words in its own way."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.device_mismatch.common import MOVE_INPUT, MOVE_MODEL, on_host
from accel_magic.diagnose.wordings import RAISED

_TORCH = "PyTorch, its library's strings"
_REPORTS = "PyTorch, public bug reports"
_EXTENSIONS = "PyTorch extensions, their sources"
_MUST_BE = rf"{RAISED}(?:(?:must|should|(?<!not )to) be|(?:is|was) not) (?:an? )?"
_generator = partial(
    Sign,
    title="a random generator is on another device than the tensor it fills",
    fixes=(
        "pass `generator=torch.Generator(device=device)`",
        "leave the default device as the CPU, and move tensors with `.to(device)`",
    ),
)
_off_host = partial(
    Sign,
    rank=Rank.WEAK,
    title="a tensor on the accelerator was passed to code that expects the CPU",
    fixes=(
        "if the other inputs should be on the accelerator as well, move them and the model there",
        "or pass `x.cpu()` for the input that the error names",
    ),
)

SIGNS = (
    on_host(
        "CUDA tensor", "RuntimeError: boxes must be a CUDA tensor", _EXTENSIONS, before=_MUST_BE
    ),
    on_host(
        "must be on ",
        "RuntimeError: weight must be on CUDA",
        _EXTENSIONS,
        before=RAISED,
        then=r"(?:the |a )?(?i:cuda|gpu)\b",
        rank=Rank.WEAK,
    ),
    on_host(
        " is not on GPU",
        "RuntimeError: scales is not on GPU",
        _EXTENSIONS,
        before=r"Error: \w+",
        rank=Rank.WEAK,
    ),
    _off_host(
        "CPU tensor", "RuntimeError: found_inf must be a CPU tensor.", _TORCH, before=_MUST_BE
    ),
    _off_host(
        "be on CPU",
        "TypeError: Input must be on CPU.",
        "PyTorch and Kymatio, their messages",
        before=rf"{RAISED}(?:must|to) ",
    ),
    _generator(
        "device type for generator but found",
        "RuntimeError: Expected a 'cuda' device type for generator but found 'cpu'",
        _TORCH,
    ),
    _generator(
        "' generator device but found '",
        "RuntimeError: Expected a 'mps:1' generator device but found 'cpu'",
        _REPORTS,
    ),
    _generator(
        " tensor from a generator of type ",
        "ValueError: Cannot generate a mps tensor from a generator of type cuda.",
        "diffusers, public bug reports",
        before=r"Cannot generate a [\w:]+",
        fixes=(
            'pass `generator=torch.Generator("cpu")`, which serves every device',
            Fix(FixKind.MOVE, 'if the pipeline should be on the GPU, call `pipe.to("cuda")`'),
        ),
    ),
    Sign(
        "found two different devices ",
        "RuntimeError: Unhandled FakeTensor Device Propagation for aten.add.Tensor, found two"
        " different devices cuda:1, cpu",
        _REPORTS,
        then=r"(?P<_one>\w+(?::\d+)?), (?P<_other>\w+(?::\d+)?)",
        title="compiled code was given tensors on `{_one}` and on `{_other}`",
    ),
    Sign(
        "Encountered different devices in metric calculation",
        "RuntimeError: Encountered different devices in metric calculation",
        "TorchMetrics, public bug reports",
        title="a metric's state is on another device than its inputs",
        fixes=(
            Fix(FixKind.MOVE, "move the metric too, with `metric.to(device)`"),
            "in a module, keep metrics as attributes or in `nn.ModuleDict`, not in a plain list",
        ),
    ),
    Sign(
        "attempting to assign a gradient ",
        "RuntimeError: attempting to assign a gradient with device type 'cpu' to a tensor with"
        " device type 'cuda'.",
        _TORCH,
        then="(?:with|located on) device",
        fixes=(Fix(FixKind.MOVE, "move the gradient first, as in `p.grad = g.to(p.device)`"),),
    ),
    Sign(
        "legacy constructor expects device type: ",
        "RuntimeError: legacy constructor expects device type: cpu but device type: cuda"
        " was passed",
        _TORCH,
        then=r"\w+ ?but",
        title="`torch.Tensor(...)` and its typed kin cannot make a tensor on another device",
        fixes=("use `torch.tensor(data, device=device)` or `torch.empty(size, device=device)`",),
    ),
    Sign(
        ", but got ",
        "RuntimeError: add: expected 'out' to match dense tensor, but got tensor on device: cuda:1",
        _TORCH,
        before=RAISED,
        then=r"(?:a CUDA tensor|tensor on (?:device: )?(?:cpu|cuda|mps|xpu))"
        r"(?!\S* (?:of|with) (?:dtype|type|shape|size))",
        rank=Rank.WEAK,
        fixes=(MOVE_INPUT, MOVE_MODEL),
    ),
    Sign(
        "state_steps should not be CUDA tensors",
        "AssertionError: If capturable=False, state_steps should not be CUDA tensors.",
        _REPORTS,
        title="loading the optimizer moved its step counts to the GPU",
        fixes=("upgrade PyTorch to 1.12.1 or later",),
    ),
    Sign(
        "Inconsistent compute device and ",
        "ValueError: Inconsistent compute device and `device_id` on rank 1: cuda:0 vs cuda:1",
        _REPORTS,
        then="`?device_id`? on rank",
        title="the model is on another GPU than the one that FSDP gave this worker",
        fixes=(
            "load it without `device_map`, and let FSDP move it",
            "call `torch.cuda.set_device(local_rank)` first in each worker",
        ),
    ),
    Sign(
        "device_ids and output_device arguments only work with",
        "ValueError: DistributedDataParallel device_ids and output_device arguments only"
        " work with single-device/multiple-device GPU modules",
        _REPORTS,
        title=(
            "`DistributedDataParallel` was given `device_ids`, but the model is not on that one GPU"
        ),
        fixes=(
            Fix(FixKind.MOVE, "call `model.to(local_rank)` before wrapping it"),
            "on the CPU, or across cards, leave `device_ids` out",
        ),
    ),
    Sign(
        "Error: tensors are on different GPUs",
        "RuntimeError: tensors are on different GPUs",
        "older PyTorch, source and public bug reports",
        title="one operation was given tensors on different devices",
        finding="The CPU counts as one of them.",
        fixes=(MOVE_INPUT, MOVE_MODEL),
    ),
    Sign(
        "Gather function not implemented for CPU tensors",
        "AssertionError: Gather function not implemented for CPU tensors",
        _REPORTS,
        title="a model under `DataParallel` returned a tensor that is on the CPU",
        fixes=(
            Fix(
                FixKind.MOVE,
                "move all that `forward` returns, lengths included, with `.to(x.device)`",
            ),
        ),
    ),
    Sign(
        "RNG state must be a torch.ByteTensor",
        "TypeError: RNG state must be a torch.ByteTensor",
        _REPORTS,
        before="Error: ",
        title="a saved random state must be bytes on the CPU, and was likely moved to the GPU",
        fixes=(
            Fix(
                FixKind.MAP_LOCATION,
                'pass `state.cpu()`, or load the checkpoint with `map_location="cpu"`',
            ),
        ),
    ),
    Sign(
        "Found modules on cpu/disk",
        "ValueError: Found modules on cpu/disk. Using Exllama backend requires all the modules",
        "Optimum, source and public bug reports",
        before=r"ValueError(?:: |\(')",  # later releases only warn, and go on
        title="part of this GPTQ model is not on the GPU, where its fast code needs all of it",
        fixes=(
            'if the model fits on the GPU, pass `device_map="cuda:0"`',
            "otherwise set `use_exllama=False` in its `GPTQConfig`",
        ),
    ),
    *(
        Sign(
            anchor,
            f"{start}{anchor}",
            "PyTorch, source and public bug reports",
            before=r"Error: [Aa]?",
            title="`DataParallel` needs the whole model on the first of its GPUs",
            fixes=("move the model to the first card in `device_ids` before wrapping it",),
        )
        for start, anchor in (
            ("RuntimeError: A", "ll tensors must be on devices[0]"),
            ("TypeError: ", "Broadcast function not implemented for CPU tensors"),
        )
    ),
    *(
        Sign(
            "TypeError: expected ",
            f"TypeError: expected {example}",
            "PyTorch, public reports",
            then=then,
            title="a constructor such as `torch.Tensor`, made for the CPU, was given a GPU tensor",
            fixes=("use the tensor as it is, or convert it with `.float()` or `.to(...)`",),
        )
        for then, example in (
            (r"CPU \(got CUDA\)", "CPU (got CUDA)"),
            (
                r"TensorOptions\(dtype=\w+, device=cpu.{0,160}"
                r"\(got TensorOptions\([^,]+, device=cuda",
                "TensorOptions(dtype=float, device=cpu)"
                " (got TensorOptions(dtype=float, device=cuda:0))",
            ),
        )
    ),
)
