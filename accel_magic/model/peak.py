"""Where one cell's peak went."""

from enum import Enum
from typing import NamedTuple


class Use(Enum):
    """What memory is for. The values are public: they are the keys of `peak_by["kinds"]`."""

    WEIGHTS = "weights"
    GRADIENTS = "gradients"
    OPTIMIZER_STATE = "optimizer state"
    ACTIVATIONS = "activations"
    SCRATCH = "scratch"
    DATA = "data"
    TEMPORARIES = "temporaries"
    MAPPED_FILES = "mapped files"
    OTHER = "other"


class Ending(Enum):
    """Why tracing ended."""

    CELL_ENDED = "cell ended"
    STEADY = "steady"  # a loop's steps had stopped growing
    TOO_LONG = "too long"
    CUT_SHORT = "cut short"  # by another tracer, an interrupt or a fault


class LineShare(NamedTuple):
    place: str  # a cell's label or a file's path
    execution_count: int | None  # None for a file
    line: int
    source: str
    bytes: int
    temporary_bytes: int = 0  # the part that was gone again when the line ended


class LayerShare(NamedTuple):
    name: str
    class_name: str
    bytes: int
    is_rest: bool = False  # of a model, outside its layers


class PeakBreakdown(NamedTuple):
    """A device's peak, divided in three ways, each with its largest share first."""

    device: str
    peak_bytes: int
    exact: bool  # a sampled peak can be low
    before_bytes: int  # held before the cell, and in none of the kinds
    kinds: dict[Use, int]
    lines: tuple[LineShare, ...]
    layers: tuple[LayerShare, ...] = ()
    inherited_bytes: int = 0  # tensors from before the cell that it used: in kinds, on no line
    ending: Ending = Ending.CELL_ENDED
    steps: int = 0
    compiled: bool = False  # some of it ran under `torch.compile`, unseen
    tensors_unseen: bool = False  # PyTorch is too old for them to be followed

    @property
    def parts_bytes(self) -> int:
        return sum(self.kinds.values())
