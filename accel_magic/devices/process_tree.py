"""The kernel and its descendants: who they are, their memory and their CPU time."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from accel_magic.devices.procfs import children_of, field, read_text, stat_fields
from accel_magic.devices.resident import OwnMemory, unreclaimable_bytes
from accel_magic.devices.roles import Identity, identify
from accel_magic.model.units import MIB

if sys.platform == "darwin":
    from accel_magic.devices import macos

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, in the flags of /proc/PID/stat
_CPU_FIELDS, _THREADS_FIELD = slice(11, 15), slice(17, 18)
_MOVING_BYTES = 2 * MIB
_WEIGHING_CPU_SHARE = 0.004
_WEIGHING_ADVANCE_S = 30.0  # how far ahead that share may be spent when the tree changes
_NOTABLE_BYTES = 50 * MIB
# Until it execs, a vforked child *is* its parent's memory, and PSS would count that twice.
_WEIGHABLE_AFTER_S = 0.15


class _ResidentGauge:
    """Another process's memory, cheap enough to read a hundred times a second."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._statm = None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._statm = io.FileIO(f"/proc/{pid}/statm")

    def read(self) -> int:
        if sys.platform == "linux" and self._statm:
            return int(os.pread(self._statm.fileno(), 128, 0).split()[1]) * mmap.PAGESIZE
        return _private_bytes(self._process, self._process.pid)


class Descendant:
    """A process under the kernel, as of the last look."""

    def __init__(self, pid: int, kernel_pid: int, earlier_bytes: dict[int, int]) -> None:
        """`earlier_bytes` has what its possible parents held at the last look."""
        self.process = psutil.Process(pid)
        self.parent_pid = self.process.ppid()
        self.first_seen = self.moved_at = time.monotonic()
        self.started_at = self.first_seen - _age_s(self.process)
        self.gone_at: float | None = None  # when it was first missed
        self.forked = _is_forked(pid, stat_fields(pid))
        self.identity = Identity("unknown", "program")  # until the first `refresh`
        self.cpu_s = 0.0  # its own, and its ended children's
        self._kernel_pid = kernel_pid
        self._looks_like: object = None
        self.private_bytes = _private_bytes(self.process, kernel_pid)
        self.inherited_bytes = 0
        if self.forked:
            # Whatever it holds beyond its parent's size, it has allocated since.
            parent = psutil.Process(self.parent_pid)
            parents_bytes = max(
                _private_bytes(parent, kernel_pid), earlier_bytes.get(parent.pid, 0)
            )
            self.inherited_bytes = min(self.private_bytes, parents_bytes)
        self.born_with_bytes = self.inherited_bytes

    @property
    def added_bytes(self) -> int:
        return max(0, self.private_bytes - self.inherited_bytes)

    def refresh(self) -> None:
        name, _, rest = read_text(f"/proc/{self.process.pid}/stat").rpartition(")")
        fields = rest.split()
        if self.forked and not _is_forked(self.process.pid, fields):
            self.forked, self.inherited_bytes, self.born_with_bytes = False, 0, 0
        if sys.platform == "linux" and fields:
            self.cpu_s = sum(map(int, fields[_CPU_FIELDS])) / os.sysconf("SC_CLK_TCK")
        else:
            self.cpu_s = sum(self.process.cpu_times()[:4])
        # An exec changes its name, and a worker shows what it is by the threads that it starts.
        looks_like = name, self.forked, fields[_THREADS_FIELD]
        found = self.identity
        if looks_like != self._looks_like and found.role != "rank":  # whose threads end first
            with contextlib.suppress(psutil.Error):  # it is ending, or another user's
                found = identify(self.process, self.forked, self._kernel_pid)
        self.read_memory()
        if self.private_bytes:  # a dying process shows nothing
            self.identity, self._looks_like = found, looks_like

    def read_memory(self) -> None:
        private = _private_bytes(self.process, self._kernel_pid)
        if abs(private - self.private_bytes) > _MOVING_BYTES:
            self.moved_at = time.monotonic()
        self.private_bytes = private
        self.inherited_bytes = min(self.inherited_bytes, private)


