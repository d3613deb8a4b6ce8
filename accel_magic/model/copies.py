"""Processes that do the same work side by side, each with memory of its own."""

from typing import NamedTuple

from accel_magic.model.children import Role
from accel_magic.model.workload import Setting


class Cache(NamedTuple):
    """Where a data set keeps each item that it reads."""

    owner: str  # its class
    store: str  # such as "self.cache"
    cell: str
    line: int


class Copies(NamedTuple):
    role: Role | None
    number: int
    each_bytes: int  # the largest one's peak
    total_bytes: int
    living_bytes: int  # what those that still run hold now
    setting: Setting | None = None  # a value of 0 stands for one that the source does not show
    cache: Cache | None = None  # of a loader's
    climbs: bool = False  # their total follows the items read, as far as the figures show


class InChildren(NamedTuple):
    """What the kernel's descendants hold of one device."""

    bytes: int
    copies: Copies | None = None
