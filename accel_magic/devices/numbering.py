"""Gives each card the number that the user's code knows it by, at the time of drawing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from accel_magic.devices import Variables, Vendor
from accel_magic.devices.vendors import VENDORS
from accel_magic.model.device_id import DeviceId, Kind
from accel_magic.model.readings import Allocator, Build, Driver

Drivers = Mapping[str, Driver]  # those that have answered, by vendor


class Numbering:
    """A runtime reads its variables once, as it starts. Until then the numbers are provisional."""

    def __init__(self, environment: Variables = os.environ) -> None:
        self._environment = environment
        self._at_start: dict[Kind, Variables] = {}
        self._uuids: dict[Kind, list[str]] = {}
        self._runtimes: set[str] = set()

    def observe(self, allocators: Sequence[Allocator]) -> bool:
        """Whether a runtime has just started."""
        before = len(self._at_start)
        for kind in {allocator.device_id.kind for allocator in allocators}:
            if kind not in self._at_start:
                names = (name for v in VENDORS if v.kind == kind for name in v.selectors)
                self._at_start[kind] = _chosen(self._environment, names)
            if not self._uuids.get(kind):
                self._uuids[kind] = [
                    a.uuid for a in allocators if a.uuid and a.device_id.kind == kind
                ]
        return len(self._at_start) > before

    def follow(self, builds: Iterable[Build]) -> None:
        """Where two vendors have cards of one kind, the imported builds choose between them."""
        self._runtimes = {(build.accelerator or "").partition(" ")[0] for build in builds}

    def leading(self, drivers: Drivers) -> dict[Kind, tuple[Vendor, Driver]]:
        """For each kind of device, the vendor whose cards have the numbers."""

        def claim(vendor: Vendor) -> tuple[bool, ...]:
            """A GPU built into the processor yields even to a driver that is out of order."""
            driver = drivers.get(vendor.name)
            cards = driver.cards if driver else ()
            own_memory = driver is None or any(c.supported and not c.unified for c in cards)
            return (
                bool(cards) and vendor.runtime in self._runtimes,
                own_memory,
                not own_memory and driver is not None and driver.state not in ("running", "absent"),
                bool(cards),
            )

        kinds = dict.fromkeys(vendor.kind for vendor in VENDORS)
        chosen = (max((v for v in VENDORS if v.kind == kind), key=claim) for kind in kinds)
        return {v.kind: (v, drivers.get(v.name) or _awaited(v)) for v in chosen}

    def ids(self, drivers: Drivers) -> dict[str, DeviceId]:
        """Ids by UUID, for the visible cards, in their runtimes' order."""
        return {
            card.uuid: DeviceId(kind, index)
            for kind, (vendor, driver) in self.leading(drivers).items()
            if driver.cards
            for index, card in enumerate(vendor.number(driver.cards, *self._choice(vendor)))
        }

    def notes(self, drivers: Drivers) -> Iterator[str]:
        for vendor, driver in self.leading(drivers).values():
            chosen, uuids = self._choice(vendor)
            visible = vendor.number(driver.cards, chosen, uuids)
            if driver.cards and not visible:
                settings = " and ".join(f"{name}={value!r}" for name, value in chosen.items())
                yield f"No GPU: every card is hidden by {settings}."
            for name in vendor.selectors:
                if self._environment.get(name) != chosen.get(name):
                    started = f"after {vendor.runtime} started"
                    yield f"{name} was changed {started}, which has no effect here."
            if visible and (doubt := vendor.doubt(driver.cards, chosen, uuids)):
                yield doubt

    def _choice(self, vendor: Vendor) -> tuple[Variables, list[str]]:
        source = self._at_start.get(vendor.kind, self._environment)
        return _chosen(source, vendor.selectors), self._uuids.get(vendor.kind, [])


def _chosen(environment: Variables, names: Iterable[str]) -> Variables:
    return {name: environment[name] for name in names if name in environment}


def _awaited(vendor: Vendor) -> Driver:
    return vendor.driver(Driver(problem=f"the {vendor.title} driver has not answered yet"))


def hidden_id(uuid: str) -> DeviceId:
    """A hidden card has no number, so it goes by a prefix that its runtime's variable accepts."""
    return DeviceId("gpu", label=uuid[:12])
