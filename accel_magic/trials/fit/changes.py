"""The changes that save a step memory: which apply, how to try each, and how to make it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from accel_magic.frameworks.kinds import stored
from accel_magic.model.fit import Change
from accel_magic.program.workload.values import attribute, is_a
from accel_magic.trials.fit.passes import Passes, Variation
from accel_magic.trials.fit.step import Step


class Candidate(NamedTuple):
    change: Change
    how: str
    vary: Variation


def candidates(step: Step, passes: Passes) -> Iterator[Candidate]:
    """For a step that has been run as it stands."""
    mixed, checkpointed = _mixed_precision(step, passes), _checkpointing(step, passes)
    yield from filter(None, (mixed, checkpointed))
    if mixed and checkpointed:

        def both(stack: contextlib.ExitStack) -> None:
            checkpointed.vary(stack)
            mixed.vary(stack)

        how = f"{mixed.how}, and {checkpointed.how}"
        yield Candidate("mixed precision and gradient checkpointing", how, both)


def _half_precision(device: Any) -> str | None:
    torch = sys.modules["torch"]
    if device.type == "cuda":
        is_old = torch.cuda.get_device_capability(device)[0] < 8 and not torch.version.hip
        return "float16" if is_old else "bfloat16"
    # Any other CPU emulates it, at many times the cost.
    has_it = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return "bfloat16" if has_it else None


def _trainer(passes: Passes) -> Any:
    return next((value for value in passes.objects if is_a(value, "transformers.Trainer")), None)


def _mixed_precision(step: Step, passes: Passes) -> Candidate | None:
    torch, kind = sys.modules["torch"], passes.device.type
    full = sum(weight.nbytes for weight in passes.weights if weight.dtype is torch.float32)
    is_full = 2 * full > sum(weight.nbytes for weight in passes.weights)
    dtype = _half_precision(passes.device)
    if passes.has_autocast or not is_full or dtype is None:
        return None
    trainer = _trainer(passes) if step.library == "transformers" else None
    if trainer and (trainer.args.fp16 or trainer.args.bf16):
        return None

    def vary(stack: contextlib.ExitStack) -> None:
        autocast = torch.autocast(kind, getattr(torch, dtype))
        if trainer:  # as accelerate does it, which returns the outputs in full precision
            widen = sys.modules["accelerate.utils"].convert_outputs_to_fp32
            trainer.model.forward = widen(autocast(trainer.model.forward))
        else:
            stack.enter_context(autocast)

    is_brain = dtype == "bfloat16"
    if step.library == "transformers":
        how = f"set `{'bf16' if is_brain else 'fp16'}=True`"
    elif step.library == "lightning":
        how = f'set `precision="{"bf16" if is_brain else "16"}-mixed"`'
    else:
        how = f'compute the {"loss" if passes.trains else "outputs"} under `torch.autocast("{kind}"'
        how += f", torch.{dtype})`" + ", with a `GradScaler`" * (passes.trains and not is_brain)
    return Candidate("mixed precision", how, vary)


def _checkpointing(step: Step, passes: Passes) -> Candidate | None:
    """Only a transformers model has a switch for it."""
    able = (m for m in passes.modules if attribute(m, "supports_gradient_checkpointing") is True)
    model = next(able, None)
    is_on = any(stored(m).get("gradient_checkpointing") is True for m in passes.modules)
    if model is None or is_on or not model.training or not passes.trains:
        return None
    # transformers has renamed it.
    is_new = hasattr(model, "activation_checkpointing_enable")
    name = "activation_checkpointing" if is_new else "gradient_checkpointing"

    def vary(_: contextlib.ExitStack) -> None:
        getattr(model, f"{name}_enable")({"use_reentrant": False})

    if step.library == "transformers":
        return Candidate("gradient checkpointing", f"set `{name}=True`", vary)
    outer = next(m for m in passes.modules if any(model is inner for inner in m.modules()))
    path = next(path for path, inner in outer.named_modules() if inner is model)
    path = "" if hasattr(outer, f"{name}_enable") else path  # PEFT's wrapper passes it on
    owner = ".".join(filter(None, (step.model_name or "model", path)))
    settings = "" if is_new else '{"use_reentrant": False}'
    return Candidate("gradient checkpointing", f"call `{owner}.{name}_enable({settings})`", vary)
