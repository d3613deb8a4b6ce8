"""The kernel and its descendants: who they are, their memory and their CPU time."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import sys
import threading
import time

import psutil

from accel_magic.devices.procfs import children_of, field, read_text, stat_fields
from accel_magic.devices.resident import OwnMemory, unreclaimable_bytes
from accel_magic.model.units import MIB

if sys.platform == "darwin":
    from accel_magic.devices import macos

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, in the flags of /proc/PID/stat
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


class _Child:
    """A descendant. It adds `private_bytes - inherited_bytes` to the tree's memory."""

    def __init__(self, pid: int, kernel_pid: int, earlier_bytes: dict[int, int]) -> None:
        """`earlier_bytes` has what its possible parents held at the last look."""
        self.process = psutil.Process(pid)
        self.started = self.process.create_time()  # while it is sure to be there
        self.first_seen = time.monotonic()
        self.forked = _is_forked(pid)
        self._kernel_pid = kernel_pid
        self.private_bytes = _private_bytes(self.process, kernel_pid)
        self.inherited_bytes = 0
        if self.forked:
            # Whatever it holds beyond its parent's size, it has allocated since.
            parent = psutil.Process(self.process.ppid())
            parents_bytes = max(
                _private_bytes(parent, kernel_pid), earlier_bytes.get(parent.pid, 0)
            )
            self.inherited_bytes = min(self.private_bytes, parents_bytes)

    def refresh(self) -> None:
        if self.forked and not _is_forked(self.process.pid):
            self.forked, self.inherited_bytes = False, 0
        self.private_bytes = _private_bytes(self.process, self._kernel_pid)
        self.inherited_bytes = min(self.inherited_bytes, self.private_bytes)


class ProcessTree:
    """Follows the process tree under `kernel_pid`, leaving out the calling process.

    Forked workers share their parent's pages, so RSS cannot be summed. PSS can, but takes up to
    50 ms a process. So a child's growth is followed cheaply, and PSS corrects it now and then.
    """

    def __init__(self, kernel_pid: int) -> None:
        self.kernel = psutil.Process(kernel_pid)
        self.children_bytes = 0
        self._gauge = _ResidentGauge(kernel_pid)
        self._children: dict[int, _Child] = {}
        self._weighed: set[int] = set()
        self._kernel_bytes = self._weighed_bytes = 0
        self._weighing = False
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
        earlier_bytes = {pid: child.private_bytes for pid, child in self._children.items()}
        earlier_bytes[self.kernel.pid] = self._kernel_bytes
        self._kernel_bytes = _private_bytes(self.kernel, self.kernel.pid)
        children = {}
        for pid in self._descendants():
            with contextlib.suppress(psutil.Error):
                child = self._children.get(pid) or _Child(pid, self.kernel.pid, earlier_bytes)
                child.refresh()
                children[pid] = child
        self._children = children
        self.children_bytes = sum(c.private_bytes - c.inherited_bytes for c in children.values())
        # What the kernel frees may live on in its forks.
        changed = (
            set(children) != self._weighed
            or self._kernel_bytes < self._weighed_bytes - _NOTABLE_BYTES
        )
        if sys.platform == "linux" and children and (busy or changed):
            self._start_weighing(_WEIGHING_ADVANCE_S if changed else 0)

    def started_since(self, unix_time: float) -> dict[psutil.Process, int]:
        """The descendants that are no older than that, with the memory that each adds."""
        # psutil's start times rest on a boot time in whole seconds, so compare like with like.
        skew = 0.0
        if sys.platform == "linux":
            boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
            skew = psutil.boot_time() - boot
        return {
            child.process: child.private_bytes - child.inherited_bytes
            for child in list(self._children.values())
            if child.started - skew >= unix_time - 0.015
        }

    def children(self) -> list[psutil.Process]:
        """All descendants, as of the last `refresh`."""
        return [child.process for child in self._children.values()]

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in (self.kernel, *(child.process for child in self._children.values())):
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])  # its own, and its ended children's
        return total

    def _descendants(self) -> set[int]:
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

    def _weigh(self, children: dict[int, _Child]) -> None:
        try:
            before = self._descendants()
            kernel_own, kernel_share = _own_and_proportional(self.kernel.pid)
            shares = {}
            for pid, child in children.items():
                private = _private_bytes(child.process, self.kernel.pid)
                shares[child] = (private, _own_and_proportional(pid)[1])
            total = sum(share for _, share in shares.values())
            # A fork or an exit between two readings changes every share.
            if total and before == self._descendants():
                added = max(0, kernel_share + total - kernel_own)
                for child, (private, share) in shares.items():
                    child.inherited_bytes = private - added * share // total
                self._weighed, self._weighed_bytes = set(children), self._kernel_bytes
        except psutil.Error:
            pass
        finally:
            rest_s = time.thread_time() / _WEIGHING_CPU_SHARE
            self._next_weighing = max(self._next_weighing, time.monotonic()) + rest_s
            self._weighing = False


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


def _is_forked(pid: int) -> bool:
    if sys.platform != "linux":  # a commit or a footprint has nothing of the parent's
        return False
    fields = stat_fields(pid)
    if len(fields) > 6 and int(fields[6]):
        return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    # Sandboxes such as gVisor report no flags. A fork keeps its parent's command line.
    process = psutil.Process(pid)
    return process.cmdline() == psutil.Process(process.ppid()).cmdline()


def _own_and_proportional(pid: int) -> tuple[int, int]:
    """A process's memory counted whole, and with each shared page split among its sharers."""
    rollup = read_text(f"/proc/{pid}/smaps_rollup")
    anonymous = field(rollup, "Pss_Anon:")
    if anonymous is not None:
        # Without mapped files, whose shares depend on unrelated processes.
        return unreclaimable_bytes(pid) or 0, anonymous + (field(rollup, "Pss_Shmem:") or 0)
    return field(rollup, "Rss:") or 0, field(rollup, "Pss:") or 0
