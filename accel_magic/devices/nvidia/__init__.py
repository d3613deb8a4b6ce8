"""NVIDIA's GPUs."""

from __future__ import annotations

import os
from collections.abc import Sequence

from accel_magic.devices import Source, Variables, Vendor
from accel_magic.devices.nvidia.order import visible_cards
from accel_magic.devices.procfs import names_in, read_text
from accel_magic.model.readings import Card, Driver

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_PCI_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


class Nvidia(Vendor):
    name, title, kind, runtime = "nvidia", "NVIDIA", "gpu", "CUDA"
    selectors = (_VARIABLE,)

    def discover(self, pid: int) -> tuple[Driver, Sequence[Source]]:
        from accel_magic.devices.nvidia import nvml

        return nvml.discover(pid)

    def number(self, cards: Sequence[Card], chosen: Variables, uuids: Sequence[str]) -> list[Card]:
        by_bare_uuid = {card.uuid.partition("-")[2]: card for card in cards}
        reported = [by_bare_uuid.get(uuid.removeprefix("GPU-")) for uuid in uuids]
        visible = [card for card in reported if card]
        if not visible or len(visible) < len(reported):
            return visible_cards(cards, chosen.get(_VARIABLE))
        return visible

    def doubt(self, cards: Sequence[Card], chosen: Variables, uuids: Sequence[str]) -> str | None:
        mixed = len({card.name for card in cards}) > 1
        by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        by_uuid = chosen.get(_VARIABLE, "").startswith(("GPU-", "MIG-"))
        if mixed and not (by_bus or by_uuid or uuids):
            return "GPU numbers are provisional: CUDA puts the fastest card first."
        return None

    def on_bus(self, bus: str) -> int:
        return sum(
            read_text(f"{bus}/{address}/vendor").strip() == _PCI_VENDOR
            and read_text(f"{bus}/{address}/class").startswith(_DISPLAY_CLASS)
            for address in names_in(bus)
        )
