"""What holds the memory, and what came back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.model.holders import Holder, Holders, Returned
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import MIB, format_bytes, shorten
from accel_magic.render.view import View, columns

_MOST_ROWS = 12
_MOST_ALIASES = 8


class _Row(NamedTuple):
    size: str
    name: str
    summary: str
    aliases: str
    fraction: float
    kind: str


def who_view(counted: Holders, *, everything: bool) -> View:
    devices = sorted({holder.device for holder in counted.holders}, key=lambda d: (d == HOST, d))
    groups = [(device_name(d), _rows(counted.on(d), everything)) for d in devices]
    notes = list(counted.caveats)
    if counted.incomplete:
        notes.append("There was too much to count, so a holder may be missing, or larger.")
    if any(holder.estimated and not holder.at_least for holder in counted.holders):
        notes.append("A size with ~ is estimated, from a sample unless its row says otherwise.")
    if any(h.kind in ("traceback", "output") and h.bytes >= MIB for h in counted.holders):
        notes.append("`%accel free` releases the traceback and the displayed results.")
    lines = []
    for name, rows in groups:
        lines.append(name)
        table = columns([(row.size, row.name, row.summary) for row in rows], left=[1, 2])
        indent = " " * (max(len(row.size) for row in rows) + 4)
        for row, line in zip(rows, table, strict=True):
            lines.append(f"  {line}")
            if row.aliases:
                lines.append(f"{indent}also held by {row.aliases}")
    return View([*lines, *notes], "who", {"groups": groups, "notes": notes})


def _rows(holders: Sequence[Holder], everything: bool) -> list[_Row]:
    named = [holder for holder in holders if holder.kind != "unaccounted"]
    shown = named if everything else named[:_MOST_ROWS]
    if smaller := named[len(shown) :]:
        size = sum(holder.bytes for holder in smaller)
        shown.append(Holder(f"{len(smaller)} more", "", size, "`%accel who --all` lists them"))
    shown = [*shown, *(holder for holder in holders if holder.kind == "unaccounted")]
    top = max(holder.bytes for holder in shown) or 1
    return [
        _Row(
            ("at least " if holder.at_least else "~" * holder.estimated)
            + format_bytes(holder.bytes),
            shorten(holder.name, 40),
            holder.summary,
            _names(holder.aliases),
            holder.bytes / top,
            holder.kind,
        )
        for holder in shown
    ]


def _names(names: Sequence[str]) -> str:
    more = len(names) - _MOST_ALIASES
    shown = ", ".join(shorten(name, 40) for name in names[:_MOST_ALIASES])
    return f"{shown} and {more} more" if more > 0 else shown


def returned_view(returned: Sequence[Returned], remarks: Sequence[str]) -> View:
    lines = []
    for device, whose, before, after in returned:
        back = f"{format_bytes(before - after)} came back" if before - after >= MIB else "no change"
        change = f"from {format_bytes(before)} to {format_bytes(after)}"
        lines.append(f"{device_name(device)}: {back} ({whose}, {change})")
    return View([*lines, *remarks], "returned", {"figures": lines, "remarks": remarks})
