"""The vendors, and the search for their devices."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from accel_magic.devices import Source, Vendor
from accel_magic.devices.amd import Amd
from accel_magic.devices.apple import Apple
from accel_magic.devices.nvidia import Nvidia
from accel_magic.devices.tpu import Tpu
from accel_magic.model.readings import Driver

# Of two with cards of one kind, the earlier has the numbers unless a framework's build says else.
VENDORS: tuple[Vendor, ...] = (Nvidia(), Amd(), Tpu(), Apple())


def discover(pid: int, on_found: Callable[[Vendor, Driver, Sequence[Source]], None]) -> None:
    """Calls back once for each vendor, and returns after the last. A hung one delays no other."""

    def search(vendor: Vendor) -> None:
        try:
            driver, sources = vendor.discover(pid)
        except Exception as error:
            problem = f"the {vendor.title} driver could not be read: {error!r}"
            driver, sources = Driver(problem=problem), ()
        on_found(vendor, vendor.driver(driver), sources)

    threads = [threading.Thread(target=search, args=[vendor], daemon=True) for vendor in VENDORS]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
