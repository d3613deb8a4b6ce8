"""Records what PyTorch allocates, scratch included, without resetting any counter."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from accel_magic.trials.fit.prediction import Event
from accel_magic.trials.fit.step import UnmeasurableError

_MARK = "accel_magic gradients "


def mark_backward(gradient_bytes: int) -> None:
    """Notes among the events that a backward pass has begun, and has made so much."""
    with sys.modules["torch"].autograd.profiler.record_function(f"{_MARK}{gradient_bytes}"):
        pass


@contextlib.contextmanager
def recording(device: Any, events: list[Event]) -> Iterator[None]:
    """Uses the legacy profiler: Kineto starts a thread and CUPTI, and writes to stderr."""
    torch = sys.modules["torch"]
    autograd, profiler = torch.autograd, torch._C._profiler
    if autograd._profiler_enabled():
        raise UnmeasurableError("PyTorch's profiler is running")
    settings = (False, True, False, False, False)  # of which only memory is on
    config = profiler.ProfilerConfig(
        profiler.ProfilerState.CPU, *settings, profiler._ExperimentalConfig()
    )
    with autograd.set_multithreading_enabled(False):  # so that the events are in one sequence
        try:
            autograd._enable_profiler_legacy(config)
            yield
        finally:
            threads = autograd._disable_profiler_legacy() if autograd._profiler_enabled() else []
    in_forward, gradient_bytes = True, 0
    for record in max(threads, key=len):
        kind = record.kind()
        if kind == "memory_alloc":
            size = record.cpu_memory_usage() if device.type == "cpu" else record.cuda_memory_usage()
            events += [Event(size, in_forward, gradient_bytes)] if size else []
        elif kind == "push" and (name := record.name()).startswith(_MARK):
            in_forward, gradient_bytes = False, int(name.removeprefix(_MARK))