class Weight(NamedTuple):
    """A descendant's memory, as its page tables show it."""

    own_bytes: int  # that is its doing, whoever shares it
    proportional_bytes: int  # with each shared page split among its sharers


class ProcessTree:
    """Follows the process tree under `kernel_pid`, leaving out the calling process.

    Forked workers share their parent's pages, so RSS cannot be summed. PSS can, but takes up to
    50 ms a process. So a child's growth is followed cheaply, and PSS corrects it now and then.
    """

    def __init__(self, kernel_pid: int) -> None:
        self.kernel = psutil.Process(kernel_pid)
        self.children_bytes = 0
        self._gauge = _ResidentGauge(kernel_pid)
        self._children: dict[int, Descendant] = {}
        self._weighed: set[int] = set()
        self._kernel_bytes = self._weighed_bytes = 0
        self._weighing = False
        self._reading = threading.Lock()
        self._next_weighing = 0.0
        children = f"/proc/{kernel_pid}/task/{kernel_pid}/children"
        self._lists_children = sys.platform == "linux" and os.path.exists(children)

    def pids(self) -> list[int]:
        return [self.kernel.pid, *self._children]

    def resident_bytes(self) -> int:
        return self._gauge.read() + self.children_bytes

    def unreclaimable_bytes(self) -> int:
        own = unreclaimable_bytes(self.kernel.pid)
        return self.resident_bytes() if own is None else own + self.children_bytes

    def refresh(self, busy: bool) -> None:
        with self._reading:
            self._refresh(busy)

    def read_again(self, children: Sequence[Descendant]) -> None:
        """Only these children's memory, which costs far less than a `refresh`."""
        with self._reading:
            for child in children:
                with contextlib.suppress(psutil.Error):
                    child.read_memory()
            self._add_up()

    def _add_up(self) -> None:
        self.children_bytes = sum(child.added_bytes for child in self._children.values())

    def _refresh(self, busy: bool) -> None:
        earlier_bytes = {pid: child.private_bytes for pid, child in self._children.items()}
        earlier_bytes[self.kernel.pid] = self._kernel_bytes
        self._kernel_bytes = _private_bytes(self.kernel, self.kernel.pid)
        children = {}
        for pid in self._list_pids():
            with contextlib.suppress(psutil.Error):
                child = self._children.get(pid) or Descendant(pid, self.kernel.pid, earlier_bytes)
                child.refresh()
                children[pid] = child
        for pid in self._children.keys() - children.keys():
            self._children[pid].gone_at = time.monotonic()
        self._children = children
        self._add_up()
        # What the kernel frees may live on in its forks.
        changed = (
            set(children) != self._weighed
            or self._kernel_bytes < self._weighed_bytes - _NOTABLE_BYTES
        )
        if sys.platform == "linux" and children and (busy or changed):
            self._start_weighing(_WEIGHING_ADVANCE_S if changed else 0)

    def descendants(self) -> list[Descendant]:
        """As of the last `refresh`."""
        return list(self._children.values())

    def children(self) -> list[psutil.Process]:
        """All descendants, as of the last `refresh`."""
        return [child.process for child in self._children.values()]

    def cpu_seconds(self) -> float:
        """The descendants' part is as of the last `refresh`."""
        total = sum(child.cpu_s for child in self.descendants())
        with contextlib.suppress(psutil.Error):
            total += sum(self.kernel.cpu_times()[:4])  # its own, and its ended children's
        return total

    def _list_pids(self) -> set[int]:
        if not self._lists_children:
            return {child.pid for child in self.kernel.children(recursive=True)} - {os.getpid()}
        found: set[int] = set()
        parents = [self.kernel.pid]
        while parents:
            children = children_of(parents.pop()) - found - {os.getpid()}
            found |= children
            parents += children
        return found

    def _start_weighing(self, advance_s: float) -> None:
        now = time.monotonic()
        ready = {p: c for p, c in self._children.items() if now - c.first_seen > _WEIGHABLE_AFTER_S}
        if ready and not self._weighing and now + advance_s >= self._next_weighing:
            self._weighing = True
            threading.Thread(target=self._weigh, args=(ready,), daemon=True).start()

    def _weigh(self, children: dict[int, Descendant]) -> None:
        try:
            before = self._list_pids()
            # A fork that is too young to be weighed has a share that the others' would lack.
            if any(_is_forked(pid, stat_fields(pid)) for pid in before - children.keys()):
                return
            kernel_whole, kernel_share, _ = _weigh_pages(self.kernel.pid)
            forking = {child.parent_pid for child in children.values() if child.forked}
            privates, weights = [], []
            for pid, child in children.items():
                private = _private_bytes(child.process, self.kernel.pid)
                _, share, own = _weigh_pages(pid)
                if pid in forking:  # what it shares with its own forks is still its doing
                    own = max(own, private - child.born_with_bytes)
                privates.append(private)
                weights.append(Weight(own, share))
            total = sum(weight.proportional_bytes for weight in weights)
            # A fork or an exit between two readings changes every share.
            if total and before == self._list_pids():
                parts = apportion(max(0, kernel_share + total - kernel_whole), weights)
                for child, private, part in zip(children.values(), privates, parts, strict=True):
                    child.inherited_bytes = private - part
                self._weighed, self._weighed_bytes = set(children), self._kernel_bytes
        except psutil.Error:
            pass
        finally:
            rest_s = time.thread_time() / _WEIGHING_CPU_SHARE
            self._next_weighing = max(self._next_weighing, time.monotonic()) + rest_s
            self._weighing = False


