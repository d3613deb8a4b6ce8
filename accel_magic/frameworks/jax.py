"""JAX. Asking it for its devices would start its backend, so we look for its plug-ins."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accel_magic.frameworks.framework import (
    CompileLog,
    Counters,
    FrameSigns,
    Framework,
    ReadVariables,
)
from accel_magic.frameworks.kinds import OPAQUE, Block, Contents, Kind, stand_in_address, stored
from accel_magic.model.device_id import DeviceId
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST, Allocator, Counter
from accel_magic.model.speed import Compiled

_PLUG_IN = re.compile(r"jax-(cuda|rocm)(\d+)-plugin")
_MONITORING, _LISTEN = "jax._src.monitoring", "register_event_duration_secs_listener"
_MOST_FUNCTIONS = 500
_COMPILING_CALLS = frozenset(("lower_jaxpr_to_module", "_create_pjit_jaxpr"))
_JIT_TRACING = ("jax._src.pjit", "jax._src.interpreters.partial_eval")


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
                    capped=True,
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
    return Contents(
        [
            Block(stand_in_address(array, n), device, size, "arrays")
            for n, device in enumerate(devices)
        ]
    )


def _layout(array: Any) -> Layout:
    return Layout(array.shape, str(array.dtype), array.dtype.itemsize)


class _Compiles(CompileLog):
    def __init__(self, read_variables: ReadVariables) -> None:
        super().__init__(read_variables)
        self._monitoring: Any = None
        self.reset()

    def reset(self) -> None:
        self._times: collections.Counter[str] = collections.Counter()
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._recent: collections.deque[tuple[float, str, float]] = collections.deque(maxlen=5000)

    def attach(self) -> None:
        if self._monitoring is None:
            monitoring = sys.modules.get(_MONITORING)
            register = getattr(monitoring, _LISTEN, None)
            if register:
                self._monitoring = monitoring
                register(self._listen)

    def detach(self) -> None:
        monitoring, self._monitoring = self._monitoring, None
        for name in (
            "unregister_event_duration_listener",
            "_unregister_event_duration_listener_by_callback",  # JAX 0.7
        ):
            with contextlib.suppress(AttributeError, AssertionError, ValueError):
                getattr(monitoring, name)(self._listen)

    def _listen(self, event: str, seconds: float, **details: object) -> None:
        with contextlib.suppress(Exception):  # it would land in the user's code
            if not event.startswith("/jax/core/compile/"):
                return
            name = str(details["fun_name"]) if "fun_name" in details else self._name_in_timer()
            name = re.sub(r"^p?(?:jit|pmap)[(_](.*?)\)?$", r"\1", name)
            name = name if name in self._seconds or len(self._seconds) < _MOST_FUNCTIONS else ""
            started = time.monotonic() - seconds
            while self._recent and self._recent[-1][0] >= started:  # nested in this one
                _, inner, inner_seconds = self._recent.pop()
                self._seconds[inner] -= inner_seconds
            self._recent.append((started, name, seconds))
            self._seconds[name] += seconds
            self._times[name] += event.endswith("backend_compile_duration")

    def _name_in_timer(self) -> str:
        """Up to 0.6.0 an event has no name, but the timer that sends it does."""
        variables = self._read_variables(sys._getframe(3))
        name = variables.get("fun_name") or getattr(variables.get("self"), "fun_name", None)
        return name if type(name) is str else ""

    def compiled(self, source: str) -> Iterator[Compiled]:
        if self._monitoring is None and _LISTEN not in stored(sys.modules.get(_MONITORING)):
            yield Compiled("jax", None, 0, 0.0, unseen="This JAX does not report its compilations.")
        own = [vars(m) for n in ("jax.numpy", "jax.lax", "jax.random") if (m := sys.modules.get(n))]
        for name, seconds in list(self._seconds.items()):
            primitive = name[:1] in ("", "_") or any(name in names for names in own)
            times = self._times[name]
            yield Compiled("jax", name or None, times, seconds, is_primitive=primitive, by="JAX")


def _compiles(modules: Sequence[str], functions: Sequence[str]) -> bool:
    in_compiler = "jax._src.compiler" in modules or not _COMPILING_CALLS.isdisjoint(functions)
    return in_compiler or _JIT_TRACING in itertools.pairwise(modules)


FRAMEWORK = Framework(
    "jax",
    "JAX",
    accelerator,
    started_on,
    packages=("jaxlib",),
    variables=(
        "JAX_PLATFORM_NAME",
        "JAX_PLATFORMS",
        "XLA_PYTHON_CLIENT_ALLOCATOR",
        "XLA_PYTHON_CLIENT_PREALLOCATE",
    ),
    counters=lambda: Counters(pools),
    compile_log=_Compiles,
    kinds={
        "jaxlib.ArrayImpl": Kind("JAX array", "array", _contents, _layout),
        "jaxlib.Client": OPAQUE,
        "jaxlib.Device": OPAQUE,
    },
    computes_in=("jax", "jaxlib", "flax"),
    frames=FrameSigns(_compiles),
    can_fit=True,
)
