"""Finds the files on a disk that are newer than some moment, and groups them."""

from __future__ import annotations

import contextlib
import heapq
import os
import re
import stat
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accel_magic.devices.disks import is_within
from accel_magic.model.disks import CACHES, Disk, Place, Written

_MOST_FILES = 20_000  # so that grouping them is quick too
_LIGHTNINGS = re.compile(r"(?:(?:epoch|step)=\d.*|-v\d+)\.ckpt$")
_TRAINERS = re.compile(r"(.*[/\\]checkpoint-)\d+(?=[/\\]|$)")
_CHECKPOINT_ENDINGS = (".pt", ".pth", ".ckpt", ".h5", ".hdf5", ".keras", ".pth.tar", ".bin")
_CHECKPOINT = re.compile(r"model|ckpt|checkpoint|epoch|step|weights", re.I)
_NO_SERIES = re.compile(r"fold|seed|rank|shard|trial|\d-of-\d", re.I)  # each of these is needed
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?=.*\.)")


class File(NamedTuple):
    path: str
    bytes: int
    changed: float  # Unix time


class Search(threading.Thread):
    """This user's new files under a disk's places. Folders that changed last are read first."""

    def __init__(self, disk: Disk, since: float) -> None:
        super().__init__(daemon=True)
        self.disk = disk
        self.complete = False
        self._since = since
        self._files: list[File] = []
        self._deadline = 0.0

    def files(self, timeout_s: float) -> list[File]:
        """What has been found by then, even if the disk hangs."""
        self._deadline = time.monotonic() + timeout_s
        self.start()
        self.join(timeout_s)
        return self._files[:]

    def run(self) -> None:
        pending = [(-time.time() - (p.use == "output"), _root(p)) for p in _searched(self.disk)]
        pending.sort()
        seen = set()
        while pending:
            _, folder = heapq.heappop(pending)
            if folder in seen:
                continue
            seen.add(folder)
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                device = os.stat(folder).st_dev
                for entry in entries:
                    if time.monotonic() > self._deadline or len(self._files) >= _MOST_FILES:
                        return
                    with contextlib.suppress(OSError):
                        about = entry.stat(follow_symlinks=False)
                        if stat.S_ISREG(about.st_mode):
                            self._note(entry.path, about)
                        elif _is_folder_on(device, about):
                            heapq.heappush(pending, (-about.st_mtime, entry.path))
        self.complete = True

    def _note(self, path: str, about: os.stat_result) -> None:
        changed = max(about.st_mtime, about.st_ctime)  # an unpacked file keeps its old mtime
        size = about.st_size
        if sys.platform != "win32":
            if about.st_uid != os.getuid():
                return
            size = min(size, about.st_blocks * 512) or size  # it may be sparse
        if changed >= self._since:
            self._files.append(File(path, size, changed))


def grouped(files: Iterable[File], disk: Disk) -> tuple[Written, ...]:
    """The largest first."""
    places = sorted(_searched(disk), key=lambda place: -len(place.path))
    caches = [place for place in places if place.use in CACHES]
    roots = [p.path for p in places if p.use != "output"] + [_root(p) for p in places[::-1]]
    temporary = next((place for place in places if place.use == "temporary files"), None)
    groups: dict[Written, list[File]] = defaultdict(list)
    tops: dict[str, tuple[Place | None, str]] = {}
    # Within one tick of the clock, "9" comes before "10".
    for file in sorted(files, key=lambda file: (file.changed, len(file.path), file.path)):
        folder, name = os.path.split(file.path)
        if folder not in tops:
            tops[folder] = (
                next((place for place in caches if is_within(folder, place.path)), None),
                next((root for root in roots if is_within(folder, root)), folder),
            )
        cache, root = tops[folder]
        if cache:
            key = Written("cache", cache.path, 0, 0, place=cache)
        elif trainers := _TRAINERS.match(folder):
            key = Written("trainer", f"{trainers[1]}*", 0, 0)
        elif _is_checkpoint(folder, name):
            key = Written("checkpoints", os.path.join(folder, _NUMBER.sub("*", name)), 0, 0)
            key = key._replace(kind="lightning") if _LIGHTNINGS.search(name) else key
        else:
            top = os.path.join(root, file.path[len(root) :].lstrip(os.sep).partition(os.sep)[0])
            place = temporary if temporary and temporary.decides(file.path) else None
            key = Written("files", root if top == file.path else top, 0, 0, place=place)
        groups[key].append(file)
    found = (_summed(key, members) for key, members in groups.items())
    return tuple(sorted(found, key=lambda written: -written.bytes))


def _is_folder_on(device: int, about: os.stat_result) -> bool:
    """Windows gives an entry no device, and its junctions lead elsewhere."""
    leaves = about.st_dev not in (0, device) or bool(getattr(about, "st_reparse_tag", 0))
    return stat.S_ISDIR(about.st_mode) and not leaves


def _searched(disk: Disk) -> list[Place]:
    return [place for place in disk.places if place.use != "home"]


def _root(place: Place) -> str:
    """An output is a file, and its siblings or the Trainer's other checkpoints count too."""
    if place.use != "output":
        return place.path
    trainers = _TRAINERS.match(place.path)
    return os.path.dirname(trainers[0] if trainers else place.path)


def _is_checkpoint(folder: str, name: str) -> bool:
    if not (name.endswith(_CHECKPOINT_ENDINGS) and _NUMBER.search(name)):
        return False
    named = _CHECKPOINT.search(f"{os.path.basename(folder)}/{name}")
    return bool(named) and not _NO_SERIES.search(name)


def _summed(key: Written, files: Sequence[File]) -> Written:
    written = key._replace(bytes=sum(file.bytes for file in files), files=len(files))
    if key.kind == "trainer":
        return _with_trainers_series(written, files)
    if key.kind != "cache" and len(files) == 1:
        return written._replace(kind="files", path=files[0].path)
    if key.kind in ("checkpoints", "lightning"):
        return written._replace(series=tuple((file.path, file.bytes) for file in files))
    return written


def _with_trainers_series(written: Written, files: Sequence[File]) -> Written:
    folders: dict[str, dict[str, int]] = defaultdict(dict)
    for file in files:
        if found := _TRAINERS.match(file.path):
            folders[found[0]][file.path[found.end() + 1 :]] = file.bytes
    sizes = [(path, sum(held.values())) for path, held in folders.items()]
    # The Trainer writes its state last.
    series = tuple(each for each in sizes if folders[each[0]].get("trainer_state.json"))
    if not series:
        return written._replace(kind="files")
    return written._replace(
        series=series,
        unfinished=None if sizes[-1] in series else sizes[-1],
        optimizer_bytes=folders[series[-1][0]].get("optimizer.pt", 0),
    )