def apportion(added_bytes: int, weights: Sequence[Weight]) -> list[int]:
    """Each has its own first, and the rest goes by what they share."""
    owned = sum(weight.own_bytes for weight in weights)
    shared = [max(0, weight.proportional_bytes - weight.own_bytes) for weight in weights]
    rest, all_shared = added_bytes - owned, sum(shared)
    if rest <= 0 or not all_shared:
        return [added_bytes * weight.own_bytes // (owned or 1) for weight in weights]
    return [w.own_bytes + rest * s // all_shared for w, s in zip(weights, shared, strict=True)]


def lives(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        # Linux calls it a zombie as soon as its first thread has ended.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    return False


def descends_from(pid: int, ancestor: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return pid == ancestor or any(p.pid == ancestor for p in psutil.Process(pid).parents())
    return False


def footprint(pid: int, kernel_pid: int) -> OwnMemory | None:
    """On a Mac, and never from within the kernel."""
    if sys.platform == "darwin" and os.getpid() != kernel_pid:
        with contextlib.suppress(OSError):
            return macos.footprint(pid)
    return None


def _private_bytes(process: psutil.Process, kernel_pid: int) -> int:
    if counters := footprint(process.pid, kernel_pid):
        return counters.resident_bytes
    info = process.memory_info()
    return int(info.vms if sys.platform == "win32" else info.rss - getattr(info, "shared", 0))


def _age_s(process: psutil.Process) -> float:
    if sys.platform == "linux":  # psutil's start times rest on a boot time in whole seconds
        since_boot = process.create_time() - psutil.boot_time()
        return time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot
    return time.time() - process.create_time()


def _is_forked(pid: int, fields: Sequence[str]) -> bool:
    if sys.platform != "linux":  # a commit or a footprint has nothing of the parent's
        return False
    if len(fields) > 6 and int(fields[6]):
        return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    # Sandboxes such as gVisor report no flags. A fork keeps its parent's command line.
    process = psutil.Process(pid)
    return process.cmdline() == psutil.Process(process.ppid()).cmdline()


def _weigh_pages(pid: int) -> tuple[int, int, int]:
    """A process's memory counted whole, with each shared page split, and without those pages."""
    rollup = read_text(f"/proc/{pid}/smaps_rollup")
    whole, share = field(rollup, "Rss:") or 0, field(rollup, "Pss:") or 0
    anonymous = field(rollup, "Pss_Anon:")
    if anonymous is not None:
        # Without mapped files, whose shares depend on unrelated processes.
        whole, share = unreclaimable_bytes(pid) or 0, anonymous + (field(rollup, "Pss_Shmem:") or 0)
    return whole, share, min(share, field(rollup, "Private_Dirty:") or 0)
