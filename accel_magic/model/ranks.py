"""The ranks of a job that failed."""

from typing import NamedTuple


class RankEnd(NamedTuple):
    """How one rank ended, as far as its launcher and its output show."""

    rank: int | None  # None for a traceback that does not say whose it is
    pid: int | None = None
    exit_status: int | None = None
    signal: str | None = None  # such as "SIGKILL"
    traceback: str = ""
    printed: str = ""  # the other lines that carry its number, or the stack of its crash
    blamed: bool = False  # the launcher gives it as the cause
    stopped: bool = False  # by the launcher
    shown: bool = True  # False where only the launcher's own objects and files tell of it
