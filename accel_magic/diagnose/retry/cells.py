"""A cell's text with its syntax tree, and edits that leave the rest of it byte for byte."""

from __future__ import annotations

import ast
import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from accel_magic.diagnose.source import lines_in, parse_cell

_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*(?:#[^\r\n]*)?(?=[\r\n]|\Z)")
_ONLY_INDENT = re.compile(r"[ \t]*")


class NoRetry(Exception):
    """Its message says why, as the end of a sentence."""


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Cell:
    number: int
    source: str

    @functools.cached_property
    def tree(self) -> ast.Module:
        return parse_cell(self.source) or ast.Module([], [])

    @functools.cached_property
    def _lines(self) -> list[str]:
        return lines_in(self.source)

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(map(len, self._lines))]

    def _offset(self, line: int, column: int) -> int:
        """Python counts columns in bytes of UTF-8."""
        before = self._lines[line - 1].encode()[:column].decode()
        return self._starts[line - 1] + len(before)

    def span(self, node: Any) -> tuple[int, int]:
        start = self._offset(node.lineno, node.col_offset)
        for decorator in getattr(node, "decorator_list", ())[:1]:
            start = self.source.rindex("@", 0, self.span(decorator)[0])
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def text(self, node: ast.AST, edits: Iterable[Edit] = ()) -> str:
        """A statement comes with the comment at its end."""
        start, end = self.span(node)
        rest = _REST_OF_LINE.match(self.source, end) if isinstance(node, ast.stmt) else None
        return self.edited(edits, start, rest.end() if rest else end)

    def edited(self, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
        end = len(self.source) if end is None else end
        pieces = []
        for edit in sorted((e for e in edits if start <= e.start <= end), key=lambda e: e[:2]):
            if edit.start < start:
                raise NoRetry("two of its edits fall on the same code")
            pieces += [self.source[start : edit.start], edit.text]
            start = edit.end
        return "".join(pieces) + self.source[start:end]

    def indent(self, statement: ast.stmt) -> str | None:
        """None where it shares a line with other code."""
        start, end = self.span(statement)
        before = self.source[self.source.rfind("\n", 0, start) + 1 : start]
        alone = _ONLY_INDENT.fullmatch(before) and _REST_OF_LINE.match(self.source, end)
        return before if alone else None

    def replace(self, node: ast.AST, text: str) -> list[Edit]:
        return [Edit(*self.span(node), text)]

    def add_suffix(self, node: ast.expr, suffix: str) -> list[Edit]:
        start, end = self.span(node)
        if isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript):
            return [Edit(end, end, suffix)]
        return [Edit(start, start, "("), Edit(end, end, f"){suffix}")]

    def set_keyword(self, call: ast.Call, keyword: str, value: str) -> list[Edit]:
        """A new one follows the last argument, on a line of its own if that has one."""
        for given in call.keywords:
            if given.arg == keyword:
                return self.replace(given.value, value)
        closing = self.span(call)[1] - 1
        arguments: list[Any] = [*call.args, *call.keywords]
        if not arguments:
            return [Edit(closing, closing, f"{keyword}={value}")]
        last = max(arguments, key=self.span)
        start, end = self.span(last)
        if end > closing:  # a generator, whose brackets are the call's own
            return [Edit(start, start, "("), Edit(end, end, f", {keyword}={value})")]
        between = re.sub(r"#[^\r\n]*", lambda m: " " * len(m[0]), self.source[end:closing])
        end += between.rfind(")") + 1  # the argument's own brackets
        before = self.source[self.source.rfind("\n", 0, start) + 1 : start]
        rest = re.compile(r"[ \t]*,[ \t]*(?:#[^\r\n]*)?(?=\r?\n)").match(self.source, end)
        if rest and _ONLY_INDENT.fullmatch(before):
            return [Edit(rest.end(), rest.end(), f"\n{before}{keyword}={value},")]
        return [Edit(end, end, f", {keyword}={value}")]

    def put_before(self, statement: ast.stmt, code: str) -> list[Edit]:
        start, indent = self.span(statement)[0], self.indent(statement)
        return [Edit(start, start, code + self.separator(indent))]

    @staticmethod
    def separator(indent: str | None) -> str:
        return "; " if indent is None else f"\n{indent}"

    def put_under(self, statement: ast.stmt, header: str) -> list[Edit]:
        """Indents a statement that has its lines to itself, but not the insides of its strings."""
        indent = self.indent(statement)
        step = "\t" if "\n\t" in self.source else "    "
        strings = (n for n in ast.walk(statement) if isinstance(n, ast.Constant | ast.JoinedStr))
        quoted = {n for s in strings for n in range(s.lineno, s.end_lineno or 0)}
        later = (n for n in range(statement.lineno, statement.end_lineno or 0) if n not in quoted)
        start, starts = (
            self.span(statement)[0],
            [self._starts[n] for n in later if self._lines[n].strip()],
        )
        return [
            Edit(start, start, f"{header}\n{indent}{step}"),
            *(Edit(n, n, step) for n in starts),
        ]

    def comment_out(self, statement: ast.stmt, remark: str) -> list[Edit]:
        start, end = self.span(statement)
        if self.indent(statement) is None:
            return [Edit(start, end, "pass")]
        return [Edit(start, end, f"# {remark}: " + self.source[start:end].replace("\n", "\n# "))]
