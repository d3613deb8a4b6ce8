"""The processes that worked for a cell."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Role = Literal["loader", "pool", "rank", "program"]
_NOUNS = {
    "loader": "loader worker",
    "pool": "pool worker",
    "rank": "rank",
    "program": "program",
    None: "worker",
}
_MOST_RANKS_NAMED = 4


class Child(NamedTuple):
    """One of the kernel's descendants through one cell. Its memory is sampled, by device id."""

    pid: int
    command: str  # the program and its script, without arguments
    peak_bytes: Mapping[str, int] = {}  # in RAM, what it adds to its parent's
    last_bytes: Mapping[str, int] = {}  # when last seen, or before it began to end
    role: Role | None = None  # None for a forked or spawned worker that shows no more than that
    rank: int | None = None
    parent_pid: int | None = None
    ended_at: float | None = None  # by `time.monotonic()`; None if it outlived the cell
    exit_status: int | None = None
    signal: str | None = None  # such as "SIGKILL"
    alike: int = 1  # of very many, the largest stands for this many
    shell: bool = False  # it runs a command line or a cell, and no script of its own

    @property
    def failed(self) -> bool:
        return bool(self.exit_status or self.signal)


class BrokenPool(NamedTuple):
    """An executor or a loader that has lost workers, and does not start new ones."""

    name: str | None  # of its variable
    kind: str  # its class


def count(group: Sequence[Child]) -> int:
    return sum(child.alike for child in group)


def grouped(children: Sequence[Child], most: int) -> list[list[Child]]:
    """Those that are alike together: failures in their order, then the largest, then the rest."""
    groups: dict[object, list[Child]] = {}
    for child in children:
        ending = child.ended_at is None, child.exit_status, child.signal
        groups.setdefault((child.role, child.command, ending), []).append(child)

    def order(group: list[Child]) -> tuple[float, int]:
        failed_at = min((c.ended_at or 0 for c in group if c.failed), default=math.inf)
        return failed_at, -sum(size for child in group for size in child.peak_bytes.values())

    ordered = sorted(groups.values(), key=order)
    if len(ordered) > most:
        ordered[most - 1 :] = [[child for group in ordered[most - 1 :] for child in group]]
    return ordered


def title(group: Sequence[Child]) -> str:
    """Such as "rank 1" or "4 loader workers"."""
    first, number = group[0], count(group)
    if any((child.role, child.command) != (first.role, first.command) for child in group):
        return f"{number:,} other processes"
    ranks = sorted(child.rank for child in group if child.rank is not None)
    if len(set(ranks)) == number <= _MOST_RANKS_NAMED:
        return f"rank{'s' * (number > 1)} {', '.join(map(str, ranks))}"
    noun = _NOUNS[first.role]
    return f"{number:,} {noun}s" if number > 1 else f"{noun} (pid {first.pid})"
