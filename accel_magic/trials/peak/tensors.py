"""Says what each of a cell's tensors is for."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.model.peak import Use
from accel_magic.program.stacks import Call
from accel_magic.trials.peak.layers import Layer, Layers, own_tensors
from accel_magic.trials.peak.storages import Block, Storages


class Tensors:
    """A tensor is labelled by where it is made, and again once a model or an optimizer has it."""

    def __init__(
        self, torch: Any, namespace: Mapping[str, object], line: Callable[[], Call | None]
    ) -> None:
        self.storages = Storages(torch)
        self.layers = Layers(torch, namespace)
        self.weights_used_at = 0  # the tick
        self._torch = torch
        self._line = line
        self._parameters: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def inherit(self) -> None:
        """Finds the tensors and optimizers that exist already."""
        torch = self._torch
        tensors, optimizers = _family(torch.Tensor), _family(torch.optim.Optimizer)
        wanted = tensors | optimizers
        with torch._C.DisableTorchFunction():
            for value in [value for value in gc.get_objects() if id(type(value)) in wanted]:
                if id(type(value)) in optimizers:
                    self.add_optimizer(value)
                    continue
                self.storages.inherit(value)
                if value.is_leaf and value.grad is not None:
                    self.storages.inherit(value.grad)

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer

    def add_model(self, model: Any) -> None:
        """All of it counts, also where a failure keeps the cell from its later layers."""
        if id(model) not in self._modules:
            self._modules.update({id(module): module for module in self.layers.modules_in(model)})

    @property
    def have_optimizer(self) -> bool:
        """Whether there is one for the parameters that the cell uses."""
        return any(
            id(parameter) in self._parameters
            for optimizer in self._optimizers.values()
            for group in stored(optimizer).get("param_groups", ())
            for parameter in group["params"]
        )

    def record(self, arguments: Any, result: Any, use: Use | None, layer: Layer | None) -> None:
        """One operation. With no `use`, its results are data unless they come from a model."""
        storages, line = self.storages, self._line()
        storages.tick += 1
        with self._torch._C.DisableTorchFunction():
            tensors = list(self._among(arguments))
            given = [block for tensor in tensors if (block := self._given(tensor, line, use))]
            if use is None:
                in_graph = self._torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
                from_model = in_graph or any(block.use is Use.ACTIVATIONS for block in given)
                use = Use.ACTIVATIONS if from_model else Use.DATA
            for tensor in self._among((result,)):
                block = storages.count(tensor, line)
                if block and block.born == storages.tick and block not in given:
                    block.use, block.layer = use, layer

    def _given(self, tensor: Any, line: Call | None, use: Use | None) -> Block | None:
        """An operation's argument. A new one was made unseen, as by compiled code or NumPy."""
        block = self.storages.count(tensor, line)
        if block is None:
            return None
        if id(tensor) not in self._parameters and self._is_parameter(tensor, block.use):
            self._parameters[id(tensor)] = tensor
            self._label_parameter(tensor)
        if block.use is Use.WEIGHTS:
            self.weights_used_at = self.storages.tick
        elif block.born == self.storages.tick and (use is Use.SCRATCH or not tensor.is_leaf):
            block.use = Use.ACTIVATIONS
        return block

    def relabel(self) -> None:
        """Marks what is now a weight, a gradient or an optimizer's state."""
        with self._torch._C.DisableTorchFunction():
            for module in list(self._modules.values()):
                for tensor in own_tensors(module):
                    self._parameters[id(tensor)] = tensor
            for parameter in list(self._parameters.values()):
                self._label_parameter(parameter)
            for optimizer in list(self._optimizers.values()):
                for parameter, state in list(stored(optimizer).get("state", {}).items()):
                    if id(parameter) in self._parameters and isinstance(state, dict):
                        for tensor in self._among(state.values()):
                            self._label(tensor, Use.OPTIMIZER_STATE, parameter)

    def forget_parameters(self) -> None:
        """`swap_tensors` refuses one with a weak reference. They are learnt again when used."""
        self.layers.forget()
        self._parameters.clear()

    def _is_parameter(self, tensor: Any, use: Use) -> bool:
        if issubclass(type(tensor), self._torch.nn.Parameter):
            return True
        return use is Use.DATA and tensor.requires_grad and tensor.is_leaf

    def _label_parameter(self, parameter: Any) -> None:
        self._label(parameter, Use.WEIGHTS, parameter)
        if parameter.is_leaf and parameter.grad is not None:
            self._label(parameter.grad, Use.GRADIENTS, parameter)

    def _label(self, tensor: Any, use: Use, owner: Any) -> None:
        if block := self.storages.count(tensor, self._line()):
            block.use, block.layer = use, self.layers.of(owner)

    def _among(self, values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            if issubclass(type(value), self._torch.Tensor):
                yield value
            elif type(value) in (list, tuple):
                yield from self._among(value)


def _family(base: type) -> set[int]:
    """The ids of a class and of all that derive from it."""
    return {id(base)}.union(*map(_family, type.__subclasses__(base)))
