"""Warns, once, of a printed training loss that turns NaN and stays so."""

from __future__ import annotations

import math

from accel_magic.diagnose.progress.nan_loss import explain_nan
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.progress import Loss, Run
from accel_magic.model.snapshot import Snapshot

_FEWEST = 3  # printings in a row
_SHORTEST_S = 2.0
_LONGEST_S = 120.0
_RISEN = 3  # times its lowest


class LossWatch:
    wants_count = False

    def __init__(self) -> None:
        self._finite: Loss | None = None  # the latest, as it was first shown
        self._held_s = 0.0  # how long a bar last showed one value
        self._first: Loss | None = None  # of the present row of NaNs
        self._count = 0
        self._lowest = math.inf
        self._epoch: int | None = None  # in which the loss turned NaN, from 0
        self._said = False

    def observe(self, snapshot: Snapshot) -> Diagnosis | None:
        run = snapshot.run or Run()
        for loss in snapshot.losses:
            if loss.text.endswith("nan") or (run.nan_shown_as_zero and float(loss.text) == 0):
                self._first, self._count = self._first or loss, self._count + 1
            elif not loss.text.endswith("inf"):
                self._first, self._count = None, 0
                if self._finite is None or loss.text != self._finite.text:
                    self._held_s = loss.seconds - (self._finite or loss).seconds
                    self._finite = loss
                    self._lowest = min(self._lowest, float(loss.text))
        for bar in snapshot.bars:
            if not self._first or bar.seconds <= self._first.seconds:
                self._epoch = bar.done if bar.counts_epochs else bar.epoch
        if self._epoch is None and not self._first:
            self._epoch = run.epoch
        if self._said or not (self._first and snapshot.losses) or self._count < _FEWEST:
            return None
        latest = snapshot.losses[-1]
        # A bar shows one NaN until its next value is set.
        held_s = max(self._held_s, self._first.seconds - (self._finite or self._first).seconds)
        wait_s = min(_FEWEST * held_s, _LONGEST_S) if latest.redrawn else 0
        if latest.seconds - self._first.seconds < max(_SHORTEST_S, wait_s):
            return None
        self._said = True
        finite = self._finite if self._finite and float(self._finite.text) else None
        rose = finite and float(finite.text) > _RISEN * abs(self._lowest)
        sudden = self._epoch == 0 and not rose
        return explain_nan(run, self._first.seconds, finite.text if finite else None, sudden=sudden)
