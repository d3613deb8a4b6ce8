"""TensorFlow and Keras. Asking for a device would start the runtime, so we wait for the user."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from accel_magic.frameworks.kinds import OPAQUE, Block, Contents, Kind, stored
from accel_magic.model.device_id import DeviceId
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST, Allocator, Counter

_ACCELERATOR = re.compile(r"(GPU|TPU):(\d+)$")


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
    return Contents([Block(id(owner) + 1, _device_id(device), size, role)])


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


KINDS = {
    "tensorflow.EagerTensor": Kind("TensorFlow tensor", "array", _tensor, _tensor_layout),
    "tensorflow.BaseResourceVariable": Kind(
        "TensorFlow variable", "array", _variable, _variable_layout
    ),
    "tensorflow.Context": OPAQUE,
    "tensorflow.Function": OPAQUE,
    "tensorflow.Graph": OPAQUE,
    "keras.Layer": Kind("model", "model"),
    "keras.BaseOptimizer": Kind("optimizer", "optimizer"),
    "tf_keras.Layer": Kind("model", "model"),
}
