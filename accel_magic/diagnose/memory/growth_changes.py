"""The edits that stop a container's growth."""

from __future__ import annotations

from accel_magic.diagnose.memory.growth import copy_for_views
from accel_magic.model.changes import FEWER_DIGITS, Change, Detach, EachItem
from accel_magic.model.holders import Holder


def growth_change(holder: Holder) -> Change | None:
    """What `growth_fix` advises, where that can be written out."""
    if holder.weights or holder.form == "figures":
        return None
    if holder.graphs:
        single = holder.layout is not None and not holder.layout.shape
        return Detach(holder.name, holder.scalars or single)
    if copy := copy_for_views(holder):
        return EachItem(holder.name, copy, "The values are the same.")
    items = holder.item_layout
    is_wide = holder.library == "numpy" and items is not None and items.dtype == "float64"
    return EachItem(holder.name, '.astype("float32")', FEWER_DIGITS) if is_wide else None
