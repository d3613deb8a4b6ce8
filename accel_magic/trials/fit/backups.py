"""Copies a tensor just before a pass writes into it."""

from __future__ import annotations

import collections
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.model.units import MIB
from accel_magic.trials.fit.reach import is_module, is_tensor


class TensorBackups:
    """Copies of the tensors that a pass writes into. Copying all would double the model."""

    def __init__(self, objects: Sequence[Any]) -> None:
        strided = sys.modules["torch"].strided
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._known = collections.defaultdict(list)
        for value in objects:
            if is_tensor(value) and value.layout is strided:
                self._known[_address(value)].append(value)
            elif is_module(value):  # batch norm does not declare that it writes its statistics
                for buffer in stored(value)["_buffers"].values():
                    if buffer is not None and buffer.layout is strided and buffer.nbytes <= MIB:
                        self._copy(buffer)

    def _copy(self, tensor: Any) -> None:
        if id(tensor) not in self._copies and 0 not in tensor.stride():
            self._copies[id(tensor)] = tensor.data, tensor.detach().to("cpu", copy=True)

    def before_write(self, written: Any) -> None:
        for tensor in self._known.pop(_address(written), ()):
            self._copy(tensor)

    def watching(self) -> Any:
        """A context in which a tensor is copied before it is first written into."""
        backups = self
        base: Any = sys.modules["torch.utils._python_dispatch"].TorchDispatchMode

        class Watch(base):  # type: ignore[misc]
            supports_higher_order_operators = True

            @classmethod
            def _should_skip_dynamo(cls) -> bool:  # or the first use imports it, for seconds
                return False

            def __torch_dispatch__(
                self, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                for tensor in _written_by(function, args, kwargs or {}):
                    backups.before_write(tensor)
                return function(*args, **(kwargs or {}))

        return Watch()

    def restore(self) -> None:
        for data, copy in self._copies.values():
            with sys.modules["torch"].inference_mode(data.is_inference()):
                data.copy_(copy)


def _address(tensor: Any) -> int:
    try:
        return int(tensor.untyped_storage()._cdata)
    except RuntimeError:  # it has no storage of its own
        return id(tensor)


def _written_by(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Any]:
    schema = getattr(function, "_schema", None)
    for place, argument in enumerate(schema.arguments if schema and schema.is_mutable else ()):
        if argument.alias_info and argument.alias_info.is_write:
            given = args[place] if place < len(args) else kwargs.get(argument.name)
            tensors = given if isinstance(given, (list, tuple)) else [given]
            yield from (tensor for tensor in tensors if tensor is not None)
