"""The GPU of Apple silicon."""

from __future__ import annotations

from collections.abc import Sequence

from accel_magic.devices import Source, Vendor
from accel_magic.model.readings import DeviceStatus, Driver


class Apple(Vendor):
    name, title, kind, runtime = "apple", "Apple", "mps", "MPS"

    def discover(self, pid: int) -> tuple[Driver, Sequence[Source]]:
        from accel_magic.devices.apple import registry

        return registry.discover()

    def complete(self, device: DeviceStatus) -> DeviceStatus:
        """Only a framework knows this kernel's share, and how much Metal recommends using."""
        if not device.allocators:
            return device
        return device._replace(
            kernel_bytes=sum(a.reserved_bytes or a.allocated.current for a in device.allocators),
            total_bytes=next((a.total_bytes for a in device.allocators if a.total_bytes), None),
            unknown={name: why for name, why in device.unknown.items() if name != "kernel_bytes"},
        )
