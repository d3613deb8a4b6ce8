"""PyTorch's tensors, autograd graphs, models and loaders."""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import sys
from collections.abc import Sequence
from typing import Any

from accel_magic.frameworks.kinds import (
    GRAPHS,
    OPAQUE,
    Block,
    Contents,
    Kind,
    lineage,
    name_of,
    namespace_of,
    stand_in_address,
)
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST

_NODE_BYTES = 500  # a graph node's own, roughly
_PREFIXES = {"cuda": "gpu", "xla": "tpu"}
_GRAPHS_UNSEEN = "This PyTorch does not show what autograd graphs keep, so that is not counted."
_SPARSE_PARTS = ("_indices", "_values", "crow_indices", "col_indices", "values")


def _get(tensor: object, name: str) -> Any:
    return getattr(sys.modules["torch"].Tensor, name).__get__(tensor)


def device_id(device: Any) -> str:
    if device.type == "cpu":
        return HOST
    return f"{_PREFIXES.get(device.type, device.type)}{device.index or 0}"


def _blocks(tensor: object, role: str) -> list[Block]:
    torch = sys.modules["torch"]
    device = _get(tensor, "device")
    if device.type == "meta" or wraps_other_tensors(type(tensor)):
        return []
    if device.type == "xla":  # it has no storage to look at
        size = math.prod(_get(tensor, "shape")) * _get(tensor, "element_size")()
        return [Block(-_get(tensor, "_cdata"), device_id(device), size, role)]
    if _get(tensor, "layout") is not torch.strided:
        blocks = []
        for part in _SPARSE_PARTS:
            with contextlib.suppress(RuntimeError):  # each layout has some of them
                blocks += _blocks(_get(tensor, part)(), role)
        return blocks
    modern = hasattr(torch.Tensor, "untyped_storage")  # since 2.0
    storage = _get(tensor, "untyped_storage" if modern else "_storage")()
    borrowed = device.type == "cpu" and not (hasattr(storage, "resizable") and storage.resizable())
    # `data_ptr` asks for the right to write, which copies a tensor that was cloned lazily.
    read_address = getattr(torch._C, "_data_address", None)  # as old as lazy clones
    address = read_address(tensor) if read_address else storage.data_ptr()
    return [Block(address, device_id(device), storage.nbytes(), role, borrowed)]


def _tensor(tensor: object) -> Contents:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        blocks = _blocks(tensor, _role(tensor))
        node = _get(tensor, "grad_fn")
        if node is None or _get(tensor, "retains_grad"):
            gradient = _get(tensor, "grad")
            blocks += [] if gradient is None else _blocks(gradient, "gradients")
    attributes = [held for held in gc.get_referents(tensor) if type(held) is dict and held]
    return Contents(blocks, attributes if node is None else [node, *attributes])


def _tensor_in_use(tensor: object) -> Contents:
    """`backward` replaces gradients and frees graphs without the GIL: reading them would crash."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        blocks = _blocks(tensor, _role(tensor)) if _get(tensor, "layout") is torch.strided else []
        if not _get(tensor, "is_leaf"):
            blocks.append(Block(stand_in_address(tensor), HOST, _NODE_BYTES, GRAPHS))
    return Contents(blocks)


def _role(tensor: object) -> str:
    parameter = sys.modules["torch"].nn.Parameter
    return "parameters" if any(base is parameter for base in lineage(type(tensor))) else "tensors"


def _layout(tensor: object) -> Layout:
    with sys.modules["torch"]._C.DisableTorchFunction():
        dtype = str(_get(tensor, "dtype")).removeprefix("torch.")
        return Layout(tuple(_get(tensor, "shape")), dtype, _get(tensor, "element_size")())


def wraps_other_tensors(kind: type) -> bool:
    """Such a subclass answers questions in Python, and keeps its data in attributes."""
    torch = sys.modules["torch"]
    if kind is torch.Tensor:
        return False
    hooks = (namespace_of(base).get("__torch_dispatch__") for base in lineage(kind))
    hook = next((hook for hook in hooks if hook is not None), None)
    return hook is not None and hook is not torch._C._disabled_torch_dispatch_impl


def refine_kind(kind: type, known: Kind | None) -> Kind | None:
    if known and known.contents is TENSOR.contents and wraps_other_tensors(kind):
        return None
    return known or _graph_node(kind)


def _graph_node(kind: type) -> Kind | None:
    """The nodes' classes have no common base."""
    for base in lineage(kind):
        members = namespace_of(base)
        if name_of(type(members.get("next_functions"))) == "getset_descriptor":
            # `_saved_x` would run unpack hooks, which recompute a checkpoint or copy to a GPU.
            names = [n for n in members if n.startswith("_raw_saved_") or n == "variable"]
            saved = [members[name] for name in names]
            contents = functools.partial(_node, members["next_functions"], saved)
            node = Kind("autograd graph", "object", contents, safe_contents=OPAQUE.contents)
            if hasattr(sys.modules["torch"]._C._autograd.SavedTensor, "data"):
                return node
            return node._replace(caveat=_GRAPHS_UNSEEN, hides_graphs=True)
    return None


def _node(inputs: Any, saved: Sequence[Any], node: object) -> Contents:
    torch = sys.modules["torch"]
    blocks = [Block(stand_in_address(node), HOST, _NODE_BYTES, GRAPHS)]
    children = [earlier for earlier, _ in inputs.__get__(node) if earlier is not None]
    for descriptor in saved:
        with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():  # freed already
            value = descriptor.__get__(node)
            for item in value if type(value) is tuple else [value]:
                data = getattr(item, "data", None) if name_of(type(item)) == "SavedTensor" else item
                if issubclass(type(data), torch.Tensor):
                    blocks += _blocks(data, GRAPHS)
    return Contents(blocks, children)


TENSOR = Kind("tensor", "array", _tensor, _layout, _tensor_in_use)
KINDS = {
    "torch.Tensor": TENSOR,
    "torch.Module": Kind("model", "model"),
    "torch.Optimizer": Kind("optimizer", "optimizer"),
    "torch.DataLoader": Kind("DataLoader", "object", wraps_users_data=True),
}
