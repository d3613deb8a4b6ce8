"""Marks a fix with what it needs of the machine. `setup/fitting.py` holds it to that."""

from __future__ import annotations

from typing import Any

from accel_magic.diagnose.findings import Advice, Fix, Needs, as_fix
from accel_magic.model.setup import System

LINUX: tuple[System, ...] = ("linux", "wsl")
NOT_A_MAC: tuple[System, ...] = (*LINUX, "windows")


def needing(advice: Advice, **needs: Any) -> Fix:
    """`needs` are fields of `Needs`."""
    fix = as_fix(advice)
    return fix._replace(needs=(fix.needs or Needs())._replace(**needs))


def on_linux(advice: Advice) -> Fix:
    return needing(advice, systems=LINUX)


def own_machine(advice: Advice) -> Fix:
    """It changes the driver, the container or the machine itself."""
    return needing(advice, own_machine=True)


def own_linux(advice: Advice) -> Fix:
    return needing(advice, own_machine=True, systems=LINUX)


def sets(advice: Advice, variable: str, value: str) -> Fix:
    return needing(advice, sets=(variable, value))
