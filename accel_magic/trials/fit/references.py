"""Refers to the user's objects without keeping a model or a large array alive."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from accel_magic.model.units import MIB
from accel_magic.program.workload.models import bytes_of
from accel_magic.program.workload.values import is_a, layout

Reference = Callable[[], Any]

_MOST_OBJECTS = 2000


class GoneError(Exception):
    """The object has been released."""


def refer_to(value: Any) -> Reference:
    """What is small is kept: a function's own loss or settings go when its frame does."""
    if _is_small(value):
        return lambda: value
    kind = type(value)
    if kind in (list, tuple) and len(value) <= _MOST_OBJECTS:
        items = [refer_to(item) for item in value]
        return lambda: kind(item() for item in items)
    if kind is dict and len(value) <= _MOST_OBJECTS:
        entries = {key: refer_to(item) for key, item in value.items()}
        return lambda: {key: item() for key, item in entries.items()}
    return weakly(value)


def weakly(value: Any) -> Reference:
    weak: Reference
    try:
        weak = weakref.WeakMethod(value) if type(value) is MethodType else weakref.ref(value)
    except TypeError:
        weak = type(None)

    def follow() -> Any:
        if (found := weak()) is None:
            raise GoneError
        return found

    return follow


def _is_small(value: object) -> bool:
    pending, seen, size = [value], set(), 0
    while pending:
        item: Any = pending.pop()
        if id(item) in seen or issubclass(type(item), (type, ModuleType, BuiltinFunctionType)):
            continue
        seen.add(id(item))
        if is_a(item, "torch.Tensor"):
            if item.requires_grad or is_a(item, "torch.Parameter") or item.is_sparse:
                return False
            size += item.untyped_storage().nbytes()
        elif layout(item):
            size += bytes_of([item, getattr(item, "base", None)])
        elif type(item) is FunctionType:  # not its globals, which live on anyway
            pending += [item.__closure__, item.__defaults__]
        else:
            size += sys.getsizeof(item) if type(item) in (str, bytes) else 0
            pending += gc.get_referents(item)
        if size > MIB or len(seen) + len(pending) > _MOST_OBJECTS:
            return False
    return True
