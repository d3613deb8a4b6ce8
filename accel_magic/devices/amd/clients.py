"""How much of each AMD card a process and its descendants hold.

KFD counts by the host's PIDs, so a container cannot find itself there. A descriptor's fdinfo works
anywhere, but may leave out what ROCm allocates. So both are read, and the larger is taken.
"""

from __future__ import annotations

import math
import threading
import time
from typing import NamedTuple

from accel_magic.devices.amd.topology import KFD, Node
from accel_magic.devices.attribution import Attribution, KernelShare
from accel_magic.devices.procfs import children_of, link_target, names_in, read_integer, read_text
from accel_magic.model.readings import Process
from accel_magic.model.units import MIB

_UNITS = {"KiB": 2**10, "MiB": MIB}
_LESS_THAN_ANY_CONTEXT = 32 * MIB
_UNLISTED = "the driver does not list its memory: not on this card yet, or in a container"


class _Open(NamedTuple):
    """What our processes have open."""

    fdinfos: dict[str, list[str]]  # by render node
    computing: set[int]  # the processes that hold /dev/kfd
    readable: bool


class Clients:
    """One search of the descriptors, which the cards' threads share."""

    def __init__(self, pid: int, root: str) -> None:
        self._pid = pid
        self._root = root
        self._attribution = Attribution(pid)
        self._lock = threading.Lock()
        self._open = _Open({}, set(), False)
        self._searched_at = -math.inf

    def search(self, unless_since: float) -> None:
        with self._lock:
            if self._searched_at < unless_since:
                self._searched_at = time.monotonic()
                self._open = self._descriptors()

    def share(self, node: Node) -> KernelShare:
        found = self._open
        if not found.readable:
            return KernelShare(None, reason="its open files cannot be read")
        by_client = dict(
            _client(read_text(f), node) for f in found.fdinfos.get(node.render_node, ())
        )
        by_drm = sum(by_client.values())
        by_kfd = {p: size for p in found.computing if (size := self._held(p, node)) is not None}
        size = max(by_drm, sum(by_kfd.values()))
        # KFD does not always count what is in shared memory.
        counted = bool(by_kfd) and not node.card.unified
        if found.computing and not counted and size < _LESS_THAN_ANY_CONTEXT:
            return KernelShare(None, reason=_UNLISTED)
        return KernelShare(size, by_pid=by_kfd if counted else {})

    def others(self, node: Node) -> tuple[Process, ...]:
        pids = (int(name) for name in names_in(f"{self._root}{KFD}/proc") if name.isdecimal())
        listed = {pid: self._held(pid, node) for pid in pids}
        ours = {
            pid for pid in self._open.computing & listed.keys() if self._attribution.is_ours(pid)
        }
        return self._attribution.others({p: size for p, size in listed.items() if size}, ours)

    def _held(self, pid: int, node: Node) -> int | None:
        return read_integer(f"{self._root}{KFD}/proc/{pid}/vram_{node.gpu_id}")

    def _descriptors(self) -> _Open:
        found = _Open({}, set(), bool(names_in(f"{self._root}/proc/{self._pid}/fd")))
        pids = [self._pid]
        for pid in pids:
            folder = f"{self._root}/proc/{pid}"
            for name in names_in(f"{folder}/fd"):
                target = link_target(f"{folder}/fd/{name}")
                if target == "/dev/kfd":
                    found.computing.add(pid)
                elif target.startswith("/dev/dri/"):
                    found.fdinfos.setdefault(target, []).append(f"{folder}/fdinfo/{name}")
            pids += children_of(pid, f"{self._root}/proc").difference(pids)
        return found


def _client(fdinfo: str, node: Node) -> tuple[str, int]:
    """Its id, which copies of a descriptor share, and its bytes."""
    values = {
        key: value.split() for key, _, value in (n.partition(":") for n in fdinfo.split("\n"))
    }
    size = 0
    for pool in node.pools or ("vram", "gtt"):
        words = values.get(f"drm-resident-{pool}") or values.get(f"drm-memory-{pool}")
        if words and words[0].isdecimal():
            size += int(words[0]) * _UNITS.get(words[-1], 1)
    return "".join(values.get("drm-client-id", ())), size
