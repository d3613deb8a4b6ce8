"""What an optimizer needs, worked out without stepping it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from accel_magic.frameworks.kinds import stored
from accel_magic.program.workload import models
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.values import is_a
from accel_magic.trials.fit.references import GoneError, Reference, weakly

_ADAMS_COPIES = 2


class OptimizerMemory(NamedTuple):
    optimizer: Reference
    class_name: str
    state_bytes: int | None  # once it is complete; None for an optimizer that we do not know
    weights: tuple[int, ...]  # the size of each trained tensor, the largest first
    foreach: bool | None
    fused: bool
    copies_gradients: bool  # as weight decay does, where it is added to them

    def state_made(self, device: Any) -> int:
        with contextlib.suppress(GoneError):
            states = stored(self.optimizer()).get("state", {}).values()
            values = (v for state in states if isinstance(state, dict) for v in state.values())
            tensors = (v for v in values if is_a(v, "torch.Tensor"))
            return models.bytes_of(t for t in tensors if t.device == device)
        return 0

    def state_to_come(self, device: Any) -> int:
        made = self.state_made(device)
        if self.state_bytes is None:
            return 0 if made else _ADAMS_COPIES * sum(self.weights)
        return max(0, self.state_bytes - made)

    def scratch_bytes(self, device: Any) -> int:
        """The temporaries of its step. On a card it updates all tensors at once by default."""
        if self.fused:
            return 0
        divides = self.class_name != "SGD"
        if self.foreach or (self.foreach is None and device.type == "cuda"):
            return (divides + self.copies_gradients) * sum(self.weights)
        # A root and a quotient, while the last tensor's quotient is still there.
        largest, two_largest = sum(self.weights[:1]), sum(self.weights[:2])
        return divides * (largest + two_largest) + self.copies_gradients * two_largest


def read_optimizers(
    failed: FailedFrames, candidates: Iterable[object], parameters: Iterable[object]
) -> tuple[OptimizerMemory, ...]:
    """Those that train any of these parameters. Of two for the same ones, the first counts."""
    untrained, found = set(map(id, parameters)), []
    for candidate in candidates:
        trained = [p for p in models.trained_by(candidate) if p.requires_grad]
        if untrained.isdisjoint(map(id, trained)):
            continue
        untrained.difference_update(map(id, trained))
        optimizer = stored(candidate).get("optimizer", candidate)
        read, groups = models.read_optimizer(failed, optimizer), optimizer.param_groups
        decoupled = read.class_name == "AdamW" or groups[0].get("decoupled_weight_decay")
        decays = not decoupled and any(group.get("weight_decay") for group in groups)
        memory = OptimizerMemory(
            weakly(optimizer),
            read.class_name,
            read.state_bytes,
            tuple(sorted((models.bytes_of([p]) for p in trained), reverse=True)),
            groups[0].get("foreach"),
            bool(groups[0].get("fused")),
            bool(decays or groups[0].get("nesterov")),
        )
        found.append(memory)
    return tuple(found)
