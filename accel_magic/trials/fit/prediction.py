"""Predicts a step's memory at any batch size from its allocations at two small ones.

The peak itself is convex in the batch size, since it moves from one moment of the step to another,
so a line through two peaks is too low. Each allocation is extrapolated by itself instead.
"""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accel_magic.trials.fit.step import GradientsHeld


class Event(NamedTuple):
    """An allocation, or with a negative size a release."""

    bytes: int
    in_forward: bool = True  # no backward pass has started yet
    gradient_bytes: int = 0  # that the trial has made and dropped so far


class Timeline(NamedTuple):
    batch_size: int
    events: Sequence[Event]
    gradient_bytes: int = 0

    @property
    def peak_bytes(self) -> int:
        return max(itertools.accumulate((event.bytes for event in self.events), initial=0))


class Demands(NamedTuple):
    """What a real step needs, beyond what a trial allocates."""

    gradients_held: GradientsHeld = "never"
    keeps_variables: bool = False
    resident_bytes: int = 0  # throughout, such as the optimizer's state that is still to come
    update_bytes: int = 0  # the temporaries of the optimizer's step
    small_share: float = 0  # of the trained weights, in tensors that malloc keeps in its heap
    largest_small_weight: int = 0  # of those tensors


class _Size(NamedTuple):
    fixed: float = 0
    per_sample: float = 0
    per_pair: float = 0  # as in a contrastive loss

    def at(self, batch: int) -> float:
        return self.fixed + (self.per_sample + self.per_pair * batch) * batch


class Prediction:
    def __init__(self, small: Timeline | None, large: Timeline) -> None:
        """Without `small`, everything is taken to grow with the batch."""
        # Layers repeat their sizes, so each is worked out once and the sums run in C.
        places: dict[_Size, int] = {}
        self._order = [places.setdefault(size, len(places)) for size in _sizes(small, large)]
        self._sizes = list(places)
        self._forward = sum(event.in_forward for event in large.events)
        self._gradients_made = [event.gradient_bytes for event in large.events[self._forward :]]
        self.gradient_bytes = large.gradient_bytes
        self.grows = any(size.per_sample or size.per_pair for size in self._sizes)

    def _levels(self, batch: int, least: int = 0, below: float = math.inf) -> list[float]:
        sizes = [now if least <= abs(now := size.at(batch)) < below else 0 for size in self._sizes]
        return list(itertools.accumulate(map(sizes.__getitem__, self._order), initial=0))

    def trial_bytes(self, batch: int) -> int:
        """The peak of a trial, which holds no gradients."""
        return round(max(self._levels(batch)))

    def peak_below(self, batch: int, size: int, least: int = 0) -> int:
        """The same, of the allocations below that size alone."""
        return round(max(self._levels(batch, least, size)))

    def sizes_below(self, batch: int, size: int) -> list[int]:
        """The different sizes of those allocations, the smallest first."""
        return sorted({int(now) for each in self._sizes if 1 <= (now := each.at(batch)) < size})

    def peak_bytes(self, batch: int, demands: Demands, least: int = 0) -> int:
        """The peak of a real step. With `least`, of what is not small enough for malloc's heap."""
        share, held = 1 - demands.small_share * bool(least), demands.gradients_held
        levels, gradients = self._levels(batch, least), self.gradient_bytes * share
        forward, backward = levels[: self._forward + 1], levels[self._forward + 1 :]
        left = levels[-1] * demands.keeps_variables
        so_far = map(float(share).__mul__, self._gradients_made)
        made = itertools.repeat(gradients) if held == "always" else so_far
        peak = max(
            max(forward) + left + gradients * (held != "never"),
            max(map(operator.add, backward, made), default=0),
            left + gradients + demands.update_bytes * share,
        )
        return round(peak) + demands.resident_bytes


def _sizes(small: Timeline | None, large: Timeline) -> Iterator[_Size]:
    b = large.batch_size
    if small is None:
        return (_Size(0, event.bytes / b) for event in large.events)
    a = small.batch_size
    if _correspond(small.events, large.events):
        pairs = zip(small.events, large.events, strict=True)
        return (_through(a, x.bytes, b, y.bytes) for x, y in pairs)
    # Another algorithm was chosen, or other experts were. A size that recurs is fixed.
    before = collections.Counter(abs(event.bytes) for event in small.events)
    after = collections.Counter(abs(event.bytes) for event in large.events)

    def by_size(size: int) -> _Size:
        scaled = 0 if size * a % b else before[abs(size) * a // b]
        growing = min(1, scaled / after[abs(size)]) if before[abs(size)] else 1
        return _Size(size * (1 - growing), size * growing / b)

    return (by_size(event.bytes) for event in large.events)


def _correspond(small: Sequence[Event], large: Sequence[Event]) -> bool:
    """Whether both runs allocate and release the same things in the same order."""
    if len(small) != len(large):
        return False
    live = collections.Counter[tuple[int, int]]()
    for x, y in zip(small, large, strict=True):
        pair = abs(x.bytes), abs(y.bytes)
        live[pair] += 1 if y.bytes > 0 else -1
        if (x.bytes > 0) != (y.bytes > 0) or live[pair] < 0:
            return False
    return True


def _through(a: int, at_a: int, b: int, at_b: int) -> _Size:
    if at_b * a * a == at_a * b * b:
        return _Size(0, 0, at_b / b / b)
    if abs(at_b) <= abs(at_a):
        return _Size(at_b)
    slope = (at_b - at_a) / (b - a)
    return _Size(at_b - slope * b, slope)
