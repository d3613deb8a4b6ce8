"""The life of each PyTorch storage that a cell makes or uses. No tensor is kept alive."""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from accel_magic.frameworks.torch_objects import device_id, wraps_other_tensors
from accel_magic.model.peak import Use
from accel_magic.program.stacks import Call
from accel_magic.trials.peak.layers import Layer
from accel_magic.trials.peak.ledger import Place, place_of

_DEVICE_TYPES = ("cpu", "cuda", "xpu", "mps")  # the others have no storage to measure


@dataclass(slots=True, eq=False)
class Block:
    """One storage. Its times are in ticks, of which each operation is one."""

    device: str
    bytes: int
    born: int
    use: Use = Use.DATA
    line: Call | None = None
    layer: Layer | None = None
    died: int | None = None  # the last tick that it was alive for
    inherited: bool = False  # from before the cell
    counted: bool = False  # the cell made it or used it


def can_follow(torch: Any) -> bool:
    """Older releases make a new object for a storage each time, so its end cannot be seen."""
    if not hasattr(torch.Tensor, "untyped_storage"):
        return False
    with torch._C.DisableTorchFunction():
        tensor = torch.empty(0, device="cpu")
        return tensor.untyped_storage() is tensor.untyped_storage()


class Storages:
    def __init__(self, torch: Any) -> None:
        self.tick = 0
        self.live_bytes = 0
        self._torch = torch
        self._counted: list[Block] = []
        self._live: dict[int, tuple[Block, weakref.ref[Any]]] = {}

    def inherit(self, tensor: Any) -> None:
        """Notes a tensor that is older than the cell. It counts only once the cell uses it."""
        if block := self._block(tensor, None):
            block.inherited = True

    def count(self, tensor: Any, line: Call | None) -> Block | None:
        """The tensor's block, which is born now if it is new. None where it has no storage."""
        block = self._block(tensor, line)
        if block and not block.counted:
            block.counted = True
            self._counted.append(block)
            self.live_bytes += block.bytes
        return block

    def close(self) -> None:
        self._live.clear()

    def devices(self) -> set[str]:
        return {block.device for block in self._counted}

    def lines(self) -> set[Place]:
        """Those that made a tensor at any time."""
        return {place_of(block.line) for block in self._counted if block.line}

    def alive_at(self, device: str, tick: int) -> list[Block]:
        return [
            b for b in self._on(device) if b.born <= tick and (b.died is None or tick <= b.died)
        ]

    def at_peak(self, device: str) -> list[Block]:
        changes: dict[int, int] = collections.defaultdict(int)
        for block in self._on(device):
            changes[block.born] += block.bytes
            if block.died is not None:
                changes[block.died + 1] -= block.bytes
        ticks = sorted(changes)
        levels = itertools.accumulate(map(changes.__getitem__, ticks))
        _, tick = max(zip(levels, ticks, strict=True), default=(0, 0))
        return self.alive_at(device, tick)

    def _on(self, device: str) -> Iterator[Block]:
        return (block for block in self._counted if block.device == device)

    def _block(self, tensor: Any, line: Call | None) -> Block | None:
        if type(tensor) is not self._torch.Tensor and wraps_other_tensors(type(tensor)):
            return None
        try:
            storage = self._torch.Tensor.untyped_storage(tensor)
        except RuntimeError:  # sparse, or inside `vmap`
            return None
        key, size = id(storage), storage.nbytes()
        if known := self._live.get(key):
            if known[0].bytes == size:
                return known[0]
            self._bury(key)  # resized in place, as for `out=`
        device = storage.device
        if device.type not in _DEVICE_TYPES:
            return None
        block = Block(device_id(device), size, self.tick, line=line)
        # PyTorch keeps a storage's Python object for as long as the storage itself.
        self._live[key] = block, weakref.ref(storage, lambda _: self._bury(key))
        return block

    def _bury(self, key: int) -> None:
        if known := self._live.pop(key, None):
            block = known[0]
            block.died = self.tick
            self.live_bytes -= block.bytes * block.counted
