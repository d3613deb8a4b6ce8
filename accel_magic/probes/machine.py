"""Where we are running, and what is plugged in."""

from __future__ import annotations

import os
import sys
from collections.abc import Container, Mapping

from accel_magic.devices.procfs import read_text
from accel_magic.devices.system import system
from accel_magic.devices.vendors import VENDORS
from accel_magic.model.setup import Platform, StartMethod

_SETTINGS = (
    "CUDA_",
    "JAX_",
    "KMP_",
    "LD_LIBRARY_PATH",
    "MKL_",
    "NCCL_",
    "OPENBLAS_",
    "PJRT_",
    "PYTORCH_",
    "TF_",
    "TORCH_",
    "TPU_",
    "XLA_",
)


def platform() -> Platform:
    # Kaggle first: its image is built on Colab's, and has Colab's variables too.
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        return "kaggle"
    on_colab = "google.colab._shell" in sys.modules or "COLAB_RELEASE_TAG" in os.environ
    return "colab" if on_colab else "other"


def variables(also: Container[str]) -> dict[str, str]:
    """The environment variables that advice may be about."""
    return {n: v for n, v in dict(os.environ).items() if n.startswith(_SETTINGS) or n in also}


def inherited(environment: Mapping[str, str]) -> frozenset[str]:
    """Those that have had their values since this process started. Only Linux tells."""
    at_start = read_text("/proc/self/environ").split("\0") if sys.platform == "linux" else []
    return frozenset(name for name, value in environment.items() if f"{name}={value}" in at_start)


def start_method() -> StartMethod:
    """How workers would start now. multiprocessing is not imported, and its choice stays open."""
    ask = getattr(sys.modules.get("multiprocessing"), "get_start_method", None)
    chosen: StartMethod | None = ask(allow_none=True) if ask else None
    if chosen:
        return chosen
    if system() in ("windows", "macos"):
        return "spawn"
    return "forkserver" if sys.version_info >= (3, 14) else "fork"


def accelerators_on_bus(bus: str = "/sys/bus/pci/devices") -> dict[str, int]:
    """How many each vendor has plugged in, with or without a driver."""
    return {vendor.name: count for vendor in VENDORS if (count := vendor.on_bus(bus))}
