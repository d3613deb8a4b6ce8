"""What a framework's file provides. None of it may import the framework, or start its runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from accel_magic.frameworks.kinds import Kind
from accel_magic.model.diagnosis import Placement
from accel_magic.model.readings import Allocator
from accel_magic.model.speed import Compiled, Feeder
from accel_magic.model.stall import WaitKind

ReadVariables = Callable[[FrameType], Mapping[str, object]]


class Counters:
    """One reader of a framework's allocators. Only `discover` is not for our own threads."""

    on_demand = False  # a reading could start the runtime, so it waits for a sign of use
    in_use = False  # set once an array or an error of the framework's has been seen

    def __init__(self, pools: Callable[[], list[Allocator]] = list) -> None:
        self._pools = pools

    def read(self) -> list[Allocator]:
        return self._pools()

    def discover(self, namespace: Mapping[str, object]) -> None:
        """Looks among the user's variables for proof that the runtime has started."""

    def unseen(self) -> list[str]:
        """A sentence for each allocator that is in use, and that this release does not show."""
        return []


class CompileLog:
    """A framework's compilations in the running cell. Our own threads may read it, and `sample`."""

    def __init__(self, read_variables: ReadVariables) -> None:
        self._read_variables = read_variables

    def attach(self) -> None:
        """Starts to listen, if it has not yet."""

    def detach(self) -> None:
        """Undoes `attach`."""

    def reset(self) -> None:
        """A cell begins."""

    def sample(self) -> None:
        """Called a few times a second."""

    def compiled(self, source: str) -> Iterable[Compiled]:
        return ()

    def fallbacks(self) -> dict[str, int]:
        """How often each operation that could not be compiled has run on the CPU."""
        return {}


class FrameSigns(NamedTuple):
    """What a library's frames on a stack mean, by their modules' and functions' names."""

    compiles: Callable[[Sequence[str], Sequence[str]], bool] = lambda modules, functions: False
    builds_pipeline: Callable[[Sequence[str], Sequence[str]], bool] = lambda *_: False
    feeder: Callable[[str, CodeType], Feeder | None] = lambda module, code: None
    in_model: Callable[[str, str], bool] = lambda module, function: False
    not_computing: tuple[str, ...] = ()  # modules that load and save
    feeds_in_background: bool = False  # it runs Python input on threads of its own
    # Both by how "module:function" begins: what a call waits for, and where it waits in C.
    waits_for: Mapping[str, WaitKind] = {}
    blocks_in: tuple[str, ...] = ()
    # A loop that waits by sleeping and looking: for what, and the calls with which it moves on.
    polls_in: Mapping[str, tuple[WaitKind, tuple[str, ...]]] = {}


class Framework(NamedTuple):
    """Everything after `accelerator` is an ability, which a framework may lack."""

    name: str
    title: str
    # What it was built for, such as "CUDA 12.8", from its module and the installed versions.
    accelerator: Callable[[Any, Mapping[str, str]], str | None]
    started_on: Callable[[], tuple[str, ...] | None] = lambda: None
    module: str | None = None  # whose import brings it in, where that is not its name
    packages: tuple[str, ...] = ()  # others that define its objects and errors
    variables: tuple[str, ...] = ()  # of the environment, which choose its device or its pool

    counters: Callable[[], Counters] = Counters
    empty_cache: Callable[[Allocator], None] | None = None
    compile_log: Callable[[ReadVariables], CompileLog] | None = None

    kinds: Mapping[str, Kind] = {}  # by "<top-level package>.<class>"
    # Corrects what `kinds` says of a class, for those that a name does not tell.
    refine_kind: Callable[[type, Kind | None], Kind | None] | None = None
    placement: Callable[[str, object, int], Placement | None] | None = None
    gradients_off: Callable[[], bool] | None = None  # for the whole kernel
    signs_its_errors: bool = False  # a built-in error that has its title is its own

    computes_in: tuple[str, ...] = ()  # packages whose frames are its work, for the verdicts
    frames: FrameSigns = FrameSigns()
    can_fit: bool = False  # `%accel fit` measures its steps
