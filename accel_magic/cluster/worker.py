"""What the kernel knows of one worker. Times are the kernel's own."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from accel_magic.cluster.clock import Clock
from accel_magic.cluster.course import Course
from accel_magic.cluster.reports import known
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import DeviceStatus, Sample


@dataclass(eq=False, slots=True)
class Identity:
    """All that a cell's record keeps of a worker."""

    name: str
    host: str
    devices: dict[DeviceId, DeviceStatus] = field(default_factory=dict)  # without their levels
    problem: str | None = None  # why it is not sampled
    gone: bool = False


@dataclass(eq=False, slots=True)
class Worker:
    """It goes on through restarts by its nanny, which give it another pid and address."""

    identity: Identity
    life: Life | None = None  # its latest
    courses: dict[DeviceId, Course] = field(default_factory=dict)
    heard: float = -math.inf  # its courses are complete up to then
    clock: Clock = field(default_factory=Clock)

    @property
    def present(self) -> bool:
        return self.life is not None and self.life.left is None

    def devices(self, at: float = math.inf) -> tuple[DeviceStatus, ...]:
        return tuple(
            self.identity.devices[device]._replace(
                used_bytes=sample.used_bytes,
                kernel_bytes=sample.kernel_bytes,
                utilization_pct=sample.utilization_pct,
            )
            for device in self.courses
            for sample in [self.sample(device, at)]
        )

    def sample(self, device: DeviceId, at: float = math.inf) -> Sample:
        _, own, used, busy = self.courses[device].at(at)
        status = self.identity.devices[device]
        return Sample(
            known(used),
            known(own),
            known(busy),
            problem=None if status.unified else status.unknown.get("used_bytes"),
            total_bytes=status.total_bytes,
            throttle=status.throttle,
        )


@dataclass(eq=False, slots=True)
class Life:
    """One process of a worker."""

    worker: Worker
    key: str  # what the worker is known by through its restarts
    address: str
    pid: int
    has_nanny: bool
    joined: float
    answered: bool = False  # with a report, or with why there will be none
    paused: bool = False  # by Dask, near its memory limit
    left: float | None = None  # by the scheduler's word
    ended: float | None = None  # its samples' end
    last_devices: tuple[DeviceStatus, ...] = ()
