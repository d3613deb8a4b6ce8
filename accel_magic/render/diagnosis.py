"""Explanations."""

from __future__ import annotations

import re
import textwrap

from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.units import format_bytes, shorten
from accel_magic.render.view import View, columns

_WIDTH = 80
_GLUE = "\0"
_OFFERS = {
    "fit": "`%accel fit` measures the largest batch that fits",
    "fix": "`%accel fix` writes the cell with the first fix made",
}


def diagnosis_view(
    diagnosis: Diagnosis, page: Diagnosis | None = None, *, pointer: bool = True
) -> View:
    """The inline form, or with the code's `page` the full one."""
    lines = _wrap(f"{diagnosis.code}: {diagnosis.title}", "", "  ")
    lines.append("")
    for line in diagnosis.lines:
        source = shorten(line.source, 2 * _WIDTH)
        lines += [f"  {line}:", f"    {source}"] if source else [f"  {line}"]
    for finding in diagnosis.findings:
        lines += _wrap(finding, "  ", "  ")
    rows = [(format_bytes(share.bytes, decimals=2), share.label) for share in diagnosis.breakdown]
    lines += [f"    {row}" for row in columns(rows, left=[1])]
    for heading, shares in diagnosis.holders:
        held = [(format_bytes(s.bytes), s.label, s.source or "") for s in shares]
        lines += [f"  {heading}", *(f"    {row}" for row in columns(held, left=[1, 2]))]
    lines += [""] if lines[-1] else []
    lines += _advice(diagnosis)
    if page:
        lines += ["", f"About {page.code}", *_page_body(page)]
    elif pointer:
        lines.append("more: %accel explain")
    view = View(
        lines,
        "diagnosis",
        {"diagnosis": diagnosis, "page": page, "pointer": pointer, "offer": _offer(diagnosis)},
    )
    if diagnosis.chart:
        from accel_magic.render.death import with_chart

        return with_chart(view, diagnosis.chart, "worker")
    return view


def repeat_view(diagnosis: Diagnosis) -> View:
    """The short form, for a diagnosis that an earlier cell has shown in full."""
    more = f"as in {diagnosis.seen_in}; `%accel explain` has it in full"
    lines = [f"{diagnosis.code}: {diagnosis.title}"]
    if not diagnosis.one_line:
        if line := diagnosis.location:
            lines.append(f"  {line}: {shorten(line.source, _WIDTH)}")
        lines.append(f"more: {more}")
    return View(lines, "repeat", {"diagnosis": diagnosis, "more": more})


def page_view(page: Diagnosis) -> View:
    return View([f"{page.code}: {page.title}", *_page_body(page)], "page", {"page": page})


def _page_body(page: Diagnosis) -> list[str]:
    lines = []
    for paragraph in page.findings:
        lines += ["", *_wrap(paragraph, "  ", "  ")]
    return [*lines, "", *_advice(page)]


def _offer(diagnosis: Diagnosis) -> str:
    return "; ".join(_OFFERS[command] for command in diagnosis.commands)


def _advice(diagnosis: Diagnosis) -> list[str]:
    labelled = [("note", note) for note in diagnosis.notes]
    labelled += [("help", fix) for fix in diagnosis.fixes]
    labelled += [("next", offer) for offer in filter(None, [_offer(diagnosis)])]
    return [line for label, text in labelled for line in _wrap(text, f"{label}: ", " " * 6)]


def _wrap(text: str, first: str, rest: str) -> list[str]:
    """Wrap, keeping code on one line so that it can be copied, and a size with its unit."""
    glued = re.sub(r"`[^`]*`|\d [KMGTPE]iB", lambda match: match[0].replace(" ", _GLUE), text)
    lines = textwrap.wrap(
        glued,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines]
