"""Tells which kind of framework object a class makes, by its ancestors' names."""

from __future__ import annotations

import sys

from accel_magic.frameworks import cupy, jax, numpy, pandas, tensorflow, torch_objects
from accel_magic.frameworks.kinds import Kind, lineage, name_of, namespace_of

# By "<top-level package>.<class>": libraries move their classes between modules.
_KINDS = {
    name: kind if kind is torch_objects.LOADER else kind._replace(library=name.partition(".")[0])
    for framework in (cupy, jax, numpy, pandas, tensorflow, torch_objects)
    for name, kind in framework.KINDS.items()
}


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


def is_users(kind: type) -> bool:
    return _package(kind) == "__main__"


def _package(kind: type) -> str:
    try:
        module = type.__dict__["__module__"].__get__(kind)
    except AttributeError:
        module = namespace_of(kind).get("__module__")
    return module.partition(".")[0] if type(module) is str else ""
