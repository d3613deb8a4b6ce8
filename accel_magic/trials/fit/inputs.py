"""Sorts the inputs of a plain loop's step into its batch and the rest."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from accel_magic.frameworks.kinds import stored
from accel_magic.model.workload import Batch
from accel_magic.trials.fit.batches import Resizer, batch_size_in, is_array, resizer, shapes_in
from accel_magic.trials.fit.reach import is_module, is_weight, reach
from accel_magic.trials.fit.slicing import Slice, bound_in, path_of, root_of
from accel_magic.trials.fit.statements import Reader
from accel_magic.trials.fit.step import UnmeasurableError

_BATCH_SIZE_NAME = re.compile(r"(?i)batch_?(?:size|sz)|(?:^|[._'])b(?:s|sz)?(?:'\])?$")


class Inputs(NamedTuple):
    body: list[ast.stmt]  # with a name in place of each expression that stands for the batch
    batch_size: int
    batch: dict[str, Resizer]
    axis_is_guessed: bool


def read_inputs(sliced: Slice, reader: Reader, loaded: Batch | None) -> Inputs:
    """`loaded` is what the loader or the loop's range says of the batch."""
    rows = _RowSlices(reader, bound_in(sliced.body))
    body = [rows.visit(copy.deepcopy(statement)) for statement in sliced.body]
    order = [n.id for s in body for n in ast.walk(s) if isinstance(n, ast.Name)]
    read = {n: reader.variables.get(n) for n in order if n in sliced.inputs}
    data = {n: v for n, v in read.items() if any(shapes_in([v])) and not _holds_weights(v)}
    # With nothing that belongs to one step, the model was given a whole set.
    values = ({n: v for n, v in data.items() if n in reader.own} | rows.values) or data
    # Results that are carried over, such as a hidden state, do not tell the size.
    fresh = {n: v for n, v in values.items() if n not in bound_in(body)} or values
    shapes = sorted(shapes_in(fresh.values()), key=len, reverse=True)
    usual = loaded.size if loaded and loaded.setting else None
    if not shapes and not usual:
        raise UnmeasurableError("no variable of it holds a batch of tensors")
    size = batch_size_in(shapes, usual) if shapes else usual or 0
    layers = [stored(m) for m in reach(read.values()) if is_module(m)]
    is_guessed = (
        not (usual or rows.values)
        and any(layer.get("batch_first") is False for layer in layers)
        and all(shape[:2] == shapes[0][:2] and shape[1:] for shape in shapes)
    )
    size = shapes[0][1] if is_guessed else size
    lists = {n: v for n, v in read.items() if n in reader.own and _is_list_of(v, size)}
    batch = {n: resizer(v, size, shapes, is_guessed) for n, v in (values | lists).items()}
    setting = loaded.setting.name if loaded and loaded.setting else None
    sizes = _BatchSizes(reader, bound_in(body), size, setting)
    body = [sizes.visit(statement) for statement in body]
    return Inputs(body, size, batch | dict.fromkeys(sizes.names, int), is_guessed)


def _holds_weights(value: object) -> bool:
    return any(map(is_weight, reach([value])))


def _is_list_of(value: Any, size: int) -> bool:
    return type(value) in (list, tuple) and len(value) == size


def _is_known(node: ast.AST, changing: Iterable[str]) -> bool:
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return names.isdisjoint(changing)


class _RowSlices(ast.NodeTransformer):
    """Puts a name in place of each `X[i : i + size]`."""

    def __init__(self, reader: Reader, changing: set[str]) -> None:
        self._reader, self._changing = reader, changing
        self.values: dict[str, Any] = {}

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        index, whole = node.slice, self._reader.value(node.value)
        is_outer = root_of(path_of(node) or "") not in self._reader.own
        if isinstance(index, ast.Slice) and index.upper and not index.step and is_array(whole):
            lower, upper = map(self._reader.value, (index.lower or ast.Constant(0), index.upper))
            is_batch = is_outer or not _is_known(index, self._reader.own)
            are_numbers = type(lower) is int and type(upper) is int
            if is_batch and are_numbers and _is_known(node, self._changing):
                name = f"__accel_rows_{len(self.values)}__"
                self.values[name] = whole[lower:upper]
                return ast.Name(name, ast.Load())
        return self.generic_visit(node)


class _BatchSizes(ast.NodeTransformer):
    """Puts a name in place of each integer that is the batch size, and not just equal to it."""

    def __init__(self, reader: Reader, changing: set[str], size: int, setting: str | None) -> None:
        self._reader, self._changing, self._size, self._setting = reader, changing, size, setting
        self.names: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(getattr(node, "ctx", None), ast.Load) and _is_known(node, self._changing):
            value, text = self._reader.value(node), ast.unparse(node)
            is_named = text in (self._setting, *self._reader.own) or _BATCH_SIZE_NAME.search(text)
            if type(value) is int and value == self._size and is_named:
                self.names.add("__accel_batch_size__")
                return ast.Name("__accel_batch_size__", ast.Load())
        return self.generic_visit(node)
