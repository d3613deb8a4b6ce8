"""The user's code as a syntax tree."""

from __future__ import annotations

import ast
import contextlib
import functools
import re

# What Python would warn of again. Silencing it would change the filters of every thread.
_ESCAPE = re.compile(r"\\([\n\\'\"])|\\(?!\r\n)")
_NUMBER_INTO_KEYWORD = re.compile(r"\b\d[\d_.]*(?:and|else|for|if|in|is|not|or)\b")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_PYTHON_HEADER = re.compile(r"%%(?:time|capture|accel)\b")
_MAGIC = re.compile(r"([ \t]*)(?:(%time +)|([\w., ]+= *)?[%!]|\?|[\w.]+\?)")
_MOST_MAGICS = 100


def parse_quietly(source: str) -> ast.Module | None:
    """None if it is not Python. Positions are kept, though escapes in strings are not."""
    with contextlib.suppress(SyntaxError):
        return _parse(source)
    return None


def _parse(source: str) -> ast.Module | None:
    if not _NUMBER_INTO_KEYWORD.search(source):
        with contextlib.suppress(ValueError, RecursionError):
            return ast.parse(_ESCAPE.sub(lambda match: match[0] if match[1] else "/", source))
    return None


def lines_in(source: str) -> list[str]:
    """As Python counts them: `str.splitlines` also breaks at characters that a string may hold."""
    return _LINE.findall(source)


@functools.lru_cache(512)
def parse_cell(source: str) -> ast.Module | None:
    """A cell as it was typed. Its magics are passed over, and all else keeps its position."""
    lines = lines_in(source.strip())
    for number, line in enumerate(lines):
        if not line.startswith("%%"):
            break
        if not _PYTHON_HEADER.match(line):
            return None
        lines[number] = "\n"
    # Only a line that Python refuses is a magic: the same text may stand in a string or a formula.
    for _ in range(_MOST_MAGICS):
        try:
            return _parse("".join(lines))
        except SyntaxError as error:
            if not _mask_magic(lines, (error.lineno or 0) - 1):
                break
    return None


def _mask_magic(lines: list[str], number: int) -> bool:
    magic = _MAGIC.match(lines[number]) if 0 <= number < len(lines) else None
    if magic is None:
        return False
    indent, timed, target = magic.groups()
    if timed:
        lines[number] = f"{indent}{'if 1:':{len(timed)}}{lines[number][magic.end() :]}"
        return True
    last = number
    while lines[last].rstrip().endswith("\\") and last + 1 < len(lines):
        last += 1
    masked = f"{indent}{target}_()\n" if target else f"{indent}pass\n"
    lines[number : last + 1] = [masked, *"\n" * (last - number)]
    return True
