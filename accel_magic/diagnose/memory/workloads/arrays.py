"""Arithmetic on arrays."""

from __future__ import annotations

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.memory.growth import growth_fix
from accel_magic.diagnose.memory.growth_changes import growth_change
from accel_magic.diagnose.memory.holders import too_wide
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.widening import widenings_on
from accel_magic.diagnose.memory.workloads.plan import Plan
from accel_magic.model.changes import Convert, Float32Line, UsersChoice
from accel_magic.model.holders import NARROWER, itemized
from accel_magic.model.units import format_bytes

_CONVERSIONS = {"numpy": '.astype("{}")', "pandas": '.astype("{}")', "torch": ".to(torch.{})"}


def plan(shortage: Shortage) -> Plan | None:
    """Only where the widened array is the very one that was refused."""
    location = shortage.evidence.failure.location
    found = widenings_on(location.source, shortage.workload.arrays) if location else []
    made = next((one for one in found if one.bytes == shortage.requested), None)
    if made is None:
        return _joining(shortage)
    title = f"`{made.operand}` does not fit {shortage.place} as float64"
    if not shortage.workload.precise.isdisjoint(one.operand for one in found):
        text = (
            f"work on a slice of `{made.operand}` at a time: its values are too large for float32"
        )
        choice = UsersChoice("float32 would change these values")
        return Plan(title, [Fix(FixKind.SMALLER_REQUEST, text, change=choice)], [made.finding])
    change = Float32Line(tuple(one.operand for one in found))
    fixes = [
        fix._replace(change=change) if fix.kind is FixKind.NARROWER_DTYPE else fix
        for fix in made.fixes(shortage.room)
    ]
    return Plan(title, fixes, [made.finding])


def _joining(shortage: Shortage) -> Plan | None:
    """A list of float64 arrays that the line makes one array of."""
    requested = shortage.requested or 0
    for holder in itemized(shortage.holders):
        items, named = holder.item_layout, holder.name in shortage.workload.mentioned
        if (
            named
            and items
            and items.dtype == "float64"
            and 0.9 < holder.bytes / (requested or 1) < 1.1
        ):
            fix = Fix(FixKind.NARROWER_DTYPE, growth_fix(holder), change=growth_change(holder))
            filling = "make the array first with `np.empty`, and fill it in place of the list"
            title = (
                f"{holder.label} and the array that is made of it do not both fit {shortage.place}"
            )
            return Plan(title, [fix, Fix(FixKind.SMALLER_REQUEST, filling)])
    return None


def narrowing(shortage: Shortage) -> list[Fix]:
    """For a wide array that the failing lines use, or that is the largest holder of all."""
    least = max(shortage.shortfall // 2, shortage.within_reach // 20)
    wide = too_wide(shortage.holders, least)
    wide.sort(key=lambda holder: holder.function is not None)  # a local is made from those
    for holder in wide:
        used = not shortage.workload.mentioned.isdisjoint((holder.name, *holder.aliases))
        if holder.name in shortage.workload.precise:
            continue
        if not (holder.layout and (used or holder is shortage.holders[0])):
            continue
        narrower, conversion = (
            NARROWER[holder.layout.dtype or ""],
            _CONVERSIONS.get(holder.library or ""),
        )
        proviso = ", if its values fit" if "int" in narrower else ""
        saving = (
            f"it is {holder.layout.dtype}, {format_bytes(holder.bytes)}, and would take"
            f" {format_bytes(holder.bytes // 2)}{proviso}"
        )
        change = None
        if conversion and not holder.function and holder.bytes // 2 <= (shortage.room or 0):
            how = f"convert with `{holder.name} = {holder.name}{conversion.format(narrower)}`"
            change = Convert(holder.name, conversion.format(narrower))
        else:
            how = f"make {holder.label} as {narrower}" + (
                f" in In [{holder.cell}]" * bool(holder.cell)
            )
        return [
            Fix(
                FixKind.NARROWER_DTYPE,
                f"{how}: {saving}",
                change=change if narrower == "float32" else None,
            )
        ]
    return []
