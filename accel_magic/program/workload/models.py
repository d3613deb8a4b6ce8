"""The sizes of a PyTorch model and its optimizer."""

from __future__ import annotations

import ast
import collections
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from accel_magic.frameworks.kinds import name_of, stored
from accel_magic.model.workload import Model, Optimizer
from accel_magic.program.workload.failed_frames import FailedFrames, OwnFrame
from accel_magic.program.workload.values import attribute, is_a, layout

_MOST_MODULES = 20_000
# Copies of the trained weights that an optimizer keeps.
_STATE = {"Adam": 2, "AdamW": 2, "Adamax": 2, "NAdam": 2, "RAdam": 2, "Adadelta": 2, "Rprop": 2}
_STATE |= {"RMSprop": 1, "Adagrad": 1, "SGD": 0, "Adafactor": 0}


def is_module(value: object) -> bool:
    return is_a(value, "torch.Module")


def is_inside_model(frame: OwnFrame) -> bool:
    return is_module(frame.variables.get("self"))


def modules_of(model: object) -> list[object]:
    """In the order of their definition, which is usually that of the forward pass."""
    found: dict[int, object] = {}
    pending = [model]
    while pending and len(found) < _MOST_MODULES:
        module = pending.pop()
        if module is not None and id(module) not in found:
            found[id(module)] = module
            pending += reversed(list((stored(module).get("_modules") or {}).values()))
    return list(found.values())


def parameters_of(model: object) -> list[Any]:
    stores = (stored(module).get("_parameters") or {} for module in modules_of(model))
    return list({id(p): p for store in stores for p in store.values() if p is not None}.values())


def _get(tensor: object, name: str) -> Any:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        return getattr(torch.Tensor, name).__get__(tensor)


def bytes_of(tensors: Iterable[object]) -> int:
    layouts = filter(None, map(layout, tensors))
    return sum(math.prod(found.shape) * (found.item_bytes or 0) for found in layouts)


def read_model(failed: FailedFrames, model: object) -> Model:
    modules, by_dtype = modules_of(model), collections.Counter[str | None]()
    trained = missing = 0
    for parameter in parameters_of(model):
        size, found = bytes_of([parameter]), layout(parameter)
        by_dtype[found.dtype if found else None] += size
        if _get(parameter, "requires_grad"):
            trained += size
            missing += size * (_get(parameter, "is_leaf") and _get(parameter, "grad") is None)
    switches = [
        stored(m)["gradient_checkpointing"]
        for m in modules
        if "gradient_checkpointing" in stored(m)
    ]
    supported = attribute(model, "supports_gradient_checkpointing") is True
    return Model(
        failed.name_of(model),
        name_of(type(model)),
        by_dtype.most_common(1)[0][0] if by_dtype else None,
        by_dtype.total(),
        trained,
        missing,
        can_checkpoint=supported and not any(switch is True for switch in switches),
        has_adapters=any(attribute(module, "lora_A") is not None for module in modules),
        mixes_rows=any(map(_mixes_rows, modules)),
        dtypes=tuple(dtype for dtype, _ in by_dtype.most_common() if dtype),
        names_results=_names_results(model),
    )


def inputs_on(frame: OwnFrame) -> dict[str, str | None]:
    """The dtypes of the variables that the line passes to a module with weights."""
    found = {}
    for call in frame.calls:
        if is_module(module := frame.value(call.func)) and parameters_of(module):
            for node in (*call.args, *(entry.value for entry in call.keywords)):
                if isinstance(node, ast.Name) and (array := layout(frame.value(node))):
                    found[node.id] = array.dtype
    return found


def _mixes_rows(module: object) -> bool:
    state = stored(module)
    by_batch = state.get("training") or not state.get("track_running_stats")
    return state.get("batch_first") is False or bool(is_a(module, "torch._BatchNorm") and by_batch)


def _names_results(model: object) -> bool:
    """A subclass of the user's may give anything, and CLIP's first result is a table of pairs."""
    in_library = type(model).__module__.startswith("transformers.models.")
    pairs = "logit_scale" in (stored(model).get("_parameters") or {})
    return in_library and is_a(model, "transformers.PreTrainedModel") and not pairs


def progress_through(failed: FailedFrames, model: object) -> float:
    """How far the forward pass had come, by the place of the module that was running."""
    places = {id(module): place for place, module in enumerate(modules_of(model))}
    running = (variables.get("self") for variables in failed.library("torch.nn", "_call_impl"))
    inside = [module for module in running if id(module) in places]
    # A module's own code, such as a loss, mostly comes after its parts.
    last = max((places[id(part)] for part in modules_of(inside[-1])), default=0) if inside else 0
    return max(0.1, last / (len(places) - 1)) if last else 1.0


def optimizers_in(failed: FailedFrames) -> Iterator[object]:
    """The one that was stepping, and then any that the user's code can see."""
    stepping = (variables.get("self") for variables in failed.library("optim"))
    return (v for v in (*stepping, *failed.values()) if is_a(v, "torch.Optimizer"))


def trained_by(optimizer: object) -> list[Any]:
    optimizer = stored(optimizer).get("optimizer", optimizer)  # accelerate wraps it
    return [p for group in stored(optimizer).get("param_groups", ()) for p in group["params"]]


def read_optimizer(failed: FailedFrames, optimizer: object) -> Optimizer:
    name, optimizer = failed.name_of(optimizer), stored(optimizer).get("optimizer", optimizer)
    kind, state = name_of(type(optimizer)), stored(optimizer)
    weights = bytes_of(p for p in trained_by(optimizer) if _get(p, "requires_grad"))
    group: dict[str, object] = next(iter(state.get("param_groups", ())), {})
    copies = _STATE.get(kind) if is_a(optimizer, f"torch.{kind}") else None
    extra = sum(bool(group.get(option)) for option in ("momentum", "amsgrad", "centered"))
    size = None if copies is None else (copies + extra) * weights
    return Optimizer(name, kind, weights, size, has_state=bool(state.get("state")))
