"""Workers that fill memory together, and how many of them would fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.diagnose.children.settings import find_setting
from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.model.changes import FewerWorkers
from accel_magic.model.children import Child, Role
from accel_magic.model.copies import Copies, InChildren
from accel_magic.model.units import format_bytes

_ROLES: tuple[Role, ...] = ("pool", "loader", "rank")
_NAMES: dict[Role | None, str] = {
    "loader": "loader workers",
    "pool": "pool workers",
    "rank": "ranks",
    None: "worker processes",
}
_USUAL_SETTING: dict[Role | None, str] = {
    "loader": " (`num_workers`)",
    "pool": " (`n_jobs`, or the pool's size)",
}
_TOGETHER_S = 1.0  # workers that ended further apart belong to different epochs or calls
_IDLE = 0.25  # of the largest one's peak
_MARGIN = 0.8
IN_THE_CHILD = (
    "have that process load or compute its data a piece at a time, in the narrowest dtype that"
    " will do"
)


class Crowd(NamedTuple):
    finding: str
    fix: Fix | None
    facts: dict[str, object]


def in_children(children: Sequence[Child], device: str, cells: Sequence[str]) -> InChildren:
    """Of those that are running. `cells` end with the one that they work for."""
    size = sum(child.last_bytes.get(device, 0) for child in children)
    return InChildren(size, copies_of(children, device, cells))


def copies_of(children: Sequence[Child], device: str, cells: Sequence[str]) -> Copies | None:
    """The kind that took the most of that device at the end."""
    group = max(
        (_together(children, role, device) for role in _NAMES),
        key=lambda group: sum(child.peak_bytes[device] for child in group),
    )
    if (number := sum(child.alike for child in group)) < 2:
        return None
    role, setting = group[0].role, None
    # Where the processes do not show what they are, the cell's own setting does.
    for likely in [role] if role else _ROLES:
        if setting := find_setting(cells, likely, number):
            role = likely
            break
    return Copies(
        role,
        number,
        max(child.peak_bytes[device] for child in group),
        sum(child.peak_bytes[device] * child.alike for child in group),
        sum(child.last_bytes.get(device, 0) for child in group if child.ended_at is None),
        setting,
    )


def _together(children: Sequence[Child], role: Role | None, device: str) -> list[Child]:
    alike = [child for child in children if child.role == role and child.peak_bytes.get(device)]
    latest = max((child.ended_at or 0 for child in children), default=0)
    alike = [c for c in alike if c.ended_at is None or c.ended_at >= latest - _TOGETHER_S]
    largest = max((child.peak_bytes[device] for child in alike), default=0)
    return [child for child in alike if child.peak_bytes[device] >= _IDLE * largest]


def crowd(copies: Copies | None, room: int, requested: int = 0) -> Crowd | None:
    """None unless they filled `room`, which is what everything else leaves them.

    Each was cut short, and may need more than it was seen to, so at most half are said to fit.
    """
    if copies is None or copies.total_bytes < room / 4:
        return None
    each = copies.each_bytes + requested
    if copies.number * each < (room if requested else room / 2):
        return None
    finding = (
        f"{copies.number} {_NAMES[copies.role]} {'need' if requested else 'took'} up to"
        f" {format_bytes(each)} each, and {copies.number} x {format_bytes(each)} is"
        f" {format_bytes(copies.number * each)}. There is room for {format_bytes(room)}."
    )
    facts: dict[str, object] = {"workers": copies.number, "worker_bytes": each}
    if each > room:
        return Crowd(finding, None, facts)
    fitting = max(1, min(copies.number // 2, int(_MARGIN * room / each)))
    return Crowd(finding, _fewer(copies, fitting, each), facts | {"workers_that_fit": fitting})


def crowd_at(copies: Copies | None, used: int, limit: int) -> Crowd | None:
    """For a moment at which they still ran, and `used` counted them."""
    if copies is None or copies.total_bytes < used / 4:
        return None
    return crowd(copies, limit - max(0, used - copies.total_bytes))


def _fewer(copies: Copies, fitting: int, each: int) -> Fix:
    setting = copies.setting
    figure = f": {fitting} x {format_bytes(each)} fits"
    if setting is None:
        name, usual = _NAMES[copies.role], _USUAL_SETTING.get(copies.role, "")
        text = f"cut the {name} from {copies.number} to {fitting}{usual}"
        return Fix(FixKind.FEWER_WORKERS, text + figure)
    # Each of several ranks or loaders has that many.
    is_shared = 0 < setting.value < copies.number
    value = max(1, setting.value * fitting // copies.number) if is_shared else fitting
    change = f"{setting.name} = {value}" if setting.is_variable else f"{setting.name}={value}"
    old = f" in place of {setting.value}" if setting.value else ""
    text = f"set `{change}`{old} ({setting.cell})"
    if setting.owner and setting.owner_cell:
        where = f" ({setting.owner_cell})" * (setting.owner_cell != setting.cell)
        text += f", and make `{setting.owner}` again{where}"
    if copies.role == "rank":  # their number is also the world's size, and divides the batch
        return Fix(FixKind.FEWER_WORKERS, f"{text}{figure}, though fewer devices then train")
    retry = FewerWorkers(setting, value) if setting.site else None
    return Fix(FixKind.FEWER_WORKERS, text + figure * (not is_shared), change=retry)
