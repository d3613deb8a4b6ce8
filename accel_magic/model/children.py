"""The processes that worked for a cell."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Role = Literal["loader", "pool", "rank", "program"]


class Child(NamedTuple):
    """One of the kernel's descendants through one cell. Its memory is sampled, by device id."""

    pid: int
    command: str  # the program and its script, without arguments
    peak_bytes: Mapping[str, int] = {}  # in RAM, what it adds to its parent's
    last_bytes: Mapping[str, int] = {}  # when it was last seen
    role: Role | None = None  # None for a forked or spawned worker that shows no more than that
    rank: int | None = None
    parent_pid: int | None = None
    ended_at: float | None = None  # by `time.monotonic()`; None if it outlived the cell
    exit_status: int | None = None
    signal: str | None = None  # such as "SIGKILL"
    alike: int = 1  # of very many, the largest stands for this many

    @property
    def failed(self) -> bool:
        return bool(self.exit_status or self.signal)
