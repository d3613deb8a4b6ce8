"""Google's TPUs."""

from __future__ import annotations

from collections.abc import Sequence

from accel_magic.devices import Source, Vendor
from accel_magic.devices.tpu.chips import find_chips
from accel_magic.model.readings import DeviceStatus, Driver


class Tpu(Vendor):
    name, title, kind = "google", "TPU", "tpu"
    settings = ("TPU_LIBRARY_PATH", "TPU_PROCESS_ADDRESSES")
    one_reading_for_all = True

    def discover(self, pid: int) -> tuple[Driver, Sequence[Source]]:
        from accel_magic.devices.tpu import runtime

        devices = runtime.discover(pid)
        cards = tuple(device.card for device in devices)
        return Driver(cards, state="running" if cards else "absent"), devices

    def complete(self, device: DeviceStatus) -> DeviceStatus:
        """Where the runtime's metrics cannot be had, its framework still knows the memory."""
        if device.used_bytes is not None or not device.allocators:
            return device
        used = device.allocators[0].allocated.current
        unknown = {name: why for name, why in device.unknown.items() if not name.endswith("_bytes")}
        return device._replace(used_bytes=used, kernel_bytes=used, state="started", unknown=unknown)

    def on_bus(self, bus: str) -> int:
        return len(find_chips(bus))
