"""The watcher's side of the black box: it keeps `record.json` current, and completes it.

The file's keys are a stored format. `blackbox/record.py` reads every version ever released.
"""

from __future__ import annotations

import collections
import contextlib
import errno
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from accel_magic.blackbox.layout import (
    FIRST_CRASH_STATUS,
    FORMAT,
    LAST_STDERR_NAME,
    RECORD_NAME,
    host_name,
    remove,
)
from accel_magic.devices.cgroup import Cgroup
from accel_magic.devices.system import job_end_time
from accel_magic.model.children import Child
from accel_magic.model.machine import Machine
from accel_magic.model.readings import HOST, NEAR_LIMIT
from accel_magic.watcher import protocol
from accel_magic.watcher.ending import Ending

_KEPT_S = 180.0
_COLUMNS = 120
_SETTLING_S = 0.03  # so that one cell's end and the next one's start make one write
_RESTING_S = 0.1  # after a write, or a run of tiny cells would keep the disk busy
_INTERVAL_S = 2.0
_LAST_TRIES = 3
_MOST_CHILDREN = 256
_MOST_STDERR_BYTES = 2**19
_BLOCK_BYTES = 4096  # which even the shortest file has to itself


class Recorder:
    """Writes the record whenever a cell begins or ends, and every two seconds during one."""

    def __init__(self, kernel_pid: int, config: protocol.WatcherConfig) -> None:
        self.replay: Callable[[float, int], protocol.Replayed] | None = None
        self.level: Callable[[], tuple[int, int] | None] = lambda: None
        self.machine: Callable[[], Machine] | None = None
        self.children: Callable[[], list[Child]] = list
        self._children: list[dict[str, Any]] = []
        self._config = config
        self._cgroup = Cgroup()
        self._kills = collections.deque([(0.0, self._cgroup.oom_kills())], maxlen=64)
        self._cell: protocol.Begin | None = None
        self._state = protocol.CellState(None, None, [], {})
        self._samples: dict[str, Any] = {"seconds": 0, "devices": []}
        self._sampled_at = 0.0
        self._changed = threading.Event()
        self._writing = threading.Lock()
        self._processes = {"host": host_name()} | {
            role: _identity(pid) for role, pid in (("kernel", kernel_pid), ("watcher", os.getpid()))
        }
        self._changed.set()
        threading.Thread(target=self._run, daemon=True).start()

    def handle(self, message: object) -> None:
        match message:
            case protocol.Begin():
                self._cell = message
            case protocol.End():
                self._cell = None
            case protocol.CellState(holders=None):
                self._state = message._replace(holders=self._state.holders)
                return  # a line alone can wait for the next write
            case protocol.CellState():
                self._state = message
            case _:
                return
        if not self._changed.is_set():
            self._changed.set()

    def complete(self, ending: Ending) -> bool:
        """After the kernel's end. Whether there is something for the log."""
        self._writing.acquire()  # for good
        code = ending.code
        # ipykernel leaves with status 1 when its server has gone.
        if code == 0 or (code is not None and 0 < code < FIRST_CRASH_STATUS and self._cell is None):
            remove(self._config.folder or "")
            return False
        now = time.monotonic()
        before = [count for at, count in self._kills if at < now - 1][-1:] or [self._kills[0][1]]
        death = {
            "signal": ending.signal_name,
            "exit_status": code if code and code > 0 else None,
            "oom_kills_before": before[0],
            "for_memory": ending.for_memory,
        }
        self._sampled_at = 0
        self._kills.append((now, self._cgroup.oom_kills()))
        with contextlib.suppress(OSError):
            self._replace(LAST_STDERR_NAME, self._unrelayed())
        used, total = self.level() or (0, 1)
        # Batch runners end an idle kernel by force, which is worth no lines in their log.
        routine = self._cell is None and death["signal"] in ("SIGKILL", "SIGTERM", None)
        routine &= not (ending.for_memory or death["exit_status"])
        routine &= used < NEAR_LIMIT * total and self._kills[-1][1] == before[0]
        for _ in range(_LAST_TRIES):  # Windows cannot replace a file that someone is reading
            if self._write(death):
                return not routine
            time.sleep(_SETTLING_S)
        return False

    def _run(self) -> None:
        while True:
            changed = self._changed.wait(_INTERVAL_S)
            time.sleep(_SETTLING_S if changed else 0)
            self._changed.clear()
            with self._writing:
                if time.monotonic() - self._kills[-1][0] > _INTERVAL_S / 2:
                    self._kills.append((time.monotonic(), self._cgroup.oom_kills()))
                if changed or self._cell:
                    self._write(None)
            time.sleep(_RESTING_S if changed else 0)

    def _write(self, death: dict[str, Any] | None) -> bool:
        cell, state, now = self._cell, self._state, time.monotonic()
        used, total = self.level() or (None, None)
        near_limit = used and total and used > 0.8 * total
        if self.replay and now - self._sampled_at > (0.5 if near_limit else 2 * _INTERVAL_S):
            self._samples, self._sampled_at = self._read_samples(), now
        living = [{"role": c.role, "bytes": c.last_bytes.get(HOST, 0)} for c in self.children()]
        if not death or len(living) >= len(self._children):  # some may have gone with the kernel
            self._children = living[:_MOST_CHILDREN]
        record = {
            "format": FORMAT,
            "unix_time": time.time(),
            "processes": self._processes,
            "job_end_time": job_end_time(),
            "cell": cell
            and {
                "execution_count": cell.execution_count,
                "source": cell.source,
                "seconds": round(now - cell.at, 3),
                "last_seen": state.line if state.cell == cell.cell else None,
                "called_from": state.caller if state.cell == cell.cell else None,
                "arrays": {**cell.arrays, **(state.arrays if state.cell == cell.cell else {})},
            },
            "used_bytes": used,
            "total_bytes": total,
            "oom_kills": self._kills[-1][1],
            "machine": self.machine and self.machine()._asdict(),
            "holders": state.holders,
            "children": self._children,
            "samples": self._samples,
            "death": death,
        }
        try:
            self._replace(RECORD_NAME, json.dumps(record).encode())
        except OSError as error:
            return error.errno in (errno.ENOSPC, errno.EDQUOT) and self._overwrite(record)
        return True

    def _overwrite(self, record: dict[str, Any]) -> bool:
        """Within the old file, on a full disk. A stale record would blame the wrong cell."""
        cell = record["cell"] and record["cell"] | {"source": record["cell"]["source"][:500]}
        samples = {"seconds": 0, "devices": []}
        brief: dict[str, Any] = record | {
            "cell": cell,
            "holders": [],
            "children": [],
            "samples": samples,
        }
        data = json.dumps(brief).encode()
        path = os.path.join(self._config.folder or "", RECORD_NAME)
        with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if len(data) <= max(size, _BLOCK_BYTES):
                return file.write(data.ljust(size)) >= len(data)
        return False

    def _read_samples(self) -> dict[str, Any]:
        assert self.replay
        replayed = self.replay(_KEPT_S, _COLUMNS)
        ids = {HOST: HOST, **self._state.ids}
        devices = [
            {"id": ids.get(key, key[:12]), "total_bytes": device.latest.total_bytes}
            | device.trace._asdict()
            for key, device in replayed.devices.items()
            if key == HOST or any(device.trace.kernel_bytes) or len(replayed.devices) == 2
        ]
        return {"seconds": replayed.end - replayed.start, "devices": devices}

    def _unrelayed(self) -> bytes:
        pipe = self._config.relay_pipe
        if sys.platform == "linux" and pipe is not None:
            os.set_blocking(pipe, False)
            return os.read(pipe, 2**20)[-_MOST_STDERR_BYTES:]
        return b""

    def _replace(self, name: str, data: bytes) -> None:
        path = os.path.join(self._config.folder or "", name)
        with open(f"{path}.new", "wb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
            file.write(data)
        os.replace(f"{path}.new", path)


def _identity(pid: int) -> Any:
    try:
        return {"pid": pid, "started": psutil.Process(pid).create_time()}
    except psutil.Error:
        return {"pid": pid, "started": 0}
