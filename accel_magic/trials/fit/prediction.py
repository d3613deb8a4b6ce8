"""Predicts a step's memory at any batch size from its allocations at two small ones.

The peak itself is convex in the batch size, since it moves from one moment of the step to another,
so a line through two peaks is too low. Each allocation is extrapolated by itself instead.
"""

from __future__ import annotations

import bisect
import collections
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from accel_magic.trials.fit.step import GradientsHeld

_LARGEST_BATCH = 2**24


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
        level = peak = 0
        for event in self.events:
            level += event.bytes
            peak = max(peak, level)
        return peak


class Demands(NamedTuple):
    """What a real step needs, beyond what a trial allocates."""

    gradients_held: GradientsHeld = "never"
    keeps_variables: bool = False
    resident_bytes: int = 0  # throughout, such as the optimizer's state that is still to come
    update_bytes: int = 0  # the temporaries of the optimizer's step


class _Size(NamedTuple):
    fixed: float = 0
    per_sample: float = 0
    per_pair: float = 0  # as in a contrastive loss

    def at(self, batch: int) -> float:
        return self.fixed + (self.per_sample + self.per_pair * batch) * batch


class Prediction:
    def __init__(self, small: Timeline | None, large: Timeline) -> None:
        """Without `small`, everything is taken to grow with the batch."""
        self._gradient_bytes = large.gradient_bytes
        self._levels: list[tuple[_Size, Event]] = []  # before each release that follows a rise
        level, rising = _Size(), None
        for event, size in zip(large.events, _sizes(small, large), strict=True):
            if event.bytes < 0 and rising:
                self._levels.append((level, rising))
            level = _Size(level[0] + size[0], level[1] + size[1], level[2] + size[2])
            rising = event if event.bytes > 0 else None
        self._levels += [(level, rising)] if rising else []
        self._left = level
        self.grows = any(size.per_sample or size.per_pair for size, _ in self._levels)

    def trial_bytes(self, batch: int) -> int:
        """The peak of a trial, which holds no gradients."""
        return round(max((size.at(batch) for size, _ in self._levels), default=0))

    def peak_bytes(self, batch: int, demands: Demands) -> int:
        gradients = self._gradient_bytes
        left = self._left.at(batch) * demands.keeps_variables
        peak = left + gradients + demands.update_bytes
        for size, event in self._levels:
            if event.in_forward:
                beside = left + gradients * (demands.gradients_held != "never")
            else:
                beside = gradients if demands.gradients_held == "always" else event.gradient_bytes
            peak = max(peak, size.at(batch) + beside)
        return round(peak) + demands.resident_bytes


def largest_batch(fits: Callable[[int], bool]) -> int:
    """0 if none does."""
    return bisect.bisect(range(1, _LARGEST_BATCH), False, key=lambda batch: not fits(batch))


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
