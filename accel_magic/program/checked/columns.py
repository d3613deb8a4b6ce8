"""Reads one field of a data set, from where it is stored in RAM."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from accel_magic.frameworks import objects
from accel_magic.frameworks.kinds import stored
from accel_magic.program.checked.scopes import ROW, Keys, enter, given, returned
from accel_magic.program.checked.tracing import sources
from accel_magic.program.workload.values import attribute, is_a

Rows = Sequence[int] | None  # those that are used, or all

_AT_ONCE = 2**15
_MOST_ROWS = 2**17  # of a subset
_MOST_DISTINCT = 8000
_WHOLE_SAMPLERS = ("torch.SequentialSampler", "torch.RandomSampler", "torch.DistributedSampler")
_PLAIN_COLLATORS = ("default_collate", "default_data_collator")
_PADDING_COLLATORS = frozenset(
    f"transformers.DataCollator{kind}"
    for kind in ("WithPadding", "ForTokenClassification", "ForSeq2Seq", "ForLanguageModeling")
)


class Unreadable(Exception):
    """The values are on a device, or only the user's code could tell them."""


class OutOfTime(Exception):
    pass


@dataclass
class Batches:
    """A data set and its collator, where the loader is a library's business."""

    dataset: object
    collator: object


@dataclass
class Column:
    deadline: float
    values: set[float] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)  # along the last axis
    holders: list[object] = field(default_factory=list)  # the outermost first
    collator: object = None  # one that pads
    whole: bool = True  # no row and no value was left out

    def read(self, value: Any, keys: Keys, rows: Rows = None) -> None:
        self.holders.append(value)
        if len(self.holders) > 20:
            raise Unreadable
        kind = objects.ancestry(type(value))[0]
        state = stored(value)
        if type(value) is Batches:
            self._collated(value.dataset, value.collator, keys, rows)
        elif kind in ("torch.DataLoader", "accelerate.DataLoaderShard"):
            self._loader(stored(state.get("base_dataloader", value)), keys)
        elif is_a(value, "tqdm.tqdm"):
            self.read(state.get("iterable"), keys, rows)
        elif kind == "torch.Subset":
            self.read(state["dataset"], keys, self._chosen(state["indices"], rows))
        elif kind == "torch.TensorDataset" and len(keys) > 1 and keys[0] is ROW:
            self.read(state["tensors"], (keys[1], ROW, *keys[2:]), rows)
        elif kind == "datasets.Dataset":
            self._arrow(state, keys, rows)
        elif kind in ("pandas.DataFrame", "pandas.Series"):
            self._table(value, keys, rows)
        elif type(value) in (dict, list, tuple) and keys and keys[0] is not ROW:
            self.read(_item(value, keys[0]), keys[1:], rows)
        elif kind == "transformers.BatchEncoding":
            self.read(state["data"], keys, rows)
        elif keys[:1] == (ROW,) and (scope := enter(_getter(value), [given(value)])):
            source = next(sources(returned(scope), scope, keys[1:]), None)
            if source is None or ROW not in source.keys:
                raise Unreadable
            self.read(*source, rows)
        else:
            self._add(value, keys, rows)

    def _chosen(self, indices: Any, rows: Rows) -> Sequence[int]:
        """The rows of the underlying data that a subset's `rows` stand for."""
        is_array = type(indices) not in (list, tuple, range)
        indices = _plain(indices) if is_array else indices
        if rows is None:
            self.whole &= len(indices) <= _MOST_ROWS
            indices = indices[:_MOST_ROWS]
        else:
            indices = indices[list(rows)] if is_array else [indices[row] for row in rows]
        found: Sequence[int] = indices.tolist() if is_array else indices
        kinds = (objects.ancestry(kind)[0] for kind in set(map(type, found)))
        if not all(kind == "builtins.int" or kind.startswith("numpy.int") for kind in kinds):
            raise Unreadable
        return found

    def _loader(self, state: dict[str, Any], keys: Keys) -> None:
        sampler, rows = attribute(state.get("batch_sampler"), "sampler"), None
        kind = objects.ancestry(type(sampler))[0]
        if kind == "torch.SubsetRandomSampler":
            rows = self._chosen(stored(sampler)["indices"], None)
        elif kind not in (*_WHOLE_SAMPLERS, "torch.WeightedRandomSampler"):
            raise Unreadable
        self._collated(state["dataset"], state["collate_fn"], keys, rows)

    def _collated(self, dataset: object, collator: object, keys: Keys, rows: Rows) -> None:
        kind = objects.ancestry(type(collator))[0]
        modules = ("torch.utils.data", "transformers.data.data_collator")
        plain = (stored(sys.modules.get(m)).get(n) for m in modules for n in _PLAIN_COLLATORS)
        if kind in _PADDING_COLLATORS:
            self.collator = collator
        elif kind != "transformers.DefaultDataCollator" and not any(collator is f for f in plain):
            raise Unreadable
        try:
            self.read(dataset, keys, rows)
        except Unreadable:
            if keys != (ROW, "labels"):
                raise
            self.read(dataset, (ROW, "label"), rows)  # the collators of transformers rename it

    def _table(self, table: Any, keys: Keys, rows: Rows) -> None:
        names = [key for key in keys if key is not ROW]
        in_order = is_a(table.index, "pandas.RangeIndex") and table.index.start == 0
        if rows is not None and not (in_order and table.index.step == 1):
            raise Unreadable  # `rows` may be places or labels
        if is_a(table, "pandas.DataFrame") and len(names) == 1:
            (name,), columns, names = names, list(table.columns), []
            if type(name) is str and name in columns:
                table = table.iloc[:, columns.index(name)]
            elif type(name) is int and (name not in columns or columns.index(name) == name):
                table = table.iloc[:, name]  # its place, which no label contradicts
        if names or table.ndim != 1 or not is_a(table.dtype, "numpy.dtype"):
            raise Unreadable
        self._add(table.to_numpy(), (), rows)

    def _arrow(self, state: dict[str, Any], keys: Keys, rows: Rows) -> None:
        names, table = [key for key in keys if key is not ROW], attribute(state["_data"], "table")
        transformed = state.get("_format_type") == "custom"
        if transformed or len(names) != 1 or names[0] not in table.column_names:
            raise Unreadable
        column, order = table.column(names[0]), attribute(state.get("_indices"), "table")
        if order is not None:
            rows = self._chosen(order[0][: _MOST_ROWS + 1].to_numpy(), rows)
        if rows is not None:
            for row in rows:
                self._add(column[row].as_py(), (), None)
        else:
            is_flat = not column.type.num_fields
            step = _AT_ONCE // 8 if is_flat else 8
            for start in range(0, len(column), step):
                self._add(column[start : start + step].to_pylist(), (ROW,), None)

    def _add(self, value: Any, keys: Keys, rows: Rows) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime
        if keys and keys[0] is not ROW:
            return self._add(_item(value, keys[0]), keys[1:], rows)
        if (number := _number(value)) is not None:
            return self._keep([number])
        if type(value) in (list, tuple):
            value = value if rows is None else [value[row] for row in rows]
            if len(value) <= _AT_ONCE and not keys[1:] and set(map(type, value)) <= {int, float}:
                if not keys:
                    self.lengths.add(len(value))
                return self._keep(value)
            for item in value:
                self._add(item, keys[1:], None)
            return None
        if any(key is not ROW for key in keys):
            raise Unreadable
        return self._array(_plain(value), keys, rows)

    def _array(self, array: Any, keys: Keys, rows: Rows) -> None:
        if array.ndim > len(keys) or array.ndim > 1:
            self.lengths.add(array.shape[-1])
        for part in _parts(array, rows) if array.ndim else [array]:
            self._add(part.reshape(-1).tolist(), (ROW,), None)

    def _keep(self, numbers: Sequence[float]) -> None:
        self.values.update(number for number in set(numbers) if math.isfinite(number))
        if len(self.values) > _MOST_DISTINCT:
            self.whole = False
            ordered, half = sorted(self.values), _MOST_DISTINCT // 4
            self.values = {*ordered[:half], *ordered[-half:]}


