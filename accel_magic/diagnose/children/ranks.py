"""Decides which rank failed first, and says so.

A launcher blames the rank whose exit it notices first. That is often one that only lost contact.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from accel_magic.diagnose.children.evidence import as_childs
from accel_magic.diagnose.children.tracebacks import CRASH, error_in
from accel_magic.diagnose.findings import Advice, Finding, FixKind, has, known, without
from accel_magic.model.children import Child
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.ranks import RankEnd
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import format_bytes, shorten

_TOLD_TO_STOP = ("SIGTERM", "SIGINT")
# Also what the store says once the rank that served it has gone.
_FOLLOWS = re.compile(
    r"KeyboardInterrupt|[\w.]*(?:SignalException|SIGTERMException|Dist(?:Network|Store)Error)"
    r"|RuntimeError: .*(?:Connection (?:closed|reset) by peer|Broken pipe)"
)
_LOST_CONTACT = re.compile(r"Connection (?:closed|reset) by peer|Broken pipe|[Ff]ailed to recv")
_PRINT_THE_STACK = (
    "put `import faulthandler; faulthandler.enable(2)` first in the code that each rank runs, which"
    " then prints the line that crashed"
)
CHECK_THE_LINE = "check the arguments of the native calls that this line leads to"
_MOST_LISTED = 4
_NEAR_PIDS = 1000  # further apart, the numbers may have wrapped round


class FirstFailure(NamedTuple):
    end: RankEnd
    followers: tuple[RankEnd, ...]  # that were stopped, or lost contact
    also_failed: tuple[RankEnd, ...]  # with errors of their own

    @property
    def is_hidden(self) -> bool:
        """Whether the launcher has shown another rank's error, and nothing of this one's."""
        return not self.end.shown and any(end.shown and end.blamed for end in self.followers)


def first_failure(ends: Sequence[RankEnd], is_echo: Callable[[str], bool]) -> FirstFailure | None:
    """`is_echo` tells a text whose only trouble is that the other ranks did not answer."""

    def follows(end: RankEnd) -> bool:
        if end.traceback:
            return bool(_FOLLOWS.match(error_in(end.traceback))) or is_echo(end.traceback)
        if end.stopped or end.signal in _TOLD_TO_STOP:
            return True
        return end.signal == "SIGABRT" and is_echo(end.printed)  # as NCCL's watchdog does

    ended = [end for end in ends if end.traceback or end.signal or end.exit_status]
    followers = [end for end in ended if follows(end)]
    causes = [end for end in ended if end not in followers]
    numbered = [end for end in causes if end.rank is not None]
    unnumbered = [end for end in causes if end.rank is None]
    is_sure = all(end.rank is not None for end in followers)
    numbered = _with_unnumbered(numbered, unnumbered, is_sure=is_sure)
    first = min(numbered or [end for end in unnumbered if end.signal], key=_lateness, default=None)
    if first is None:
        return None
    others = tuple(end for end in numbered if end is not first and end.traceback)
    return FirstFailure(first, tuple(end for end in followers if end.rank is not None), others)


def _lateness(end: RankEnd) -> int:
    """Among equals, the first to have raised."""
    if end.traceback:
        return 1
    if end.signal and end.signal != "SIGABRT":
        return 0 if end.blamed else 2
    return 3 if end.blamed else 4


def _with_unnumbered(
    numbered: list[RankEnd], unnumbered: Sequence[RankEnd], *, is_sure: bool
) -> list[RankEnd]:
    """Gives a crash's stack, or a bare traceback, to the only rank that it can belong to."""
    stacks = {end.signal: end.printed for end in unnumbered if end.signal}
    signals = [end.signal for end in numbered]
    numbered = [
        end._replace(printed=f"{end.printed}\n{stacks[end.signal]}")
        if end.signal in stacks and signals.count(end.signal) == 1
        else end
        for end in numbered
    ]
    bare = [end for end in unnumbered if end.traceback]
    silent = [end for end in numbered if end.exit_status and not end.traceback]
    if not (bare and silent) or any(end.traceback for end in numbered):
        return numbered
    alike = len({error_in(end.traceback).partition(":")[0] for end in bare}) == 1
    owner = min(silent, key=_lateness)
    is_its_own = is_sure and alike and len(silent) <= len(bare)
    found = owner._replace(traceback=bare[-1].traceback) if is_its_own else bare[-1]
    return [found, *(end for end in numbered if end is not owner)]


def evidence_of(first: FirstFailure, evidence: Evidence) -> Evidence:
    """That rank's own text in place of the whole job's."""
    end = first.end
    text = end.traceback or end.printed
    if end.signal and not end.traceback:
        text += f"\nprocess {end.rank or 0} terminated with signal {end.signal}"
    return as_childs(evidence, text, end.traceback or end.printed)


