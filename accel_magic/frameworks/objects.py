"""Tells which kind of framework object a class makes, by its ancestors' names."""

from __future__ import annotations

import sys
import types

from accel_magic.frameworks import (
    cupy,
    jax,
    native,
    numpy,
    pandas,
    polars,
    tensorflow,
    torch_objects,
)
from accel_magic.frameworks.kinds import Kind, lineage, name_of, namespace_of

# By "<top-level package>.<class>": libraries move their classes between modules.
_KINDS = {
    name: kind
    if kind is torch_objects.LOADER or kind.library
    else kind._replace(library=name.partition(".")[0])
    for framework in (cupy, jax, native, numpy, pandas, polars, tensorflow, torch_objects)
    for name, kind in framework.KINDS.items()
}
# Whatever is large in these has a kind. The rest, such as a dtype or a generator, is small.
_SIZED = {name.partition(".")[0] for name in _KINDS} - {"builtins", "polars", "xgboost"}
_SIZED |= {"jaxlib", "scipy"}
_STANDARD_HANDLES = ("_ctypes", "sqlite3")
_HEAP_TYPE, _BASE_TYPE = 1 << 9, 1 << 10


def ancestry(kind: type) -> list[str]:
    return [f"{_package(base)}.{name_of(base)}" for base in lineage(kind)]


def kind_of(kind: type) -> Kind | None:
    known = next((_KINDS[name] for name in ancestry(kind) if name in _KINDS), None)
    if "torch" not in sys.modules:
        return known
    if (
        known
        and known.contents is torch_objects.TENSOR.contents
        and torch_objects.wraps_other_tensors(kind)
    ):
        return None
    return known or torch_objects.graph_node(kind)


def hides_memory(kind: type) -> bool:
    """Whether a class with no kind is written in C, by a library that may keep its data there."""
    packages = [_package(base) for base in lineage(kind)]
    if not _SIZED.isdisjoint(packages):
        return False
    for base, package in zip(lineage(kind), packages, strict=True):
        flags = type.__dict__["__flags__"].__get__(base)
        in_c = type(namespace_of(base).get("__new__")) is types.BuiltinFunctionType
        # A class written in Rust says that it is a builtin, unless it is told otherwise.
        standard = not flags & _HEAP_TYPE if package == "builtins" else _is_standard(package)
        if (in_c or not flags & _BASE_TYPE) and not standard:
            return True
    return False


def _is_standard(package: str) -> bool:
    return package in sys.stdlib_module_names and package not in _STANDARD_HANDLES


def is_users(kind: type) -> bool:
    return _package(kind) == "__main__"


def _package(kind: type) -> str:
    try:
        module = type.__dict__["__module__"].__get__(kind)
    except AttributeError:
        module = namespace_of(kind).get("__module__")
    return module.partition(".")[0] if type(module) is str else ""
