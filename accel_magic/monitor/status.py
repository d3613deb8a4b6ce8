"""Joins the watcher's view of the devices with the kernel's view of its frameworks."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from accel_magic import frameworks
from accel_magic.devices.numbering import Drivers, Numbering, hidden_id
from accel_magic.devices.vendors import VENDORS
from accel_magic.model.cells import cell_label
from accel_magic.model.device_id import DeviceId
from accel_magic.model.disks import Disk
from accel_magic.model.readings import HOST, Allocator, Build, DeviceStatus, Driver, Status
from accel_magic.model.speed import SPEED_CODES
from accel_magic.model.timeline import Line
from accel_magic.model.units import format_seconds
from accel_magic.monitor.history import Entry
from accel_magic.probes import installed

_NO_DRIVER_FIGURES = "only the framework's own figures are read for this device"
_UNREAD = {"used_bytes": "the watcher did not read it"}


def builds() -> tuple[Build, ...]:
    imported = frameworks.imported_names()
    packages = installed.packages() if imported else {}
    return tuple(frameworks.build_of(name, packages) for name in imported)


def assemble(
    readings: Sequence[DeviceStatus],
    drivers: Drivers,
    allocators: Sequence[Allocator],
    numbering: Numbering,
    problems: Sequence[str],
) -> Status:
    imported = builds()
    numbering.follow(imported)
    ids = numbering.ids(drivers)
    by_key: dict[str, DeviceStatus] = {reading.id: reading for reading in readings}
    by_device: dict[DeviceId, tuple[Allocator, ...]] = {}
    for allocator in sorted(allocators, key=lambda a: -a.allocated.current):
        by_device[allocator.device_id] = (*by_device.get(allocator.device_id, ()), allocator)
    visible, hidden = {}, []
    for vendor in VENDORS:
        for card in drivers.get(vendor.name, Driver()).cards:
            name = ids.get(card.uuid) or hidden_id(card.uuid)
            reading = by_key.get(card.uuid) or DeviceStatus(name, card.name, unknown=_UNREAD)
            # A device that has no UUID is keyed by its id.
            uuid = None if card.uuid == name else card.uuid
            reading = reading._replace(id=name, name=card.name, uuid=uuid)
            if card.uuid in ids:
                reading = reading._replace(allocators=by_device.get(name, ()))
                visible[name] = vendor.complete(reading)
            else:
                hidden.append(reading)
    shown = [visible[name] for name in ids.values()]
    shown += [
        _from_allocators(by_device[name]) for name in sorted(by_device) if name not in visible
    ]

    _, driver = numbering.leading(drivers)["gpu"]
    notes = list(numbering.notes(drivers))
    if driver.problem and driver.cards:
        notes.append(f"Not every GPU is shown: {driver.problem}.")
    elif driver.problem and not shown:
        notes.append(f"No GPU is shown: {driver.problem}.")
    return Status(
        devices=(by_key[HOST], *shown),
        hidden=tuple(hidden),
        driver=driver,
        frameworks=imported,
        notes=(*notes, *problems),
        drivers=tuple(drivers.values()),
    )


def disks_in_use(disks: Iterable[Disk]) -> tuple[Disk, ...]:
    shown = ("working folder", "temporary files", "model cache")
    kept = (d._replace(places=tuple(p for p in d.places if p.use in shown)) for d in disks)
    return tuple(disk for disk in kept if disk.places)


def running_note(execution_count: int | None, started: float, line: Line | None) -> str:
    at = f", at line {line.line_number} of {line.place}" if line else ""
    seconds = format_seconds(time.monotonic() - started)
    return f"{cell_label(execution_count)} has been running for {seconds}{at}."


def verdict_notes(recent: Iterable[Entry]) -> list[str]:
    warnings = ((e, d) for e in recent for d in e.diagnoses if d.code in SPEED_CODES)
    return [f"{cell_label(e.execution_count)} was `{d.code}`: {d.title}." for e, d in warnings][:1]


def _from_allocators(allocators: tuple[Allocator, ...]) -> DeviceStatus:
    allocator = allocators[0]
    return DeviceStatus(
        id=allocator.device_id,
        name=allocator.device_name,
        total_bytes=allocator.total_bytes,
        kernel_bytes=sum(a.reserved_bytes or a.allocated.current for a in allocators),
        allocators=allocators,
        unknown=dict.fromkeys(
            ("used_bytes", "utilization_pct", "temperature_c", "power_w"), _NO_DRIVER_FIGURES
        ),
    )
