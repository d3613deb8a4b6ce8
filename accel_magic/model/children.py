"""The processes that worked for a cell."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Role = Literal["loader", "pool", "rank", "program"]


class Child(NamedTuple):
    """One of the kernel's descendants through one cell. Its memory is by device id."""

    pid: int
    command: str
    peak_bytes: Mapping[str, int] = {}  # in RAM, what it adds to its parent's
    last_bytes: Mapping[str, int] = {}  # when it was last seen
    role: Role | None = None
    rank: int | None = None
    parent_pid: int | None = None
    ended_at: float | None = None  # None if it outlived the cell
    exit_status: int | None = None
    signal: str | None = None  # such as "SIGKILL"
