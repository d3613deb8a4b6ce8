"""The TPU chips on the PCI bus."""

from __future__ import annotations

import os
from typing import NamedTuple

from accel_magic.devices.procfs import names_in, read_text
from accel_magic.model.units import GIB

BUS = "/sys/bus/pci/devices"
_GOOGLE = "0x1ae0"
_ACCEL, _VFIO = "/dev/accel", "/dev/vfio/"
# By device id, or that and the subsystem's: name, GiB of HBM a device, devices a PCI function, and
# the stem of its node. A 7x chip is two functions.
_GENERATIONS: dict[str, tuple[str, int | None, int, str]] = {
    "0x0027 0x004e": ("TPU v2", 8, 2, _ACCEL),
    "0x0027 0x004f": ("TPU v3", 16, 2, _ACCEL),
    "0x005e": ("TPU v4", 32, 1, _ACCEL),
    "0x0063": ("TPU v5e", 16, 1, _VFIO),
    "0x0062": ("TPU v5p", 95, 1, _VFIO),
    "0x006f": ("TPU v6e", 32, 1, _VFIO),
    "0x0076": ("TPU 7x", 96, 1, _VFIO),
    "0x0083": ("TPU 8i", None, 1, _VFIO),
    "0x007c": ("TPU 8t", None, 1, _VFIO),
    "0x0056": ("TPU", None, 1, _ACCEL),  # it has no public name
}


class Chip(NamedTuple):
    name: str
    hbm_bytes: int | None  # of each of its devices; None where only the runtime can tell
    nodes: tuple[str, ...]  # for each of its devices, the file that a runtime holds open


def find_chips(bus: str = BUS) -> list[Chip]:
    functions = []
    for folder in (f"{bus}/{address}" for address in names_in(bus)):
        if read_text(f"{folder}/vendor").strip() != _GOOGLE:
            continue
        device = read_text(f"{folder}/device").strip()
        subsystem = read_text(f"{folder}/subsystem_device").strip()
        if generation := _GENERATIONS.get(device) or _GENERATIONS.get(f"{device} {subsystem}"):
            group = _iommu_group(folder) if generation[-1] == _VFIO else None
            functions.append((group, os.path.basename(folder), generation))
    # In the order of their nodes, which need not be the bus's.
    functions.sort(key=lambda function: (function[0] or 0, function[1]))
    by_slot: dict[str, Chip] = {}
    for index, (group, address, (name, hbm_gib, devices, stem)) in enumerate(functions):
        slot = address.partition(".")[0]
        earlier = by_slot[slot].nodes if slot in by_slot else ()
        node = f"{stem}{index if group is None else group}"
        by_slot[slot] = Chip(name, hbm_gib and hbm_gib * GIB, earlier + (node,) * devices)
    return list(by_slot.values())


def _iommu_group(folder: str) -> int | None:
    try:
        return int(os.path.basename(os.readlink(f"{folder}/iommu_group")))
    except (OSError, ValueError):
        return None
