"""Tells which kind of framework object a class makes, by its ancestors' names."""

from __future__ import annotations

import sys
import types

from accel_magic.frameworks import FRAMEWORKS, imported, keras, native, numpy, pandas, polars
from accel_magic.frameworks.kinds import Kind, lineage, name_of, namespace_of

_TABLES = (
    *(framework.kinds for framework in FRAMEWORKS),
    *(library.KINDS for library in (keras, native, numpy, pandas, polars)),
)
# By "<top-level package>.<class>": libraries move their classes between modules.
_KINDS = {
    name: kind
    if kind.wraps_users_data or kind.library
    else kind._replace(library=name.partition(".")[0])
    for table in _TABLES
    for name, kind in table.items()
}
# Whatever is large in these has a kind. The rest, such as a dtype or a generator, is small.
_SIZED = {name.partition(".")[0] for name in _KINDS} - {"builtins", "polars", "xgboost"}
_SIZED |= {"scipy"}
_STANDARD_HANDLES = ("_ctypes", "sqlite3")
_HEAP_TYPE, _BASE_TYPE = 1 << 9, 1 << 10


def ancestry(kind: type) -> list[str]:
    return [f"{_package(base)}.{name_of(base)}" for base in lineage(kind)]


def kind_of(kind: type) -> Kind | None:
    known = next((_KINDS[name] for name in ancestry(kind) if name in _KINDS), None)
    for framework in imported():
        if framework.refine_kind:
            known = framework.refine_kind(kind, known)
    return known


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
