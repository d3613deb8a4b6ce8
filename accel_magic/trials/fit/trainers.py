"""Captures a step that the transformers Trainer or Lightning was running."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from accel_magic.model.workload import Workload
from accel_magic.program.workload import models, trainers
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.values import attribute, is_a
from accel_magic.trials.fit import slicing
from accel_magic.trials.fit.batches import Resizer, batch_size_in, resizer, shapes_in
from accel_magic.trials.fit.loops import compiled
from accel_magic.trials.fit.optimizers import read_optimizers
from accel_magic.trials.fit.references import refer_to
from accel_magic.trials.fit.slicing import BACKWARD, Slice
from accel_magic.trials.fit.statements import Reader
from accel_magic.trials.fit.step import Step, UnmeasurableError

_TRAINER_TRAINS = f"""
trainer.log = lambda *arguments, **keywords: None
trainer.model.train()
with trainer.compute_loss_context_manager():
    loss = trainer.compute_loss(trainer.model, trainer._prepare_inputs(batch), **keywords)
{BACKWARD}(loss)
"""
_TRAINER_EVALUATES = """
trainer.model.eval()
trainer.prediction_step(trainer.model, batch, True)
"""
# The module's own method is defined beside this, among its globals, so these names are unusual.
_LIGHTNING = f"""
__accel_module__.log = __accel_module__.log_dict = lambda *arguments, **keywords: None
__accel_module__.train(__accel_training__)
with __accel_precision__.forward_context(), __accel_grad__(__accel_training__):
    __accel_loss__ = __accel_step__(__accel_module__, __accel_batch__, *__accel_indices__)
if __accel_training__ and __accel_loss__ is not None:
    {BACKWARD}(__accel_loss__["loss"] if isinstance(__accel_loss__, dict) else __accel_loss__)
"""


def _variables(failed: FailedFrames, package: str, name: str) -> Iterator[Any]:
    """The variables of that name in the package's calls, the outermost first."""
    return (found[name] for found in failed.library(package) if name in found)


def _batch(value: object, usual: int | None) -> tuple[int, Resizer]:
    shapes = list(shapes_in([value]))
    if not shapes:
        raise UnmeasurableError("no batch of tensors had been loaded")
    size = batch_size_in(shapes, usual if usual and usual <= shapes[0][0] else None)
    return size, resizer(value, size, shapes)


def capture_trainer(failed: FailedFrames, workload: Workload) -> Step:
    workload = trainers.READERS["transformers"](failed, workload)
    owners = _variables(failed, "transformers.trainer", "self")
    trainer = next(owner for owner in owners if is_a(owner, "transformers.Trainer"))
    if trainer.args.n_gpu > 1 or trainer.args.world_size > 1 or trainer.is_deepspeed_enabled:
        raise UnmeasurableError("the Trainer spreads it over several devices")
    if workload.logits_bytes is not None and trainer.compute_metrics is not None:
        raise UnmeasurableError("the Trainer collects the whole set's logits, at any batch size")
    evaluates = workload.phase == "evaluation"
    # The outermost: `compute_loss` gets a copy, from which a subclass may have taken the labels.
    calls = failed.library("transformers.trainer", *["evaluation_loop"] * evaluates)
    inputs = next((found["inputs"] for found in calls if "inputs" in found), None)
    size, batch = _batch(inputs, workload.batch.size if workload.batch else None)
    count = next(_variables(failed, "transformers.trainer", "num_items_in_batch"), None)
    takes_count = "num_items_in_batch" in inspect.signature(trainer.compute_loss).parameters
    keywords = {"num_items_in_batch": count} if takes_count else {}
    optimizers = [] if evaluates or trainer.optimizer is None else [trainer.optimizer]
    return Step(
        "transformers",
        compiled(ast.parse(_TRAINER_EVALUATES if evaluates else _TRAINER_TRAINS).body),
        size,
        {"batch": batch},
        {"trainer": refer_to(trainer), "keywords": refer_to(keywords)},
        optimizers=read_optimizers(failed, optimizers, models.parameters_of(trainer.model)),
        gradients_held="always" if trainer.args.gradient_accumulation_steps > 1 else "never",
        trains=not evaluates,
        model_name=failed.name_of(trainer.model),
    )


def capture_lightning(failed: FailedFrames, workload: Workload) -> Step:
    names = ("lightning.Trainer", "pytorch_lightning.Trainer")
    owners = _variables(failed, "lightning", "self")
    trainer = next(owner for owner in owners if any(is_a(owner, name) for name in names))
    if trainer.world_size > 1:
        raise UnmeasurableError("Lightning spreads it over several devices")
    module, training = trainer.lightning_module, workload.phase != "evaluation"
    stages = [name for name in _variables(failed, "lightning", "hook_name") if "_step" in name]
    method = inspect.unwrap(attribute(type(module), "training_step" if training else stages[-1]))
    batches = list(_variables(failed, "lightning", "batch"))
    size, batch = _batch(batches[-1] if batches else None, None)
    closure = dict(inspect.getclosurevars(method).nonlocals)
    definition = _sliced_method(method, module, training)
    arguments = definition.args.args
    local = closure | {
        "__accel_module__": module,
        "__accel_training__": training,
        "__accel_grad__": sys.modules["torch"].set_grad_enabled,
        "__accel_precision__": trainer.precision_plugin,
        "__accel_indices__": (0,) * len(arguments[2:]),
    }
    optimizers = trainer.optimizers if training else []
    accumulates = trainer.accumulate_grad_batches > 1 or not module.automatic_optimization
    return Step(
        "lightning",
        compiled([definition, *ast.parse(_LIGHTNING).body]),
        size,
        {"__accel_batch__": batch},
        {name: refer_to(value) for name, value in local.items()},
        method.__globals__,
        read_optimizers(failed, optimizers, models.parameters_of(module)),
        "always" if accumulates else "forward",  # it calls `zero_grad` just before `backward`
        trains=training,
        model_name=failed.name_of(module),
        device=trainer.strategy.root_device,
    )


def _sliced_method(method: Any, module: Any, training: bool) -> ast.FunctionDef:
    """A step of a LightningModule, without what does not feed its loss."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    body, names = definition.body, [argument.arg for argument in definition.args.args]
    reader = Reader(method.__globals__ | {names[0]: module}, slicing.bound_in(body) | {*names[1:]})
    statements = list(slicing.statements_in(body))
    if not training:
        anchor = next(filter(reader.runs_model, statements), None)
        sinks = reader.evaluation_sinks(body, anchor) if anchor else {}
    elif module.automatic_optimization:
        sinks = {s: s for s in statements if isinstance(s, ast.Return)}
    else:
        sinks = reader.backward_sinks(body)
    if not sinks:
        raise UnmeasurableError(f"no loss was found in `{method.__name__}`")
    sliced = Slice(body, sinks, reader.own, reader.keeps_context).body
    for node in (part for statement in sliced for part in ast.walk(statement)):
        match node:
            case ast.Call(ast.Name("super"), []):  # it is no longer inside its class
                node.args = [ast.Name(name, ast.Load()) for name in ("__class__", names[0])]
    header = ast.parse(f"def __accel_step__({', '.join(names)}): pass").body[0]
    assert isinstance(header, ast.FunctionDef)
    header.body = sliced
    return header
