"""One record, two renderings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class View(NamedTuple):
    """`template` and `context` are rendered only for a front end that shows HTML."""

    lines: Sequence[str]
    template: str
    context: dict[str, object]

    def text(self) -> str:
        return printable("\n".join(line.replace("\n", " ").rstrip() for line in self.lines))

    def html(self) -> str:
        from accel_magic.render.html import render  # jinja2 takes as long as all of loading

        return printable(render(self.template, **self.context))


def printable(text: str) -> str:
    """Users' text must not drive a terminal, reorder a line or break an encoder."""
    return _CONTROL.sub(lambda match: " " if match[0] == "\t" else "?", text)


def columns(rows: Sequence[Sequence[str]], left: Sequence[int] = ()) -> list[str]:
    """Align a table to the right, except the columns in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if number in left else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
