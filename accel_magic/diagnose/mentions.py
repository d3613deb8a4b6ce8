"""Drops the passages that speak of an error without reporting one: advice, help and source."""

from __future__ import annotations

import re

_MEETS = r"(?:get|getting|see|seeing|encounter|hit|run into|running into|receive|experience|face)"
_STILL = r"(?:'re| are| still| ever| keep)?"
# What is left of the sentence. A quotation may hold full stops, and be wrapped.
_REST = r"""(?:ing)?\b(?:`[^`]{1,200}`|(?<= )"[^"]{1,200}"|(?![.!?]\s|\\n)[^\n]){0,300}"""
# Each starts with plain text, which `re` finds quickly in a large log.
_ADVICE = tuple(
    re.compile(start + _REST)
    for start in (
        rf" you(?:(?<=[Ii]f you)|(?<=hen you|uld you|ase you)){_STILL} {_MEETS}",
        rf"ou(?<=\b[Yy]ou) (?:may|might|could) {_MEETS}",
        *(rf" {verb} (?:cause|lead to|result in|trigger)" for verb in ("may", "might", "can")),
        r"o(?<=\b[Tt]o) (?:avoid|prevent|work around)",
    )
)
_INDENTED = r"(?:\n(?:[ \t].*)?(?=\n|\Z))*"
# With a word that the text must hold, which spares most texts the search.
_DOCUMENTATION = (
    ("Help on ", re.compile(rf"\nHelp on .{{1,200}}:(?:\n\n\S.*)?{_INDENTED}")),
    ("show this help", re.compile(rf"\n(?:options|optional arguments):{_INDENTED}")),
    # Only under a line that opens a block: a process pool puts such quotes around a traceback.
    ('"""', re.compile(r':\n +r?"""(?s:.{0,8000}?)"""')),
    ("  # ", re.compile(r"\n +# .*")),
    ("  log", re.compile(r"\n +log(?:ger|ging)?\.\w+\(.*")),
    ("except ", re.compile(r"\n *except [\w.(].*:(?=\n)")),
)


def without_mentions(text: str) -> str:
    for word, passage in _DOCUMENTATION:
        if word in text:
            text = passage.sub("", text)
    for advice in _ADVICE:
        text = advice.sub("", text)
    return text
