"""Puts an out-of-memory error in the user's own terms: who holds the memory, and what to change."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from accel_magic.diagnose.memory.growth import format_rate, growth_fix
from accel_magic.diagnose.memory.pools import GREEDY
from accel_magic.diagnose.rule import MOST_FIXES
from accel_magic.model.diagnosis import Diagnosis, Evidence, Share
from accel_magic.model.holders import TRACEBACK, Holder, itemized
from accel_magic.model.readings import device_name
from accel_magic.model.units import MIB, format_bytes

_MOST_HOLDERS = 3
_NOTABLE = 0.25  # of the memory that this kernel could have had
_MANY_ITEMS = 10
_OPEN_CAUSES = (None, "workload-fills-device")


class _Case(NamedTuple):
    evidence: Evidence
    device: str
    holders: Sequence[Holder]
    shortfall: int  # what would have had to be free, beyond what was
    room: int  # what is held by name, and what was free

    @property
    def place(self) -> str:
        return device_name(self.device)


class _Cause(NamedTuple):
    name: str
    title: str
    fixes: Sequence[str]
    finding: str | None = None


def largest(holders: Sequence[Holder]) -> tuple[Share, ...]:
    shown = [h for h in holders[:_MOST_HOLDERS] if h.bytes >= max(MIB, holders[0].bytes / 50)]
    return tuple(
        Share(holder.bytes, f"{holder.label}: {holder.summary}" + " (estimated)" * holder.estimated)
        for holder in shown
    )


def narrowing_fixes(holders: Sequence[Holder], least_saving: int) -> list[str]:
    wide = (h for h in itemized(holders) if h.layout and h.bytes // 2 >= max(least_saving, MIB))
    advice = (h.layout.narrowing(h.name, h.bytes) for h in wide if h.layout)
    return [fix for fix in advice if fix][:1]


def with_holders(diagnosis: Diagnosis, evidence: Evidence, device: str) -> Diagnosis:
    if evidence.holders is None or evidence.failure.origin != "exception":
        return diagnosis
    holders = evidence.holders.on(device)
    requested, free, total = (
        size if isinstance(size := diagnosis.facts.get(f"{name}_bytes"), int) else 0
        for name in ("requested", "free", "total")
    )
    held = sum(holder.bytes for holder in holders)
    case = _Case(evidence, device, holders, max(0, requested - free), held + free)
    fixes = [_in_own_terms(fix, case) for fix in diagnosis.fixes]
    if evidence.failure.gradients_off:
        fixes = [fix for fix in fixes if "no_grad" not in fix]
    diagnosis = replace(diagnosis, held=largest(holders), fixes=tuple(fixes))
    if diagnosis.cause not in _OPEN_CAUSES or requested > total > 0:
        return diagnosis

    cause = _preallocated(case) or _replacing(case) or _growing(case, requested) or _left_over(case)
    narrowing = narrowing_fixes(holders, max(case.shortfall // 2, case.room // 20))
    if cause is None:
        return replace(diagnosis, fixes=(*narrowing, *fixes)[:MOST_FIXES])
    general = [] if cause.name == "preallocated" else [f for f in fixes if "`del`" not in f]
    general = [fix for fix in general if "%accel free" not in fix and "grows in a loop" not in fix]
    return replace(
        diagnosis,
        cause=cause.name,
        title=cause.title,
        findings=(*diagnosis.findings, *filter(None, [cause.finding])),
        fixes=(*cause.fixes, *narrowing, *general)[:MOST_FIXES],
    )


def _in_own_terms(fix: str, case: _Case) -> str:
    counted, used = case.evidence.holders, case.evidence.names_used
    if counted is None or not fix.startswith("halve the batch size"):
        return fix
    # Of several that the cell uses, any could be the one that failed; a training one is likeliest.
    names = [name for name in counted.batch_sizes if name in used]
    names.sort(key=lambda name: (name not in counted.loaders, "train" not in name.lower()))
    if not names:
        return fix
    name, size = names[0], counted.batch_sizes[names[0]]
    has = f"`{name}` has batch_size={size}" if name in counted.loaders else f"`{name}` is {size}"
    if size <= 1:
        return f"{has} already: use smaller inputs, or a smaller model"
    step = sum(holder.bytes for holder in case.holders if holder.kind == "traceback")
    saving = f", which would save about {format_bytes(step // 2)}" if step >= 2 * MIB else ""
    return f"{has}: try {size // 2}{saving}"


def _preallocated(case: _Case) -> _Cause | None:
    device = case.evidence.devices.get(case.device)
    if device is None or not device.total_bytes:
        return None
    failed_in = case.evidence.failure.framework
    for pool in device.allocators:
        if pool.framework not in GREEDY or failed_in in (None, pool.framework):
            continue
        others = sum(a.reserved_bytes or 0 for a in device.allocators if a is not pool)
        size = pool.reserved_bytes or (device.kernel_bytes or 0) - others
        unused = size - pool.allocated.current
        if unused >= max(_NOTABLE * device.total_bytes, case.shortfall):
            name, setting = GREEDY[pool.framework]
            return _Cause(
                "preallocated",
                f"{name} took {size / device.total_bytes:.0%} of {case.place} for itself",
                [
                    f"restart the kernel, and run `import os; {setting}` before"
                    f" importing {name}: that leaves {format_bytes(unused)} more"
                ],
                f"{name} uses {format_bytes(pool.allocated.current)} of its"
                f" {format_bytes(size)} pool, and gives none of it back.",
            )
    return None


def _replacing(case: _Case) -> _Cause | None:
    """A cell that is run again makes its new value while the old one is still there."""
    location = case.evidence.failure.location
    match = (
        re.match(r"(\w+) *=(?!=)(.*)", location.source)
        if location and not location.function
        else None
    )
    if match is None or re.search(rf"\b{match[1]}\b", match[2]):
        return None
    old = next((holder for holder in case.holders if holder.name == match[1]), None)
    if old is None or old.bytes < max(case.shortfall, _NOTABLE * case.room):
        return None
    names = " ".join(name for name in (old.name, *old.aliases) if _is_users_name(name))
    return _Cause(
        "left-over",
        f"the old {old.label} still holds {format_bytes(old.bytes)} while the new one is made",
        [f"run `%accel free {names}` first; in a loop, `del {old.name}` before making the next"],
    )


def _growing(case: _Case, requested: int) -> _Cause | None:
    growth = case.evidence.growth
    if growth and growth.device == case.device:
        grower = growth.holder
        finding = f"It had been growing by {format_rate(growth.bytes_per_s)}."
    else:
        # Too quick for a climb to be seen, but its result is there.
        grower = next((h for h in itemized(case.holders) if _was_filled(h, case)), None)
        finding = None
        if grower is None or requested > grower.bytes / 3:  # as in joining its items
            return None
    title = f"{grower.label} grew" if grower else "memory grew step by step"
    return _Cause("growing", f"{title} until {case.place} was full", [growth_fix(grower)], finding)


def _was_filled(holder: Holder, case: _Case) -> bool:
    evidence = case.evidence
    added = evidence.added_bytes.get(case.device) or 0
    many = (holder.length or 0) >= _MANY_ITEMS
    in_cell = holder.function is not None or holder.name in evidence.names_used
    return many and in_cell and added >= holder.bytes / 2 >= case.room * _NOTABLE


def _left_over(case: _Case) -> _Cause | None:
    evidence = case.evidence
    unused = [
        holder
        for holder in case.holders
        if holder.kind == "variable" and holder.cell is not None
        if evidence.names_used.isdisjoint((holder.name, *holder.aliases))
    ]
    # What an earlier failure kept under no name was in its traceback, which this one has replaced.
    failures = [share for share in evidence.kept.get(case.device, ()) if share.failed]
    named = sum(h.bytes for h in case.holders if h.kind == "variable" and h.cell is None)
    in_traceback = max(0, sum(share.bytes for share in failures) - named)
    hidden = in_traceback + sum(h.bytes for h in case.holders if h.kind == "output")
    left = hidden + sum(holder.bytes for holder in unused)
    if left < max(case.shortfall, _NOTABLE * (case.room + in_traceback), 16 * MIB):
        return None
    fixes = []
    if hidden >= left / 10:
        where = f"the traceback of {failures[0].label}" if in_traceback else "displayed results"
        fixes.append(f"run `%accel free`, which gives back {format_bytes(hidden)} from {where}")
    unused = [holder for holder in unused if holder.bytes >= left / 10][:2]
    if unused:
        names = [n for h in unused for n in (h.name, *h.aliases) if _is_users_name(n)]
        fixes.append(
            f"this cell does not use {' or '.join(h.label for h in unused)}: if you are done there,"
            f" `%accel free {' '.join(dict.fromkeys(names))}` gives back"
            f" {format_bytes(sum(h.bytes for h in unused))}"
        )
    title = f"{format_bytes(left)} of {case.place} is left over from earlier cells"
    return _Cause("left-over", title, fixes)


def _is_users_name(name: str) -> bool:
    return name.isidentifier() and name != TRACEBACK and bool(name.strip("_0123456789"))
