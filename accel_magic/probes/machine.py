"""Where we are running, and what is plugged in."""

from __future__ import annotations

import os
import sys

from accel_magic.devices.system import system
from accel_magic.devices.vendors import VENDORS
from accel_magic.model.setup import Platform, StartMethod


def platform() -> Platform:
    # Kaggle first: its image is built on Colab's, and has Colab's variables too.
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        return "kaggle"
    on_colab = "google.colab._shell" in sys.modules or "COLAB_RELEASE_TAG" in os.environ
    return "colab" if on_colab else "other"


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
