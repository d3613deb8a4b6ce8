"""JAX. Asking it for its devices would start its backend, so we look for its plug-ins."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from accel_magic.frameworks.kinds import OPAQUE, Block, Contents, Kind
from accel_magic.model.device_id import DeviceId
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST, Allocator, Counter

_PLUG_IN = re.compile(r"jax-(cuda|rocm)(\d+)-plugin")


def accelerator(jax: Any, packages: Mapping[str, str]) -> str | None:
    for match in filter(None, map(_PLUG_IN.fullmatch, packages)):
        return f"CUDA {match[2]}" if match[1] == "cuda" else "ROCm"
    # Before plug-ins, GPU support was compiled into jaxlib.
    if "+cuda" in packages.get("jaxlib", ""):
        return "CUDA"
    return "TPU" if any(name.startswith("libtpu") for name in packages) else None


def started_devices() -> list[Any]:
    """Read from the table of backends: `backends_are_initialized` waits for one that starts."""
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    if type(backends) is not dict:
        return []
    return [device for backend in list(backends.values()) for device in backend.local_devices()]


def started_on() -> tuple[str, ...] | None:
    ids = [_device_id(device) for device in started_devices()]
    return tuple(name for name in ids if name != HOST) if ids else None


def pools() -> list[Allocator]:
    allocators = []
    for device in started_devices():
        stats = device.memory_stats() if device.platform != "cpu" else None
        if stats and stats.get("bytes_in_use", -1) >= 0:
            pool = stats.get("pool_bytes", -1)
            allocators.append(
                Allocator(
                    "jax",
                    _device_id(device),
                    device.device_kind,
                    None,
                    Counter(stats["bytes_in_use"], stats.get("peak_bytes_in_use"), None),
                    Counter(pool, stats.get("peak_pool_bytes"), None) if pool >= 0 else None,
                    stats.get("bytes_limit"),
                )
            )
    return allocators


def _device_id(device: Any) -> DeviceId:
    if device.platform == "cpu":
        return HOST
    if device.platform == "tpu":
        return DeviceId("tpu", device.client.local_devices().index(device))
    return DeviceId("gpu", device.local_hardware_id or 0)


def _contents(array: Any) -> Contents:
    """By arithmetic: asking for a buffer's address would wait for the device."""
    if array.is_deleted():
        return Contents()
    sharding = array.sharding
    size = math.prod(sharding.shard_shape(array.shape)) * array.dtype.itemsize
    offloaded = "host" in (sharding.memory_kind or "")
    devices = sorted(HOST if offloaded else _device_id(d) for d in sharding.addressable_devices)
    # Negative numbers stand in for the addresses, and are no other object's.
    return Contents(
        [Block(-id(array) * 256 - n, device, size, "arrays") for n, device in enumerate(devices)]
    )


def _layout(array: Any) -> Layout:
    return Layout(array.shape, str(array.dtype), array.dtype.itemsize)


KINDS = {
    "jaxlib.ArrayImpl": Kind("JAX array", "array", _contents, _layout),
    "jaxlib.Client": OPAQUE,
    "jaxlib.Device": OPAQUE,
}
