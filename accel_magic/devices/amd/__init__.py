"""AMD's GPUs on Linux."""

from __future__ import annotations

from collections.abc import Sequence

from accel_magic.devices import Source, Variables, Vendor
from accel_magic.model.readings import Card, Driver

_ROCR, _HIP, _CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))


class Amd(Vendor):
    name, title, kind, runtime = "amd", "AMD", "gpu", "ROCm"
    selectors = (_ROCR, _HIP, _CUDA)
    settings = ("HSA_OVERRIDE_GFX_VERSION",)

    def discover(self, pid: int) -> tuple[Driver, Sequence[Source]]:
        from accel_magic.devices.amd import card

        return card.discover(pid)

    def number(self, cards: Sequence[Card], chosen: Variables, uuids: Sequence[str]) -> list[Card]:
        """HIP chooses among the cards that ROCr, the layer beneath it, has left."""
        left = _selected(cards, chosen.get(_ROCR))
        return _selected(left, chosen.get(_HIP, chosen.get(_CUDA)))


def _selected(cards: Sequence[Card], variable: str | None) -> list[Card]:
    """A bad, repeated or ambiguous entry ends the list."""
    if variable is None:
        return list(cards)
    selected: list[Card] = []
    for entry in (entry.strip().upper() for entry in variable.split(",")):
        if entry.startswith("GPU-"):
            found = [c for c in cards if (c.parent_uuid or c.uuid).upper().startswith(entry)]
        else:
            found = [card for index, card in enumerate(cards) if entry == str(index)]
        if len(found) != 1 or found[0] in selected:
            break
        selected += found
    return selected
