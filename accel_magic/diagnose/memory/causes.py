"""Why memory ran out, where the message has left that open. One logic serves every device."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accel_magic.diagnose.findings import Advice, Finding, Fix, FixKind
from accel_magic.diagnose.memory.device_budget import NOTABLE_HOLDER
from accel_magic.diagnose.memory.device_fixes import away_from_others, process_shares
from accel_magic.diagnose.memory.general import smaller_request
from accel_magic.diagnose.memory.growth import format_rate, growth_fix
from accel_magic.diagnose.memory.growth_changes import growth_change
from accel_magic.diagnose.memory.pools import GREEDY
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.model.diagnosis import Share
from accel_magic.model.holders import TRACEBACK, Holder, itemized
from accel_magic.model.readings import HOST, DeviceStatus, device_name
from accel_magic.model.units import MIB, format_bytes

WORKLOAD, TOO_LARGE = "workload-fills-device", "request-exceeds-device"
_NOTABLE = 0.25  # of the memory that this kernel could have had
_NEARLY_ALL = 0.9
_MANY_ITEMS = 10


class Cause(NamedTuple):
    name: str
    title: str | None = None  # None: as the message has it
    fixes: Sequence[Advice] = ()
    finding: str | None = None
    sufficient: bool = False  # other advice would only distract
    processes: tuple[Share, ...] = ()


def cause_of(shortage: Shortage, finding: Finding) -> Cause | None:
    """None where the message's own cause stands, or nothing settles it."""
    if finding.cause not in (None, WORKLOAD):
        return None
    measured = None if finding.cause else _from_figures(shortage, finding)
    beyond_all = (shortage.requested or 0) > (shortage.total or 0) > 0
    if beyond_all or not shortage.is_live or (measured and measured.name != WORKLOAD):
        return measured
    named = (why(shortage) for why in (_preallocated, _replacing, _growing, _left_over))
    return next(filter(None, named), measured)


def _from_figures(shortage: Shortage, finding: Finding) -> Cause | None:
    """The message's figures where it has the device's size, else the driver's. RAM has no causes
    of this kind: it is never a kernel's alone."""
    card, requested, total = shortage.status, shortage.requested or 0, shortage.total
    if shortage.device == HOST or not total:
        return None
    if finding.size("total") or card is None:
        allocated = finding.size("allocated")
        # With its free memory stated too, the message has been weighed by its own reader.
        filled = allocated and requested and allocated + requested >= _NEARLY_ALL * total
        unweighed = finding.size("reserved") is None
        return (
            Cause(TOO_LARGE if requested > total else WORKLOAD)
            if unweighed and (requested > total or filled)
            else None
        )
    if requested > total:
        remark = f"The {card.name} has {format_bytes(total)} in all, so freeing cannot help."
        return Cause(TOO_LARGE, None, smaller_request(requested, total), remark, sufficient=True)
    failure = shortage.evidence.failure
    pool = next((a for a in card.allocators if a.framework == failure.framework), None)
    limit = (pool and pool.total_bytes) or total  # JAX stops short of the whole card
    # A script that a cell started has left the card by now.
    if failure.origin != "exception" or requested > limit:
        return None
    if (in_use := pool.allocated.current if pool else 0) + requested > limit:
        held = f"This kernel's arrays hold {format_bytes(in_use)}"
        return Cause(WORKLOAD, finding=f"{held} of the {format_bytes(limit)} that they can have.")
    return _other_process(shortage, card, total)


def _other_process(shortage: Shortage, card: DeviceStatus, total: int) -> Cause | None:
    """Only if the request would have fitted without them."""
    if card.kernel_bytes is None or card.used_bytes is None:
        return None
    requested, others = shortage.requested or 0, card.used_bytes - card.kernel_bytes
    free = total - card.used_bytes
    notable = others >= max(NOTABLE_HOLDER * total, card.kernel_bytes / 2)
    in_the_way = notable and free < requested <= free + others
    if not (in_the_way if requested else others >= _NEARLY_ALL * total):
        return None
    asked = f"The request was for {format_bytes(requested)}. " if requested else ""
    away = away_from_others(shortage.evidence, card.id, card.kernel_bytes + requested)
    return Cause(
        "other-process",
        f"other processes hold {others / total:.0%} of {card.id}",
        [*away, "`%accel status` lists the processes on each card"],
        f"{asked}Only {format_bytes(free)} of {format_bytes(total)} is free.",
        sufficient=True,
        processes=process_shares(card),
    )


def _preallocated(shortage: Shortage) -> Cause | None:
    device = shortage.status
    if device is None or not device.total_bytes:
        return None
    failed_in = shortage.evidence.failure.framework
    for pool in device.allocators:
        if pool.framework not in GREEDY or failed_in in (None, pool.framework):
            continue
        others = sum(a.reserved_bytes or 0 for a in device.allocators if a is not pool)
        size = pool.reserved_bytes or (device.kernel_bytes or 0) - others
        unused = size - pool.allocated.current
        if unused >= max(_NOTABLE * device.total_bytes, shortage.shortfall):
            greedy = GREEDY[pool.framework]
            name, setting = greedy.name, greedy.setting
            return Cause(
                "preallocated",
                f"{name} took {size / device.total_bytes:.0%} of {device.id} for itself",
                [
                    greedy.fix(
                        f"restart the kernel, and run `import os; {setting}` before"
                        f" importing {name}: that leaves {format_bytes(unused)} more"
                    )
                ],
                f"{name} uses {format_bytes(pool.allocated.current)} of its"
                f" {format_bytes(size)} pool, and gives none of it back.",
                sufficient=True,
            )
    return None


