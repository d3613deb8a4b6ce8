"""Gathers the set-up from the probes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from accel_magic.devices.vendors import VENDORS
from accel_magic.frameworks import VARIABLES, imported_names
from accel_magic.model.readings import Status
from accel_magic.model.setup import Setup
from accel_magic.probes import installed, libraries, machine

_VARIABLES = (
    *(name for vendor in VENDORS for name in (*vendor.selectors, *vendor.settings)),
    *VARIABLES,
)


def gather(status: Status, stems: Iterable[str], *, in_child: bool = False) -> Setup:
    """`stems` are the shared libraries to look for."""
    packages = installed.packages()
    cards = {card.uuid: card for card in status.driver.cards}
    host = status.devices[0].host
    searched = stems if sys.platform == "linux" else ()
    return Setup(
        platform=machine.platform(),
        system=machine.system(),
        start_method=machine.start_method(),
        driver=status.driver,
        visible=tuple(cards[d.uuid] for d in status.devices if d.uuid and d.uuid in cards),
        environment={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        installed=installed.frameworks(packages),
        packages=packages,
        libraries={s: libraries.copies(s, packages, in_child=in_child) for s in searched},
        imported=imported_names(),
        drivers=status.drivers,
        on_bus=machine.accelerators_on_bus(),
        shm_total_bytes=host.shm_total_bytes if host else None,
    )
