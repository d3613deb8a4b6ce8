"""Devices and frameworks, as they are now."""

from __future__ import annotations

import time
from typing import NamedTuple

from accel_magic.model.disks import Disk
from accel_magic.model.readings import Allocator, Build, DeviceStatus, HostDetails, Status
from accel_magic.model.units import MIB, UNKNOWN, format_bytes, format_percent, shorten
from accel_magic.render.chart import Bar, memory_bar
from accel_magic.render.children import living_rows
from accel_magic.render.deadline import time_left
from accel_magic.render.view import View, columns
from accel_magic.render.worker_status import panel_lines, workers_panel

_BAR_WIDTH = 30
_MOST_PROCESSES = 8
_LIMITS = {
    "machine": "the machine's memory",
    "cgroup": "limited by its container or job (cgroup)",
    "setting": "limited by Accel.host_limit",
}
_TPU_STATES = {
    "attached": "attached, not started",
    "started": "started",
    "owned": "owned by another process",
}
_FIELD_NAMES = {
    "used_bytes": "memory",
    "kernel_bytes": "this kernel's share",
    "utilization_pct": "utilization",
    "temperature_c": "temperature",
    "power_w": "power",
}


class _Panel(NamedTuple):
    device: DeviceStatus
    subtitle: str
    bar: Bar | None
    used: str
    shares: list[tuple[str, str]]  # (kind, text)
    readings: list[str]
    processes: list[tuple[str, str, str, str]]
    remarks: list[str]


def status_view(status: Status) -> View:
    panels = [_panel(device) for device in (*status.devices[1:], status.devices[0])]
    facts = _facts(status)
    lines = [*status.notes, ""] if status.notes else []
    for panel in panels:
        lines += [*_panel_lines(panel), ""]
    if children := living_rows(status.processes):
        lines += ["children  counted as part of this kernel"]
        lines += [*(f"  {child.text}" for child in children), ""]
    if workers := workers_panel(status.workers):
        lines += [*panel_lines(workers), ""]
    lines += [f"{label}: {text}" for label, text in facts]
    context = {"notes": status.notes, "panels": panels, "facts": facts}
    return View(lines, "status", {**context, "children": children, "workers": workers})


def _panel(device: DeviceStatus) -> _Panel:
    total, used, kernel = device.total_bytes, device.used_bytes, device.kernel_bytes
    shares = [("kernel" if kernel is not None else "", f"this kernel {format_bytes(kernel)}")]
    if used is not None and kernel is None:
        shares.append(("rest", f"whole card {format_bytes(used)}"))
    elif used is not None and kernel is not None and used > kernel:
        shares.append(("rest", f"everything else {format_bytes(used - kernel)}"))
    elif used is not None and device.host and (mapped := device.host.mapped_bytes) >= MIB:
        shares.append(("", f"{format_bytes(mapped)} of that is mapped files, not counted as used"))
    shares += [("", f"{a.framework} {_allocator_figures(a)}") for a in device.allocators]
    processes = [
        (
            f"pid {p.pid}",
            format_bytes(p.used_bytes),
            p.user or "",
            shorten(p.command or "", 90),
        )
        for p in device.processes[:_MOST_PROCESSES]
    ]
    return _Panel(
        device,
        subtitle=f"{device.name}, {_LIMITS[device.host.limit_source]}"
        if device.host
        else device.name + ", which shares host RAM" * device.unified,
        bar=memory_bar(total, used, kernel),
        used=_used(used, total),
        shares=shares,
        readings=_host_readings(device, device.host) if device.host else _gpu_readings(device),
        processes=processes,
        remarks=_remarks(device),
    )


def _used(used: int | None, total: int | None) -> str:
    if total:
        return f"{format_bytes(used)} of {format_bytes(total)} used"
    return "memory n/a" if used is None else f"{format_bytes(used)} used"


def _allocator_figures(allocator: Allocator) -> str:
    allocated = format_bytes(allocator.allocated.current)
    if allocator.caching:
        return f"{allocated} allocated, {format_bytes(allocator.reserved_bytes)} reserved"
    size = f" {format_bytes(allocator.reserved_bytes)}" if allocator.reserved else ""
    return f"{allocated} in use of its{size} pool"


