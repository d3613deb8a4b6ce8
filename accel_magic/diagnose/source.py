"""The user's code as a syntax tree."""

from __future__ import annotations

import ast
import contextlib
import re

# What Python would warn of again. Silencing it would change the filters of every thread.
_ESCAPE = re.compile(r"\\([\n\\'\"])|\\")
_NUMBER_INTO_KEYWORD = re.compile(r"\b\d[\d_.]*(?:and|else|for|if|in|is|not|or)\b")


def parse_quietly(source: str) -> ast.AST | None:
    """None if it is not Python. Positions are kept, though escapes in strings are not."""
    if not _NUMBER_INTO_KEYWORD.search(source):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            return ast.parse(_ESCAPE.sub(lambda match: match[0] if match[1] else "/", source))
    return None
