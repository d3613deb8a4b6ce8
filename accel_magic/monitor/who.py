"""What holds each device's memory, set against what the device says is in use."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accel_magic.devices.resident import read_own_memory
from accel_magic.model.holders import Holder, Holders
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.monitor.monitor import Monitor
from accel_magic.program.holders import count
from accel_magic.program.holders.roots import Root
from accel_magic.program.origins import with_cells

_BUDGET_S = 0.6
_STATUS_TIMEOUT_S = 0.25


def holders(
    monitor: Monitor, roots: Iterable[Root], seconds: float, *, mid_cell: bool = False
) -> Holders:
    """What the roots hold, each with the cell that made it."""
    found = count(roots, seconds, mid_cell=mid_cell)
    monitor.allocators.cupy_in_use |= any(holder.library == "cupy" for holder in found.holders)
    return found._replace(holders=with_cells(found.holders, monitor.entries()))


def who(monitor: Monitor, roots: Iterable[Root]) -> Holders:
    """The holders, and after them what is not accounted for."""
    devices = monitor.status(_STATUS_TIMEOUT_S).devices
    resident = read_own_memory().resident_bytes  # before our own records add to it
    found = holders(monitor, roots, _BUDGET_S)
    rows = list(found.holders)
    rest = []
    for device in devices:
        level = resident if device.id == HOST else _level(device)
        if level:
            rows = _within(rows, device.id, level)
            counted = sum(row.bytes for row in rows if row.device == device.id)
            size = max(0, max(level, device.kernel_bytes or 0) - counted)
            rest.append(Holder("unaccounted", device.id, size, _rest(device), "unaccounted"))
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
        return "Python, libraries, child processes, and garbage that `%accel free` collects"
    return "the framework's cache or pool, its context, and what no name leads to"
