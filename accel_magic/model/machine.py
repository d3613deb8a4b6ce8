"""The whole machine's memory, and what its system does when that runs short."""

from typing import Literal, NamedTuple

System = Literal["linux", "wsl", "windows", "macos"]
_COMMIT_NEARLY_FULL = 0.95  # Windows enlarges the page file at 90%, if it may


class Machine(NamedTuple):
    system: System | None
    ram_bytes: int
    set_by_wsl: bool = False  # `ram_bytes` is the share of Windows' RAM that WSL 2 may use
    commit_bytes: int | None = None  # what Windows has promised to all programs
    commit_limit_bytes: int | None = None  # RAM and the page file together
    swapped_bytes: int | None = None  # by a Mac that is short of memory, during this cell
    throttled_at_bytes: int | None = None  # a cgroup's `memory.high`, where that comes first

    @property
    def swaps_freely(self) -> bool:
        """Whether full RAM slows a process down, where Linux would soon kill it."""
        return self.system in ("windows", "macos")

    @property
    def commit_is_full(self) -> bool:
        used, limit = self.commit_bytes, self.commit_limit_bytes
        return bool(used and limit and used >= _COMMIT_NEARLY_FULL * limit)

    @property
    def is_strained(self) -> bool:
        """Whether memory is short, however much RAM looks free."""
        return self.commit_is_full or bool(self.swapped_bytes)
