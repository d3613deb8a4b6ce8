"""Counts each framework's compilations through a cell."""

from __future__ import annotations

import collections
import contextlib
import logging
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

from accel_magic.frameworks import torch_xla
from accel_magic.model.speed import Compiled

_RETRACING = re.compile(
    r"(\d+) out of the last \d+ calls to (?:<[\w ]*?function |<bound method )?(\S+)"
)
_MOST_FUNCTIONS = 500


class Compiles:
    """The compilations of the running cell. Our own threads may read them, and `sample`."""

    def __init__(self) -> None:
        self._jax = _Jax()
        self._tensorflow = _TensorFlow()
        self._began = time.time()
        self._xla_before: tuple[int, float, int] = (0, 0.0, 0)
        self._fallbacks_before: dict[str, int] = {}

    def sample(self) -> None:
        self._tensorflow.sample()

    def attach(self) -> None:
        """Listens to the frameworks that are imported by now."""
        if "jax" in sys.modules:
            self._jax.attach()
        if "tensorflow" in sys.modules:
            self._tensorflow.attach()

    def detach(self) -> None:
        self._jax.detach()
        self._tensorflow.detach()

    def begin_cell(self) -> None:
        self.attach()
        self._began = time.time()
        if "jax" in sys.modules:
            self._jax.reset()
        if "tensorflow" in sys.modules:
            self._tensorflow.reset()
        if "torch_xla" in sys.modules:
            self._xla_before = (*torch_xla.compiles(), torch_xla.steps())
            self._fallbacks_before = torch_xla.fallbacks()

    def compiled(self, source: str) -> list[Compiled]:
        found = [*self._jax.compiled(), *self._tensorflow.compiled(source), *_dynamo(self._began)]
        now = (*torch_xla.compiles(), torch_xla.steps())
        times, seconds, steps = (a - b for a, b in zip(now, self._xla_before, strict=True))
        if times > 0:
            found.append(Compiled("torch_xla", None, int(times), seconds, steps=int(steps)))
        return found

    def fallbacks(self) -> dict[str, int]:
        counts = {n: c - self._fallbacks_before.get(n, 0) for n, c in torch_xla.fallbacks().items()}
        steps = torch_xla.steps() - self._xla_before[2]
        # One that comes only now and then is no trouble.
        return {name: count for name, count in counts.items() if count > steps / 20}


class _Jax:
    def __init__(self) -> None:
        self._monitoring: Any = None
        self.reset()

    def reset(self) -> None:
        self._times: collections.Counter[str] = collections.Counter()
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._recent: collections.deque[tuple[float, str, float]] = collections.deque(maxlen=5000)

    def attach(self) -> None:
        if self._monitoring is None:
            monitoring = sys.modules.get("jax._src.monitoring")
            register = getattr(monitoring, "register_event_duration_secs_listener", None)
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
            name = re.sub(r"^p?(?:jit|pmap)[(_](.*?)\)?$", r"\1", str(details.get("fun_name", "")))
            name = name if name in self._seconds or len(self._seconds) < _MOST_FUNCTIONS else ""
            started = time.monotonic() - seconds
            while self._recent and self._recent[-1][0] >= started:  # nested in this one
                _, inner, inner_seconds = self._recent.pop()
                self._seconds[inner] -= inner_seconds
            self._recent.append((started, name, seconds))
            self._seconds[name] += seconds
            self._times[name] += event.endswith("backend_compile_duration")

    def compiled(self) -> Iterator[Compiled]:
        own = [vars(m) for n in ("jax.numpy", "jax.lax", "jax.random") if (m := sys.modules.get(n))]
        for name, seconds in list(self._seconds.items()):
            primitive = name[:1] in ("", "_") or any(name in names for names in own)
            yield Compiled("jax", name or None, self._times[name], seconds, is_primitive=primitive)


class _TensorFlow:
    """It times all tracing together, and names a function only in a warning."""

    def __init__(self) -> None:
        self._attached = False
        self._retraced: dict[str, int] = {}
        self._warned_of: set[str] = set()  # in any cell
        self._seconds_before = self._seconds_seen = 0.0
        self._rises = 0  # of the total, each of which is at least one trace

    def reset(self) -> None:
        self._retraced, self._rises = {}, 0
        self._seconds_before = self._seconds_seen = _tracing_seconds()

    def attach(self) -> None:
        if not self._attached:
            self._attached = True
            logging.getLogger("tensorflow").addFilter(self)

    def sample(self) -> None:
        seconds = _tracing_seconds()
        self._rises, self._seconds_seen = self._rises + (seconds > self._seconds_seen), seconds

    def detach(self) -> None:
        if self._attached:
            self._attached = False
            logging.getLogger("tensorflow").removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if type(record.msg) is str and (match := _RETRACING.match(record.msg)):
            name = match[2].rpartition("<locals>.")[2]
            self._retraced[name] = max(int(match[1]), self._retraced.get(name, 0))
            self._warned_of.add(name)
        return True

    def compiled(self, source: str) -> Iterator[Compiled]:
        seconds = _tracing_seconds() - self._seconds_before
        again = next((name for name in list(self._warned_of) if f"{name}(" in source), None)
        name, times = max(self._retraced.items(), key=lambda item: item[1], default=(again, 1))
        if seconds > 0:
            # Without a name, the traces may be of as many different functions.
            times = max(times, self._rises)
            yield Compiled("tensorflow", name, times, seconds, at_least=True, is_primitive=not name)


def _tracing_seconds() -> float:
    tracing = sys.modules.get("tensorflow.python.eager.polymorphic_function.tracing_compilation")
    counter = getattr(tracing, "_graph_building_time_counter", None)
    microseconds = counter.get_cell().value() if counter else 0
    return microseconds / 1e6 if type(microseconds) is int else 0.0


def _dynamo(since_unix_time: float) -> list[Compiled]:
    """From `torch.compile`'s own log of its last 64 compilations."""
    log = getattr(sys.modules.get("torch._dynamo.utils"), "_compilation_metrics", None)
    found: dict[tuple[str, str, int], Compiled] = {}
    for entry in list(log) if isinstance(log, collections.deque) else ():
        seconds = getattr(entry, "entire_frame_compile_time_s", None)
        if seconds and (getattr(entry, "start_time", None) or 0) >= since_unix_time:
            key = entry.co_name, entry.co_filename, entry.co_firstlineno
            earlier = found.get(key) or Compiled("torch", entry.co_name, 0, 0.0)
            reason = getattr(entry, "recompile_reason", None) or earlier.reason
            found[key] = earlier._replace(
                times=earlier.times + (not entry.fail_type),
                seconds=earlier.seconds + seconds,
                reason=reason and re.sub(r"^\d+/\d+: ", "", reason).partition("\n")[0],
            )
    return list(found.values())