def _host_readings(device: DeviceStatus, host: HostDetails) -> list[str]:
    readings = [
        f"machine CPU {format_percent(device.utilization_pct)}",
        f"{host.cores:g} {'core' if host.cores == 1 else 'cores'} allowed",
    ]
    if host.shm_total_bytes is not None:
        used, total = format_bytes(host.shm_used_bytes), format_bytes(host.shm_total_bytes)
        readings.append(f"/dev/shm {used} of {total}")
    if (machine := host.machine) and machine.commit_limit_bytes:
        used, total = format_bytes(machine.commit_bytes), format_bytes(machine.commit_limit_bytes)
        readings.append(f"RAM and page file: {used} of {total} committed")
    if host.address_limit_bytes is not None:
        readings.append(f"ulimit -v {format_bytes(host.address_limit_bytes)}")
    return readings


def _gpu_readings(device: DeviceStatus) -> list[str]:
    if device.state:
        return [_TPU_STATES[device.state], f"duty cycle {format_percent(device.utilization_pct)}"]
    temperature = UNKNOWN if device.temperature_c is None else f"{device.temperature_c} C"
    power = UNKNOWN if device.power_w is None else f"{device.power_w:.0f} W"
    if device.power_w is not None and device.power_limit_w:
        power += f" of {device.power_limit_w:.0f} W"
    utilization = format_percent(device.utilization_pct)
    readings = [f"utilization {utilization}", f"temperature {temperature}", f"power {power}"]
    return readings + ([f"slowed down: {device.throttle}"] if device.throttle else [])


def _remarks(device: DeviceStatus) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in device.unknown.items():
        by_reason.setdefault(reason, []).append(_FIELD_NAMES[name])
    remarks = [f"{', '.join(names)} n/a: {reason}" for reason, names in by_reason.items()]
    if device.kernel_bytes is None and any(p.command is None for p in device.processes):
        remarks.append("a process without a name may be this kernel, under its PID on the host")
    if len(device.processes) > _MOST_PROCESSES:
        remarks.insert(0, f"and {len(device.processes) - _MOST_PROCESSES} smaller processes")
    return remarks


def _panel_lines(panel: _Panel) -> list[str]:
    bar = f"[{panel.bar.text(_BAR_WIDTH)}] " if panel.bar else ""
    marks = {"kernel": "# ", "rest": "= "} if panel.bar else {}
    body = [
        bar + panel.used,
        " | ".join(marks.get(kind, "") + text for kind, text in panel.shares),
        " | ".join(panel.readings),
        *columns(panel.processes, left=[0, 2, 3]),
        *panel.remarks,
    ]
    return [f"{panel.device.id}  {panel.subtitle}", *(f"  {line}" for line in body)]


def _facts(status: Status) -> list[tuple[str, str]]:
    facts = [(f"Disk {disk.path}", _disk(disk)) for disk in status.disks]
    if status.hidden:
        cards = ", ".join(f"{card.name} ({card.id})" for card in status.hidden)
        facts.append((f"Hidden from {status.driver.runtime}", cards))
    if status.driver.version:
        cuda = f", for CUDA {status.driver.cuda_version}" if status.driver.cuda_version else ""
        facts.append(("Driver", f"{status.driver.title} {status.driver.version}{cuda}"))
    if status.deadline:
        facts.append(("Time left", time_left(status.deadline, time.time())))
    facts.append(("Frameworks", ", ".join(map(_build, status.frameworks)) or "none imported yet"))
    return facts


def _disk(disk: Disk) -> str:
    room = f"{format_bytes(disk.free_bytes)} free of {format_bytes(disk.total_bytes)}"
    if disk.free_bytes is None:
        room = "free space n/a, as it gave no answer"
    room += ", but no inodes" * disk.has_no_inodes + ", in RAM" * disk.in_ram
    return f"{room} ({', '.join(dict.fromkeys(place.use for place in disk.places))})"


def _build(build: Build) -> str:
    if build.gpu_build is None:
        kind = "build unknown"
    elif build.gpu_build:
        kind = f"GPU build, {build.accelerator}"
    else:
        kind = f"{build.accelerator or 'CPU-only'} build"
    if build.started_on is not None:
        kind += f"; started with {' '.join(build.started_on) or 'only the CPU'}"
    return " ".join(filter(None, (build.name, build.version, f"({kind})")))
