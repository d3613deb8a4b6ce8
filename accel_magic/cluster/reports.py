"""What a sampler sends, in types that msgpack takes, and when it sends it."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import DeviceStatus, HostDetails, Process, Sample
from accel_magic.model.units import MIB

UNKNOWN = -1
# A device at one moment: the time, the worker's bytes, all bytes in use, and utilization.
# Each holds until the next point, and any but the time can be UNKNOWN.
Point = tuple[float, int, int, int]

_POINT = struct.Struct("<fiib")  # its age, and sizes in pages
_PAGE = 4096
_MOST_STRETCHES = 4  # of two points each, for a device in a report
_BYTES_A_PACE = 650  # a larger report waits longer, which keeps a worker under 1.3 kB/s
_ENVELOPE_BYTES = 170  # Dask's and ours
_BURST = 3
_QUIET_S = 1.0
_JUST_AFTER_S = 0.002
_NOTABLE_BYTES, _URGENT_BYTES = MIB, 8 * MIB
_MOST_PROCESSES, _LONGEST_COMMAND = 4, 80


class Report(NamedTuple):
    sent: float  # by the sampler's own clock, which is compared with no other
    devices: Sequence[Mapping[str, Any]]  # those that are new, or whose description has changed
    points: Sequence[tuple[str, bytes]]
    last: bool  # the worker has ended


def quiet_s(pace_s: float) -> float:
    """The longest between two reports of ordinary size."""
    return max(_QUIET_S, pace_s)


def point_of(at: float, sample: Sample) -> Point:
    own, used, busy = sample.kernel_bytes, sample.used_bytes, sample.utilization_pct
    return (
        at,
        UNKNOWN if own is None else own,
        UNKNOWN if used is None else used,
        UNKNOWN if busy is None else round(busy),
    )


def dated(point: Point, before: Point) -> Point:
    """A fall is put just after the reading before: a task frees as it ends, within its own cell."""
    if 0 <= point[1] <= before[1] - _URGENT_BYTES:
        return min(point[0], before[0] + _JUST_AFTER_S), *point[1:]
    return point


def known(value: float) -> int | None:
    return None if value < 0 else int(value)


def thin(points: Sequence[Point], stretches: int) -> list[Point]:
    """The highest and the last point of each equal stretch of time, with its mean utilization."""
    if len(points) <= 2 * stretches:
        return list(points)
    first = points[0][0]
    width_s = (points[-1][0] - first) * 1.001 / stretches or 1.0
    kept: list[Point] = []
    for _, group in itertools.groupby(points, lambda point: (point[0] - first) // width_s):
        *earlier, last = stretch = list(group)
        if earlier:
            busy = [point[3] for point in stretch if point[3] >= 0]
            mean = round(sum(busy) / len(busy)) if busy else UNKNOWN
            at, own, _, _ = max(earlier, key=lambda point: point[1:3])
            kept.append((at, own, max(point[2] for point in earlier), mean))
        kept.append(last)
    return kept


def unpack(packed: bytes, sent: float, since: float) -> list[Point]:
    """None is before `since`, as one could seem to be when the clocks' offset is corrected."""
    return [
        (max(since, sent - age), max(UNKNOWN, own * _PAGE), max(UNKNOWN, used * _PAGE), busy)
        for age, own, used, busy in _POINT.iter_unpack(packed)
    ]


def _pack(points: Sequence[Point], sent: float) -> bytes:
    return b"".join(
        _POINT.pack(sent - at, own // _PAGE, used // _PAGE, busy) for at, own, used, busy in points
    )


def _description(device: DeviceStatus) -> dict[str, Any]:
    """Without its levels, which the points carry."""
    others = device.processes[:_MOST_PROCESSES]
    fields = device._asdict() | {
        "id": (device.id.kind, device.id.index),
        "used_bytes": None,
        "kernel_bytes": None,
        "utilization_pct": None,
        "processes": [(*p[:3], p.command and p.command[:_LONGEST_COMMAND]) for p in others],
        "host": device.host and (device.host.limit_source, device.host.cores),
        "unknown": dict(device.unknown),
    }
    return {name: value for name, value in fields.items() if value}


def described(fields: Mapping[str, Any]) -> DeviceStatus:
    # A checkout can differ from ours under the same version number.
    ours = {name: value for name, value in fields.items() if name in DeviceStatus._fields}
    ours["id"] = DeviceId(*fields["id"])
    ours["processes"] = tuple(Process(*process) for process in fields.get("processes", ()))
    ours["host"] = HostDetails(*fields["host"]) if "host" in fields else None
    return DeviceStatus(**{"name": "", **ours})


class Outbox:
    """Gathers one worker's readings into reports: soon after a change, and seldom without one."""

    def __init__(self, pace_s: float) -> None:
        self.pace_s = pace_s
        self._latest: dict[str, Point] = {}
        self._points: dict[str, list[Point]] = {}
        self._described: dict[str, dict[str, Any]] = {}
        self._devices: dict[str, dict[str, Any]] = {}
        self._moved = 0
        self._sent_at = self._paid_until = -math.inf

    def describe(self, device: DeviceStatus) -> None:
        description = _description(device)
        if description != self._described.get(device.id):
            self._described[device.id] = self._devices[device.id] = description

    def add(self, device: str, point: Point) -> None:
        if latest := self._latest.get(device):
            pairs = zip(latest[1:3], point[1:3], strict=True)
            moved = max(abs(a - b) if (a < 0) == (b < 0) else _URGENT_BYTES for a, b in pairs)
            if moved < _NOTABLE_BYTES and latest[3] == point[3]:
                return
            self._moved += moved
        self._latest[device] = point
        self._points.setdefault(device, []).append(point)

    def take(self, now: float, *, last: bool = False) -> tuple[Any, ...] | None:
        """A `Report`, if one is due."""
        urgent = self._moved >= _URGENT_BYTES or self._devices
        wanted = urgent or now - self._sent_at >= quiet_s(self.pace_s)
        if not (last or (wanted and now >= self._paid_until)):
            return None
        devices = list(self._devices.values())
        points = [(str(d), _pack(thin(p, _MOST_STRETCHES), now)) for d, p in self._points.items()]
        size = _ENVELOPE_BYTES + sum(len(p) + 10 for _, p in points) + len(repr(devices))
        cost_s = self.pace_s * max(1.0, size / _BYTES_A_PACE)
        self._paid_until = max(self._paid_until, now - _BURST * self.pace_s) + cost_s
        self._devices, self._points, self._moved, self._sent_at = {}, {}, 0, now
        return tuple(Report(now, devices, points, last))
