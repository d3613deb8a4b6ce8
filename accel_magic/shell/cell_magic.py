"""`%%accel` and `%%accel memory`.

A cell magic runs its body inside a function, which changes the traceback, `await` and the result.
So we only drop the `%%accel` line before IPython reads the cell, and the hooks do the rest.
"""

from __future__ import annotations

import ast
import itertools
import re
from typing import Any

from IPython.core.error import UsageError

MEMORY = "memory"
_LINE = rf"%%accel(?:[ \t]+({MEMORY}))?[ \t]*(?:#.*)?"
_HEADER = re.compile(rf"{_LINE}\s*")
_AMONG_CELL_MAGICS = re.compile(rf"\s*(?:%%.*\n)*?{_LINE}\r?\n")


def drop_header(lines: list[str]) -> list[str]:
    header, *body = list(itertools.dropwhile(str.isspace, lines)) or [""]
    if _HEADER.fullmatch(header.lstrip()):
        return list(itertools.dropwhile(str.isspace, body)) or lines
    return lines


# Keeps it out of the terminal's check for complete input, so a cell ends at a blank line there.
drop_header.has_side_effects = True  # type: ignore[attr-defined]


def wants_chart(source: str) -> bool:
    header = _AMONG_CELL_MAGICS.match(source)
    return header is not None and header[1] is None


def wants_profile(source: str) -> bool:
    header = _AMONG_CELL_MAGICS.match(source)
    return header is not None and header[1] == MEMORY


def header_lines(source: str) -> int:
    """How many lines `drop_header` takes from this cell."""
    lines = source.splitlines(keepends=True)
    return len(lines) - len(drop_header(lines))


def run_body(shell: Any, line: str, body: str) -> Any:
    """Reached only by a header with a mistake in it, and through `run_cell_magic`."""
    if line.partition("#")[0].strip() not in ("", MEMORY):
        raise UsageError(
            f"%%accel takes no options but `{MEMORY}`. For a command, use one %: %accel {line}"
        )
    code = shell.transform_cell(body)
    name = shell.compile.cache(code)
    module = ast.parse(code, name)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, name, "exec"), shell.user_global_ns, shell.user_ns)
    if not isinstance(last, ast.Expr):
        return None
    expression = compile(ast.Expression(last.value), name, "eval")
    return eval(expression, shell.user_global_ns, shell.user_ns)
