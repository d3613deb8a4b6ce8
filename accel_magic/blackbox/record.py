"""What a black box's files say. Every format that was ever released must open here."""

from __future__ import annotations

import contextlib
import json
import math
import re
from pathlib import Path
from typing import Any, get_args

from accel_magic.blackbox.layout import (
    FIRST_CRASH_STATUS,
    FORMAT,
    LAST_STDERR_NAME,
    RECORD_NAME,
    STACK_NAME,
)
from accel_magic.blackbox.stderr_files import FILE_NAMES
from accel_magic.model.cells import cell_label
from accel_magic.model.children import Child, Role
from accel_magic.model.death import Death
from accel_magic.model.holders import Holder, Layout
from accel_magic.model.machine import Machine, System
from accel_magic.model.readings import HOST, Sample, Trace
from accel_magic.model.timeline import Lane, Line, Timeline

_MOST_FILE_BYTES = 2**21
_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.M)
_DUMP = re.compile(r"^(?=Windows fatal exception|Fatal Python error)", re.M)
_FATAL = {
    "Aborted": "SIGABRT",
    "Segmentation fault": "SIGSEGV",
    "Illegal instruction": "SIGILL",
    "Bus error": "SIGBUS",
    "Floating": "SIGFPE",
    "access violation": "SIGSEGV",
}


class UnreadableRecordError(Exception):
    """Its message says why, as the end of a sentence."""


def load(folder: Path) -> Any:
    record = json.loads(_bytes(folder / RECORD_NAME))
    if record["format"] > FORMAT:
        raise UnreadableRecordError("a newer accel_magic wrote it")
    return record


