"""The largest holders, as an explanation shows them."""

from __future__ import annotations

from collections.abc import Sequence

from accel_magic.model.diagnosis import Share
from accel_magic.model.holders import NARROWER, Holder, itemized
from accel_magic.model.units import MIB

_MOST_HOLDERS = 3


def largest(holders: Sequence[Holder]) -> tuple[Share, ...]:
    shown = [h for h in holders[:_MOST_HOLDERS] if h.bytes >= max(MIB, holders[0].bytes / 50)]
    return tuple(
        Share(holder.bytes, f"{holder.label}: {holder.summary}" + " (estimated)" * holder.estimated)
        for holder in shown
    )


def too_wide(holders: Sequence[Holder], least_saving: int) -> list[Holder]:
    """The arrays for which half the width would save at least that."""
    return [
        holder
        for holder in itemized(holders)
        if holder.layout and holder.layout.dtype in NARROWER
        if holder.bytes // 2 >= max(least_saving, MIB)
    ]
