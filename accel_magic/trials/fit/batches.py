"""Keeps a few rows of a batch, and makes a batch of any size from them."""

from __future__ import annotations

import collections
import copy
import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.model.units import MIB
from accel_magic.program.workload.values import is_a
from accel_magic.trials.fit.references import refer_to

Resizer = Callable[[int], Any]
Shape = tuple[int, ...]

_MOST_ROWS = 8
_MOST_KEPT_BYTES = 2 * MIB  # of each array, unless one row is more
_DEEPEST = 4
_MOST_ITEMS = 2048


def is_array(value: object) -> bool:
    return is_a(value, "torch.Tensor") or is_a(value, "numpy.ndarray")


def shapes_in(values: Iterable[Any], depth: int = _DEEPEST) -> Iterator[Shape]:
    for value in values:
        if is_array(value):
            if value.ndim:
                yield tuple(value.shape)
        elif depth and (parts := _parts(value)):
            yield from shapes_in(parts.values(), depth - 1)


def batch_size_in(shapes: Sequence[Shape], usual: int | None) -> int:
    """`usual` is the loader's. The last batch can be short, and samples can have been flattened."""
    first = shapes[0]
    if usual and (any(usual in shape[:2] for shape in shapes) or first[0] % usual == 0):
        return usual
    shared = (size for size in first[:2] if all(size in shape[:2] for shape in shapes))
    return next(shared, first[0])


def resizer(value: Any, size: int, shapes: Sequence[Shape], axis: int = 0) -> Resizer:
    """`shapes` are those of the whole batch. `axis` is preferred where two have the size."""

    def of(value: Any, depth: int) -> Resizer:
        if is_array(value):
            return _array(value, *_axis_of(tuple(value.shape), size, shapes, axis))
        parts = _parts(value) if depth else None
        if not parts:
            reference = refer_to(value)
            return lambda _: reference()
        if _has_item_per_sample(value, size):
            kind, kept = type(value), [whole(item) for item in value[:_MOST_ROWS]]
            return lambda n: kind(kept[i % len(kept)](n) for i in range(n))
        inner, build = {key: of(part, depth - 1) for key, part in parts.items()}, _builder(value)
        return lambda n: build({key: part(n) for key, part in inner.items()})

    def whole(sample: Any) -> Resizer:
        return resizer(sample, 0, ())

    return of(value, _DEEPEST)


def _has_item_per_sample(value: Any, size: int) -> bool:
    """Texts, or images of several sizes, but not the pair `(x, y)` at a batch size of 2."""
    if type(value) not in (list, tuple) or len(value) != size:
        return False
    return not all(size in shape[:2] for shape in list(shapes_in(value)) or [()])


def _axis_of(shape: Shape, size: int, shapes: Sequence[Shape], first: int) -> tuple[int, int]:
    """The batch's axis, and how many of its rows make a sample: 0 if it has no such axis."""
    for axis in (first, 1 - first):
        if size and shape[axis : axis + 1] == (size,):
            return axis, 1
    if size and shape and shape[0] % size == 0:
        rows = shape[0] // size
        flattened = any(size in other[:2] and rows in other for other in shapes)
        if flattened or not any(size in other[:2] for other in shapes):
            return 0, rows
    return 0, 0


def _array(array: Any, axis: int, rows_per_sample: int) -> Resizer:
    is_tensor = is_a(array, "torch.Tensor")
    if is_tensor and array.requires_grad and array.is_leaf and not rows_per_sample:
        reference = refer_to(array)
        return lambda _: reference()
    before = (slice(None),) * axis
    if rows_per_sample:
        sample_bytes = array.nbytes * rows_per_sample // array.shape[axis]
        samples = max(1, min(_MOST_ROWS, _MOST_KEPT_BYTES // max(1, sample_bytes)))
        array = array[(*before, slice(samples * rows_per_sample))]
    device = array.device if is_tensor else None
    kept = array.detach().to("cpu", copy=True) if is_tensor else array.copy()
    trained = is_tensor and array.requires_grad

    def make(size: int) -> Any:
        if rows_per_sample:
            rows = sys.modules["torch" if is_tensor else "numpy"].arange(size * rows_per_sample)
            made = kept[(*before, rows % kept.shape[axis])]
        else:
            made = kept.clone() if is_tensor else kept.copy()
        return made.to(device).contiguous().requires_grad_(trained) if is_tensor else made

    return make


def _parts(value: Any) -> dict[Any, Any] | None:
    """The contents of a container that batches come in."""
    kind = type(value)
    if issubclass(kind, collections.UserDict):
        return dict(value.data)
    if issubclass(kind, (dict, list, tuple)) and len(value) <= _MOST_ITEMS:
        return dict(value) if issubclass(kind, dict) else dict(enumerate(value))
    is_record = dataclasses.is_dataclass(kind) or kind is SimpleNamespace
    return dict(stored(value)) if is_record else None


def _builder(value: Any) -> Callable[[dict[Any, Any]], Any]:
    kind: Any = type(value)
    if issubclass(kind, (dict, collections.UserDict)):
        return kind  # type: ignore[no-any-return]
    if issubclass(kind, (list, tuple)):
        make = getattr(kind, "_make", kind)
        return lambda parts: make(parts.values())
    empty = copy.copy(value)
    stored(empty).clear()

    def build(parts: dict[Any, Any]) -> Any:
        made = copy.copy(empty)
        stored(made).update(parts)
        return made

    return build
