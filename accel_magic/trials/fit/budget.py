"""Holds a prediction against the room."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from accel_magic.model.fit import Change, Option
from accel_magic.trials.fit import heap
from accel_magic.trials.fit.prediction import Demands, Prediction, Timeline

USABLE = {"cpu": 0.95, "cuda": 0.92}  # the share of the room that a step may plan for

_LARGEST_BATCH = 2**24
_MOST_CONFIRMATIONS = 4
_AFTER_A_FAILURE = 0.85  # of the peak that did not fit
_AMONG_HOLES = 0.9  # of the room, for a long run


class Budget(NamedTuple):
    usable_bytes: float
    in_ram: bool = False
    holes: tuple[int, ...] = ()  # the sizes of those in malloc's heap

    def option(
        self, change: Change | None, prediction: Prediction | None, demands: Demands, how: str = ""
    ) -> Option:
        if prediction is None:
            return Option(change, 0, None, how)
        sizes = reversed(self._candidates(prediction, demands))
        largest = next(n for n in sizes if self._fits(prediction, demands, n))
        return Option(change, largest, self._need(prediction, demands, max(1, largest)), how)

    def surely_fits(self, prediction: Prediction | None, demands: Demands) -> int:
        """The largest batch below which all fit: a smaller one's tensors may move to the heap."""
        largest = 0
        for size in self._candidates(prediction, demands) if prediction else ():
            if prediction and not self._fits(prediction, demands, size):
                break
            largest = size
        return largest

    def for_a_long_run(self) -> Budget:
        """Where the room is mostly holes, how well the tensors pack differs from step to step."""
        share = _AMONG_HOLES if sum(self.holes) > self.usable_bytes / 2 else 1
        return self._replace(usable_bytes=self.usable_bytes * share)

    def _need(self, prediction: Prediction, demands: Demands, size: int) -> int:
        if self.in_ram:
            return heap.need(prediction, demands, size, self.holes)
        return prediction.peak_bytes(size, demands)

    def _fits(self, prediction: Prediction, demands: Demands, size: int) -> bool:
        return size == 0 or self._need(prediction, demands, size) <= self.usable_bytes

    def _candidates(self, prediction: Prediction, demands: Demands) -> list[int]:
        """Sizes from 0 to the last whose tensors alone fit, close together near the top."""
        every = range(1, _LARGEST_BATCH)
        top = bisect.bisect(
            every, self.usable_bytes, key=lambda n: prediction.peak_bytes(n, demands)
        )
        sizes = [top]
        while size := sizes[-1]:
            sizes.append(min(size - 1, math.ceil(size * (0.98 if size > top / 3 else 0.7))))
        return sizes[::-1]


def confirm(
    run: Callable[[int, int], Timeline | None],
    prediction: Prediction,
    small: Timeline,
    demands: Demands,
    budget: Budget,
    free_bytes: float,
    held_bytes: int,
) -> tuple[Prediction, Budget, str | None]:
    """Runs a real pass at the answer, beside as much ballast as the rest of a step would take.

    `held_bytes` is the part of the room that is in use now. A pass that fails lowers the budget.
    """
    for _ in range(_MOST_CONFIRMATIONS):
        size = budget.option(None, prediction, demands).largest_batch
        peak, own = prediction.peak_bytes(size, demands), prediction.trial_bytes(size)
        if size <= small.batch_size:
            return prediction, budget, None
        if own > free_bytes:
            break  # the failed step's variables are in the way
        if timeline := run(size, max(0, peak - own - held_bytes)):
            refined = Prediction(small, timeline)
            budget = budget._replace(usable_bytes=refined.peak_bytes(size, demands))
            return refined, budget, f"A real pass at a batch of {size:,} confirmed it."
        budget = budget._replace(usable_bytes=_AFTER_A_FAILURE * peak)
    return prediction, budget, "No real pass has confirmed this, so leave a margin."
