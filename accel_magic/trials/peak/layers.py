"""Names the layer that a PyTorch module or parameter belongs to."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from accel_magic.frameworks.kinds import stored

_COMPILED = "_orig_mod"  # where `torch.compile` keeps the model


class Layer(NamedTuple):
    model: str  # its variable, or else its class
    path: str  # as `named_modules` gives it; empty for the model's own code
    class_name: str


class Layers:
    """A repeated block is one layer with all that is in it, such as `transformer.h.3`."""

    def __init__(self, torch: Any, namespace: Mapping[str, object]) -> None:
        self._nn = torch.nn
        self._namespace = namespace
        self._known: dict[int, tuple[weakref.ref[Any], Layer]] = {}

    def of(self, member: object) -> Layer | None:
        """For a module, a parameter or a buffer of a model that has been learnt."""
        known = self._known.get(id(member))
        return known[1] if known and known[0]() is member else None

    def of_called(self, module: Any) -> Layer | None:
        """For a module that no other has called, which may still be a part of one."""
        if self.of(module) is None:
            self.learn_variables()
        if self.of(module) is None:
            self._learn(type(module).__name__, module)
        return self.of(module)

    def learn_variables(self) -> None:
        models = [
            (name, value)
            for name, value in list(self._namespace.items())
            if issubclass(type(value), self._nn.Module) and name[:1] != "_" and not self.of(value)
        ]
        # The largest first, since a variable may stand for a part of another.
        for name, model in sorted(models, key=lambda m: -len(self.modules_in(m[1]))):
            if not self.of(model):
                self._learn(name, model)

    def modules_in(self, model: Any) -> list[Any]:
        return [chain[-1][1] for chain in self._walk(model, set())]

    def forget(self) -> None:
        self._known.clear()

    def _learn(self, name: str, model: Any) -> None:
        for chain in self._walk(model, set()):
            group = self._group(chain)
            path = ".".join(part for part, _ in group[1:] if part != _COMPILED)
            layer = Layer(name, path, type(group[-1][1]).__name__)
            module = chain[-1][1]
            for member in (module, *own_tensors(module)):
                if not self.of(member):
                    self._known[id(member)] = weakref.ref(member), layer

    def _group(self, chain: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        for container in (self._nn.ModuleList, self._nn.Sequential):
            for depth, (_, module) in enumerate(chain):
                if issubclass(type(module), container):
                    return chain[: depth + 2]
        return chain

    def _walk(self, module: Any, seen: set[int], name: str = "") -> Iterator[list[tuple[str, Any]]]:
        """Each module inside, with the named ones that lead to it."""
        seen.add(id(module))
        yield [(name, module)]
        for part, child in stored(module).get("_modules", {}).items():
            if child is not None and id(child) not in seen:
                for chain in self._walk(child, seen, part):
                    yield [(name, module), *chain]


def own_tensors(module: Any) -> list[Any]:
    """Its parameters and buffers, read so that none of the user's code runs."""
    state = stored(module)
    tensors = (*state.get("_parameters", {}).values(), *state.get("_buffers", {}).values())
    return [tensor for tensor in tensors if tensor is not None]