def _replacing(shortage: Shortage) -> Cause | None:
    """A cell that is run again makes its new value while the old one is still there."""
    location = shortage.evidence.failure.location
    line = location and (location.caller or location)
    match = re.match(r"(\w+) *=(?!=)(.*)", line.source) if line and not line.function else None
    if match is None or re.search(rf"\b{match[1]}\b", match[2]):
        return None
    old = next((holder for holder in shortage.holders if holder.name == match[1]), None)
    if old is None or old.bytes < max(shortage.shortfall, _NOTABLE * shortage.within_reach):
        return None
    if not shortage.workload.filled.isdisjoint(old.aliases):
        return None  # the loop keeps each one anyway
    text = f"run `{_free([old])}` first; in a loop, `del {old.name}` before making the next"
    return Cause(
        "left-over",
        f"the old {old.label} still holds {format_bytes(old.bytes)} while the new one is made",
        [Fix(FixKind.FREE, text)],
    )


def _growing(shortage: Shortage) -> Cause | None:
    """Only where something of the user's did grow. A climb alone may be one slow step."""
    growth = shortage.evidence.growth
    seen = growth if growth and growth.device == shortage.device else None
    growers = [h for h in itemized(shortage.holders) if _was_filled(h, shortage)]
    grower = max(growers, key=lambda holder: holder.bytes, default=None)
    if grower is None and seen and seen.holder and seen.holder_certain and seen.holder.length:
        grower = seen.holder
    elif grower is None or (shortage.requested or 0) > grower.bytes / 3:  # as in joining its items
        return None
    what = (
        f"{grower.length} open figures piled up"
        if grower.form == "figures"
        else f"{grower.label} grew"
    )
    return Cause(
        "growing",
        f"{what} until {device_name(shortage.device)} was full",
        [Fix(FixKind.OTHER, growth_fix(grower), change=growth_change(grower))],
        seen and f"It had been growing by {format_rate(seen.bytes_per_s)}.",
        sufficient=True,
    )


def _was_filled(holder: Holder, shortage: Shortage) -> bool:
    added = shortage.evidence.added_bytes.get(shortage.device) or 0
    filled = holder.name in shortage.workload.filled or holder.form == "figures"
    # Filled through a method or another name, a container shows it only by its length.
    in_cell = holder.function is not None or holder.name in shortage.evidence.names_used
    many = in_cell and (holder.length or 0) >= _MANY_ITEMS and holder.cell is None
    share = _NOTABLE if filled else 2 * _NOTABLE
    return (filled or many) and 2 * added >= holder.bytes >= share * shortage.within_reach


def _left_over(shortage: Shortage) -> Cause | None:
    evidence, holders = shortage.evidence, shortage.holders
    unused = [
        holder
        for holder in holders
        if holder.kind == "variable" and holder.cell is not None
        if evidence.names_used.isdisjoint((holder.name, *holder.aliases))
    ]
    # What an earlier failure kept under no name was in its traceback, which this one has replaced.
    failures = [share for share in evidence.kept.get(shortage.device, ()) if share.failed]
    named = sum(h.bytes for h in holders if h.kind == "variable" and h.cell is None)
    in_traceback = max(0, sum(share.bytes for share in failures) - named)
    hidden = in_traceback + sum(h.bytes for h in holders if h.kind == "output")
    left = hidden + sum(holder.bytes for holder in unused)
    if left < max(shortage.shortfall, _NOTABLE * (shortage.within_reach + in_traceback), 16 * MIB):
        return None
    fixes = []
    if hidden >= left / 10:
        where = f"the traceback of {failures[0].label}" if in_traceback else "displayed results"
        fixes.append(f"run `%accel free`, which gives back {format_bytes(hidden)} from {where}")
    if unused := [holder for holder in unused if holder.bytes >= left / 10][:2]:
        fixes.append(
            f"this cell does not use {' or '.join(h.label for h in unused)}: if you are done there,"
            f" `{_free(unused)}` gives back {format_bytes(sum(h.bytes for h in unused))}"
        )
    title = (
        f"{format_bytes(left)} of {device_name(shortage.device)} is left over from earlier cells"
    )
    return Cause("left-over", title, [Fix(FixKind.FREE, text) for text in fixes])


def _free(holders: Iterable[Holder]) -> str:
    names = (name for holder in holders for name in (holder.name, *holder.aliases))
    return " ".join(["%accel free", *dict.fromkeys(filter(_is_users_name, names))])


def _is_users_name(name: str) -> bool:
    return name.isidentifier() and name != TRACEBACK and bool(name.strip("_0123456789"))
