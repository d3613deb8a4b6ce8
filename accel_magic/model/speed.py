"""Where a running cell's time goes."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from accel_magic.model.cells import Split
from accel_magic.model.timeline import Line

SPEED_CODES = (
    "recompiling",
    "cpu-fallback",
    "device-unused",
    "input-bound",
    "throttled",
    "stalled",
)
MOSTLY_IDLE_PCT = 50
_MODEL_CALL = re.compile(r"\b(?:backward|\w*(?:fit|train|step|predict|eval|model)\w*)\(")
# "pipeline" is the building of one, at the start of Keras's `predict`.
Doing = Literal["input", "pipeline", "compile", "compute", "other"]


class Feeder(NamedTuple):
    """What supplies the batches."""

    # A "function" is any code in the loop itself. A "pipeline" is transformers', without batches.
    kind: Literal["generator", "dataset", "DataLoader", "tf.data", "function", "pipeline"]
    name: str | None = None  # of the user's function, such as "Scans.__getitem__"
    line: Line | None = None
    workers: int | None = None
    framework: str | None = None  # the one that drives it
    mount: str | None = None  # a slow file system that it reads from
    has: frozenset[str] | None = None  # what `frameworks/pipelines.py` found in it


class StackSample(NamedTuple):
    """What a cell was doing. Samples favour code that releases the GIL, so shares are rough."""

    doing: Doing
    framework: str | None = None
    feeder: Feeder | None = None
    line: Line | None = None  # the deepest of the user's
    in_pipeline: bool = False  # of transformers, which places the model and its inputs itself


class Compiled(NamedTuple):
    """One function's compilations in one cell."""

    framework: str
    function: str | None
    times: int
    seconds: float
    at_least: bool = False  # `times` is a lower bound
    reason: str | None = None
    steps: int | None = None  # how often it ran, where known
    is_primitive: bool = False  # the framework's own, compiled once for each shape
    by: str | None = None  # what the compiler is called, where that is not `framework`
    unseen: str | None = None  # a sentence on why the figures are unknown


class DevicePace(NamedTuple):
    id: str
    name: str
    utilization_pct: float | None
    holds_memory: bool  # this kernel does, as far as can be told
    allocating: bool  # its framework's counters are moving
    throttle: str | None = None
    memory_known: bool = True


class Pace(NamedTuple):
    """Samples and devices are recent. Compilations and the split cover the whole cell."""

    seconds: float
    source: str = ""
    samples: Sequence[StackSample] = ()
    cores_busy: float = 0.0
    devices: Sequence[DevicePace] = ()
    compiled: Sequence[Compiled] = ()
    fallbacks: Mapping[str, int] = {}
    split: Split | None = None
    timed_feeder: Feeder | None = None
    crowding: float = 0.0  # the machine's runnable threads for each core

    @property
    def busiest(self) -> DevicePace | None:
        """Of the devices that this kernel is on."""
        used = (device for device in self.devices if device.holds_memory)
        return max(used, key=lambda device: device.utilization_pct or 0, default=None)

    @property
    def runs_a_model(self) -> bool:
        """A step can be too brief ever to be sampled, so the source counts too."""
        allocating = any(device.allocating for device in self.devices)
        return bool(allocating or self.share("compute") or _MODEL_CALL.search(self.source))

    def share(self, doing: Doing) -> float:
        return sum(g.doing == doing for g in self.samples) / (len(self.samples) or 1)
