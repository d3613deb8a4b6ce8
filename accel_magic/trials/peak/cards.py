"""What PyTorch's allocators held while a cell was traced."""

from __future__ import annotations

from accel_magic.frameworks.torch import TorchAllocators
from accel_magic.model.cells import Level


class CardMeter:
    """Resets no counter, so below an earlier record the peak is the highest reading."""

    def __init__(self) -> None:
        self._allocators = TorchAllocators()
        self._first = {a.device_id: a.allocated for a in self._allocators.read()}
        self.levels: dict[str, Level] = {}

    def read(self) -> None:
        for allocator in self._allocators.read():
            device, now = allocator.device_id, allocator.allocated
            first = self._first.get(device)
            start, record = (first.current, first.peak or 0) if first else (0, 0)
            rose = (now.peak or 0) > record
            seen = self.levels.get(device, Level()).peak_bytes or 0
            peak = max(start, seen, now.current, (now.peak or 0) * rose)
            self.levels[device] = Level(start, now.current, peak, rose)
