"""What every rule consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Literal, NamedTuple

from accel_magic.diagnose.findings import Advice, Finding
from accel_magic.diagnose.parsers import DeviceRefusal, HostRefusal
from accel_magic.model.diagnosis import Evidence

Vendor = Literal["nvidia", "amd", "apple", "google", "intel", "other"]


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
    fixes: tuple[Advice, ...] = ()  # by default the page's
    breaks_context: bool = False  # the CUDA context is lost, and only a restart helps
    # Facts that need arithmetic, from the named groups that matched. They replace groups' own.
    derive: Callable[[Mapping[str, str]], Mapping[str, object]] | None = None
    # For a message with too many forms for patterns. It gets the stretch around the anchor.
    parse: Callable[[str], DeviceRefusal | HostRefusal | None] | None = None
    # Whose device it is about, where that is not NVIDIA's or any. It may depend on the groups.
    vendor: Vendor | Callable[[Mapping[str, str]], Vendor | None] | None = None
    certain: bool = True  # False where the message has other causes too
    elsewhere: bool = (
        False  # it is about a cluster's job, of which the kernel's figures say nothing
    )
    # For a warning of what might happen, which is no news after a run that ended well.
    foresees: Literal["hang", "error", "delay"] | None = None


class Match(NamedTuple):
    """A message that was found, and all that its text alone says."""

    finding: Finding  # the catalogue's: its code, its facts and its general advice
    vendor: Vendor | None = None
    certain: bool = True
    refusal: DeviceRefusal | HostRefusal | None = None  # what the sign's `parse` gave

    @property
    def may_be_nvidia(self) -> bool:
        return self.vendor in (None, "nvidia")


class Rule(NamedTuple):
    page: Finding  # the trouble in general, for `%accel explain CODE` and docs/errors.md
    signs: tuple[Sign, ...] = ()  # none, for a trouble that only samples show
    near_misses: tuple[str, ...] = ()  # similar text that must give no diagnosis at all
    # Decides the cause and the fixes. The evidence may hold no more than the text.
    resolve: Callable[[Match, Evidence], Finding] = lambda match, evidence: match.finding
    # Whether a message is about this trouble at all, where its words leave that open.
    applies: Callable[[Match, Evidence], bool] = lambda match, evidence: True

    @property
    def code(self) -> str:
        return self.page.code
