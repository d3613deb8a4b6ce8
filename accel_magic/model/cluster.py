"""A Dask cluster's workers. Times are the kernel's own `time.monotonic()`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from accel_magic.model.cells import Usage
    from accel_magic.model.readings import DeviceStatus
    from accel_magic.model.timeline import Lane, Timeline


class WorkerStatus(NamedTuple):
    """A worker now. In its RAM, `kernel_bytes` is its own, and `total_bytes` its limit."""

    name: str
    host: str
    devices: "tuple[DeviceStatus, ...]"
    problem: str | None = None  # why its figures are missing or old


class WorkerUse(NamedTuple):
    """A worker through one cell."""

    name: str
    host: str
    devices: "Mapping[str, Usage]"
    deaths: int = 0
    unreported_s: float = 0.0  # the end of a finished cell, which its reports have yet to cover


class WorkerLanes(NamedTuple):
    """A worker's rows in a chart, or the sum of several workers'."""

    name: str
    host: str | None  # None for a sum over several hosts
    lanes: "Sequence[Lane]"
    workers: int = 1


class WorkerPast(NamedTuple):
    """One worker process up to its end, or up to now."""

    name: str
    host: str
    address: str
    pid: int
    devices: "tuple[DeviceStatus, ...]"  # as last sampled, with its RAM first
    timeline: "Timeline"  # its last minute, with a lane for each device
    ended: bool