def hidden_error(first: FirstFailure, evidence: Evidence) -> Finding:
    """For an ordinary error, where the user sees only the others' loss of contact."""
    error = shorten(error_in(first.end.traceback), 200).replace("`", "'")
    return Finding(
        "collective-failure",
        f"it raised `{error}`",
        location=evidence.failure.location,
        fixes=("mend that error: the link between the ranks is not at fault",),
    )


def without_a_cause(finding: Finding, ends: Sequence[RankEnd]) -> Finding:
    """Where the only rank that the launcher reports had lost its peer."""
    blamed = next((end for end in ends if end.blamed and end.traceback), None)
    if not (blamed and _LOST_CONTACT.search(error_in(blamed.traceback))):
        return finding
    note = f"The launcher gives rank {blamed.rank} as the cause, but that one only lost contact."
    return replace(finding, findings=(*finding.findings, note))


def naming(finding: Finding, first: FirstFailure, children: Sequence[Child]) -> Finding:
    """Adds the rank, its memory at the end, and what became of the others."""
    end = first.end
    who = "one rank" if end.rank is None else f"rank {end.rank}"
    child = _child(end, children)
    found = (
        [f"{who.capitalize()} ended with {end.signal}."] if end.signal and not end.traceback else []
    )
    found += last_seen(child, who)
    if first.also_failed:
        found.append(f"{_listed(first.also_failed)} failed too.")
    if first.followers:
        blamed = ", though the launcher gives that as the cause"
        was = "were" if first.followers[1:] else "was"
        found.append(
            f"{_listed(first.followers)} {was} stopped only after that"
            f"{blamed * any(other.blamed for other in first.followers)}."
        )
    is_alone = not (end.blamed or first.followers or first.also_failed)
    return replace(
        finding,
        title=f"{finding.title} ({who})" if is_alone else f"{who} failed first: {finding.title}",
        facts=finding.facts
        | known(
            rank=end.rank,
            signal=None if end.traceback else end.signal,
            rank_bytes=child and child.last_bytes.get(HOST),
        ),
        findings=(*finding.findings, *found),
        fixes=_finding_the_line(finding.fixes, end),
    )


def _finding_the_line(fixes: Sequence[Advice], end: RankEnd) -> tuple[Advice, ...]:
    """A flag of Python's does not reach the ranks, and a stack that was printed needs none."""
    if not has(fixes, FixKind.FIND_THE_LINE):
        return tuple(fixes)
    first = CHECK_THE_LINE if CRASH in end.printed else _PRINT_THE_STACK
    return (first, *without(fixes, FixKind.FIND_THE_LINE))


def last_seen(child: Child | None, who: str) -> list[str]:
    held = [_held(child, device) for device in child.last_bytes] if child else []
    return [f"When last seen, {who} held {' and '.join(held)}."] if held else []


def _held(child: Child, device: str) -> str:
    last, peak = child.last_bytes[device], child.peak_bytes.get(device, 0)
    highest = f" (at most {format_bytes(peak)})" * (peak > 1.2 * last)
    return f"{format_bytes(last)} of {device_name(device)}{highest}"


def _child(end: RankEnd, children: Sequence[Child]) -> Child | None:
    if end.pid is not None:
        return next((child for child in children if child.pid == end.pid), None)
    same = [child for child in children if child.role == "rank" and child.rank == end.rank]
    if end.rank is None or same[1:]:
        return None
    return same[0] if same else _among_unnumbered(end, end.rank, children)


def _among_unnumbered(end: RankEnd, rank: int, children: Sequence[Child]) -> Child | None:
    """A script's own ranks, told apart by how they ended, or else by the order of their start."""
    ranks = sorted((c for c in children if c.role == "rank"), key=lambda child: child.pid)
    if len({(c.parent_pid, c.rank, c.alike) for c in ranks}) != 1 or ranks[0].rank is not None:
        return None
    ending = end.signal, None if end.signal else end.exit_status or 1
    alike = [child for child in ranks if (child.signal, child.exit_status) == ending]
    if len(alike) == 1:
        return alike[0]
    has_gaps = ranks[-1].pid - ranks[0].pid > _NEAR_PIDS or any(
        child.role is None and child.parent_pid == ranks[0].parent_pid for child in children
    )
    return next(
        (child for child in ranks[rank : rank + 1] if child in alike and not has_gaps), None
    )


def _listed(ends: Sequence[RankEnd]) -> str:
    numbers = [str(rank) for rank in sorted(end.rank or 0 for end in ends)]
    if len(numbers) > _MOST_LISTED:
        return f"{len(numbers)} other ranks"
    if len(numbers) == 1:
        return f"Rank {numbers[0]}"
    return f"Ranks {', '.join(numbers[:-1])} and {numbers[-1]}"
