"""Finds the calls that had run when the error surfaced, and that check their inputs."""

from __future__ import annotations

import ast
import sys
import time
from collections.abc import Iterator
from types import FunctionType
from typing import NamedTuple

from accel_magic.frameworks.kinds import stored
from accel_magic.model.checked import Role
from accel_magic.program.checked import layers
from accel_magic.program.checked.columns import Batches
from accel_magic.program.checked.scopes import ROW, Argument, Scope, enter, given, start_of
from accel_magic.program.checked.tracing import argument
from accel_magic.program.stacks import is_library
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.models import is_module
from accel_magic.program.workload.values import attribute, is_a

_IGNORED = -100
_DEPTH = 4  # calls within calls
_LIGHTNING_STEPS = {"_TrainingEpochLoop": "training_step", "_EvaluationLoop": "validation_step"}


class Check(NamedTuple):
    role: Role
    data: Argument | None
    size: int | None
    model: object = None
    loss: object = None
    ignored: int | None = None


def checks_in(failed: FailedFrames, deadline: float) -> Iterator[Check]:
    yield from _of_trainer(failed, deadline)
    yield from _of_lightning(failed, deadline)
    for frame in failed.own:
        statements = [node for node in frame.around if isinstance(node, ast.stmt)]
        if statements:
            scope = Scope(frame.scope, frame.variables, failed_at=statements[-1])
            yield from _within(scope, deadline)


def _of_trainer(failed: FailedFrames, deadline: float) -> Iterator[Check]:
    owners = (variables.get("self") for variables in failed.library("transformers.trainer"))
    trainer = next((owner for owner in owners if is_a(owner, "transformers.Trainer")), None)
    if trainer is None:
        return
    state = stored(trainer)
    used = [v.get("test_dataset") for v in failed.library("transformers.trainer", "predict")]
    for variables in failed.library("transformers.trainer", "evaluate"):
        passed = variables.get("eval_dataset")
        used.append(state.get("eval_dataset") if passed is None else passed)
    batches = Batches(used[-1] if used else state.get("train_dataset"), state.get("data_collator"))
    model, compute = layers.unwrapped(state["model"]), attribute(trainer, "compute_loss")
    if not is_library(compute.__code__):
        yield from _within(
            enter(compute, [given(trainer), given(model), given(batches, ROW)]), deadline
        )
    elif layers.is_pretrained(model):
        labels = None if state.get("compute_loss_func") else given(batches, ROW, "labels")
        yield from _of_pretrained(model, given(batches, ROW, "input_ids"), labels)
    else:
        named = {name: given(batches, ROW, name) for name in ("input_ids", "labels")}
        yield from _within(enter(attribute(model, "forward"), [given(model)], named), deadline)


def _of_lightning(failed: FailedFrames, deadline: float) -> Iterator[Check]:
    owners = [variables.get("self") for variables in failed.library("lightning", "run")]
    loops = [(o, step) for o in owners if (step := _LIGHTNING_STEPS.get(type(o).__name__))]
    if not loops:
        return
    loop, step = loops[-1]
    trainer = attribute(loop, "trainer")
    if attribute(loop, "_stage", "_value_") == "test":
        step = "test_step"
    strategy = attribute(trainer, "_accelerator_connector", "strategy")
    model = layers.unwrapped(attribute(strategy, "_lightning_module"))
    for owner in (model, attribute(trainer, "datamodule")):
        hooks = (attribute(owner, f"on_{when}_batch_transfer") for when in ("before", "after"))
        if any(hook and not is_library(hook.__code__) for hook in hooks):
            return  # it may change the batch
    holder = attribute(trainer, "fit_loop") if step == "training_step" else loop
    loaders = attribute(holder, "_combined_loader", "_flattened") or []
    if len(loaders) == 1:
        scope = enter(attribute(model, step), [given(model), given(loaders[0], ROW)])
        yield from _within(scope, deadline)


def _within(scope: Scope | None, deadline: float, depth: int = _DEPTH) -> Iterator[Check]:
    if scope is None:
        return
    for call in sorted((n for n in scope.parents if isinstance(n, ast.Call)), key=start_of):
        if time.monotonic() > deadline:
            return
        callee = layers.unwrapped(scope.value(call.func))
        if callee is None or not _has_run(call, scope):
            continue
        yield from _of_call(callee, call, scope)
        function = attribute(callee, "forward") if is_module(callee) else callee
        if depth and type(function) is FunctionType and not is_library(function.__code__):
            yield from _within(layers.method_called(call, scope), deadline, depth - 1)


def _has_run(call: ast.Call, scope: Scope) -> bool:
    """It stands before the failing line, or may have run in the last round of a loop."""
    if not scope.runs(call, scope.failed_at):
        return False
    skips = (n for n in scope.parents if isinstance(n, ast.Continue) and n.lineno < call.lineno)
    if any(_loop_of(skip, scope) in scope.around(call) for skip in skips):
        return False  # that may be how bad batches are left out
    if scope.failed_at is None or call.lineno <= (scope.failed_at.end_lineno or 0):
        return True
    shared = set(scope.around(call)) & set(scope.around(scope.failed_at))
    return any(isinstance(node, (ast.For, ast.While)) for node in shared)


def _loop_of(node: ast.AST, scope: Scope) -> ast.AST | None:
    return next((n for n in scope.around(node) if isinstance(n, (ast.For, ast.While))), None)


def _of_call(callee: object, call: ast.Call, scope: Scope) -> Iterator[Check]:
    functional = stored(sys.modules.get("torch.nn.functional"))
    is_function = any(callee is functional.get(name) for name in ("cross_entropy", "nll_loss"))
    first, target = argument(call, scope, 0, "input"), argument(call, scope, 1, "target")
    if is_function or layers.is_exactly(callee, "CrossEntropyLoss", "NLLLoss"):
        passed = argument(call, scope, 4, "ignore_index")
        ignored = (
            scope.value(passed.node) if passed else stored(callee).get("ignore_index", _IGNORED)
        )
        outputs = first and layers.outputs_of(first.node, scope)
        if outputs and type(ignored) is int:
            loss = None if is_function else callee
            yield Check("labels", target, outputs.classes, outputs.model, loss, ignored)
    elif layers.is_exactly(callee, "BCELoss") or callee is functional.get("binary_cross_entropy"):
        yield Check("targets", target, 1)
    elif layers.is_pretrained(callee):
        ids, labels = argument(call, scope, 0, "input_ids"), argument(call, scope, None, "labels")
        placed = any(keyword.arg == "position_ids" for keyword in call.keywords)
        checks = _of_pretrained(callee, ids, labels)
        yield from (check for check in checks if not (placed and check.role == "lengths"))
    else:
        layer = callee
        while layers.is_exactly(layer, "Sequential") and layers.children_of(layer):
            layer = layers.children_of(layer)[0]
        if layers.is_exactly(layer, "Embedding", "EmbeddingBag"):
            yield Check("token ids", first, layers.rows_of(layer), layer)


def _of_pretrained(model: object, ids: Argument | None, labels: Argument | None) -> Iterator[Check]:
    yield Check("labels", labels, layers.classes_of(model), model, ignored=_IGNORED)
    yield Check("token ids", ids, layers.vocabulary_of(model), model)
    yield Check("lengths", ids, layers.positions_of(model), model)
