"""A plain PyTorch loop: its model, and whether it trains."""

from __future__ import annotations

import ast
import sys

from accel_magic.diagnose.names import called, calls_in
from accel_magic.model.workload import Workload
from accel_magic.program.workload import models
from accel_magic.program.workload.batches import read_batch
from accel_magic.program.workload.failed_frames import FailedFrames, OwnFrame
from accel_magic.program.workload.values import attribute, is_a

_GRADIENTS_OFF = ("no_grad", "inference_mode")
_LEARNING = ("backward", "step", "zero_grad")


def read(failed: FailedFrames, workload: Workload) -> Workload:
    model, inputs = _called_model(failed) or _model_in_loop(failed)
    if model is None and workload.phase != "optimizer":
        return workload
    if workload.phase is None and not _trains(failed):
        return workload  # a line that is near a model, but none of its work
    workload = with_model(failed, workload._replace(phase=workload.phase or "forward"), model)
    if workload.phase == "optimizer":
        return workload
    gradients_off = _gradients_off(failed)
    training = workload.training or (not gradients_off and _trains(failed))
    # With no backward pass in sight, a model that is in training mode may get one in a later cell.
    uses_results = bool(failed.filled()) or attribute(model, "training") is False
    evaluates = gradients_off or (not training and uses_results)
    return workload._replace(
        phase="evaluation" if evaluates else workload.phase,
        training=False if evaluates else training or None,
        keeps_graphs=not gradients_off and bool(workload.model and workload.model.trained_bytes),
        mixed_precision=any(_calls(frame.scope, "autocast") for frame in failed.own),
        batch=read_batch(failed, model, inputs),
    )


def with_model(
    failed: FailedFrames, workload: Workload, model: object, optimizer: object = None
) -> Workload:
    """Adds the model, and the optimizer that trains it."""
    weights = {id(parameter) for parameter in models.parameters_of(model)}
    candidates = [optimizer] if optimizer is not None else models.optimizers_in(failed)
    stepping = workload.phase == "optimizer"
    own = (o for o in candidates if stepping or weights & set(map(id, models.trained_by(o))))
    optimizer = next(own, None)
    return workload._replace(
        model=None if model is None else models.read_model(failed, model),
        optimizer=None if optimizer is None else models.read_optimizer(failed, optimizer),
        progress=models.progress_through(failed, model) if workload.phase == "forward" else 1.0,
    )


def _called_model(failed: FailedFrames) -> tuple[object, object] | None:
    """The outermost module with weights that was running, and its arguments."""
    for variables in failed.library("torch.nn", "_call_impl"):
        if models.parameters_of(module := variables.get("self")):
            arguments = variables.get("args", variables.get("input"))
            return module, (arguments, variables.get("kwargs"))
    return None


def _model_in_loop(failed: FailedFrames) -> tuple[object, object]:
    """After the forward pass: the largest module that the code around the failing line calls."""
    for frame in reversed(failed.own):
        callees = [(frame.value(call.func), call) for call in calls_in(frame.scope)]
        sized = [
            (models.bytes_of(models.parameters_of(m)), m, c)
            for m, c in callees
            if models.is_module(m)
        ]
        if sized and (largest := max(sized, key=lambda entry: entry[0]))[0]:
            parts = [*largest[2].args, *(entry.value for entry in largest[2].keywords)]
            names = [n for part in parts for n in ast.walk(part) if isinstance(n, ast.Name)]
            sliced = any(isinstance(n, ast.Subscript) for part in parts for n in ast.walk(part))
            return largest[1], None if sliced else [frame.value(name) for name in names]
    return None, None


def _calls(tree: ast.AST, *names: str) -> bool:
    return any(called(call) in names for call in calls_in(tree))


def _trains(failed: FailedFrames) -> bool:
    """The innermost loop decides, since an epoch's function may evaluate too."""
    for frame in reversed(failed.own):
        if any(_calls(part, *_LEARNING) for part in frame.loops[:1] or [frame.scope]):
            return True
        if frame.loops and not models.is_inside_model(frame):
            return False
    return False


def _gradients_off(failed: FailedFrames) -> bool:
    blocks = (node for frame in failed.own for node in frame.around if isinstance(node, ast.With))
    contexts = (v.get("ctx_factory") for v in failed.library("torch", "decorate_context"))
    return (
        any(_calls(item, *_GRADIENTS_OFF) for block in blocks for item in block.items)
        or any(map(_switches_gradients_off, failed.own))
        or any(not is_a(getattr(c, "__self__", None), "torch.enable_grad") for c in contexts)
        or sys.modules["torch"].is_grad_enabled() is False
    )


def _switches_gradients_off(frame: OwnFrame) -> bool:
    items = (item for node in frame.around if isinstance(node, ast.With) for item in node.items)
    switches = (call for call in calls_in(*items) if called(call) == "set_grad_enabled")
    return any(frame.value(argument) is False for call in switches for argument in call.args)
