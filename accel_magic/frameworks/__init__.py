"""Frameworks, read inside the kernel. They are looked up in `sys.modules`, never imported."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from accel_magic.frameworks import cupy, jax, mlx, tensorflow, torch, torch_xla
from accel_magic.frameworks.framework import Framework
from accel_magic.model.readings import Build

FRAMEWORKS: tuple[Framework, ...] = (
    torch.FRAMEWORK,
    tensorflow.FRAMEWORK,
    jax.FRAMEWORK,
    torch_xla.FRAMEWORK,
    cupy.FRAMEWORK,
    mlx.FRAMEWORK,
)
VARIABLES = tuple(name for framework in FRAMEWORKS for name in framework.variables)
_BY_PACKAGE = {name: each for each in FRAMEWORKS for name in (each.name, *each.packages)}


def imported() -> list[Framework]:
    return [each for each in FRAMEWORKS if sys.modules.get(each.module or each.name) is not None]


def imported_names() -> tuple[str, ...]:
    return tuple(framework.name for framework in imported())


def owner_of(package: str | None) -> Framework | None:
    """The framework that a top-level package is, or is part of."""
    return _BY_PACKAGE.get(package or "")


def build_of(name: str, packages: Mapping[str, str]) -> Build:
    """Of an imported framework. `packages` has the installed versions, plug-ins among them."""
    framework = _BY_PACKAGE[name]
    module = sys.modules[framework.module or name]
    version = getattr(module, "__dict__", {}).get("__version__")
    if not isinstance(version, str):  # half imported, or a mock
        return Build(name, None, None)
    try:
        accelerator, started_on = framework.accelerator(module, packages), framework.started_on()
    except Exception:
        return Build(name, str(version), None)
    return Build(name, str(version), accelerator not in (None, "TPU"), accelerator, started_on)
