"""Workers that fill memory together, and how many of them would fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.diagnose.children.caches import find_cache, stop_keeping
from accel_magic.diagnose.children.settings import find_setting
from accel_magic.diagnose.findings import Advice, Fix, FixKind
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
    "in the code that the worker or script runs, load or compute the data a piece at a time, and"
    " keep only what you need of each"
)


class Crowd(NamedTuple):
    finding: str
    fixes: tuple[Advice, ...]
    facts: dict[str, object]


def in_children(children: Sequence[Child], device: str, cells: Sequence[str]) -> InChildren:
    """`cells` end with the one that they work for."""
    size = sum(child.last_bytes.get(device, 0) for child in _at_the_end(children))
    return InChildren(size, copies_of(children, device, cells))


def copies_of(children: Sequence[Child], device: str, cells: Sequence[str]) -> Copies | None:
    """The kind that took the most of that device at the end."""
    group = max(
        (_together(children, role, device) for role in _NAMES),
        key=lambda group: sum(child.peak_bytes[device] for child in group),
    )
    number = sum(child.alike for child in group)
    if number < (1 if group and group[0].role == "loader" else 2):  # one alone may keep items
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
        find_cache(cells) if role == "loader" else None,
    )


def roles_told(children: Sequence[Child], device: str, cells: Sequence[str]) -> dict[int, Role]:
    """By PID, for the copies whose role only the cell's setting shows."""
    copies = copies_of(children, device, cells)
    if not (copies and copies.role) or _together(children, copies.role, device):
        return {}
    return {child.pid: copies.role for child in _together(children, None, device)}


def _at_the_end(children: Sequence[Child]) -> list[Child]:
    """Without those of earlier epochs and calls. A launcher may take long to stop the rest."""
    ends = [child.ended_at for child in children if child.ended_at is not None]
    failures = [c.ended_at for c in children if c.ended_at and c.failed and c.role != "program"]
    since = (min(failures) if failures else max(ends, default=0)) - _TOGETHER_S
    return [child for child in children if child.ended_at is None or child.ended_at >= since]


def _together(children: Sequence[Child], role: Role | None, device: str) -> list[Child]:
    alike = [c for c in _at_the_end(children) if c.role == role and c.peak_bytes.get(device)]
    largest = max((child.peak_bytes[device] for child in alike), default=0)
    return [child for child in alike if child.peak_bytes[device] >= _IDLE * largest]


def crowd(copies: Copies | None, room: int, requested: int = 0) -> Crowd | None:
    """After a failure. None unless they filled `room`, which is what all else leaves them."""
    if copies is None or copies.total_bytes < room / 4:
        return None
    together = copies.number * (copies.each_bytes + requested)
    return (
        _crowd(copies, room, requested) if together >= (room if requested else room / 2) else None
    )


def crowd_at(copies: Copies | None, used: int, limit: int) -> Crowd | None:
    """For a moment at which they still ran, and `used` counted them."""
    if copies is None or copies.total_bytes < used / 4:
        return None
    return _crowd(copies, max(0, limit - max(0, used - copies.total_bytes)), 0)


def _crowd(copies: Copies, room: int, requested: int) -> Crowd:
    """Each was cut short, and may need more than it was seen to, so at most half are kept."""
    number, each = copies.number, copies.each_bytes + requested
    size, verb = format_bytes(each), "need" if requested else "had reached"
    finding = (
        f"{number} {_NAMES[copies.role]} {verb} up to {size} each:"
        f" {number} x {size} is {format_bytes(number * each)}, and {format_bytes(room)} is all"
        " that they can have."
    )
    facts: dict[str, object] = {"workers": number, "worker_bytes": each}
    if number == 1:
        finding = f"The loader's one worker had reached {format_bytes(copies.each_bytes)}."
    keeps = (stop_keeping(copies.cache),) if copies.cache or copies.climbs else ()
    if each > room or number == 1:
        return Crowd(finding, keeps, facts)
    fitting = max(1, min(number // 2, int(_MARGIN * room / each)))
    fewer = _fewer(copies, fitting, room)
    if keeps:
        return Crowd(finding, (*keeps, f"only if it keeps little or nothing, {fewer.text}"), facts)
    return Crowd(finding, (fewer,), facts | {"workers_that_fit": fitting})


def instead_of_variables(crowded: Crowd | None) -> list[Advice]:
    """The fixes for RAM that the children filled."""
    return [*(crowded.fixes if crowded else ()), IN_THE_CHILD]


def share(held: InChildren, crowded: Crowd | None) -> str:
    if crowded:
        return crowded.finding
    return f"{format_bytes(held.bytes)} of it is in this kernel's child processes."


def _fewer(copies: Copies, fitting: int, room: int) -> Fix:
    setting = copies.setting
    figure = f": that leaves {format_bytes(room // fitting)} for each"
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
    if setting.omitted_by:
        text = f"pass `{change}` to `{setting.omitted_by}` ({setting.cell})"
    if setting.owner and setting.owner_cell:
        where = f" ({setting.owner_cell})" * (setting.owner_cell != setting.cell)
        text += f", and make `{setting.owner}` again{where}"
    if copies.role == "rank":  # their number is also the world's size, and divides the batch
        return Fix(FixKind.FEWER_WORKERS, f"{text}{figure}, though fewer devices then train")
    retry = FewerWorkers(setting, value) if setting.site else None
    return Fix(FixKind.FEWER_WORKERS, text + figure * (not is_shared), change=retry)
