"""PyTorch/XLA. Asking it for a device would start its runtime, so we wait for the user."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from accel_magic.frameworks.framework import CompileLog, Counters, Framework, ReadVariables
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import Allocator, Counter
from accel_magic.model.speed import Compiled

# These bring a value to the host by their nature, so they show no missing lowering.
_EXPECTED_FALLBACKS = ("aten::_local_scalar_dense", "aten::nonzero")


def accelerator(torch_xla: Any, packages: Mapping[str, str]) -> str | None:
    if "torch-xla-cuda-plugin" in packages:
        return "CUDA"
    return "TPU" if any(name.startswith("libtpu") for name in packages) else None


def started_kind() -> str | None:
    """Such as "TPU", "CUDA" or "CPU", or None until the user's code has started the runtime."""
    core = _started_core()
    devices: list[str] = core._xla_get_runtime_devices() if core else []
    return devices[0].partition(":")[0] if devices else None


def started_on() -> tuple[str, ...] | None:
    kind = started_kind()
    if kind in (None, "CPU"):
        return None if kind is None else ()
    count = len(_started_core()._xla_get_runtime_devices())
    return tuple(f"{'tpu' if kind == 'TPU' else 'gpu'}{index}" for index in range(count))


def pools() -> list[Allocator]:
    """Only on a TPU: it unwraps an allocator's statistics unchecked, and others may have none."""
    if started_kind() != "TPU" or _uses_spmd():
        return []
    core = _started_core()
    # Naming a device would settle the choice of SPMD, which is the user's to make.
    if not core._xla_get_spmd_config_is_locked():
        return []
    allocators = []
    for index in range(len(core._xla_get_runtime_devices())):
        try:
            info = core._xla_memory_info(f"xla:{index}")
        except RuntimeError:  # SPMD, switched on since we looked
            return []
        used = Counter(info["bytes_used"], info.get("peak_bytes_used"), None)
        allocators.append(
            Allocator(
                "torch_xla", DeviceId("tpu", index), "TPU", None, used, None, info["bytes_limit"]
            )
        )
    return allocators


def compiles() -> tuple[int, float]:
    """Graphs compiled, and the seconds that took. Eager mode's single operations are left out."""
    count, nanoseconds = _metric("CompileTime")
    return count, nanoseconds / 1e9


def steps() -> int:
    """Graphs executed."""
    return _metric("ExecuteTime")[0] + _metric("ExecuteReplicatedTime")[0]


def fallbacks() -> dict[str, int]:
    """How often each operation, such as "aten::median", has run on the CPU instead."""
    core = _started_core()
    return {
        name: count
        for name in (core._xla_counter_names() if core else ())
        if name.startswith("aten::") and name not in _EXPECTED_FALLBACKS
        if (count := core._xla_counter_value(name))
    }


def _started_core() -> Any:
    core = getattr(sys.modules.get("torch_xla"), "__dict__", {}).get("_XLAC")
    is_started = getattr(core, "_xla_runtime_is_initialized", None)
    return core if is_started and is_started() is True else None


def _metric(name: str) -> tuple[int, float]:
    core = _started_core()
    data = core._xla_metric_data(name) if core else None  # None before its first use
    return (data[0], data[1]) if data else (0, 0.0)


def _uses_spmd() -> bool:
    # `use_spmd()` sets the first of these too.
    flags = (os.environ.get(name, "") for name in ("XLA_USE_SPMD", "XLA_AUTO_SPMD"))
    return any(flag not in ("", "0", "false") for flag in flags)


class _Compiles(CompileLog):
    def __init__(self, read_variables: ReadVariables) -> None:
        super().__init__(read_variables)
        self._compiles, self._steps = (0, 0.0), 0
        self._fallbacks: dict[str, int] = {}

    def reset(self) -> None:
        self._compiles, self._steps, self._fallbacks = compiles(), steps(), fallbacks()

    def compiled(self, source: str) -> list[Compiled]:
        times, seconds = (a - b for a, b in zip(compiles(), self._compiles, strict=True))
        entry = Compiled("torch_xla", None, int(times), seconds, steps=steps() - self._steps)
        return [entry] if times > 0 else []

    def fallbacks(self) -> dict[str, int]:
        counts = {name: n - self._fallbacks.get(name, 0) for name, n in fallbacks().items()}
        # One that comes only now and then is no trouble.
        return {name: n for name, n in counts.items() if n > (steps() - self._steps) / 20}


FRAMEWORK = Framework(
    "torch_xla",
    "torch_xla",
    accelerator,
    started_on,
    counters=lambda: Counters(pools),
    compile_log=_Compiles,
)