def _bytes(path: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(_MOST_FILE_BYTES)
    return b""


def death_in(record: Any, folder: Path) -> Death:
    end, cell = record["death"] or {}, record["cell"] or {}
    # The full file is the older one.
    parts = sorted((_bytes(folder / name) for name in FILE_NAMES), key=len, reverse=True)
    stderr = b"".join([*parts, _bytes(folder / LAST_STDERR_NAME)]).decode(errors="replace")
    # A faulthandler of the user's own writes to stderr.
    stderr, fatal, rest = stderr.partition("Fatal Python error: ")
    stack = _bytes(folder / STACK_NAME).decode(errors="replace") or (
        fatal + rest if end.get("signal") in _FATAL.values() else ""
    )
    status, machine = _number(end.get("exit_status")), _machine(record.get("machine"))
    on_windows = machine is not None and machine.system == "windows"
    stack = _fatal_dump(stack, status) if on_windows else stack
    named = next((name for words, name in _FATAL.items() if words in stack[:100]), None)
    # Windows gives an abort a plain status.
    named = None if status and not (on_windows and named == "SIGABRT") else named
    source, count = _optional(str, cell.get("source")), _number(cell.get("execution_count"))
    crashed_at = _line_in_cell(stack, source, count) if source else None
    seen_at = _line(cell.get("last_seen"))
    before, after = _number(end.get("oom_kills_before")), _number(record["oom_kills"])
    return Death(
        unix_time=_number(record["unix_time"]) or 0,
        witnessed=bool(end),
        signal=_optional(str, end.get("signal")) or named,
        exit_status=status,
        oom_killed=bool(end.get("for_memory"))
        or (before is not None and after is not None and after > before),
        execution_count=count,
        source=source,
        seconds=(_number(1000 * float(cell.get("seconds", 0))) or 0) / 1000,
        line=crashed_at or seen_at,
        caller=None if crashed_at else _line(cell.get("called_from")),
        arrays={str(name): _layout(*array) for name, array in cell.get("arrays", {}).items()},
        line_is_sampled=crashed_at is None,
        used_bytes=_number(record["used_bytes"]),
        total_bytes=_number(record["total_bytes"]),
        holders=[_holder(entry) for entry in record["holders"]],
        stderr=stderr
        + ("" if any(words in rest[:30] for words in _FATAL) else fatal + rest.partition("\n")[0]),
        timeline=_timeline(record["samples"], _number(record["unix_time"]) or 0),
        machine=machine,
        job_end_time=_number(record.get("job_end_time")),
        children=[_child(entry) for entry in record.get("children", ())],
    )


def _fatal_dump(stack: str, status: int | None) -> str:
    """On Windows faulthandler also dumps faults that were then handled, so only its last counts."""
    last: str = _DUMP.split(stack.replace("\r\n", "\n"))[-1]
    crashed = (status or 0) >= FIRST_CRASH_STATUS
    return last if crashed or last.startswith("Fatal") else ""


def _machine(entry: Any) -> Machine | None:
    if not entry:
        return None
    return Machine(
        entry["system"] if entry["system"] in get_args(System) else None,
        _number(entry["ram_bytes"]) or 0,
        bool(entry["set_by_wsl"]),
        *(_number(entry[f"{name}_bytes"]) for name in ("commit", "commit_limit", "swapped")),
    )


def _child(entry: Any) -> Child:
    size: dict[str, int] = {HOST: _number(entry["bytes"]) or 0}
    return Child(0, "", size, size, entry["role"] if entry["role"] in get_args(Role) else None)


def _line(entry: Any) -> Line | None:
    if not entry:
        return None
    return Line(str(entry[0]), int(entry[1]), str(entry[2]), _optional(str, entry[3]))


def _layout(shape: Any, dtype: Any, item_bytes: Any = None) -> Layout:
    lengths = tuple(_number(length) or 0 for length in shape)
    return Layout(lengths, _optional(str, dtype), _number(item_bytes))


def _optional(kind: type, value: Any) -> Any:
    return None if value is None else kind(value)


def _number(value: Any) -> int | None:
    if value is not None and not (math.isfinite(value) and 0 <= value < 2**50):
        raise ValueError(value)
    return None if value is None else round(value)


def _line_in_cell(stack: str, source: str, count: int | None) -> Line | None:
    """faulthandler lists the newest call first, so the cell's frame comes just before IPython's."""
    frames = _FRAME.findall(stack.partition("Current thread")[2].partition("\n\n")[0])
    lines = source.strip().splitlines()
    runner = next((n for n, frame in enumerate(frames) if frame[2] == "run_code"), 0)
    timed = [frame for frame in frames[:runner] if frame[0].startswith("<timed ")]
    header = next(
        (n for n, line in enumerate(lines) if not line.startswith("%%") and line.strip()), 0
    )
    if not runner or (header and not timed and not lines[0].startswith("%%accel")):
        return None
    number = int((timed[-1] if timed and header else frames[runner - 1])[1]) + header
    if not 0 < number <= len(lines):
        return None
    return Line(cell_label(count), number, lines[number - 1].strip())


def holder_entry(holder: Holder) -> dict[str, object]:
    shape, dtype, _ = holder.layout or (None, None, None)
    return {
        "name": holder.name[:80],
        "function": holder.function and holder.function[:80],
        "kind": holder.kind,
        "device": holder.device,
        "bytes": holder.bytes,
        "description": holder.what[:160],
        "shape": shape and list(shape[:12]),
        "dtype": dtype and dtype[:40],
        "library": holder.library,
        "length": holder.length,
        "items": holder.item_layout,
    }


def _holder(entry: Any) -> Holder:
    shape, items = entry["shape"], entry.get("items")
    return Holder(
        str(entry["name"]),
        str(entry["device"]),
        _number(entry["bytes"]) or 0,
        str(entry["description"]),
        "traceback" if entry["kind"] == "traceback" else "variable",
        layout=_layout(shape, entry["dtype"]) if shape else None,
        length=_number(entry.get("length")),
        library=_optional(str, entry.get("library")),
        item_layout=_layout(*items) if items else None,
        function=_optional(str, entry["function"]),
    )


def _timeline(samples: Any, unix_time: float) -> Timeline | None:
    lanes = []
    for device in samples["devices"]:
        trace = Trace(*([_number(level) for level in device[name]] for name in Trace._fields))
        if len({len(levels) for levels in trace}) > 1:
            raise ValueError(trace)
        # Its last figures before the end, when everything fell to nothing.
        alive = [
            pair for pair in zip(trace.used_bytes, trace.kernel_bytes, strict=True) if pair[1] != 0
        ]
        used, own = alive[-1] if alive else (None, None)
        latest = Sample(used, own, total_bytes=_number(device["total_bytes"]))
        if any(trace.used_bytes):
            lanes.append(Lane(str(device["id"]), "", trace, latest))
    lanes.sort(key=lambda lane: lane.id == HOST)
    seconds = _number(samples["seconds"])
    return Timeline(0, seconds, unix_time, lanes, []) if lanes and seconds else None
