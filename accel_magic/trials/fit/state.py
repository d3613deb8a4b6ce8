"""Puts back whatever a trial changed."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CellType
from typing import Any

from accel_magic.program.workload.values import is_a
from accel_magic.trials.fit.backups import TensorBackups
from accel_magic.trials.fit.reach import (
    CONTAINERS,
    MOST_ITEMS,
    globals_in,
    is_tensor,
    is_users_function,
)

_ABSENT = object()


class Snapshot:
    """The containers, attributes, globals, tensors and random state of what `reach` found."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.backups = TensorBackups(objects)
        self._undo = [*_random_states(), *(undo for o in objects for undo in _saved(o))]
        self._undo.append(self.backups.restore)

    def restore(self) -> None:
        """An interrupt waits until all is back."""
        interrupt, done = None, 0
        while done < len(self._undo):
            try:
                for undo in self._undo[done:]:
                    undo()
                    done += 1
            except KeyboardInterrupt as error:
                interrupt = error
        if interrupt:
            raise interrupt


def _random_states() -> Iterator[Callable[[], object]]:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy.random")
    yield functools.partial(random.setstate, random.getstate())
    yield functools.partial(torch.set_rng_state, torch.get_rng_state())
    if torch.cuda.is_initialized():
        yield functools.partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
    if numpy:
        yield functools.partial(numpy.set_state, numpy.get_state())


def _saved(value: Any) -> Iterator[Callable[[], object]]:
    kind, partial = type(value), functools.partial
    if issubclass(kind, CONTAINERS):
        if len(value) <= MOST_ITEMS:
            yield partial(_refill, value, _contents(value))
        elif kind is list:
            yield partial(value.__delitem__, slice(len(value), None))
    elif is_tensor(value):
        if value.is_leaf:
            yield partial(_reset_tensor, value, value.data, value.grad)
    elif is_users_function(value):
        for name in globals_in(value.__code__):
            yield partial(_rebind, value.__globals__, name, value.__globals__.get(name, _ABSENT))
    elif kind is CellType:
        with contextlib.suppress(ValueError):  # it is empty
            yield partial(setattr, value, "cell_contents", value.cell_contents)
    elif is_a(value, "torch.Generator") or is_a(value, "numpy.RandomState"):
        yield partial(value.set_state, value.get_state())
    elif is_a(value, "numpy.Generator"):
        yield partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif kind is random.Random:
        yield partial(value.setstate, value.getstate())


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return list(itertools.chain.from_iterable(container.items()))
    return list(container)


def _refill(container: Any, contents: list[Any]) -> None:
    if not (container or contents):
        return
    now = _contents(container)
    if len(now) == len(contents) and all(map(operator.is_, now, contents)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            container[key] = value
    elif isinstance(container, (list, collections.deque)):
        container.extend(contents)
    else:
        container.update(contents)


def _rebind(namespace: dict[str, Any], name: str, value: object) -> None:
    if value is _ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _reset_tensor(tensor: Any, data: Any, gradient: Any) -> None:
    if tensor.grad is not gradient:
        tensor.grad = None
    if tensor.layout is sys.modules["torch"].strided and tensor.data_ptr() != data.data_ptr():
        tensor.data = data
    if tensor.grad is not gradient:
        tensor.grad = gradient
