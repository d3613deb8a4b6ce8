"""What a fix would change in the user's code, for the fixes that can be written out."""

from collections.abc import Mapping
from typing import NamedTuple

from accel_magic.model.workload import Batch, Library, Setting

FEWER_DIGITS = "That keeps about 7 digits, where float64 keeps 16."


class SmallerBatch(NamedTuple):
    batch: Batch
    size: int
    library: Library
    keyword: str
    training: bool
    optimizer: str | None = None  # whose gradients the failed step has left half made


class NoGrad(NamedTuple):
    pass


class Detach(NamedTuple):
    """Values are stored without their autograd graphs."""

    container: str
    scalars: bool


class InPieces(NamedTuple):
    whole: tuple[str, ...]  # the model's arguments that have a row for each sample
    size: int
    keeps_graphs: bool
    names_results: bool = False  # the model gives a record, and not a tensor


class Float32Line(NamedTuple):
    operands: tuple[str, ...]


class EachItem(NamedTuple):
    """Something done to each value as a container gets it."""

    container: str
    suffix: str  # as in `.copy()`
    effect: str


class Convert(NamedTuple):
    name: str
    conversion: str  # as in `.astype("float32")`


class Keyword(NamedTuple):
    """An argument for the call that failed."""

    functions: tuple[str, ...]
    keyword: str
    value: str
    effect: str = ""  # on the results


TO_THE_CPU = Keyword(("load",), "map_location", '"cpu"', "The tensors are loaded into RAM.")


class SparseEncoder(NamedTuple):
    pass


class KeepSparse(NamedTuple):
    pass


class Move(NamedTuple):
    device: str
    strays: Mapping[str, bool]  # each one's expression, and whether it is a model
    depth: int  # frames above the failing one


class FewerWorkers(NamedTuple):
    setting: Setting
    number: int


class UsersChoice(NamedTuple):
    """No change can be made for them."""

    reason: str


Change = (
    SmallerBatch
    | NoGrad
    | Detach
    | InPieces
    | Float32Line
    | EachItem
    | Convert
    | Keyword
    | SparseEncoder
    | KeepSparse
    | Move
    | FewerWorkers
    | UsersChoice
)


class Retry(NamedTuple):
    """A cell that does the failed one's work with a fix made."""

    summary: str
    code: str
    before: str  # the same statements as the user wrote them
