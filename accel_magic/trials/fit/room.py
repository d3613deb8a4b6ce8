"""How much memory a rerun of the step has."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from accel_magic.devices.procfs import field, read_text
from accel_magic.diagnose.memory.host import room_left
from accel_magic.frameworks.kinds import GRAPHS
from accel_magic.model.readings import DeviceStatus
from accel_magic.model.units import MIB
from accel_magic.program.holders.walk import Readers, Walk
from accel_magic.trials.fit import heap
from accel_magic.trials.fit.step import UnmeasurableError

if sys.platform == "linux":
    import resource

ReadHost = Callable[[], DeviceStatus]

_WALK_S = 0.3


class Leftovers(NamedTuple):
    """What the variables of the step that failed still hold."""

    bytes: int = 0
    names: tuple[str, ...] = ()  # those with a large part of it


class Free(NamedTuple):
    bytes: int
    holes: tuple[int, ...] = ()  # the parts of it that lie in malloc's heap


def free_in_ram(read_host: ReadHost) -> Free:
    heap.trim()
    host = read_host()
    room = room_left(host, None)
    if room is None:
        raise UnmeasurableError("how much RAM is free is unknown")
    if not room.is_address_space:
        return Free(room.free)
    spare, holes = (host.total_bytes or 0) - (host.used_bytes or 0) - room.free, []
    for hole in sorted(heap.holes(), reverse=True):  # for as long as there is RAM to fill them
        if spare > 0:
            holes.append(min(hole, spare))
        spare -= hole
    return Free(room.free + sum(holes), tuple(holes))


def free_on_card(device: Any) -> Free:
    cuda = sys.modules["torch"].cuda
    free, total = cuda.mem_get_info(device)
    share = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1.0)(device)
    allowed = min(free + cuda.memory_reserved(device), int(total * share))
    return Free(max(0, int(allowed - cuda.memory_allocated(device))))


@contextlib.contextmanager
def ram_limited_to(free_bytes: int) -> Iterator[None]:
    """On Linux, a pass that takes more than we expect then raises an error, and is not killed."""
    if sys.platform != "linux":
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = field(read_text("/proc/self/status"), "VmData:")
    try:
        if used and not 0 <= before[0] < used + free_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (used + free_bytes, before[1]))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def leftovers(
    names: Sequence[str], variables: Mapping[str, object], kept: Iterable[object], device: str
) -> Leftovers:
    """The tensors and graphs that only those names hold. `kept` are the step's other objects."""
    readers = Readers(mid_cell=False)

    def blocks(value: object, seconds: float) -> dict[int, int]:
        found = Walk(value, readers, time.perf_counter() + seconds).found.items()
        return {
            address: int(block.bytes)
            for address, block in found
            if block.device == device and block.role in ("tensors", GRAPHS)
        }

    held = {name: blocks(variables[name], _WALK_S) for name in names if name in variables}
    unshared = {address: size for found in held.values() for address, size in found.items()}
    if sum(unshared.values()) < MIB:
        return Leftovers()
    # A batch can be a view of the whole set, and a graph refers to the weights.
    others = [v for name, v in variables.items() if name not in held and name[:1] != "_"]
    for value, seconds in [(list(kept), _WALK_S), *((v, _WALK_S / len(others)) for v in others)]:
        for address in Walk(value, readers, time.perf_counter() + seconds).found:
            unshared.pop(address, None)
    total = sum(unshared.values())
    sizes = {name: sum(unshared.get(a, 0) for a in found) for name, found in held.items()}
    return Leftovers(total, tuple(n for n, size in sizes.items() if size >= max(MIB, total / 50)))
