"""Gathers the set-up from the probes."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable

from accel_magic.devices.system import system
from accel_magic.devices.vendors import VENDORS
from accel_magic.frameworks import VARIABLES, imported_names
from accel_magic.model.readings import Driver, Status
from accel_magic.model.setup import Setup
from accel_magic.probes import installed, libraries, machine

_VARIABLES = (
    *(name for vendor in VENDORS for name in (*vendor.selectors, *vendor.settings)),
    *VARIABLES,
)


def gather(status: Status, stems: Iterable[str], *, in_child: bool = False) -> Setup:
    """`stems` are the shared libraries to look for."""
    packages = installed.packages()
    builds = installed.frameworks(packages)
    driver = _driver(status, {build.runtime for build in builds.values()})
    cards = {card.uuid: card for card in driver.cards}
    host = status.devices[0].host
    searched = stems if sys.platform == "linux" else ()
    environment = machine.variables(_VARIABLES)
    return Setup(
        platform=machine.platform(),
        system=system(),
        start_method=machine.start_method(),
        driver=driver,
        visible=tuple(cards[d.uuid] for d in status.devices if d.uuid and d.uuid in cards),
        environment=environment,
        inherited=machine.inherited(environment),
        installed=builds,
        packages=packages,
        libraries={s: libraries.copies(s, packages, in_child=in_child) for s in searched},
        imported=imported_names(),
        drivers=status.drivers,
        on_bus=machine.accelerators_on_bus(),
        shm_total_bytes=host.shm_total_bytes if host else None,
    )


def _driver(status: Status, runtimes: Collection[str | None]) -> Driver:
    """The one that advice should be about."""
    driver = status.driver
    if driver.runtime in runtimes:
        return driver
    if driver.cards and not any(card.supported or card.runs_as for card in driver.cards):
        problem = f"the {driver.cards[0].name} is not among the cards that the frameworks support"
        return Driver(problem=problem, state="absent")
    wanted = (other for other in status.drivers if other.runtime and other.runtime in runtimes)
    return next(wanted, driver) if driver.state == "absent" else driver
