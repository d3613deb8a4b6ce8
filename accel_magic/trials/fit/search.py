"""Decides which trials to run, and turns their timelines into the batches that fit."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from accel_magic.frameworks.torch_objects import device_id
from accel_magic.model.fit import Change, Fit, Option
from accel_magic.model.readings import DeviceStatus
from accel_magic.model.units import MIB, format_bytes
from accel_magic.trials.fit import room
from accel_magic.trials.fit.changes import candidates
from accel_magic.trials.fit.passes import PassError, Passes, Variation
from accel_magic.trials.fit.prediction import Demands, Prediction, Timeline, largest_batch
from accel_magic.trials.fit.step import Step, UnmeasurableError

# The share of the room that a step may plan for. The rest is for the allocator's fragments.
_USABLE = {"cpu": 0.88, "cuda": 0.92}
_SAFE = 0.9  # of what is free: the most that a trial may be expected to take
_MOST_CONFIRMATIONS = 4
_LEFTOVERS_THAT_MATTER = 0.02  # of the room


def trial_sizes(batch_size: int) -> tuple[int, ...]:
    """1 warms up and bounds the next. A prime is last, so that sizes seldom recur by chance."""
    return (1, 2, 7) if batch_size >= 16 else (1, 2, 3) if batch_size >= 3 else (1, 2)


def measure(
    step: Step, variables: dict[str, Any], host: DeviceStatus, progress: Callable[[str], None]
) -> Fit:
    passes = Passes(step, variables)
    device = passes.device
    if device.type not in _USABLE:
        raise UnmeasurableError(f"it runs on `{device.type}`, and only RAM and CUDA are measured")
    free = room.free_in_ram(host) if device.type == "cpu" else room.free_on_card(device)
    try:
        with passes.placed() as moved_bytes:
            return _Search(step, passes, free, moved_bytes, progress).run()
    finally:
        if device.type == "cuda":
            sys.modules["torch"].cuda.empty_cache()


class _Search:
    def __init__(
        self, step: Step, passes: Passes, free: int, moved: int, progress: Callable[[str], None]
    ) -> None:
        self._step, self._passes, self._progress = step, passes, progress
        device = self._device = passes.device
        self._leftovers = room.leftovers(
            step.assigned, step.top_level, [*passes.modules, *passes.weights], device_id(device)
        )
        self._gradient_bytes = sum(
            w.grad.nbytes
            for w in passes.weights
            if w.grad is not None and w.device == device and not w.grad.is_sparse
        ) * bool(step.trains)
        self._free, self._moved = free - moved, moved
        self._room = free + self._leftovers.bytes + self._gradient_bytes
        self._usable = self._room * _USABLE[device.type]
        self._sizes = trial_sizes(step.batch_size)
        self._notes: list[str] = []

    def run(self) -> Fit:
        step, passes = self._step, self._passes
        timelines = self._climb(None, "as it stands")
        if not timelines and self._leftovers.names:
            names = " ".join(self._leftovers.names)
            raise UnmeasurableError(
                f"its variables still hold {format_bytes(self._leftovers.bytes)}, which leaves no"
                f" room for a trial. Run `%accel free {names}`, and then this again"
            )
        demands, prediction = self._demands(), _predict(timelines)
        if prediction and len(timelines) > 1 and not prediction.grows:
            raise UnmeasurableError("its memory does not change with the batch that was found")
        if prediction and self._device.type == "cuda":
            prediction = self._confirm(prediction, timelines[0], demands)
        options = [self._option(None, prediction, demands)]
        if len(timelines) == 3:
            self._sizes = self._sizes[1:]
        for change, how, vary in candidates(step, passes):
            try:
                options.append(
                    self._option(change, _predict(self._climb(vary, change)), demands, how)
                )
            except PassError as error:
                self._notes.append(f"With {change}, {error}.")
        if prediction and not options[0].largest_batch:
            options += self._without_state(prediction, demands)
        retry = demands if step.library == "torch" else demands._replace(gradients_held="always")
        matter = self._leftovers.bytes > self._room * _LEFTOVERS_THAT_MATTER
        return Fit(
            device_id(self._device),
            self._room,
            step.batch_size,
            tuple(options),
            self._option(None, prediction, retry).largest_batch,
            training=passes.trains,
            tried=tuple(sorted(passes.sizes_run)),
            leftovers=self._leftovers.names if matter else (),
            leftover_bytes=self._leftovers.bytes if matter else 0,
            notes=tuple(self._notes),
        )

    def _trial(self, size: int, vary: Variation | None, label: str) -> Timeline | None:
        self._progress(f"Running your model at a batch of {size}, {label}...")
        in_ram = self._device.type == "cpu"
        with room.ram_limited_to(max(self._free, 32 * MIB)) if in_ram else contextlib.nullcontext():
            return self._passes.run(size, vary)

    def _climb(self, vary: Variation | None, change: str) -> list[Timeline]:
        """Trials at rising sizes, for as long as the last one shows that the next is safe."""
        timelines: list[Timeline] = []
        for size in self._sizes:
            if timelines and self._device.type == "cpu":
                last, safe = timelines[-1], self._free * _SAFE
                prediction = Prediction(timelines[-2] if timelines[1:] else None, last)
                # No step grows faster than its batch, bar a loss over pairs of samples.
                bound = max(last.peak_bytes * size / last.batch_size, prediction.trial_bytes(size))
                if bound > safe:
                    size = min(size - 1, int(safe * last.batch_size / last.peak_bytes))
                if size <= last.batch_size:
                    break
            try:
                timeline = self._trial(size, vary, f"with {change}" if vary else change)
            except PassError:
                if size == 1:  # batch norm needs two samples, and `squeeze` drops the batch of one
                    continue
                raise
            if timeline is None:
                break
            timelines.append(timeline)
        return timelines

    def _demands(self) -> Demands:
        step, device = self._step, self._device
        held = step.gradients_held
        if step.clears_gradients_last and self._gradient_bytes:
            held = "always"
        optimizers = step.optimizers if self._passes.trains else ()
        for optimizer in optimizers:
            if optimizer.state_bytes is None and not optimizer.state_made(device):
                self._notes.append(f"The state of `{optimizer.class_name}` is counted as Adam's.")
        return Demands(
            held,
            step.keeps_variables,
            self._moved + sum(optimizer.state_to_come(device) for optimizer in optimizers),
            max((optimizer.scratch_bytes(device) for optimizer in optimizers), default=0),
        )

    def _option(
        self, change: Change | None, prediction: Prediction | None, demands: Demands, how: str = ""
    ) -> Option:
        if prediction is None:
            return Option(change, 0, None, how)
        largest = largest_batch(lambda n: prediction.peak_bytes(n, demands) <= self._usable)
        return Option(change, largest, prediction.peak_bytes(max(1, largest), demands), how)

    def _without_state(self, prediction: Prediction, demands: Demands) -> list[Option]:
        """Offered only where it is what makes the step fit, since it changes how it learns."""
        made = sum(optimizer.state_made(self._device) for optimizer in self._step.optimizers)
        bare = demands._replace(resident_bytes=self._moved - made, update_bytes=0)
        how = "use `torch.optim.SGD` without momentum, which learns differently"
        option = self._option("an optimizer without state", prediction, bare, how)
        return [option] if option.largest_batch else []

    def _confirm(self, prediction: Prediction, small: Timeline, demands: Demands) -> Prediction:
        """One real pass at the answer. Each that fails lowers every option's share of the room."""
        for _ in range(_MOST_CONFIRMATIONS):
            size = self._option(None, prediction, demands).largest_batch
            peak, own = prediction.peak_bytes(size, demands), prediction.trial_bytes(size)
            if size <= small.batch_size:
                return prediction
            if own > self._free * _USABLE["cuda"]:
                break  # the failed step's variables are in the way
            self._progress(f"Running your model at a batch of {size}, to confirm it...")
            held = self._room - self._free  # is in use now, and a rerun's to use
            if timeline := self._passes.run(size, ballast=max(0, peak - own - held)):
                self._notes.append(f"A real pass at a batch of {size} ran.")
                refined = Prediction(small, timeline)
                self._usable = refined.peak_bytes(size, demands)
                return refined
            self._usable = 0.85 * peak
        self._notes.append("No real pass has confirmed this, so leave a margin.")
        return prediction


def _predict(timelines: list[Timeline]) -> Prediction | None:
    if not timelines:
        return None
    return Prediction(timelines[-2] if timelines[1:] else None, timelines[-1])
