"""Processes that do the same work side by side, each with memory of its own."""

from typing import NamedTuple

from accel_magic.model.children import Role
from accel_magic.model.workload import Setting


class Copies(NamedTuple):
    role: Role | None
    number: int
    each_bytes: int  # the largest one's peak
    total_bytes: int
    living_bytes: int  # what those that still run hold now
    setting: Setting | None = None  # a value of 0 stands for one that the source does not show


class InChildren(NamedTuple):
    """What the kernel's descendants hold of one device."""

    bytes: int
    copies: Copies | None = None
