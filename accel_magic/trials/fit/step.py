"""A step of the user's program, in a form that can run again after its frames are gone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal

from accel_magic.model.workload import Library
from accel_magic.trials.fit.batches import Resizer
from accel_magic.trials.fit.optimizers import OptimizerMemory
from accel_magic.trials.fit.references import GoneError, Reference

# How long the last step's gradients last into this one.
GradientsHeld = Literal["never", "forward", "always"]

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    r"|RESOURCE_EXHAUSTED|could not (?:create|execute) a primitive$",
    re.I,
)


class UnmeasurableError(Exception):
    """Its message finishes the sentence "This step cannot be measured: "."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)[:2000]))


@dataclass
class Step:
    """`code` computes the loss from these variables, and passes it to `slicing.BACKWARD`."""

    library: Library
    code: CodeType
    batch_size: int
    batch: Mapping[str, Resizer]
    local: Mapping[str, Reference]
    top_level: Mapping[str, Any] = field(default_factory=dict)  # the user's namespace itself
    optimizers: tuple[OptimizerMemory, ...] = ()
    gradients_held: GradientsHeld = "never"
    trains: bool = True
    clears_gradients_last: bool = False  # so a rerun starts with those of the failed step
    keeps_variables: bool = False  # its results live on into the next step
    assigned: tuple[str, ...] = ()  # the top-level names that it gives a value
    model_name: str | None = None
    device: Any = None  # where the library would move the model
    axis_is_guessed: bool = False

    def variables(self) -> dict[str, Any]:
        """A copy of the step's namespace, without its batch."""
        found = dict(self.top_level)
        for name, reference in self.local.items():
            try:
                found[name] = reference()
            except GoneError:
                raise UnmeasurableError(
                    f"`{name}` was released with the error's frames. Run the cell again, and"
                    " then `%accel fit` before `%accel free`"
                ) from None
        return found
