"""Decides when enough of a loop has been traced."""

from __future__ import annotations

import collections
from collections.abc import Hashable

OPTIMIZER_STEPS = 2  # the first makes the state, and the second runs with it
BACKWARD_PASSES = 4
ACCUMULATED_PASSES = 64  # while an optimizer has yet to step
FORWARD_PASSES = 8
GROWTH = 0.01


class Repeats:
    """Counts the steps of one sort, apart for each model or optimizer."""

    def __init__(self) -> None:
        self._counts: collections.Counter[Hashable] = collections.Counter()
        self._held: dict[Hashable, int] = {}

    @property
    def most(self) -> int:
        return max(self._counts.values(), default=0)

    def settled(self, key: Hashable, held_bytes: int, least: int, growth: float = GROWTH) -> bool:
        """Counts a step. A loop whose tensors pile up has not settled: its peak is to come."""
        self._counts[key] += 1
        before, self._held[key] = self._held.get(key, 0), held_bytes
        return self._counts[key] >= least and held_bytes <= before * (1 + growth)
