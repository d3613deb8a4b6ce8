"""Which process holds each TPU's device file open."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from accel_magic.devices.process_tree import descends_from
from accel_magic.devices.procfs import link_target, names_in

_FULL_SCAN_INTERVAL_S = 15.0


class Owner(NamedTuple):
    pid: int
    ours: bool
    descriptor: str  # the link in /proc that showed it


class Owners:
    """Who holds each node open."""

    def __init__(self, nodes: Iterable[str], kernel_pid: int, proc: str) -> None:
        self._nodes = set(nodes)
        self._kernel_pid = kernel_pid
        self._proc = proc
        self._known: dict[str, Owner] = {}
        self._scanned_at = -math.inf

    def find(self, rescan: bool) -> dict[str, Owner]:
        """The cheapest look first: the links seen before, the kernel's, and seldom everyone's."""
        kept = {
            node: owner
            for node, owner in self._known.items()
            if link_target(owner.descriptor) == node
        }
        rescan |= len(kept) < len(self._known)
        self._known = kept
        self._search([self._kernel_pid])
        if rescan or time.monotonic() - self._scanned_at > _FULL_SCAN_INTERVAL_S:
            # Lowest first, since a parent's forked workers hold its descriptors too.
            self._search(sorted(int(name) for name in names_in(self._proc) if name.isdecimal()))
            self._scanned_at = time.monotonic()
        return self._known

    def _search(self, pids: list[int]) -> None:
        for pid in pids:
            if len(self._known) == len(self._nodes):
                return
            folder = f"{self._proc}/{pid}/fd"
            for name in names_in(folder):
                node = link_target(descriptor := f"{folder}/{name}")
                if node in self._nodes and node not in self._known:
                    ours = descends_from(pid, self._kernel_pid)
                    self._known[node] = Owner(pid, ours, descriptor)
