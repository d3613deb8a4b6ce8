"""What holds each device's memory, set against what the device says is in use."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence

from accel_magic.devices.resident import read_own_memory, unreclaimable_bytes
from accel_magic.model.holders import Holder, Holders
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.model.units import KIB, MIB
from accel_magic.monitor.children import as_holders
from accel_magic.monitor.monitor import Monitor
from accel_magic.program.holders import count
from accel_magic.program.holders.roots import Root
from accel_magic.program.origins import with_cells

_BUDGET_S = 0.6
_STATUS_TIMEOUT_S = 0.25
_LEAST_KEPT_BYTES = 32 * MIB
_MODULE_BYTES = 80 * KIB  # what an imported module takes, on average


def holders(
    monitor: Monitor, roots: Iterable[Root], seconds: float, *, mid_cell: bool = False
) -> Holders:
    """What the roots hold, each with the cell that made it."""
    found = count(roots, seconds, mid_cell=mid_cell)
    monitor.allocators.note_in_use(holder.library for holder in found.holders)
    found = found._replace(holders=with_cells(found.holders, monitor.entries()))
    return _with_unsized(found, monitor) if found.unsized and not found.incomplete else found


def _with_unsized(found: Holders, monitor: Monitor) -> Holders:
    """What a cell kept beyond its other variables goes to one that cannot be sized.

    A cell's imports and what has been freed since are in that figure too. So no more is given out
    than is in use now, less what is counted and what the modules take.
    """
    in_use = unreclaimable_bytes(os.getpid()) or read_own_memory().resident_bytes
    room = in_use - sum(row.bytes for row in found.on(HOST)) - len(sys.modules) * _MODULE_BYTES
    if room < _LEAST_KEPT_BYTES:
        return found
    entries, rows = monitor.entries(), list(found.holders)
    unsized = with_cells(found.unsized, entries)
    # The children have rows of their own.
    kept = {
        entry.execution_count: (entry.host.memory.delta_bytes or 0) - entry.children_kept_bytes
        for entry in entries
    }
    for cell in sorted({holder.cell for holder in unsized if holder.cell}, reverse=True):
        made = {r.name: r for r in rows if r.cell == cell and r.device == HOST}
        size = min(room, kept[cell] - sum(row.bytes for row in made.values()))
        if size < _LEAST_KEPT_BYTES:
            continue
        room -= size
        first, *others = (made.get(h.name, h) for h in unsized if h.cell == cell)
        names = dict.fromkeys((*first.aliases, *(other.name for other in others)))
        rows = [row for row in rows if row is not first]
        rows.append(
            first._replace(
                bytes=first.bytes + size,
                what=f"{first.what}, sized by what its cell kept",
                aliases=tuple(names),
                estimated=True,
                from_cell=True,
            )
        )
    return found._replace(holders=sorted(rows, key=lambda row: -row.bytes))


def who(monitor: Monitor, roots: Iterable[Root]) -> Holders:
    """The holders, and after them what is not accounted for."""
    status = monitor.status(_STATUS_TIMEOUT_S)
    own = read_own_memory()  # before our own records add to it
    found = holders(monitor, roots, _BUDGET_S)
    rows = [*found.holders, *as_holders(status.processes)]
    rest = []
    for device in status.devices:
        level = own.resident_bytes if device.id == HOST and own.complete else _level(device)
        if level:
            rows = _within(rows, device.id, level)
            counted = sum(row.bytes for row in rows if row.device == device.id)
            size = max(0, max(level, device.kernel_bytes or 0) - counted)
            what = _rest(device) + "; also what there was no time to count" * found.incomplete
            rest.append(Holder("unaccounted", device.id, size, what, "unaccounted"))
    rows.sort(key=lambda row: -row.bytes)
    return found._replace(holders=[*rows, *sorted(rest, key=lambda row: -row.bytes)])


def _level(device: DeviceStatus) -> int:
    pools = sum(a.reserved_bytes or a.allocated.current for a in device.allocators)
    return max(pools, device.kernel_bytes or 0)


def _within(rows: Sequence[Holder], device: str, level: int) -> list[Holder]:
    """A sample can overstate a container whose items repeat, but not beyond what is there."""
    return [
        row._replace(bytes=level)
        if row.device == device and row.estimated and row.bytes > 2 * level
        else row
        for row in rows
    ]


def _rest(device: DeviceStatus) -> str:
    if device.id == HOST:
        return "Python, libraries and what they keep in C, and mapped files"
    return "the framework's cache or pool, its context, and what no name leads to"
