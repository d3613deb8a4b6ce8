"""What a program was doing when it failed. Unknown is None."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from accel_magic.model.holders import Layout

Phase = Literal["loading", "forward", "backward", "optimizer", "evaluation", "generation", "table"]
Library = Literal["torch", "transformers", "lightning", "keras"]
Loader = Literal["from_pretrained", "torch.load", "to", "constructor"]
Operation = Literal["merge", "get_dummies", "toarray", "encoder", "pivot", "read_csv"]


class Site(NamedTuple):
    """Where an expression starts."""

    cell: int
    line: int
    column: int


class Setting(NamedTuple):
    """Where in the user's cells a value was set."""

    name: str  # a variable such as "CFG.batch_size", or else an argument's keyword
    value: int
    is_variable: bool = False
    cell: str | None = None
    owner: str | None = None  # the variable that was made with it, such as a loader
    owner_cell: str | None = None  # unless it is the failed one
    site: Site | None = None  # of an argument
    field: str | None = None  # the attribute of `owner` that keeps it, as in "hparams.size"
    omitted_by: str | None = None  # the function that is called at `site` without it


class Feed(NamedTuple):
    """A loader that a cell can name, and that another can be made from."""

    name: str
    options: tuple[str, ...] = ()  # its attributes that are not the defaults


class Batch(NamedTuple):
    size: int  # that the step really got
    setting: Setting | None = None
    accumulation: int = 1
    tokens: int | None = None  # of each sample, where it is text
    whole: tuple[str, ...] = ()  # the arguments that were passed as they are, in no loop
    loader: Feed | None = None
    can_accumulate: bool = True  # where its library has a setting for that
    is_default: bool = False  # the user's code gives no size


class Model(NamedTuple):
    name: str | None
    class_name: str
    dtype: str | None
    bytes: int
    trained_bytes: int
    gradients_missing_bytes: int = 0  # which a backward pass has still to make
    can_checkpoint: bool = False  # it has a switch for that, which is off
    has_adapters: bool = False
    mixes_rows: bool = False  # a sample's result depends on the others in its batch
    dtypes: tuple[str, ...] = ()  # of all its weights, the most bytes first
    names_results: bool = False  # it gives a record of several, as transformers' models do


class Optimizer(NamedTuple):
    name: str | None
    class_name: str
    weights_bytes: int
    state_bytes: int | None  # once it is complete
    has_state: bool = False


class Weights(NamedTuple):
    """What was being loaded."""

    loader: Loader
    bytes: int | None = None
    dtype: str | None = None
    quantized: bool = False
    mapped: bool = False
    can_map: bool = True  # its loader has that option
    dtype_keyword: str = "torch_dtype"  # transformers has renamed it


class Table(NamedTuple):
    """An operation on tables or sparse matrices."""

    operation: Operation
    names: tuple[str | None, ...] = ()  # of its operands
    rows: tuple[int, ...] = ()  # of each operand
    columns: Mapping[str, int] = {}  # the keys or the encoded ones, with their distinct values
    stored_bytes: int | None = None  # a sparse operand's, or a file's
    numeric: tuple[int, int] | None = None  # a file's columns of decimals, and all of them
    decimals: tuple[str, ...] = ()  # the names of the former


class Workload(NamedTuple):
    phase: Phase | None = None
    library: Library = "torch"
    training: bool | None = None
    keeps_graphs: bool | None = None
    mixed_precision: bool | None = None
    progress: float = 1.0  # how much of the forward pass was done
    model: Model | None = None
    batch: Batch | None = None
    optimizer: Optimizer | None = None
    weights: Weights | None = None
    table: Table | None = None
    logits_bytes: int | None = None  # that an evaluation would collect; 0 if only known to
    beams: int | None = None
    sequences: int | None = None  # that are generated for each prompt
    arrays: Mapping[str, Layout] = {}  # those that the failing line names
    inputs: Mapping[str, str | None] = {}  # the dtypes of those that it gives to a model
    precise: frozenset[str] = frozenset()  # arrays whose values float32 would spoil
    mentioned: frozenset[str] = frozenset()  # by any of the failing lines
    filled: frozenset[str] = frozenset()  # containers that a loop around them adds to
    assigned: frozenset[str] = frozenset()  # top-level names that the cell gives a value itself
