"""Finds one sign in a text, and fills in what the catalogue says of it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import AnyStr, NamedTuple

from accel_magic.diagnose.findings import Finding, as_fix
from accel_magic.diagnose.rule import Match, Rank, Rule, Sign
from accel_magic.model.diagnosis import Location
from accel_magic.model.units import format_bytes, parse_size, shorten

_MOST_TRIES = 10  # for one anchor, from each end of one piece of a log
_BEFORE, _AROUND, _MESSAGE = 300, 1500, 6000
_LONGEST_FIELD = 200
_compiled = functools.cache(re.compile)  # the catalogue has more patterns than `re` keeps


class Hit(NamedTuple):
    match: Match
    sign: Sign
    position: float  # as a fraction of the text


def find(rule: Rule, sign: Sign, lined: str, flat: str, location: Location | None) -> Hit | None:
    text = lined if sign.line else flat
    for start in places(sign.anchor, text):
        end = start + len(sign.anchor)
        groups = _groups(sign, text, start, end)
        if groups is None:
            continue
        finding, refusal = _catalogued(rule, sign, groups, location), None
        if sign.parse:
            around = text[max(0, start - _BEFORE) : end + _MESSAGE]
            refusal = sign.parse(_line_at(text, start, end) if sign.line else around)
            if refusal is None:
                continue
            finding = replace(finding, facts=refusal.facts)
        vendor = sign.vendor(groups) if callable(sign.vendor) else sign.vendor
        return Hit(Match(finding, vendor, sign.certain, refusal), sign, start / len(text))
    return None


def places(anchor: AnyStr, text: AnyStr) -> list[int]:
    """The first places and the last: harmless repeats can come before the real one."""
    first: list[int] = []
    while len(first) < _MOST_TRIES:
        place = text.find(anchor, first[-1] + 1 if first else 0)
        if place < 0:
            return first
        first.append(place)
    last: list[int] = []
    while len(last) < _MOST_TRIES:
        place = text.rfind(anchor, first[-1] + 1, last[-1] if last else None)
        if place < 0:
            break
        last.append(place)
    return first + last[::-1]


def _line_at(text: str, start: int, end: int) -> str:
    return (
        text[max(0, start - _BEFORE) : start].rpartition("\n")[2]
        + text[start : end + _AROUND].partition("\n")[0]
    ).strip()


def _groups(sign: Sign, text: str, start: int, end: int) -> dict[str, str] | None:
    searches: tuple[tuple[str, Callable[[], re.Match[str] | None]], ...] = (
        (sign.then, lambda: _compiled(sign.then).match(text, end, end + _AROUND)),
        (
            sign.before,
            lambda: _compiled(rf"(?:{sign.before})\Z").search(
                text[max(0, start - _BEFORE) : start]
            ),
        ),
        (sign.line, lambda: _compiled(sign.line).fullmatch(_line_at(text, start, end))),
        (
            sign.near,
            lambda: _compiled(sign.near).search(text[max(0, start - _AROUND) : end + _AROUND]),
        ),
    )
    groups: dict[str, str] = {}
    for pattern, search in searches:
        if pattern:
            match = search()
            if match is None:
                return None
            groups |= {name: value for name, value in match.groupdict().items() if value}
    if sign.unless and _compiled(sign.unless).search(text[max(0, start - 200) : end + 400]):
        return None
    return groups


def _catalogued(
    rule: Rule, sign: Sign, groups: Mapping[str, str], location: Location | None
) -> Finding:
    values: dict[str, object] = {name: _read(name, text) for name, text in groups.items()}
    try:
        values |= sign.derive(groups) if sign.derive else {}
    except (ValueError, KeyError, ArithmeticError):
        values = {}  # the figures are garbled, though the message is clear
    values = {name: value for name, value in values.items() if value is not None}
    filled = (fix._replace(text=_fill(fix.text, values)) for fix in map(as_fix, sign.fixes))
    return Finding(
        code=rule.code,
        title=_fill(sign.title, values) or rule.page.title,
        cause=sign.cause,
        severity="warning" if sign.rank is Rank.WARNING else rule.page.severity,
        facts={name: value for name, value in values.items() if not name.startswith("_")},
        location=location,
        findings=tuple(filter(None, [_fill(sign.finding, values)])),
        fixes=tuple(fix for fix in filled if fix.text) or rule.page.fixes,
    )


def _read(name: str, text: str) -> object:
    if not name.endswith("_bytes"):
        return shorten(text, _LONGEST_FIELD)
    try:
        return parse_size(text.replace(",", ""))
    except ValueError:
        return None


def _fill(template: str, values: Mapping[str, object]) -> str:
    """Empty if a field is missing. Only `{word}` is a field, so other braces are plain text."""
    if not all(name in values for name in re.findall(r"\{(\w+)\}", template)):
        return ""

    def show(field: re.Match[str]) -> str:
        value = values[field[1]]
        if field[1].endswith("_bytes") and isinstance(value, int):
            return format_bytes(value)
        return str(value).replace("`", "'")

    return re.sub(r"\{(\w+)\}", show, template)
