"""Tells a steady climb from a warm-up or a sawtooth, and says what grew."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from accel_magic.diagnose.children.copies import crowd_at, share
from accel_magic.diagnose.findings import Advice, Finding, word
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.holders import NARROWER, Growth, Holder, Holders, itemized
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import MIB, format_bytes, format_seconds, format_whole_seconds

_STRETCHES = 5
_LEAST_RISE_BYTES = 16 * MIB
_FURTHEST_S = 12 * 3600  # a limit further off than this is no trouble
_TO_RAM: dict[str | None, str] = {"cupy": "x.get()", "jaxlib": "np.asarray(x)"}
_COPIES: dict[str | None, str] = {"numpy": ".copy()", "torch": ".clone()"}
_VIEW_FACTOR = 8  # beyond what arrays of unequal lengths would explain
_IN_CHILDREN = (
    "in the code that the worker or script runs, look for a list or a cache that gains something at"
    " every step"
)
_Levels = Sequence[int | None]


class MemoryLevels(NamedTuple):
    recent: _Levels  # the highest level in each of equal stretches of time
    whole_cell: _Levels
    level: int
    limit: int
    counted: _Levels | None = None  # what counts toward the limit, where that differs


def climb(device: str, course: MemoryLevels, seconds: float) -> Growth | None:
    levels = [level for level in course.recent if level is not None]
    if len(levels) < len(course.recent) - 2 or course.level * 2 <= course.limit:
        return None
    size = len(levels) // _STRETCHES
    tops = [max(levels[end - size : end]) for end in range(len(levels), size - 1, -size)][::-1]
    steps = [later - earlier for earlier, later in itertools.pairwise(tops)]
    rise = tops[-1] - tops[0]
    mean = rise / len(steps)
    steady = min(steps) > mean / 4 and steps[-1] > 0.6 * mean
    latest = max(levels[-2:])
    still_climbing = latest > max(levels[-4:-2]) + mean / 8
    # A later tooth of a sawtooth climbs as steadily, but only to where the last one did.
    before = [level for level in course.whole_cell[:-2] if level is not None]
    is_record = latest > max(before, default=0)
    counted = [level for level in course.counted or levels if level is not None]
    counts = bool(counted) and counted[-1] - counted[0] > rise / 2
    if not (rise >= _LEAST_RISE_BYTES and steady and still_climbing and is_record and counts):
        return None
    rate = mean / (size * seconds / len(course.recent))
    if (course.limit - course.level) / rate > _FURTHEST_S:
        return None
    return Growth(device, course.level, course.limit, rate, seconds)


def with_holder(
    growth: Growth, first: Holders, later: Holders, names_used: Container[str]
) -> Growth:
    earlier = {(holder.name, holder.function): holder for holder in first.on(growth.device)}

    def gained(holder: Holder) -> tuple[int, int]:
        before = earlier.get((holder.name, holder.function))
        if before is None:  # only a function's own variables come and go while a cell runs
            return (holder.bytes, 1) if holder.kind == "traceback" else (0, 0)
        items = (holder.length or 0) - (before.length or 0)
        if holder.estimated and holder.length and items:
            return holder.bytes * items // holder.length, items
        return holder.bytes - before.bytes, items

    # A traceback as a whole holds one step's work, which is no leak.
    found = [h for h in itemized(later.on(growth.device)) if h.kind != "traceback" or h.function]
    grower = max(found, key=gained, default=None)
    if grower and gained(grower)[0] > growth.bytes_per_s * growth.seconds / 50:
        return growth._replace(holder=grower, holder_certain=True)
    # A graph takes more than can be counted, and a cell may end before anything has grown again.
    sizeable = growth.bytes_per_s * growth.seconds / 2
    likely = (h for h in found if h.length and (h.bytes > sizeable or (h.graphs and gained(h)[1])))
    filled = (h for h in found if h.layout and h.bytes > 2 * sizeable and h.name in names_used)
    return growth._replace(holder=next(likely, None) or next(filled, None), holder_certain=False)


def with_missed(first: Holders, later: Holders) -> Holders:
    """Each holder as it was when first seen."""
    seen = {(holder.name, holder.function, holder.device) for holder in first.holders}
    missed = [h for h in later.holders if (h.name, h.function, h.device) not in seen]
    return first._replace(holders=[*first.holders, *missed])


def explain_growth(growth: Growth, *, ended: bool) -> Diagnosis:
    name = device_name(growth.device)
    seconds_left = max(0, growth.limit_bytes - growth.level_bytes) / growth.bytes_per_s
    rate = format_rate(growth.bytes_per_s)
    left = format_whole_seconds(max(1, seconds_left))
    holder = growth.holder
    findings = [
        f"It climbed steadily for {format_seconds(growth.seconds)}, to"
        f" {format_bytes(growth.level_bytes)} of {format_bytes(growth.limit_bytes)}."
        + (f" At that rate it had about {left} to go." if ended else "")
    ]
    fixes: list[Advice] = [growth_fix(holder)]
    if held := growth.in_children:
        copies = held.copies and held.copies._replace(climbs=held.copies.role == "loader")
        crowded = crowd_at(copies, growth.level_bytes, growth.limit_bytes)
        findings.append(f"{share(held, crowded)} The growth is theirs.")
        fixes = list(crowded.fixes) if crowded else []
        fixes = fixes if fixes and copies and copies.climbs else [_IN_CHILDREN, *fixes]
    elif holder:
        likely = "" if growth.holder_certain else "likely "
        size = f", {format_bytes(holder.bytes)}" * (holder.bytes >= _LEAST_RISE_BYTES)
        findings.append(f"What grew is {likely}{holder.label}: {holder.what}{size}.")
    elif ended:
        findings.append("No variable was seen to grow: a library or a child process may keep it.")
    finding = Finding(
        "memory-growth",
        f"{name} grew by {rate} in this cell"
        if ended
        else f"{name} is growing by {rate}, and will be full in about {left}",
        severity="warning",
        facts={
            "device": growth.device,
            "used_bytes": growth.level_bytes,
            "total_bytes": growth.limit_bytes,
            "bytes_per_second": round(growth.bytes_per_s),
            "seconds_left": round(seconds_left),
            "holder": holder.name if holder else None,
        },
        findings=tuple(findings),
        fixes=tuple(fixes)
        if ended
        else (
            "if it is not about to finish, interrupt the cell: your variables are kept",
            *fixes,
        ),
    )
    return word(finding)


def format_rate(bytes_per_s: float) -> str:
    if bytes_per_s >= MIB:
        return f"{format_bytes(int(bytes_per_s))} a second"
    return f"{format_bytes(int(60 * bytes_per_s))} a minute"


def copy_for_views(holder: Holder) -> str | None:
    """How to copy an item, where the items are small views of large arrays."""
    items = holder.item_layout
    own = math.prod(items.shape) * (items.item_bytes or 0) * (holder.length or 0) if items else 0
    return _COPIES.get(holder.library) if 0 < _VIEW_FACTOR * own < holder.bytes else None


def growth_fix(holder: Holder | None) -> str:
    if holder is None:
        return "look for a list, a dict or a running total that gains something at every step"
    if holder.form == "figures":
        return 'call `plt.close()` after each figure is saved or shown, and `plt.close("all")` now'
    if holder.weights:
        return (
            f"keep only scores in {holder.label}: write each model to disk with"
            " `torch.save(model.state_dict(), path)`, and keep neither it nor its optimizer"
        )
    if holder.graphs and holder.form == "array":
        return f"add `loss.item()` to {holder.label}: `loss` itself keeps every step's graph"
    if holder.graphs and holder.scalars:
        return f"store `loss.item()` in {holder.label}: `loss` itself keeps its step's graph"
    if holder.graphs:
        return (
            f"add `.detach()` to each tensor put in {holder.label}, or `.item()` to a loss:"
            " the tensor itself keeps its step's graph"
        )
    if holder.layout:
        return f"if this cell is filling {holder.label}, memory stops growing once that is full"
    if copy := copy_for_views(holder):
        return (
            f"add `{copy}` to what you put in {holder.label}: each item is a view, which keeps the"
            " whole array that it was cut from"
        )
    if holder.device != HOST:
        how = _TO_RAM.get(holder.library, "x.cpu()")
        return f"move what you add to {holder.label} into RAM first, as with `{how}`"
    if holder.item_layout and (narrower := NARROWER.get(holder.item_layout.dtype or "")):
        return (
            f"{holder.label} holds {holder.item_layout.dtype} arrays: convert each to {narrower} as"
            f" you add it, which makes {format_bytes(holder.bytes)} into"
            f" {format_bytes(holder.bytes // 2)}"
        )
    return f"keep less in {holder.label}: store a summary, or write each piece to disk"
