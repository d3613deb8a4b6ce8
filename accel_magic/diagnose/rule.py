"""What every rule consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import NamedTuple

from accel_magic.model.diagnosis import Diagnosis, Evidence, Failure, Share

MOST_FIXES = 3


class Rank(IntEnum):
    """Which message in a log is the diagnosis: the highest, and among equals the earliest."""

    SYMPTOM = 0  # follows from something else, and is reported only when nothing else is found
    WARNING = 1  # the program went on; gives a diagnosis of severity "warning"
    WEAK = 2  # a real error, but a more specific one in the same text is likelier its cause
    ERROR = 3
    ROOT = 4  # a broken set-up, which makes other errors follow


class Sign(NamedTuple):
    """One message of one library.

    It is sought in text whose lines are joined by single spaces, so that wrapping does not
    matter. Patterns see only a bounded stretch around `anchor`, so none can blow up.

    Named groups fill the `{name}` fields of `title`, `finding` and `fixes`. A group whose name ends
    in `_bytes` is read as a size and shown as one. Groups become facts, unless their name starts
    with `_`. A finding or fix whose field did not match is dropped, and a title falls back to the
    page's.
    """

    anchor: str  # literal text, case-sensitive
    example: str  # the message with figures of our own; it must give this rule's code first
    source: str  # where the message was seen
    then: str = ""  # must match right after the anchor, within 1,500 characters
    before: str = ""  # must match right before it, within 300
    near: str = ""  # must be found within 1,500 characters on either side
    unless: str = ""  # must not be found from 200 characters before it to 400 after
    line: str = ""  # must match the whole of the anchor's line, for words such as "Killed"
    rank: Rank = Rank.ERROR
    cause: str | None = None
    title: str = ""  # by default the page's
    finding: str = ""
    fixes: tuple[str, ...] = ()  # by default the page's
    breaks_context: bool = False  # the CUDA context is lost, and only a restart helps
    # Facts that need arithmetic, from the named groups that matched. They replace groups' own.
    derive: Callable[[Mapping[str, str]], Mapping[str, object]] | None = None
    # Makes the whole diagnosis instead, from evidence whose text is the stretch around the anchor.
    build: Callable[[Evidence], Diagnosis | None] | None = None


class Rule(NamedTuple):
    page: Diagnosis  # the trouble in general, for `%accel explain CODE` and docs/errors.md
    signs: tuple[Sign, ...] = ()  # none, for a trouble that only samples show
    near_misses: tuple[str, ...] = ()  # similar text that must give no diagnosis at all
    refine: Callable[[Diagnosis], Diagnosis] | None = None  # such as a cause from the facts

    @property
    def code(self) -> str:
        return self.page.code


def known(**facts: object) -> dict[str, object]:
    return {name: value for name, value in facts.items() if value is not None}


def wrapping_notes(failure: Failure) -> list[str]:
    if failure.wrapped_in is None:
        return []
    return [f"memory ran out first, and the `{failure.wrapped_in}` above followed from that"]


def release_fix(keeper: Share) -> str:
    if keeper.failed:
        return f"run `%accel free`: {keeper.label} failed, and `del` may not reach what it left"
    return f"`del` what you no longer need from {keeper.label}"
