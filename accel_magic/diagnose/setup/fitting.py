"""Leaves out the fixes that this machine cannot follow, or has followed already."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from accel_magic.diagnose.findings import Finding, Fix, Needs, as_fix
from accel_magic.model.setup import Setup, System

_SAME_VALUES = ({"1", "true"}, {"0", "false"})
_NEW_SESSION = "start a new session, and run the notebook again from the top"
_DOCTOR = "run `%accel doctor`, which checks this machine's set-up"


def fitted(
    finding: Finding, setup: Setup | None, system: System | None = None, *, hosted: bool = False
) -> Finding:
    """`system` and `hosted` are what a text shows, where no live kernel says."""
    hosted = setup.platform != "other" if setup else hosted
    system = (setup and setup.system) or system
    fixes, doubts = [], []
    for fix in map(as_fix, finding.fixes):
        needs, fix = fix.needs, fix._replace(needs=None)
        if needs is None:
            fixes.append(fix)
        elif setup and needs.sets and _is_set(setup, *needs.sets):
            doubts += _set_too_late(setup, needs.sets[0])
        elif hosted and needs.hosted:
            fixes.append(fix._replace(text=needs.hosted))
        elif not ((hosted and needs.own_machine) or (setup and _rules_out(setup, needs))):
            fixes += _on_system(_with_package(fix, needs, setup), needs, system)
    fixes += doubts
    if finding.fixes and not fixes:
        fixes = [as_fix(_NEW_SESSION if hosted else _DOCTOR)]
    if fixes:  # what it was an alternative to may have gone
        fixes[0] = fixes[0]._replace(text=fixes[0].text.removeprefix("or "))
    return replace(finding, fixes=tuple(fixes))


def _is_set(setup: Setup, variable: str, value: str) -> bool:
    """`value` may be one of several flags."""
    now, value = setup.environment.get(variable, "").lower(), value.lower()
    return value in now.split() or any({now, value} <= same for same in _SAME_VALUES)


def _set_too_late(setup: Setup, variable: str) -> list[Fix]:
    """What the kernel was started with has been in force all along."""
    doubt = (
        f"`{variable}` is set, but counts only if that came before the imports: if it came after,"
        " restart the kernel and set it first"
    )
    return [] if variable in setup.inherited else [as_fix(doubt)]


def _rules_out(setup: Setup, needs: Needs) -> bool:
    capabilities = [card.capability for card in setup.visible if card.capability]
    return bool(
        (needs.removes and needs.removes not in setup.environment)
        or any(variable in setup.environment for variable in needs.unset)
        or (needs.imported and setup.imported and needs.imported not in setup.imported)
        or (needs.afresh and setup.start_method == "fork")
        or (needs.not_beside and needs.not_beside in setup.packages)
        or (needs.capability and capabilities and max(capabilities) < needs.capability)
        or (needs.capability and setup.tpu_chips and not setup.visible)
    )


def _with_package(fix: Fix, needs: Needs, setup: Setup | None) -> Fix:
    if setup is None or needs.package is None or needs.package in setup.packages:
        return fix
    return fix._replace(text=f"{fix.text}; it needs `%pip install {needs.package}` first")


def _on_system(fix: Fix, needs: Needs, system: System | None) -> Iterator[Fix]:
    if system is None:
        yield fix._replace(text=needs.condition + fix.text)
    elif needs.systems is None or system in needs.systems:
        yield fix
    elif system in needs.instead:
        yield fix._replace(text=needs.instead[system], change=None)
