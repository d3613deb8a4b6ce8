"""Sorts a job's output, and its launcher's report, by rank."""

from __future__ import annotations

import re
from typing import Any

from accel_magic.diagnose.children.tracebacks import CRASH, START, users_frames
from accel_magic.diagnose.mentions import without_mentions
from accel_magic.diagnose.text import cleaned, without_prefixes
from accel_magic.model.diagnosis import Failure
from accel_magic.model.ranks import RankEnd

# Most of a long log has none of these, though each of its lines may carry a rank.
_HINTS = (
    START,
    CRASH,
    "local_rank: ",
    " terminated with",
    " signal",
    "to shutdown",
    "]:[E",
    "]:[F",
)
# Anywhere in a line, since a progress bar or another rank may not have ended its own.
_PREFIX = re.compile(r"(?:\[default\d{1,6}\]: ?(?=\[rank))?\[(?:rank|default)(\d{1,6})\]: ?")
_ENTRY = re.compile(
    r"^ *rank +: (\d{1,6}) \(local_rank: \d+\) *\n *exitcode +: (-?\d{1,10}) \(pid: (\d{1,10})\).*"
    r"(?:\n *error_file:.*\n *traceback : (Traceback.*(?:\n  .*)*))?",
    re.M,
)
_ROOT = "Root Cause (first observed failure)"
_FAILED = re.compile(r"failed \(exitcode: (-?\d{1,10})\) local_rank: (\d{1,6}) \(pid: (\d{1,10})\)")
_RAISED = re.compile(r"^-- Process (\d{1,6}) terminated with the following error:\n", re.M)
_EXITED = re.compile(
    r"process (\d{1,6}) terminated with\s(?:signal\s(SIG\w+)|exit code (\d{1,10}))"
)
_STOPPED = re.compile(r"(?:Sending|Terminating|Closing|Unable to shutdown) process (\d{1,10}) ")
_TRACEBACK = re.compile(
    rf"{re.escape(START)}:\n(?:[ \t].*\n)+.*(?:\n(?!{re.escape(START)}).+){{0,8}}"
)
_CRASH = re.compile(
    rf"{CRASH}(Segmentation|Aborted|Bus|Floating|Illegal).*"
    r"(?:\n(?:  .*|(?:Current t|T)hread .*|(?=\n))){0,300}"
)
_NATIVE_LOG = re.compile(r"\[[IWEF]\d{0,4} ")
_OF_THE_LAUNCHER = re.compile(r"ChildFailedError|Process(?:Raised|Exited)Exception|CalledProcessE")
# Linux's numbers, whichever system reads the log.
_SIGNALS = {
    2: "SIGINT",
    4: "SIGILL",
    6: "SIGABRT",
    7: "SIGBUS",
    8: "SIGFPE",
    9: "SIGKILL",
    11: "SIGSEGV",
    15: "SIGTERM",
}
_CRASHES = {"Segmentation": 11, "Aborted": 6, "Bus": 7, "Floating": 8, "Illegal": 4}
_MOST_RANKS, _MOST_UNNUMBERED = 256, 16
_LONGEST = 60_000  # characters of one rank's


def ending(exit_code: int) -> dict[str, Any]:
    """The fields of a `RankEnd` for a code that is negative after a signal."""
    if exit_code >= 0:
        return {"exit_status": exit_code}
    return {"signal": _SIGNALS.get(-exit_code, f"signal {-exit_code}")}


