"""How many outputs, embeddings and positions a PyTorch model has. Only sizes are read."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from accel_magic.frameworks import objects
from accel_magic.frameworks.kinds import name_of, stored
from accel_magic.program.checked.scopes import Argument, Scope, enter, given, returned
from accel_magic.program.workload.models import is_module, modules_of
from accel_magic.program.workload.values import attribute, is_a, layout

_WRAPPERS = {
    "torch.DataParallel": ("module",),
    "torch.DistributedDataParallel": ("module",),
    "torch.OptimizedModule": ("_orig_mod",),
    "peft.PeftModel": ("base_model", "model"),
}
_SAME_WIDTH = ("LogSoftmax", "Softmax", "Dropout", "ReLU", "Sigmoid", "Tanh", "Identity")
_SAME_WIDTH_CALLS = ("log_softmax", "softmax", "relu", "sigmoid", "float", "contiguous", "to")
_CLASSIFIERS = tuple(f"For{task}Classification" for task in ("Sequence", "Token", "Image", "Audio"))
_WORDS = ("word_embeddings", "wte", "embed_tokens", "shared", "embed_in", "tok_embeddings")
_POSITIONS = ("position_embeddings", "wpe", "embed_positions")


class Outputs(NamedTuple):
    classes: int
    model: object = None


def unwrapped(model: object) -> object:
    path = next((path for kind, path in _WRAPPERS.items() if is_a(model, kind)), None)
    return unwrapped(attribute(model, *path)) if path else model


def is_exactly(module: object, *names: str) -> bool:
    """A subclass may change what it is given."""
    package, _, name = objects.ancestry(type(module))[0].partition(".")
    return package == "torch" and name in names


def is_pretrained(model: object) -> bool:
    return is_a(model, "transformers.PreTrainedModel") and not objects.is_users(type(model))


def children_of(module: object) -> list[object]:
    return list(stored(module)["_modules"].values())


def method_called(call: ast.Call, scope: Scope) -> Scope | None:
    """The scope of a function, a method or a module's `forward`."""
    function = unwrapped(scope.value(call.func))
    owner = scope.value(call.func.value) if isinstance(call.func, ast.Attribute) else None
    if is_module(function):
        owner, function = function, attribute(function, "forward")
    if any(isinstance(node, ast.Starred) for node in call.args):
        return None
    bound = [given(owner)] if is_module(owner) else []
    named = {k.arg: Argument(k.value, scope) for k in call.keywords if k.arg}
    return enter(function, [*bound, *(Argument(node, scope) for node in call.args)], named)


def outputs_of(node: ast.expr | None, scope: Scope, depth: int = 12) -> Outputs | None:
    """The number of classes in the scores that a loss is given."""
    found = _traced(node, scope, depth - 1) if depth else None
    live = layout(scope.value(node))
    if live and len(live.shape) == 2 and not (found and found.classes == live.shape[1]):
        return Outputs(live.shape[1])
    return found or (Outputs(live.shape[1]) if live and len(live.shape) == 4 else None)


def _traced(node: ast.expr | None, scope: Scope, depth: int) -> Outputs | None:
    match node:
        case ast.Name(id=name) if earlier := scope.before(name, node):
            last = earlier[-1]
            if not last.keys and last.item is None and scope.runs(last.statement, node):
                return outputs_of(last.value, scope, depth)
        case ast.Name(id=name) if name in scope.arguments:
            return outputs_of(*scope.arguments[name][:2], depth)
        case ast.Attribute(owner, "logits") | ast.Call(ast.Attribute(owner, "get"), [_]):
            return outputs_of(owner, scope, depth)
        case ast.Call(func=callee) if is_module(model := unwrapped(scope.value(callee))):
            if is_exactly(model, *_SAME_WIDTH) and node.args:
                return outputs_of(node.args[0], scope, depth)
            count = _width(model, depth)
            return Outputs(count, model) if count else None
        case ast.Call(ast.Attribute(owner, "view" | "reshape"), [_, last]):
            found, count = outputs_of(owner, scope, depth), scope.value(last)
            if type(count) is int and count > 0 and not (found and found.classes == count):
                return Outputs(count)
            keeps = ast.unparse(last).endswith((".size(-1)", ".shape[-1]", "num_labels"))
            return found if keeps or type(count) is int else None
        case ast.Call(ast.Attribute(owner, name), arguments) if name in _SAME_WIDTH_CALLS:
            is_function = is_a(scope.value(owner), "builtins.module") and arguments
            return outputs_of(arguments[0] if is_function else owner, scope, depth)
        case ast.Call() if inner := method_called(node, scope):
            return outputs_of(returned(inner), inner, depth)
    return None


def _width(module: object, depth: int) -> Any:
    """The layer that was defined last need not be the one that runs last."""
    if is_a(module, "torch.Linear") or is_exactly(module, "Conv1d", "Conv2d", "Conv3d"):
        return stored(module).get("out_features") or stored(module).get("out_channels")
    if is_exactly(module, "Sequential"):
        layers = [child for child in children_of(module) if not is_exactly(child, *_SAME_WIDTH)]
        return _width(layers[-1], depth) if layers else None
    if is_pretrained(module):
        return classes_of(module)
    inner = enter(attribute(module, "forward"), [given(module)])
    found = outputs_of(returned(inner), inner, depth) if inner else None
    return found and found.classes


def classes_of(model: object) -> int | None:
    """Of a classifier of transformers. With one output it is a regression."""
    if not name_of(type(model)).endswith(_CLASSIFIERS):
        return None
    if attribute(model, "config", "problem_type") not in (None, "single_label_classification"):
        return None
    heads = (attribute(model, name) for name in ("classifier", "score", "classification_head"))
    layers = [m for head in heads for m in modules_of(head) if is_a(m, "torch.Linear")]
    count: int = stored(layers[-1])["out_features"] if layers else 0
    return count if count > 1 else None


def rows_of(embedding: object) -> int | None:
    weight = layout(stored(embedding)["_parameters"].get("weight"))
    return weight.shape[0] if weight and len(weight.shape) == 2 else None


def vocabulary_of(model: object) -> int | None:
    table = _embedding(model, _WORDS)
    return None if table is None else rows_of(table)


def positions_of(model: object) -> int | None:
    """None for rotary and relative positions, which have no table to overrun."""
    table = _embedding(model, _POSITIONS)
    in_use = attribute(model, "config", "position_embedding_type") in (None, "absolute")
    if table is None or not in_use or not (rows := rows_of(table)):
        return None
    # RoBERTa counts from after its padding, and BART from an offset.
    padding, offset = stored(table).get("padding_idx"), stored(table).get("offset")
    return int(rows - (offset or (0 if padding is None else padding + 1)))


def _embedding(model: object, names: tuple[str, ...]) -> object:
    if attribute(model, "config", "vision_config") is not None:
        return None  # ids beyond the table may stand for images
    tables = (stored(m)["_modules"].get(name) for m in modules_of(model) for name in names)
    return next((table for table in tables if is_a(table, "torch.Embedding")), None)
