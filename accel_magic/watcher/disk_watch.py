"""The watcher's work on disks: their figures, a survey after an error, and the warning."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence

import psutil

from accel_magic.devices.disks import Disks
from accel_magic.devices.process_tree import ProcessTree
from accel_magic.devices.writers import open_for_writing, written_bytes
from accel_magic.devices.written import File, Search, grouped
from accel_magic.log import log_error
from accel_magic.model.disks import Disk, Place, Survey
from accel_magic.model.units import KIB
from accel_magic.watcher import protocol
from accel_magic.watcher.filling import Trend

_INTERVAL_S = 1.0
_READ_S, _SEARCH_S = 0.25, 1.0
_NOTABLE_BYTES = 256 * KIB  # until that much more is written, no disk is asked
_MOST_OUTPUTS = 16
_MOST_SEARCHES = 8  # of one disk in one cell
_MANY_FILES = 1000
_JUST_NOW_S = 10.0


class DiskWatch:
    def __init__(self, tree: ProcessTree, send: Callable[[protocol.ToKernel], None]) -> None:
        self._tree = tree
        self._send = send
        self._disks = Disks()
        self._outputs: dict[str, str] = {}  # a file that was seen being written, by its folder
        self._hung: dict[str, Search] = {}  # by mount
        self._ended = threading.Event()

    def follow(self, request: protocol.WatchDisks) -> None:
        """Until `end`."""
        self._ended.set()
        self._ended = threading.Event()
        threading.Thread(target=self._follow, args=(request, self._ended), daemon=True).start()

    def end(self) -> None:
        self._ended.set()

    def answer(self, question: protocol.ReadDisks) -> Survey:
        places, timeout_s, targets = question
        if targets is None:
            return Survey(self._read(places, (), timeout_s))
        deadline = time.monotonic() + timeout_s
        named = self._read((), targets, timeout_s / 4)
        disks = self._read(places, [*targets, *self._outputs.values()], timeout_s / 4)
        mounts = [disk.path for disk in named if not disk.read_only]
        suspects = [d for mount in mounts for d in disks if d.path == mount]
        disk = next((d for d in suspects or disks if d.is_full), next(iter(suspects), None))
        if disk is None or disk.free_bytes is None:
            return Survey(disks, disk)
        born = self._tree.kernel.create_time()
        files, complete = self._search(disk, born, (deadline - time.monotonic()) * 0.7)
        paths = {place.path for each in named for place in each.places}
        last = max((f for f in files if f.path in paths), key=lambda f: f.changed, default=None)
        cut = last.path if last and time.time() - last.changed < _JUST_NOW_S else None
        return Survey(disks, disk, grouped(files, disk)[:3], complete, cut)

    def _read(
        self, places: Sequence[Place], outputs: Iterable[str], timeout_s: float
    ) -> tuple[Disk, ...]:
        folder = ""
        with contextlib.suppress(psutil.Error, OSError):
            folder = self._tree.kernel.cwd()
        absolute = [
            place._replace(path=os.path.join(folder, place.path))
            for place in (*places, *(Place("output", path) for path in outputs))
        ]
        return self._disks.read([p for p in absolute if os.path.isabs(p.path)], timeout_s)

    def _search(self, disk: Disk, since: float, timeout_s: float) -> tuple[list[File], bool]:
        earlier = self._hung.get(disk.path)
        if earlier and earlier.is_alive():
            return [], False
        search = self._hung[disk.path] = Search(disk, since)
        files = search.files(max(timeout_s, 0))
        if search.complete:
            self._hung.pop(disk.path, None)
        return files, search.complete

    def _follow(self, request: protocol.WatchDisks, ended: threading.Event) -> None:
        try:
            self._sample(request, ended)
        except Exception as error:
            log_error("following disks", error)

    def _sample(self, request: protocol.WatchDisks, ended: threading.Event) -> None:
        began = time.time() - (time.monotonic() - request.began)
        trends: dict[str, Trend] = {}
        searches: dict[str, int] = {}
        counts = {pid: written_bytes(pid) or 0 for pid in self._tree.pids()}
        total, read_at = 0, -_NOTABLE_BYTES
        while True:
            if total - read_at >= _NOTABLE_BYTES:
                read_at, now = total, time.monotonic()
                disks = self._read(request.places, list(self._outputs.values()), _READ_S)
                for disk in disks:
                    if (free := disk.free_bytes) is None:
                        continue
                    trend = trends.setdefault(disk.path, Trend(now, free, total))
                    rate = trend.observe(now, free, total)
                    if rate and not disk.is_full and searches.get(disk.path, 0) < _MOST_SEARCHES:
                        searches[disk.path] = searches.get(disk.path, 0) + 1
                        found = Survey(disks, disk, bytes_per_s=rate, taken_bytes=trend.taken_bytes)
                        self._report(request.cell, found, began)
            if ended.wait(_INTERVAL_S):
                return
            earlier, counts = counts, {pid: written_bytes(pid) or 0 for pid in self._tree.pids()}
            for pid, count in counts.items():
                added = max(0, count - earlier.get(pid, 0))
                total += added
                if added >= _NOTABLE_BYTES:
                    self._note_outputs(pid)

    def _note_outputs(self, pid: int) -> None:
        seen = {os.path.dirname(path): path for path in open_for_writing(pid)}
        kept = [item for item in self._outputs.items() if item[0] not in seen]
        self._outputs = dict([*kept, *seen.items()][-_MOST_OUTPUTS:])

    def _report(self, cell: int, survey: Survey, began: float) -> None:
        """Only if the cell's own files there explain what the disk has lost."""
        assert survey.disk
        files, complete = self._search(survey.disk, began, _SEARCH_S)
        too_many = not complete and len(files) >= _MANY_FILES
        if too_many or sum(file.bytes for file in files) >= survey.taken_bytes / 2:
            written = grouped(files, survey.disk)[:3]
            self._send(protocol.Filling(cell, survey._replace(written=written, complete=complete)))
