"""The black boxes on disk: whether their kernels live, and pruning."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

import psutil

from accel_magic.blackbox.layout import RECORD_NAME, folders, host_name, remove
from accel_magic.blackbox.record import UnreadableRecordError, death_in, load
from accel_magic.model.death import Death

_MOST_KEPT = 20
_OLDEST_S = 14 * 24 * 3600
_SILENT_S = 60  # a running cell's record is written far more often than this
_MALFORMED = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    RecursionError,
    ArithmeticError,
    IndexError,
)


def read(folder: Path) -> Death | None:
    """None if its kernel is alive, or ended with nothing to tell."""
    if not (folder / RECORD_NAME).exists():
        return None
    try:
        record = load(folder)
        deadline = time.monotonic() + 1
        while record["death"] is None and not _is_alive(record, "kernel"):
            if not _is_alive(record, "watcher") or time.monotonic() > deadline:
                break
            time.sleep(0.02)  # it is completing the record
            record = load(folder)
        if record["death"] is None and (record["cell"] is None or _is_alive(record, "kernel")):
            return None
        return death_in(record, folder)
    except _MALFORMED:
        raise UnreadableRecordError("it is damaged") from None


def prune(state_folder: str) -> None:
    kept = 0
    for folder in folders(state_folder):
        with contextlib.suppress(OSError):
            age_s = time.time() - folder.stat().st_mtime
            try:
                record = load(folder)
                running = record["death"] is None and _is_alive(record, "kernel")
                elsewhere = record["death"] is None and record["processes"]["host"] != host_name()
            except (*_MALFORMED, UnreadableRecordError):
                running, elsewhere = age_s < _SILENT_S, False
            if not running:
                kept += not elsewhere  # an idle kernel on another machine cannot be asked
                if age_s > _OLDEST_S or folder.suffix or (kept > _MOST_KEPT and not elsewhere):
                    remove(str(folder))


def _is_alive(record: Any, role: str) -> bool:
    processes = record["processes"]
    if processes["host"] != host_name():  # a shared home folder, or a container made anew
        return role == "kernel" and time.time() - record["unix_time"] < _SILENT_S
    try:
        process = psutil.Process(processes[role]["pid"])
        same = abs(process.create_time() - processes[role]["started"]) < 5
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except (psutil.Error, OverflowError):
        return False
