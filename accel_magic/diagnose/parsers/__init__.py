"""Libraries' messages to figures, one file for each library."""

from __future__ import annotations

import re
from dataclasses import dataclass

from accel_magic.diagnose.findings import known
from accel_magic.diagnose.shapes import Array
from accel_magic.model.units import parse_size

SIZE = r"(\d{1,24}(?:\.\d{0,6})? ?(?:[KMGTPE]i?B|bytes))"
# For a sign's named group: any library's way to write a size, such as 8.00M or 1,024 bytes.
ANY_SIZE = r"\d[\d,]{0,30}(?:\.\d{1,12})? ?(?:[KMGTPE](?:i?B)?|[Bb]ytes|B)(?![a-z])"


@dataclass(frozen=True)
class DeviceRefusal:
    """A device allocation that failed, with whichever figures its message states."""

    backend: str = "CUDA"
    index: int | None = None
    requested: int | None = None
    total: int | None = None
    free: int | None = None
    allocated: int | None = None
    cached: int | None = None  # reserved by the allocator, and not allocated
    allowed: int | None = None
    this_process: int | None = None
    processes: tuple[tuple[int, int], ...] = ()  # (pid, bytes); in a container one may be ours
    allocator_option: str | None = None  # what this release offers against fragmentation
    absurd: bool = False
    capped: bool = False

    @property
    def facts(self) -> dict[str, object]:
        return known(
            device_index=self.index,
            requested_bytes=self.requested,
            total_bytes=self.total,
            free_bytes=self.free,
            allocated_bytes=self.allocated,
            reserved_bytes=None if self.cached is None else (self.allocated or 0) + self.cached,
            allowed_bytes=self.allowed,
        )


@dataclass(frozen=True)
class HostRefusal:
    library: str
    requested: int | None = None
    array: Array | None = None

    @property
    def facts(self) -> dict[str, object]:
        shape, dtype = (list(self.array.shape), self.array.dtype) if self.array else (None, None)
        return known(requested_bytes=self.requested, shape=shape, dtype=dtype)


def find_size(pattern: str, text: str) -> int | None:
    """The size that stands where `pattern` has `{}`."""
    match = re.search(pattern.replace("{}", rf"(?<![\d.]){SIZE}"), text)
    return parse_size(match[1]) if match else None
