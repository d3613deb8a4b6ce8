"""Decides which trials to run, and turns their timelines into the batches that fit."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from accel_magic.frameworks.torch_objects import device_id
from accel_magic.model.fit import Fit, Option
from accel_magic.model.units import MIB, format_bytes
from accel_magic.trials.fit import heap, room
from accel_magic.trials.fit.budget import USABLE, Budget, confirm
from accel_magic.trials.fit.changes import candidates
from accel_magic.trials.fit.passes import PassError, Passes, Variation
from accel_magic.trials.fit.prediction import Demands, Prediction, Timeline
from accel_magic.trials.fit.step import Step, UnmeasurableError

Progress = Callable[[str], None]

_SAFE = 0.9  # of what is free: the most that a trial may be expected to take
_LEFTOVERS_THAT_MATTER = 0.02  # of the room
_WITHOUT_STATE = "use `torch.optim.SGD` without momentum, which learns differently"


def trial_sizes(batch_size: int) -> tuple[int, ...]:
    """1 warms up and bounds the next. A prime is last, so that sizes seldom recur by chance."""
    return (1, 2, 7) if batch_size >= 16 else (1, 2, 3) if batch_size >= 3 else (1, 2)


def measure(step: Step, variables: dict[str, Any], host: room.ReadHost, progress: Progress) -> Fit:
    passes = Passes(step, variables)
    device = passes.device
    if device.type not in USABLE:
        raise UnmeasurableError(f"it runs on `{device.type}`, and only RAM and CUDA are measured")
    try:
        with passes.placed() as moved_bytes:
            return _Search(step, passes, host, moved_bytes, progress).run()
    finally:
        if device.type == "cuda":
            sys.modules["torch"].cuda.empty_cache()


class _Search:
    def __init__(
        self, step: Step, passes: Passes, host: room.ReadHost, moved: int, progress: Progress
    ) -> None:
        """`moved` is the size of the weights that we have put on the device."""
        self._step, self._passes, self._progress, self._moved = step, passes, progress, moved
        self._device, self._host = passes.device, host
        self._in_ram = self._device.type == "cpu"
        kept = [*passes.modules, *passes.weights]
        self._left = room.leftovers(step.assigned, step.top_level, kept, device_id(self._device))
        self._free = self._read_free().bytes
        self._sizes = trial_sizes(step.batch_size)
        self._notes: list[str] = []

    def _read_free(self) -> room.Free:
        return room.free_in_ram(self._host) if self._in_ram else room.free_on_card(self._device)

    def _gradient_bytes(self) -> int:
        """Of the gradients that exist now, and that a rerun replaces."""
        gradients = (w.grad for w in self._passes.weights if id(w) in self._passes.trained)
        return sum(g.nbytes for g in gradients if g is not None and not g.is_sparse)

    def run(self) -> Fit:
        step, passes, left = self._step, self._passes, self._left
        timelines = self._as_it_stands()
        prediction, demands = _predict(timelines), self._demands()
        if prediction and timelines[1:] and not prediction.grows:
            raise UnmeasurableError("its memory does not change with the batch that was found")
        changed = []
        for change, how, vary in candidates(step, passes):
            try:
                changed.append((change, how, _predict(self._climb(vary, f"with {change}"))))
            except PassError as error:
                self._notes.append(f"With {change}, {error}.")
        free = self._read_free()  # again, since the kernels that were loaded take some
        reusable = left.bytes + self._gradient_bytes()
        total = free.bytes + self._moved + reusable
        budget = Budget(total * USABLE[self._device.type], self._in_ram, free.holes)
        if prediction and not self._in_ram:
            spare = free.bytes * USABLE["cuda"]
            held = reusable + self._moved
            prediction, budget, note = confirm(
                self._confirming, prediction, timelines[0], demands, budget, spare, held
            )
            self._notes += filter(None, [note])
        options = [budget.option(None, prediction, demands)]
        options += [budget.option(change, found, demands, how) for change, how, found in changed]
        if not options[0].largest_batch:
            options += self._without_state(budget, prediction, demands)
        lasting = budget.for_a_long_run()
        if 0 < (sure := lasting.surely_fits(prediction, demands)) < options[0].largest_batch:
            self._notes.append(
                f"A batch just above {sure:,} may not fit: malloc wastes more on smaller tensors."
                if lasting == budget
                else f"For a long run, take {sure:,}: the room is in scattered pieces, and a larger"
                " batch can fail after some steps."
            )
        retry = demands if step.library == "torch" else demands._replace(gradients_held="always")
        named = left.names if left.bytes > total * _LEFTOVERS_THAT_MATTER else ()
        return Fit(
            device_id(self._device),
            total,
            step.batch_size,
            tuple(options),
            lasting.surely_fits(prediction, retry) or budget.surely_fits(prediction, retry),
            training=passes.trains,
            tried=tuple(sorted(passes.sizes_run)),
            leftovers=named,
            leftover_bytes=left.bytes if named else 0,
            notes=tuple(self._notes),
        )

    def _as_it_stands(self) -> list[Timeline]:
        timelines, left = self._climb(None, "as it stands"), self._left
        # One trial cannot tell what is fixed from what grows.
        if len(timelines) < 2 and left.names and left.bytes > self._free:
            raise UnmeasurableError(
                f"its variables still hold {format_bytes(left.bytes)}, which leaves no room for a"
                f" trial. Run `%accel free {' '.join(left.names)}`, and then this again"
            )
        if len(timelines) == 3:  # the changes need no warming up
            self._sizes = self._sizes[1:]
        return timelines

    def _climb(self, vary: Variation | None, label: str) -> list[Timeline]:
        """Trials at rising sizes, for as long as the last one shows that the next is safe."""
        timelines: list[Timeline] = []
        for size in self._sizes:
            if timelines and self._in_ram:
                last = timelines[-1]
                size = min(size, int(self._free * _SAFE * last.batch_size / (last.peak_bytes or 1)))
                if size <= last.batch_size:
                    break
            self._progress(f"Running your model at a batch of {size}, {label}...")
            limit = room.ram_limited_to(max(self._free, 32 * MIB))
            try:
                with limit if self._in_ram else contextlib.nullcontext():
                    timeline = self._passes.run(size, vary)
            except PassError:
                if size == 1:  # batch norm needs two samples, and `squeeze` drops a batch of one
                    continue
                raise
            if timeline is None:
                break
            timelines.append(timeline)
        return timelines

    def _confirming(self, size: int, ballast: int) -> Timeline | None:
        self._progress(f"Running your model at a batch of {size}, to confirm it...")
        return self._passes.run(size, ballast=ballast)

    def _demands(self) -> Demands:
        step, device = self._step, self._device
        starts_with_gradients = step.clears_gradients_last and self._gradient_bytes()
        optimizers = step.optimizers if self._passes.trains else ()
        for optimizer in optimizers:
            if optimizer.state_bytes is None and not optimizer.state_made(device):
                self._notes.append(f"The state of `{optimizer.class_name}` is counted as Adam's.")
        trained = [weight.nbytes for weight in self._passes.weights if weight.requires_grad]
        limit = heap.threshold()
        small = [size for size in trained if size < limit]
        return Demands(
            "always" if starts_with_gradients else step.gradients_held,
            step.keeps_variables,
            self._moved + sum(optimizer.state_to_come(device) for optimizer in optimizers),
            max((optimizer.scratch_bytes(device) for optimizer in optimizers), default=0),
            sum(small) / (sum(trained) or 1),
            max(small, default=0),
        )

    def _without_state(
        self, budget: Budget, prediction: Prediction | None, demands: Demands
    ) -> list[Option]:
        """Offered only where it is what makes the step fit, since it changes how it learns."""
        made = sum(optimizer.state_made(self._device) for optimizer in self._step.optimizers)
        bare = demands._replace(resident_bytes=self._moved - made, update_bytes=0)
        option = budget.option("an optimizer without state", prediction, bare, _WITHOUT_STATE)
        return [option] if option.largest_batch else []


def _predict(timelines: list[Timeline]) -> Prediction | None:
    if not timelines:
        return None
    return Prediction(timelines[-2] if timelines[1:] else None, timelines[-1])
