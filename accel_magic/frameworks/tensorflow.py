"""TensorFlow. Asking for a device would start the runtime, so we wait for the user."""

from __future__ import annotations

import logging
import math
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType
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
from accel_magic.model.speed import Compiled, Feeder

_ACCELERATOR = re.compile(r"(GPU|TPU):(\d+)$")
_RETRACING = re.compile(
    r"(\d+) out of the last \d+ calls to (?:<[\w ]*?function |<bound method )?(\S+)"
)
_TRACERS = (  # where its releases have kept the time spent tracing
    "tensorflow.python.eager.polymorphic_function.tracing_compilation",
    "tensorflow.python.eager.polymorphic_function.tracing_compiler",
    "tensorflow.python.eager.function",
)


def accelerator(tensorflow: Any, packages: Mapping[str, str]) -> str | None:
    built = tensorflow.sysconfig.get_build_info()  # a static dict: it starts no runtime
    if built.get("is_rocm_build"):
        return "ROCm"
    if built.get("is_cuda_build"):
        return f"CUDA {built.get('cuda_version', '')}".strip()
    return "Metal" if "tensorflow-metal" in packages else None


def started_on() -> tuple[str, ...] | None:
    """With those that `set_visible_devices` hid, since it did find them."""
    context = _started_context()
    if context is None:
        return None
    names = (_ACCELERATOR.search(device.name) for device in context._physical_devices)
    return tuple(f"{name[1].lower()}{name[2]}" for name in names if name)


def _logical_devices() -> list[str]:
    """Its accelerators, such as "GPU:0", once the user's code has started it."""
    context = _started_context()
    if context is None:
        return []
    names = (_ACCELERATOR.search(device.name) for device in context._logical_devices)
    return [name[0] for name in names if name]


def pools() -> list[Allocator]:
    """It reports what is in use. The pool's size shows only in the driver's figure."""
    allocators = []
    for name in _logical_devices():
        try:
            info = _started_context().get_memory_info(name)
        except ValueError:  # a remote device, or an allocator without statistics
            continue
        used = Counter(info["current"], info["peak"], None)
        allocators.append(Allocator("tensorflow", _device_id(name), name[:3], None, used, None))
    return allocators


def _started_context() -> Any:
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return context if getattr(context, "_initialized", False) is True else None


def _device_id(name: str) -> DeviceId:
    """It numbers only the cards that `set_visible_devices` left it."""
    match = _ACCELERATOR.search(name)
    if match is None:
        return HOST
    kind, index = match[1], int(match[2])
    visible = [d.name for d in _started_context()._visible_device_list if d.device_type == kind]
    number = visible[min(index, len(visible) - 1)].rpartition(":")[2] if visible else index
    return DeviceId("tpu" if kind == "TPU" else "gpu", int(number))


def _block(owner: object, layout: Layout, device: str, role: str) -> Contents:
    size = math.prod(layout.shape) * (layout.item_bytes or 0)
    return Contents([Block(stand_in_address(owner), _device_id(device), size, role)])


def _tensor_layout(tensor: Any) -> Layout:
    return Layout(tensor._shape_tuple(), tensor.dtype.name, tensor.dtype.size)


def _tensor(tensor: Any) -> Contents:
    return _block(tensor, _tensor_layout(tensor), tensor.device, "tensors")


def _variable_layout(variable: object) -> Layout:
    state = stored(variable)
    return Layout(tuple(state["_shape"].as_list()), state["_dtype"].name, state["_dtype"].size)


def _variable(variable: object) -> Contents:
    handle = stored(variable)["_handle"]
    return _block(handle, _variable_layout(variable), handle.device, "variables")


class _Compiles(CompileLog):
    """It times all tracing together, and names a function only in a warning."""

    def __init__(self, read_variables: ReadVariables) -> None:
        super().__init__(read_variables)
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
        if _tracing_counter() is None:
            unseen = "This TensorFlow does not time its tracing."
            yield Compiled("tensorflow", name, times, 0.0, at_least=True, unseen=unseen)
        elif seconds > 0:
            # Without a name, the traces may be of as many different functions.
            times = max(times, self._rises)
            yield Compiled(
                "tensorflow",
                name,
                times,
                seconds,
                at_least=True,
                is_primitive=not name,
                by="TensorFlow",
            )


def _tracing_counter() -> Any:
    counters = (stored(sys.modules.get(n)).get("_graph_building_time_counter") for n in _TRACERS)
    return next((counter for counter in counters if counter is not None), None)


def _tracing_seconds() -> float:
    counter = _tracing_counter()
    microseconds = counter.get_cell().value() if counter else 0
    return microseconds / 1e6 if type(microseconds) is int else 0.0


def _feeder(module: str, code: CodeType) -> Feeder | None:
    # The second is how Keras 3 fetches each batch, outside its graph.
    methods = ("_next_internal", "get_next_as_optional")
    fetching = module.endswith("data.ops.iterator_ops") and code.co_name in methods
    return Feeder("tf.data", framework="tensorflow") if fetching else None


FRAMEWORK = Framework(
    "tensorflow",
    "TensorFlow",
    accelerator,
    started_on,
    variables=("TF_FORCE_GPU_ALLOW_GROWTH",),
    counters=lambda: Counters(pools),
    compile_log=_Compiles,
    kinds={
        "tensorflow.EagerTensor": Kind("TensorFlow tensor", "array", _tensor, _tensor_layout),
        "tensorflow.BaseResourceVariable": Kind(
            "TensorFlow variable", "array", _variable, _variable_layout
        ),
        "tensorflow.Context": OPAQUE,
        "tensorflow.Function": OPAQUE,
        "tensorflow.Graph": OPAQUE,
    },
    computes_in=("tensorflow", "tf_keras"),
    frames=FrameSigns(
        compiles=lambda modules, functions: "_create_concrete_function" in functions,
        feeder=_feeder,
        feeds_in_background=True,
    ),
)
