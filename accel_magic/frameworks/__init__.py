"""Frameworks, read inside the kernel. They are looked up in `sys.modules`, never imported."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from accel_magic.frameworks import cupy, jax, tensorflow, torch, torch_xla
from accel_magic.model.readings import Build

# Each has `accelerator` and `started_on`, which import nothing and start nothing.
FRAMEWORKS: dict[str, Any] = {
    "torch": torch,
    "tensorflow": tensorflow,
    "jax": jax,
    "torch_xla": torch_xla,
    "cupy": cupy,
}


def imported_names() -> tuple[str, ...]:
    return tuple(name for name in FRAMEWORKS if sys.modules.get(name) is not None)


def build_of(name: str, packages: Mapping[str, str]) -> Build:
    """Of an imported framework. `packages` has the installed versions, plug-ins among them."""
    module, reader = sys.modules[name], FRAMEWORKS[name]
    version = getattr(module, "__dict__", {}).get("__version__")
    if not isinstance(version, str):  # half imported, or a mock
        return Build(name, None, None)
    try:
        accelerator, started_on = reader.accelerator(module, packages), reader.started_on()
    except Exception:
        return Build(name, str(version), None)
    return Build(name, str(version), accelerator not in (None, "TPU"), accelerator, started_on)
