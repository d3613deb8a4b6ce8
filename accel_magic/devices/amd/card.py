"""An AMD card's figures, from sysfs. Only the watcher imports this."""

from __future__ import annotations

import errno
import math
import time

from accel_magic.devices.amd.clients import Clients
from accel_magic.devices.amd.topology import Node, may_open, nodes, number
from accel_magic.devices.attribution import KernelShare
from accel_magic.devices.procfs import names_in, read_text
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import DeviceStatus, Driver, Sample
from accel_magic.model.units import MIB

_BUSY_SEARCH_S, _IDLE_SEARCH_S = 2.0, 30.0  # how old the search for our descriptors may be
_UNEXPLAINED_BYTES = 16 * MIB  # a move that is not of a known descriptor brings a search
_TIME_TO_FALL_ASLEEP_S = 10.0
_NOT_REPORTED = "the driver does not report it for this card"
_ASLEEP = "the card is asleep"
_PARTITION = "the driver reports it only for the whole card, not for a partition"
_UNIFIED = "this GPU has no memory of its own: it shares host RAM"


def discover(pid: int, root: str = "") -> tuple[Driver, list[AmdCard]]:
    found = nodes(root)
    # A card whose node is missing or refused takes no number: so containers and Slurm hide them.
    has_kfd = may_open(f"{root}/dev/kfd")
    usable = [node for node in found if node.accessible and has_kfd]
    if usable:
        clients = Clients(pid, root)
        version = read_text(f"{root}/sys/module/amdgpu/version").strip() or None
        driver = Driver(tuple(node.card for node in usable), version, state="running")
        return driver, [AmdCard(node, clients) for node in usable]
    if refused := [node for node in found if node.card.supported and not node.card.unified]:
        closed = refused[0].render_node if has_kfd else "/dev/kfd"
        problem = f"there is an AMD GPU, but {closed} is missing or may not be opened"
        return Driver(problem=problem, state="refused"), []
    return Driver(problem="no AMD GPU was found", state="absent"), []


class AmdCard:
    busy_interval_s = 0.1
    idle_interval_s = 0.5
    utilization_lag_s = 0.5

    def __init__(self, node: Node, clients: Clients) -> None:
        self.key = node.card.uuid
        self._node = node
        self._clients = clients
        self._may_sleep = read_text(f"{node.folder}/power/control").strip() == "auto"
        self._rest_bytes = 0  # what was not ours at the last search
        self._utilization: tuple[float, int | None] = (-math.inf, None)  # when, and what

    def sample(self, busy: bool) -> Sample:
        used = self._used()
        share = self._share(used, _BUSY_SEARCH_S if busy else _IDLE_SEARCH_S)
        read_at, utilization = self._utilization
        # Each reading puts off a card's sleep, which an idle kernel must not do.
        let_rest = self._may_sleep and not busy and share.bytes == 0
        if not let_rest or time.monotonic() - read_at > _TIME_TO_FALL_ASLEEP_S:
            utilization = self._busy_percent()
            self._utilization = time.monotonic(), utilization
        lost = used is None and self._why_no_memory() == _NOT_REPORTED
        return Sample(
            used_bytes=used,
            kernel_bytes=share.bytes,
            utilization_pct=utilization,
            problem=_NOT_REPORTED if lost else None,
            total_bytes=self._node.total_bytes,
            by_pid=share.by_pid,
        )

    def describe(self) -> DeviceStatus:
        node, used, asleep = self._node, self._used(), self._asleep()
        share = self._share(used, 0)
        temperature = None if asleep else self._sensor(1e3, "temp1_input")
        power = None if asleep else self._sensor(1e6, "power1_average", "power1_input")
        utilization = self._busy_percent()
        missing = _PARTITION if node.partition else _ASLEEP if asleep else _NOT_REPORTED
        figures = {"utilization_pct": utilization, "temperature_c": temperature, "power_w": power}
        unknown = {"used_bytes": self._why_no_memory()} if used is None else {}
        unknown |= {"kernel_bytes": share.reason} if share.reason else {}
        return DeviceStatus(
            id=DeviceId("gpu", label=self.key),
            name=node.card.name,
            uuid=self.key,
            total_bytes=node.total_bytes,
            used_bytes=used,
            kernel_bytes=share.bytes,
            utilization_pct=utilization,
            processes=self._clients.others(node),
            temperature_c=None if temperature is None else round(temperature),
            power_w=power,
            power_limit_w=None if asleep else self._sensor(1e6, "power1_cap") or None,
            unified=node.card.unified,
            unknown=unknown | {name: missing for name, value in figures.items() if value is None},
        )

    def _used(self) -> int | None:
        """These files do not wake the card."""
        node = self._node
        if node.partition or not node.pools:
            return None
        sizes = [number(f"{node.folder}/mem_info_{pool}_used") for pool in node.pools]
        return None if None in sizes else sum(size or 0 for size in sizes)

    def _why_no_memory(self) -> str:
        return (
            _PARTITION if self._node.partition else _NOT_REPORTED if self._node.pools else _UNIFIED
        )

    def _share(self, used: int | None, oldest_s: float) -> KernelShare:
        now = time.monotonic()
        self._clients.search(unless_since=now - oldest_s)
        share = self._clients.share(self._node)
        rest = (used or 0) - (share.bytes or 0)
        if used is not None and abs(rest - self._rest_bytes) > _UNEXPLAINED_BYTES:
            self._clients.search(unless_since=now)
            share = self._clients.share(self._node)
            self._rest_bytes = used - (share.bytes or 0)
        return share

    def _asleep(self) -> bool:
        return read_text(f"{self._node.folder}/power/runtime_status").startswith("suspend")

    def _busy_percent(self) -> int | None:
        if self._node.partition:
            return None
        if self._may_sleep and self._asleep():
            return 0
        try:
            with open(f"{self._node.folder}/gpu_busy_percent", "rb", buffering=0) as file:
                percent = int(file.read(16).strip(b"\0\n"))
        except OSError as error:  # newer kernels refuse, where they would have had to wake it
            return 0 if error.errno in (errno.EPERM, errno.EBUSY) else None
        except ValueError:
            return None
        return percent if 0 <= percent <= 100 else None

    def _sensor(self, per_unit: float, *files: str) -> float | None:
        base = f"{self._node.folder}/hwmon"
        values = (number(f"{base}/{chip}/{file}") for chip in names_in(base) for file in files)
        return next((value / per_unit for value in values if value is not None), None)
