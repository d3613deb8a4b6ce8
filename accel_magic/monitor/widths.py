"""Notices top-level arrays that are wider than they were, or than they likely need to be."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable

from accel_magic.model.cells import CellRecord
from accel_magic.model.holders import Layout
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB, format_bytes
from accel_magic.program.holders.describe import layout_of
from accel_magic.program.holders.roots import Root
from accel_magic.program.holders.walk import Readers, Walk

_NOTABLE_BYTES = 10 * MIB
_MOST_NOTES = 2
_MOST_NAMES = 5000


class Widths:
    def __init__(self) -> None:
        self._seen: dict[str, Layout] = {}

    def notes(self, variables: Iterable[Root], cell: CellRecord) -> tuple[str, ...]:
        earlier, self._seen = self._seen, {}
        readers, named = Readers(), set(re.findall(r"\w+", cell.source))
        notes = []
        for root in itertools.islice(variables, _MOST_NAMES):
            layout = layout_of(root.value, readers.of(root.value)[1])
            if layout is None or not layout.item_bytes:
                continue
            self._seen[root.name] = layout
            size = math.prod(layout.shape) * layout.item_bytes
            if root.name in named and layout != earlier.get(root.name) and size >= _NOTABLE_BYTES:
                device = _device_holding(Walk(root.value, readers, 0), size)
                usage = cell.devices.get(device or "")
                if usage and (
                    note := _note(root.name, layout, earlier.get(root.name), usage.limit_bytes)
                ):
                    notes.append((size, note))
        return tuple(note for _, note in sorted(notes, reverse=True)[:_MOST_NOTES])


def _device_holding(walk: Walk, size: int) -> str | None:
    """None for an array that only looks large: mapped, broadcast or on the meta device."""
    largest = max(walk.found.values(), key=lambda found: found.bytes, default=None)
    if sum(found.bytes for found in walk.found.values()) < size / 2:
        return None
    return largest.device if largest else HOST


def _note(name: str, now: Layout, before: Layout | None, limit: int | None) -> str | None:
    size = math.prod(now.shape) * (now.item_bytes or 0)
    if before and before.item_bytes and before.item_bytes < (now.item_bytes or 0):
        narrow = format_bytes(math.prod(now.shape) * before.item_bytes)
        return (
            f"`{name}` was {before.dtype} and is now {now.dtype}: it takes {format_bytes(size)},"
            f" against {narrow} as {before.dtype}"
        )
    if now.dtype in ("float64", "int64") and limit and size > limit / 10:
        return now.narrowing(name, size)
    return None
