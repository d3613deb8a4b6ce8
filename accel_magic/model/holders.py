"""What holds memory inside the kernel. Names and figures only: no record keeps an object alive."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from accel_magic.model.units import format_bytes

if TYPE_CHECKING:
    from accel_magic.model.copies import InChildren

HolderKind = Literal["variable", "traceback", "output", "process", "unaccounted"]
Form = Literal["array", "table", "model", "optimizer", "container", "figures", "object"]
TRACEBACK = "traceback"
EXACT_IN_FLOAT32 = 2**24  # above that it skips whole numbers
NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: str | None
    item_bytes: int | None

    def narrowing(self, name: str, size: int) -> str | None:
        """What half the width would save, for a dtype that is seldom needed."""
        narrower = NARROWER.get(self.dtype or "")
        if narrower is None:
            return None
        proviso = ", if its values fit" if "int" in narrower else ""
        return (
            f"`{name}` is {self.dtype}, {format_bytes(size)};"
            f" as {narrower} it would take {format_bytes(size // 2)}{proviso}"
        )


class Holder(NamedTuple):
    """What one name holds on one device. `aliases` must go too, before the memory is freed."""

    name: str
    device: str
    bytes: int
    what: str
    kind: HolderKind = "variable"
    form: Form = "object"
    aliases: tuple[str, ...] = ()
    layout: Layout | None = None
    length: int | None = None  # of a container
    graphs: bool = False  # it keeps autograd graphs alive
    scalars: bool = False  # a container of single values, such as losses
    function: str | None = None  # whose local variable it is
    cell: int | None = None
    estimated: bool = False
    parts: tuple[Any, ...] = ()  # a traceback's variables, each a Holder
    library: str | None = None  # of the array, or of a container's arrays
    item_layout: Layout | None = None  # of a container's first array, where they share a dtype
    weights: bool = False  # most of it is models' weights and optimizers' state
    at_least: bool = False  # the count ran out of time, and it may hold far more
    from_cell: bool = False  # it cannot be sized, and `bytes` is what its cell kept
    script: str | None = None  # `%run` keeps it too: `%accel free` releases that, and `del` not

    @property
    def label(self) -> str:
        if self.kind == "traceback" and not self.function:
            return "the traceback"
        return f"`{self.name}`" + (f" in {self.function}()" if self.function else "")

    @property
    def summary(self) -> str:
        noun, comma, rest = self.what.partition(", ")
        layout = f" {self.layout.shape} {self.layout.dtype or ''}".rstrip() if self.layout else ""
        return noun + layout + comma + rest + (f", from In [{self.cell}]" if self.cell else "")


def itemized(holders: Iterable[Holder]) -> list[Holder]:
    """With a traceback's variables in place of the traceback."""
    return [part for holder in holders for part in holder.parts or [holder]]


class Holders(NamedTuple):
    holders: Sequence[Holder] = ()  # largest first
    estimated: bool = False
    unsized: Sequence[Holder] = ()  # variables that may hold much more in C, however small
    incomplete: bool = False  # time ran out, so some holders are too small or missing
    caveats: Sequence[str] = ()  # sentences on what a framework does not show
    graphs_hidden: bool = False  # what autograd graphs keep is in no holder's size

    def on(self, device: str) -> list[Holder]:
        return [holder for holder in self.holders if holder.device == device]


class Growth(NamedTuple):
    """A steady climb of one device's memory."""

    device: str
    level_bytes: int
    limit_bytes: int
    bytes_per_s: float
    seconds: float  # over which it was seen
    holder: Holder | None = None
    holder_certain: bool = False
    in_children: "InChildren | None" = None  # where the climb is theirs


class Returned(NamedTuple):
    """One device before and after `%accel free`."""

    device: str
    whose: str
    before_bytes: int
    after_bytes: int