def _parts(array: Any, rows: Rows) -> Iterator[Any]:
    """Small enough that neither a copy nor the time for it matters."""
    rows = range(len(array)) if rows is None else rows
    step = _AT_ONCE // max(1, math.prod(array.shape[1:]))
    for start in range(0, len(rows), step or 1):
        if not step:
            yield from _parts(array[rows[start]], None)
        elif type(some := rows[start : start + step]) is range and some.step == 1:
            yield array[some.start : some.stop]
        else:
            yield array[list(some)]


def _getter(value: object) -> object:
    return attribute(type(value), "__getitem__") if stored(value) else None


def _item(container: Any, key: object) -> object:
    if is_a(container, "transformers.BatchEncoding"):
        container = stored(container)["data"]
    if type(container) is dict and key in container:
        return container[key]
    if type(container) in (list, tuple) and type(key) is int and key < len(container):
        return container[key]
    raise Unreadable


def _number(value: Any) -> Any:
    if type(value) is int or type(value) is float:
        return value
    names = objects.ancestry(type(value))
    is_scalar = "numpy.integer" in names or "numpy.floating" in names
    return value.item() if is_scalar and names[0].startswith("numpy.") else None


def _plain(value: Any) -> Any:
    """An array in RAM whose methods are all the library's own."""
    kind = objects.ancestry(type(value))[0]
    if kind == "numpy.ndarray" and value.dtype.kind in "iufO":
        return value
    if kind == "torch.Tensor" and value.device.type == "cpu" and not value.is_sparse:
        return value.detach()
    raise Unreadable
