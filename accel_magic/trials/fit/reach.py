"""Finds the objects that a piece of the user's code can reach."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from accel_magic.frameworks.kinds import lineage, namespace_of, stored
from accel_magic.program.stacks import is_library
from accel_magic.program.workload.values import is_a

CONTAINERS = (dict, list, set, collections.deque)
MOST_ITEMS = 2000  # a larger container is data

_MOST_OBJECTS = 300_000
_PLAIN = (int, float, bool, str, bytes, type(None))
_RECORDS = (
    "transformers.PreTrainedConfig",
    "transformers.PretrainedConfig",
    "transformers.Trainer",
    "argparse.Namespace",
    "types.SimpleNamespace",
    "collections.UserDict",
)


@functools.lru_cache(256)
def globals_in(code: CodeType) -> frozenset[str]:
    """The top-level names that it uses. Its `co_names` also has the names of attributes."""
    own = (i.argval for i in dis.get_instructions(code) if i.opname.endswith(("_GLOBAL", "_NAME")))
    return frozenset(own).union(*(globals_in(c) for c in code.co_consts if type(c) is CodeType))


def is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and not is_library(value.__code__)


def reach(roots: Iterable[object]) -> list[Any]:
    """The roots and what they hold, through models, containers and the user's own code."""
    found: dict[int, Any] = {}
    pending = collections.deque(roots)
    while pending and len(found) < _MOST_OBJECTS:
        value = pending.popleft()
        if type(value) not in _PLAIN and id(value) not in found:
            found[id(value)] = value
            pending += _held_by(value)
    return list(found.values())


def is_weight(value: Any) -> bool:
    is_leaf = is_tensor(value) and value.requires_grad and value.is_leaf
    return is_leaf or issubclass(type(value), sys.modules["torch"].nn.Parameter)


def is_tensor(value: object) -> bool:
    return issubclass(type(value), sys.modules["torch"].Tensor)


def is_module(value: object) -> bool:
    return issubclass(type(value), sys.modules["torch"].nn.Module)


def _held_by(value: Any) -> Iterator[object]:
    kind = type(value)
    if issubclass(kind, (*CONTAINERS, tuple)):
        if len(value) <= MOST_ITEMS and not (kind is dict and "__builtins__" in value):
            yield from dict.values(value) if issubclass(kind, dict) else value
    elif kind is FunctionType:
        yield stored(value).get("__wrapped__")
        if is_users_function(value):
            yield from map(value.__globals__.get, globals_in(value.__code__))
            yield from (value.__defaults__, value.__closure__)
    elif kind.__name__ == "cell":
        with contextlib.suppress(ValueError):  # it is empty
            yield value.cell_contents
    elif kind is MethodType:
        yield from (value.__self__, value.__func__)
    elif kind is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif issubclass(kind, type):
        for base in filter(_is_users_class, lineage(value)):
            yield from (v for name, v in namespace_of(base).items() if name != "__dict__")
    elif is_tensor(value):
        return
    elif kind is not ModuleType and (
        is_module(value) or _is_users_class(kind) or any(is_a(value, n) for n in _RECORDS)
    ):
        yield from (stored(value), kind)


def _is_users_class(kind: type) -> bool:
    members = namespace_of(kind)
    return members.get("__module__") == "__main__" or any(map(is_users_function, members.values()))
