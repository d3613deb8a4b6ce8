"""Joins the watcher's view of the devices with the kernel's view of its frameworks."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from accel_magic import frameworks
from accel_magic.model.cells import cell_label
from accel_magic.model.readings import HOST, Allocator, DeviceStatus, Driver, Status
from accel_magic.model.speed import SPEED_CODES
from accel_magic.model.timeline import Line
from accel_magic.model.units import format_seconds
from accel_magic.monitor.history import Entry
from accel_magic.monitor.numbering import Numbering, hidden_id
from accel_magic.probes import installed

_NO_DRIVER_FIGURES = "only the framework's own figures are read for this device"


def assemble(
    readings: Sequence[DeviceStatus],
    driver: Driver,
    allocators: Sequence[Allocator],
    numbering: Numbering,
    problems: Sequence[str],
) -> Status:
    by_key = {reading.id: reading for reading in readings}
    ids = numbering.ids(driver.cards)
    by_device: dict[str, tuple[Allocator, ...]] = {}
    for allocator in sorted(allocators, key=lambda a: -a.allocated.current):
        by_device[allocator.device_id] = (*by_device.get(allocator.device_id, ()), allocator)
    visible, hidden = {}, []
    for card in driver.cards:
        reading = by_key.get(card.uuid) or DeviceStatus(
            card.uuid, card.name, unknown={"used_bytes": "the watcher did not read it"}
        )
        name = ids.get(card.uuid) or hidden_id(card.uuid)
        reading = reading._replace(id=name, name=card.name, uuid=card.uuid)
        if card.uuid in ids:
            visible[name] = reading._replace(allocators=by_device.get(name, ()))
        else:
            hidden.append(reading)
    for name in sorted(
        (key for key in by_key if key.startswith("tpu")), key=lambda key: int(key[3:])
    ):
        visible[name] = _with_framework(by_key[name], by_device.get(name, ()))
    gpus = [
        *(visible[name] for name in ids.values()),
        *(d for n, d in visible.items() if n.startswith("tpu")),
    ]
    gpus += [_from_allocators(by_device[name]) for name in sorted(by_device) if name not in visible]

    imported = frameworks.imported_names()
    packages = installed.packages() if imported else {}
    notes = numbering.notes(driver.cards)
    if driver.problem and driver.cards:
        notes.append(f"Not every GPU is shown: {driver.problem}.")
    elif driver.problem and not gpus:
        notes.append(f"No GPU is shown: {driver.problem}.")
    return Status(
        devices=(by_key[HOST], *gpus),
        hidden=tuple(hidden),
        driver=driver,
        frameworks=tuple(frameworks.build_of(name, packages) for name in imported),
        notes=(*notes, *problems),
    )


def running_note(execution_count: int | None, started: float, line: Line | None) -> str:
    at = f", at line {line.line_number} of {line.place}" if line else ""
    seconds = format_seconds(time.monotonic() - started)
    return f"{cell_label(execution_count)} has been running for {seconds}{at}."


def verdict_notes(recent: Iterable[Entry]) -> list[str]:
    warnings = ((e, d) for e in recent for d in e.diagnoses if d.code in SPEED_CODES)
    return [f"{cell_label(e.execution_count)} was `{d.code}`: {d.title}." for e, d in warnings][:1]


def _with_framework(tpu: DeviceStatus, allocators: tuple[Allocator, ...]) -> DeviceStatus:
    """Where the runtime's metrics cannot be had, its framework still knows the memory."""
    tpu = tpu._replace(allocators=allocators, uuid=None)
    if tpu.used_bytes is not None or not allocators:
        return tpu
    used = allocators[0].allocated.current
    unknown = {name: why for name, why in tpu.unknown.items() if not name.endswith("_bytes")}
    return tpu._replace(used_bytes=used, kernel_bytes=used, state="started", unknown=unknown)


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
