"""Turns a log, as people really save it, into the lines that the program meant to print."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator

_ESCAPE = re.compile(r"(?:\x1b|\\x1b|\\u001b|\u241b)\[[0-?]{0,40}[@-~]|\x1b\][^\x07\n]{0,500}\x07")
_ODD_SPACES = {"\r\n": "\n", "\r": "\n", "\xa0": " ", "\ufeff": "", "\0": "", "\b": ""}
_CLOCK = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
# Quoting, a launcher's rank or worker, and a time. Not the arrow of IPython's tracebacks.
_PREFIXES = re.compile(
    rf"\n(?=[>\[(\d ])(?:> ?|\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std\w+>: ?| {{0,3}}\d{{1,4}}: "
    r"|\(\w+ pid=\d+[^)\n]{0,40}\) "
    rf"|\[{_CLOCK}\]:? ?|{_CLOCK}(?::? \|)?:? ?(?:- )?(?:(?:INFO|WARNING|ERROR)(?: - |: | ))?"
    r"|\d+\.\ds[ \t]\d+[ \t]){1,6}"
)
# A traceback quotes source, and a library's source holds messages that it did not print.
_QUOTED_BY_PYTHON = re.compile(r'(File "[^"\n]{1,500}", line \d+[^\n]{0,200})\n {4}[^\n]*')
_QUOTED_BY_IPYTHON = re.compile(r"\n(?: {1,6}|-{1,6}> ?|│ [ ❱] {1,4})\d{1,5} [^\n]*")
_STATEMENT = re.compile(
    r"\n *(?:\d{1,5} +)?(?:raise \w[\w.]*\(|assert [\"'(]|(?:el)?if f?[\"']"
    r"|(?:warnings\.)?warn\(|print\(|(?<= {8})f?\"[^\"\n]*\"[,)]?(?=\n))[^\n]*"
)
_LARGE = 2**17
_HINTS = ("rror", "emory", "ailed", "CUDA", "ibrary", "evice")  # a large log with none is read once
_SHORTEST_WRAP, _LONGEST_WRAP = 40, 200
_COMMON_WRAPS = {60, 64, 70, 72, 76, 78, 79, 80, 100, 120, 132}


def readings(text: str, known_words: Container[str]) -> list[str]:
    """A log does not say whether a terminal cut its lines mid-word, so it may be read in several
    ways. The likeliest comes first."""
    raw, plain = cleaned(text)
    found = [plain]
    if len(text) < _LARGE or any(hint in plain for hint in _HINTS):
        # Prefixes may have been added after the wrapping, or before it.
        for source in [plain] if len(plain) == len(raw) else [plain, raw]:
            if second := _rejoined(source, known_words):
                joined, surely_wrapped = second
                joined = joined if source is plain else _PREFIXES.sub("\n", joined)
                found.insert(0 if surely_wrapped and source is plain else len(found), joined)
    return found


def cleaned(text: str) -> tuple[str, str]:
    """Without a terminal's control codes, and then without its lines' prefixes too."""
    raw = _without_controls(text)
    return raw, _PREFIXES.sub("\n", raw)


def without_prefixes(text: str) -> str:
    return _PREFIXES.sub("\n", f"\n{text}")


def squeeze(text: str) -> bytes:
    """Without white space, so that a wrapped line hides no anchor."""
    return text.encode(errors="replace").translate(None, b" \t\n\v\f")


def _without_controls(text: str) -> str:
    # Each `in` here and below spares a large log a far slower pass of a pattern.
    if "\x1b" in text or "1b[" in text or "\u241b" in text:
        text = _ESCAPE.sub("", text)
    for odd, plain in _ODD_SPACES.items():
        if odd[0] in text:
            text = text.replace(odd, plain)
    return f"\n{text}"


def without_quoted_source(text: str) -> str:
    if 'File "' in text:
        text = _QUOTED_BY_PYTHON.sub(r"\1", text)
    if '"' in text or "'" in text:
        text = _STATEMENT.sub("", text)
    return _QUOTED_BY_IPYTHON.sub("", text) if "-> " in text or "❱" in text else text


def without_our_own(text: str, codes: Iterable[str]) -> str:
    """Drop our explanations, pages and records, which quote the errors that they are about."""
    names = "|".join(code for code in codes if code in text)
    if names:
        explanation = (
            rf"\n(?:{names}): .*(?:\n(?:[ \t].*|(?:note|help|next|more): .*|About .*|)(?=\n|$))*"
        )
        text = re.sub(
            rf"{explanation}|\n.{{0,80}}(?:code=|\"code\": |'code': )[\"'](?:{names}).*", "", text
        )
    return re.sub(r"In \[\d+\], line \d+.*", "", re.sub(r"\n- Known message\b.*", "", text))


def _rejoined(text: str, known_words: Container[str]) -> tuple[str, bool] | None:
    """The text with its full-width lines joined, and whether they were surely cut there."""
    lines = text.split("\n")
    counts = Counter(map(len, lines))
    longest = sorted(counts, reverse=True)[:3]  # a few lines may have escaped the wrapping
    width = next((n for n in longest if counts[n] > 1 or n in _COMMON_WRAPS), 0)
    if not _SHORTEST_WRAP <= width <= _LONGEST_WRAP:
        return None
    nearly_full = sum(counts[width - short] for short in range(2, 8))
    cut = next(n for n, line in enumerate(lines) if len(line) == width)
    following = "".join(lines[cut + 1 : cut + 2])
    # One full line may be chance. Whole words on both sides of its end suggest that it is.
    sides = lines[cut].split(" ")[-1], following.split(" ")[0]
    by_chance = counts[width] == 1 and all(side.strip(":,.") in known_words for side in sides)
    if by_chance or (following[:1] in ">[" and _PREFIXES.match(f"\n{following}")):
        return None
    joined = "".join([line if len(line) == width else f"{line}\n" for line in lines])
    return joined, width == longest[0] and counts[width] > 2 * nearly_full


def in_pieces(chunks: Iterable[str], size: int = 2**20, overlap: int = 2**13) -> Iterator[str]:
    """Regroup a stream into pieces of whole lines that overlap by more than any one message."""
    pending, fresh = "", False
    for chunk in chunks:
        for first in range(0, len(chunk), size):
            pending, fresh = pending + chunk[first : first + size], True
            if len(pending) >= size:
                end = pending.rfind("\n", len(pending) - overlap) + 1 or len(pending)
                yield pending[:end]
                start = pending.find("\n", end - 2 * overlap, end - overlap) + 1 or end - overlap
                pending, fresh = pending[start:], end < len(pending)
    if fresh:
        yield pending