class Reports:
    """What the texts of one job say of each rank. A long log is added a piece at a time."""

    def __init__(self) -> None:
        self._ends: dict[int, RankEnd] = {}
        self._raised: list[int] = []  # in the order in which they did
        self._stopped: set[int] = set()  # PIDs
        self._unnumbered: list[RankEnd] = []
        self._first_failed: RankEnd | None = None  # by its local rank, from the launcher's log
        self._closed = False

    def add(self, failure: Failure) -> None:
        for end in failure.ranks:
            self._note(**end._asdict())
        if self._closed or not any(hint in failure.text for hint in _HINTS):
            return
        text = cleaned(failure.text)[0]
        if (root := text.find(_ROOT)) >= 0:  # what follows the report is another run's
            border = text.find("=====", root)
            text = text[:border] if border >= 0 else text
            self._closed = failure.origin == "text" and border >= 0
        self._read_unnumbered(without_prefixes(self._take_numbered(text)))
        self._read_launcher(without_prefixes(text))

    @property
    def ends(self) -> list[RankEnd]:
        """Those that raised come first, in that order. Empty where nothing speaks of ranks."""
        ends = {rank: self._ends[rank] for rank in (*self._raised, *self._ends)}
        if (first := self._first_failed) and not any(end.blamed for end in ends.values()):
            known = ends.get(first.rank or 0, first)
            ends[first.rank or 0] = first._replace(traceback=known.traceback, printed=known.printed)
        found = [end._replace(stopped=end.pid in self._stopped) for end in ends.values()]
        return [*found, *self._unnumbered] if any(end.blamed for end in found) else found

    @property
    def crash(self) -> RankEnd | None:
        """The last whose stack was printed with no rank's number."""
        return next((end for end in reversed(self._unnumbered) if end.signal), None)

    def _note(self, rank: int, **fields: Any) -> None:
        """What was known first stands, but for a rank's last words and a traceback that was cut."""
        if rank not in self._ends and len(self._ends) >= _MOST_RANKS and not fields.get("blamed"):
            return
        end = self._ends.get(rank) or RankEnd(rank, shown=False)
        fields.setdefault("shown", True)
        new = {name: value for name, value in fields.items() if not getattr(end, name)}
        if (traceback := fields.get("traceback", "")).startswith(end.traceback):
            new["traceback"] = traceback
        new["printed"] = fields.get("printed") or end.printed
        self._ends[rank] = end = end._replace(**new)
        if end.traceback and rank not in self._raised:
            self._raised.append(rank)

    def _take_numbered(self, text: str) -> str:
        """Gives what is left without them."""
        rest: list[str] = []
        lines: dict[int, list[str]] = {}
        raised: dict[int, int] = {}  # where in its lines each one's traceback starts
        for line in text.split("\n"):
            before, *parts = _PREFIX.split(line) if "]:" in line else [line]
            rest += [before] * bool(before or not parts)
            for rank, part in zip(map(int, parts[::2]), parts[1::2], strict=True):
                own = lines.setdefault(rank, [])
                if part.startswith(START):
                    raised.setdefault(rank, len(own))
                own.append(part)
        for rank in dict.fromkeys([*raised, *lines]):
            own, start = lines[rank], raised.get(rank, len(lines[rank]))
            traceback = "\n".join(line for line in own[start:] if not _NATIVE_LOG.match(line))
            printed = "\n".join(own[:start])
            self._note(rank, traceback=traceback[-_LONGEST:], printed=printed[-_LONGEST:])
        return "\n".join(rest)

    def _read_launcher(self, text: str) -> None:
        self._stopped.update(map(int, _STOPPED.findall(text)[:_MOST_RANKS]))
        root = text.find(_ROOT)
        for entry in _ENTRY.finditer(text):
            self._note(
                int(entry[1]),
                pid=int(entry[3]),
                traceback=(entry[4] or "").replace("\n  ", "\n")[-_LONGEST:],
                blamed=0 <= root < entry.start(),
                **ending(int(entry[2])),
            )
        if failed := _FAILED.search(text):
            # Its numbers are local to one machine, so the report's own are preferred.
            code, rank, pid = map(int, failed.groups())
            self._first_failed = self._first_failed or RankEnd(
                rank, pid, **ending(code), blamed=True
            )
        elif raised := _RAISED.search(text):
            # A saved notebook has the message twice.
            traceback = _RAISED.split(text[raised.end() :][:_LONGEST])[0]
            self._note(int(raised[1]), traceback=traceback, blamed=True)
        elif exited := _EXITED.search(without_mentions(text)):
            status = int(exited[3]) if exited[3] else None
            self._note(int(exited[1]), signal=exited[2], exit_status=status, blamed=True)

    def _read_unnumbered(self, text: str) -> None:
        """PyTorch numbers a traceback only once the ranks have met, and a crash's stack never."""
        text = text.partition("\nFailures:\n")[0]
        found = [
            RankEnd(None, traceback=traceback[-_LONGEST:])
            for traceback in _TRACEBACK.findall(_RAISED.split(text)[0])
            if not _OF_THE_LAUNCHER.search(traceback) and any(users_frames(traceback))
        ]
        if crash := _CRASH.search(text):
            found.append(RankEnd(None, printed=crash[0], signal=_SIGNALS[_CRASHES[crash[1]]]))
        self._unnumbered = [*self._unnumbered, *found][-_MOST_UNNUMBERED:]
