"""What is read from a device or a framework at one moment."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from accel_magic.model.device_id import DeviceId
from accel_magic.model.disks import Disk
from accel_magic.model.machine import Machine
from accel_magic.model.progress import Deadline

if TYPE_CHECKING:
    from accel_magic.model.children import Child
    from accel_magic.model.cluster import WorkerStatus

HOST = DeviceId("host")
NEAR_LIMIT = 0.85  # of RAM's limit: a kill above this was likely for memory
POWER_BRAKE = "its power supply asked it to"  # the one reason for a throttle that is never heat
DriverState = Literal["running", "absent", "not-loaded", "mismatch", "refused", "unknown"]


def device_name(device: str) -> str:
    """What a device's id is shown as."""
    return "RAM" if device == HOST else device


class Card(NamedTuple):
    """A GPU, or one MIG instance of a GPU, as the driver knows it."""

    uuid: str
    name: str
    board: int  # the physical card's place in the driver's order
    parent_uuid: str | None = None
    mig_path: str | None = None  # "<GPU instance>/<compute instance>"
    capability: tuple[int, int] | None = None
    architecture: str | None = None  # such as "gfx1100"
    supported: bool = True  # the frameworks' usual builds have code for it
    unified: bool = False  # it shares host RAM
    runs_as: str | None = None  # an unsupported card's relative, whose code it can be made to run


def counted(cards: Iterable[Card]) -> list[str]:
    """Such as "2 x Tesla T4", for each kind."""
    counts = collections.Counter(card.name for card in cards)
    return [f"{count} x {name}" for name, count in counts.items()]


class Sample(NamedTuple):
    """One quick reading of a device."""

    used_bytes: int | None = None
    kernel_bytes: int | None = None
    utilization_pct: float | None = None
    kernel_unlisted: bool = False  # the driver's process list has no PID of ours
    children_bytes: int = 0  # host only: the part of kernel_bytes in child processes
    problem: str | None = None
    total_bytes: int | None = None
    oom_kills: int | None = None  # host only: a running count
    throttle: str | None = None  # why a card has been cutting its clocks
    background: bool = False  # used_bytes is seldom read and mostly the desktop's: no cell's doing
    by_pid: Mapping[int, int] = {}  # cards only: the parts of kernel_bytes, where they are known


class Trace(NamedTuple):
    """Equal stretches of time, each with its highest levels and its mean utilization."""

    kernel_bytes: Sequence[int | None] = ()
    used_bytes: Sequence[int | None] = ()
    utilization_pct: Sequence[float | None] = ()


class Process(NamedTuple):
    """A process on a card that is not known to belong to this kernel."""

    pid: int
    used_bytes: int | None
    user: str | None = None
    command: str | None = None


class Counter(NamedTuple):
    """One of an allocator's gauges, with its lifetime peak and running total where it has them."""

    current: int = 0
    peak: int | None = 0
    total: int | None = 0


class Allocator(NamedTuple):
    """A framework's own view of one device."""

    framework: str
    device_id: DeviceId
    device_name: str
    uuid: str | None
    allocated: Counter
    reserved: Counter | None  # its cache or pool, with what is allocated
    total_bytes: int | None = None
    capped: bool = False  # `total_bytes` is a limit of its own, whatever the device has free
    caching: bool = False  # `reserved` is a cache that grows with use, rather than a pool

    @property
    def reserved_bytes(self) -> int | None:
        return self.reserved.current if self.reserved else None


class HostDetails(NamedTuple):
    limit_source: Literal["machine", "cgroup", "setting"]
    cores: float
    shm_used_bytes: int | None = None
    shm_total_bytes: int | None = None
    address_limit_bytes: int | None = None  # ulimit -v
    address_used_bytes: int | None = None
    machine: Machine | None = None
    mapped_bytes: int = 0  # files that this kernel has resident, which are not in "used"


class DeviceStatus(NamedTuple):
    """Everything known about a device now. `unknown` says why a field is None."""

    id: DeviceId  # from the watcher, its key with no index
    name: str
    total_bytes: int | None = None
    used_bytes: int | None = None
    kernel_bytes: int | None = None
    utilization_pct: float | None = None
    uuid: str | None = None
    processes: tuple[Process, ...] = ()
    temperature_c: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    throttle: str | None = None
    unified: bool = False
    allocators: tuple[Allocator, ...] = ()  # the one with the most in use first
    host: HostDetails | None = None
    state: str | None = None  # a TPU's: "attached", "started" or "owned" by another process
    unknown: Mapping[str, str] = {}


class Driver(NamedTuple):
    """A vendor's driver and its cards, or the reason that there are none."""

    cards: tuple[Card, ...] = ()
    version: str | None = None
    cuda_version: str | None = None
    problem: str | None = None
    state: DriverState = "unknown"
    vendor: str = "nvidia"
    title: str = "NVIDIA"
    runtime: str | None = "CUDA"
    selectors: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)


class Build(NamedTuple):
    """An imported framework. `accelerator` is what it was built for, such as "CUDA 12.8"."""

    name: str
    version: str | None
    gpu_build: bool | None
    accelerator: str | None = None
    started_on: tuple[str, ...] | None = None  # the accelerators found; None until it starts


class Status(NamedTuple):
    devices: tuple[DeviceStatus, ...]
    hidden: tuple[DeviceStatus, ...]
    driver: Driver  # of the GPUs that have the numbers
    frameworks: tuple[Build, ...]
    notes: tuple[str, ...]
    drivers: tuple[Driver, ...] = ()  # every vendor's
    disks: tuple[Disk, ...] = ()
    deadline: Deadline | None = None
    workers: "tuple[WorkerStatus, ...]" = ()
    processes: "tuple[Child, ...]" = ()  # the kernel's living descendants
