"""Keeps a bounded part of what the running cell prints, its subprocesses and C code included."""

from __future__ import annotations

import re
import select
import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

_HEAD_CHARACTERS = 16_000  # where start-up warnings stand
_TAIL_CHARACTERS = 64_000
_NATIVE_WAIT_S = 0.05
_LONGEST_BAR = 2000
# A whole line, since a message can follow a bar on its line.
_BAR = re.compile(
    r".{0,80}?\d%\|[^|]*\| *\S+ \[[^]]*\] *"  # tqdm's
    r"| *\d+/\d+ (?:━+ |\[[=>.]+\] - )(?:ETA: )?[\d:]+s?(?: \d+\w+/step)?"  # a model's `fit`
    r"(?: - \S+: [-+.\de]+)* *"
)
_CONTROL = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x08")
_BAR_MARKS = re.compile(r"%\||━|\] - (?:ETA|\d+s)")  # far quicker to rule out
_COMMAND = re.compile(r"\.system\((.*)")
_ONE_COMMAND = re.compile(r"(?:(?:(?:import |from |#).*)?\n)*get_ipython\(\)\.system\(.*\s*")
_SEVERAL_PROGRAMS = re.compile(r"[;|&]|sh\b")
_KILLS = re.compile(r"\b(?:p?kill|killall)\b")
_ROW_OF_DATA = re.compile(r"^ *(?:Killed|Aborted) *\r?\n(?=\s*\S)", re.M)
_SIGNAL_WORDS = {
    4: "Illegal instruction (core dumped)",
    6: "Aborted (core dumped)",
    9: "Killed",
    11: "Segmentation fault (core dumped)",
}


def _last_drawn(line: str) -> str:
    """What is left of a line that carriage returns have written over."""
    return line.rstrip("\r").rpartition("\r")[2]


def _is_bar(line: str) -> bool:
    may_be = len(line) < _LONGEST_BAR and _BAR_MARKS.search(line)
    return bool(may_be and _BAR.fullmatch(_CONTROL.sub("", line)))


def _without_bars(lines: str) -> str:
    if "\r" not in lines and not _BAR_MARKS.search(lines):
        return lines
    drawn = map(_last_drawn, lines.split("\n")[:-1])
    return "".join(f"{line}\n" for line in drawn if not _is_bar(line))


class _Excerpt:
    """The start and the end of one stream, without the progress bars that would fill them."""

    def __init__(self) -> None:
        self._line = ""  # the unfinished one, which may yet be written over
        self._head = ""
        self._tail: deque[str] = deque()
        self._length = 0
        self._cut = False

    def add(self, text: str) -> None:
        lines, newline, line = (self._line + text).rpartition("\n")
        self._keep(_without_bars(lines + newline))
        self._line = _last_drawn(line) + "\r" * line.endswith("\r")
        if len(self._line) > _LONGEST_BAR:
            self._keep(self._line)
            self._line = ""

    def _keep(self, text: str) -> None:
        room = _HEAD_CHARACTERS - len(self._head)
        self._head += text[:room]
        self._cut |= len(text) - room > _TAIL_CHARACTERS
        if rest := text[max(room, len(text) - _TAIL_CHARACTERS) :]:
            self._tail.append(rest)
            self._length += len(rest)
        while self._tail and self._length - len(self._tail[0]) >= _TAIL_CHARACTERS:
            self._length -= len(self._tail.popleft())
            self._cut = True

    def text(self) -> str:
        tail = "".join(self._tail) + self._line
        if not self._cut:
            return self._head + tail
        # Half a line can read as something that the whole line is not.
        whole_lines = tail.partition("\n")[2] if "\n" in tail[:2000] else tail
        return self._head.rpartition("\n")[0] + "\n" + whole_lines


class OutputCapture:
    """An excerpt of each stream."""

    def __init__(self) -> None:
        self._excerpts: dict[str, _Excerpt] = {}

    def add(self, stream: str, text: str) -> None:
        self._excerpts.setdefault(stream, _Excerpt()).add(text)

    def take(self) -> str:
        excerpts, self._excerpts = self._excerpts, {}
        return "\n".join(map(_Excerpt.text, list(excerpts.values())))


def with_commands_outcome(printed: str, shell: Any, signals: Sequence[int]) -> str:
    """The output of a cell that ran a `!command`, read in the light of how that ended.

    `signals` ended the programs that a shell ran.
    """
    status, source = shell.user_ns.get("_exit_code"), shell.history_manager.input_hist_parsed[-1]
    commands = _COMMAND.findall(source)
    if type(status) is not int or not commands:
        return printed
    if status == 0 and len(commands) == 1 and not _SEVERAL_PROGRAMS.search(commands[0]):
        return _ROW_OF_DATA.sub("", printed)
    # A terminal would have said that a signal ended it. A cell says nothing.
    numbers = [-status if status < 0 else status - 128]
    # A pipeline's status is its last program's alone. What the cell itself kills is no trouble.
    if any("|" in command for command in commands) and not _KILLS.search(source):
        numbers += signals
    words = next(filter(None, map(_SIGNAL_WORDS.get, numbers)), None)
    return f"{printed}\n{words}\n" if words else printed


def command_code(shell: Any) -> int | None:
    """How the cell's `!command` ended, if nothing else in it can have started a process."""
    code, source = shell.user_ns.get("_exit_code"), shell.history_manager.input_hist_parsed[-1]
    return code if type(code) is int and _ONE_COMMAND.fullmatch(source) else None


def flush_streams() -> None:
    """Wait for output that is on its way, and not at all if there is none."""
    streams: list[Any] = [sys.stdout, sys.stderr]
    try:
        # What C code writes goes through a pipe, which a thread of ipykernel's reads.
        pipes = [stream._fid for stream in streams if hasattr(stream, "_fid")]
        deadline = time.monotonic() + _NATIVE_WAIT_S
        while pipes and select.select(pipes, [], [], 0)[0] and time.monotonic() < deadline:
            time.sleep(0.001)
    except (OSError, ValueError, TypeError):
        pass  # a closed pipe has nothing on its way
    for stream in streams:
        if getattr(stream, "_flush_pending", False):
            stream.flush()
