"""Where a cell's peak went."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.model.cells import CellRecord
from accel_magic.model.peak import Ending, LineShare, PeakBreakdown, Use
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import MIB, format_bytes, shorten
from accel_magic.render.view import View, columns

_MOST_ROWS = 8
_SMALLEST_SHARE = 0.005
_HIGHER = 0.1  # of the parts: a gap that is worth a note
_MEANINGS = {
    Use.ACTIVATIONS: "made by the forward pass and the loss",
    Use.SCRATCH: "short-lived, in the backward pass or the optimizer's step",
    Use.TEMPORARIES: "gone again when their line ended",
    Use.MAPPED_FILES: "libraries and memory maps, which the system can take back",
}
_OTHER_IN_RAM = "not tensors: imports, other objects, and freed pages that the allocator keeps"
_OTHER_ON_CARD = "workspaces, and memory that no operation returned"


class _Row(NamedTuple):
    bytes: int
    label: str
    code: str = ""  # the user's text
    remark: str = ""
    colour: str = "own"


def peak_view(peak: PeakBreakdown, record: CellRecord) -> View:
    total = max(1, peak.parts_bytes)
    sections = [
        (title, rows)
        for title, rows in (
            ("By kind", _kinds(peak)),
            ("By line", _lines(peak)),
            ("By layer", _layers(peak)),
        )
        if rows
    ]
    title = (
        f"{device_name(peak.device)} peak {'~' * (not peak.exact)}{format_bytes(peak.peak_bytes)}"
    )
    split = (
        f"{format_bytes(peak.parts_bytes)} for this cell" if peak.kinds else "no rise in this cell"
    )
    summary = f"{split}, on top of {format_bytes(peak.before_bytes)} held before it"
    notes = _notes(peak, record)
    lines = [f"{title}: {summary}"]
    for heading, rows in sections:
        table = [(format_bytes(r.bytes), f"{r.bytes / total:.0%}", *_words(r)) for r in rows]
        lines += [heading, *(f"  {line}" for line in columns(table, left=[2, 3]))]
    context = {"title": title, "summary": summary, "sections": sections, "total": total}
    return View([*lines, *(f"note: {n}" for n in notes)], "peak", {**context, "notes": notes})


def _words(row: _Row) -> tuple[str, str]:
    if row.label and row.code:
        return row.label, f"{row.code}  ({row.remark})" if row.remark else row.code
    return row.label or row.code, row.remark


def _kinds(peak: PeakBreakdown) -> list[_Row]:
    meanings = _MEANINGS | {Use.OTHER: _OTHER_IN_RAM if peak.device == HOST else _OTHER_ON_CARD}
    return [
        _Row(size, use.value, remark=meanings.get(use, ""), colour=use.name.lower())
        for use, size in peak.kinds.items()
        if size >= _SMALLEST_SHARE * peak.parts_bytes
    ]


def _lines(peak: PeakBreakdown) -> list[_Row]:
    rows = _largest([_line(share) for share in peak.lines], peak)
    unplaced = peak.parts_bytes - peak.inherited_bytes - sum(row.bytes for row in rows)
    rest = [
        _Row(peak.inherited_bytes, "earlier cells", remark="tensors that this one uses"),
        _Row(unplaced, "no line"),
    ]
    least = _SMALLEST_SHARE * peak.parts_bytes
    return rows + [row._replace(colour="other") for row in rest if row.bytes > least]


def _line(share: LineShare) -> _Row:
    temporary = share.temporary_bytes >= max(MIB, _SMALLEST_SHARE * share.bytes)
    return _Row(
        share.bytes,
        f"{os.path.basename(share.place)}, line {share.line}",
        shorten(share.source, 64),
        f"{format_bytes(share.temporary_bytes)} temporary" if temporary else "",
    )


def _layers(peak: PeakBreakdown) -> list[_Row]:
    rows = [
        _Row(size, "", shorten(name, 64), shorten(kind, 40) + ", outside its layers" * is_rest)
        for name, kind, size, is_rest in peak.layers
    ]
    return _largest(rows, peak)


def _largest(rows: Sequence[_Row], peak: PeakBreakdown) -> list[_Row]:
    least = _SMALLEST_SHARE * peak.parts_bytes
    shown = [row for row in rows[:_MOST_ROWS] if row.bytes >= least]
    rest = rows[len(shown) :]
    if (size := sum(row.bytes for row in rest)) > least:
        more = _Row(size, f"{len(rest)} more", colour="other")
        shown += rest if len(rest) == 1 else [more]
    return shown


def _notes(peak: PeakBreakdown, record: CellRecord) -> list[str]:
    notes = []
    if peak.ending is Ending.STEADY:
        notes.append(f"Tracing ended after {peak.steps} steps, so the rest ran at full speed.")
    elif peak.ending is Ending.TOO_LONG:
        notes.append("Only the start of this long cell was traced, and the rest ran at full speed.")
    elif peak.ending is Ending.CUT_SHORT:
        notes.append("Tracing was cut short, as by an interrupt or a debugger.")
    if record.failed and peak.ending is Ending.CELL_ENDED:
        notes.append("This is the most held until the cell failed. A refused request is not in it.")
    elif record.failed and peak.ending is not Ending.CUT_SHORT:
        notes.append("The cell failed later. To see that part, profile it in a cell of its own.")
    if higher := _higher_peak(peak, record):
        notes.append(f"The cell peaked higher, at {format_bytes(higher)}, {_unseen(peak, record)}.")
    if peak.before_bytes + peak.parts_bytes - peak.peak_bytes > _HIGHER * peak.parts_bytes:
        notes.append("The parts exceed the peak: a tensor takes no RAM until it is written to.")
    if peak.tensors_unseen:
        notes.append("This PyTorch is too old to follow its tensors: only RAM is divided, by line.")
    if peak.compiled:
        notes.append(
            "Code under `torch.compile` is not seen into. To divide it, run it uncompiled."
        )
    return notes


def _higher_peak(peak: PeakBreakdown, record: CellRecord) -> int | None:
    usage = record.devices.get(peak.device)
    whole = (usage.in_use.peak_bytes if usage else None) or 0
    return whole if whole - peak.peak_bytes > max(32 * MIB, _HIGHER * peak.parts_bytes) else None


def _unseen(peak: PeakBreakdown, record: CellRecord) -> str:
    """Where a higher peak can have been. An exact one in RAM had no child process in it."""
    when = (
        "in a spike that was missed" if peak.ending is Ending.CELL_ENDED else "after tracing ended"
    )
    alone = peak.device != HOST or record.devices[HOST].memory.peak_exact
    return when if alone else f"{when} or with its child processes"
