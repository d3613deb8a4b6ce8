"""Devices, read from outside the frameworks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from accel_magic.model.device_id import Kind
from accel_magic.model.readings import Card, DeviceStatus, Driver, Sample

Variables = Mapping[str, str]


class Source(Protocol):
    """A device that the watcher polls. All calls come from that device's own thread."""

    key: str
    busy_interval_s: float
    idle_interval_s: float
    utilization_lag_s: float

    def sample(self, busy: bool) -> Sample: ...

    def describe(self) -> DeviceStatus: ...


class Vendor:
    """One maker's devices. The kernel imports this too, so `discover` imports its own readers."""

    name: str  # as a sign's `vendor` has it
    title: str
    kind: Kind
    runtime: str | None = None  # what a framework must be built for
    selectors: tuple[str, ...] = ()  # the variables that choose cards, read as the runtime starts
    settings: tuple[str, ...] = ()  # other variables that the doctor needs
    one_reading_for_all = False

    def discover(self, pid: int) -> tuple[Driver, Sequence[Source]]:
        """Its driver, and a source for each card, with the share of `pid` and its descendants."""
        raise NotImplementedError

    def number(self, cards: Sequence[Card], chosen: Variables, uuids: Sequence[str]) -> list[Card]:
        """The cards that its runtime numbers 0, 1, ... `uuids` are those that a framework gave."""
        return list(cards)

    def doubt(self, cards: Sequence[Card], chosen: Variables, uuids: Sequence[str]) -> str | None:
        """Why those numbers could be wrong."""
        return None

    def complete(self, device: DeviceStatus) -> DeviceStatus:
        """With what only its allocators can tell."""
        return device

    def on_bus(self, bus: str) -> int:
        """How many are plugged in, with or without a driver."""
        return 0

    def driver(self, found: Driver) -> Driver:
        return found._replace(
            vendor=self.name, title=self.title, runtime=self.runtime, selectors=self.selectors
        )
