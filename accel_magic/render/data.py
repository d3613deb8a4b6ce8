"""Records as JSON values and flat rows. These keys are public: add to them, never rename."""

from __future__ import annotations

import csv
import io
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from accel_magic.model.cells import AllocatorUse, CellRecord, Split, Usage
from accel_magic.model.children import Child
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.holders import Holder
from accel_magic.model.readings import HOST, DeviceStatus, Status
from accel_magic.render.redaction import redact_cell

if TYPE_CHECKING:
    from accel_magic.model.peak import PeakBreakdown

Json = dict[str, Any]

_CELL_COLUMNS = ("execution_count", "source", "seconds", "failed", "diagnoses")


class History(list[Json]):
    """Finished cells in their JSON form, oldest first."""

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each cell, and columns such as `gpu0_peak_bytes`."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_dataframe() needs pandas: `%pip install pandas`") from error
        names, rows = flat_table(self)
        return pandas.DataFrame(rows, columns=names)


def status_json(status: Status) -> Json:
    return {
        "devices": [_device(device) for device in status.devices],
        "hidden": [_device(device) for device in status.hidden],
        "driver": {
            "version": status.driver.version,
            "cuda_version": status.driver.cuda_version,
            "problem": status.driver.problem,
        },
        "frameworks": [
            build._asdict()
            | {"started_on": None if build.started_on is None else list(build.started_on)}
            for build in status.frameworks
        ],
        "disks": [
            {"path": disk.path, "total_bytes": disk.total_bytes, "free_bytes": disk.free_bytes}
            for disk in status.disks
        ],
        "processes": [_child(child) for child in status.processes],
        "workers": [
            worker._asdict() | {"devices": [_device(device) for device in worker.devices]}
            for worker in status.workers
        ],
        "notes": list(status.notes),
        "deadline": status.deadline
        and {
            "seconds_left": max(0, round(status.deadline.unix_time - time.time())),
            "source": status.deadline.source,
            "assumed": bool(status.deadline.assumed_hours),
        },
    }


def _device(device: DeviceStatus) -> Json:
    found: Json = {
        "id": str(device.id),
        "name": device.name,
        "total_bytes": device.total_bytes,
        "used_bytes": device.used_bytes,
        "kernel_bytes": device.kernel_bytes,
        "utilization_pct": device.utilization_pct,
        "unknown": dict(device.unknown),
    }
    if host := device.host:
        return found | {
            "limit_source": host.limit_source,
            "cores": host.cores,
            "shm_used_bytes": host.shm_used_bytes,
            "shm_total_bytes": host.shm_total_bytes,
            "commit_bytes": host.machine and host.machine.commit_bytes,
            "commit_limit_bytes": host.machine and host.machine.commit_limit_bytes,
        }
    allocators = [
        {
            "framework": allocator.framework,
            "allocated_bytes": allocator.allocated.current,
            "reserved_bytes": allocator.reserved_bytes,
        }
        for allocator in device.allocators
    ]
    return found | {
        "uuid": device.uuid,
        "temperature_c": device.temperature_c,
        "power_w": device.power_w,
        "power_limit_w": device.power_limit_w,
        "throttle": device.throttle,
        "state": device.state,
        "unified_memory": device.unified,
        "processes": [process._asdict() for process in device.processes],
        "allocator": allocators[0] if allocators else None,
        "allocators": allocators,
    }


def cell_json(record: CellRecord, *, with_source: bool = True) -> Json:
    record = record if with_source else redact_cell(record)
    return {
        "execution_count": record.execution_count,
        "source": record.source if with_source else None,
        "seconds": round(record.seconds, 6),
        "failed": record.failed,
        "devices": {str(device): _usage(usage) for device, usage in record.devices.items()},
        "processes": [_child(child) for child in record.processes],
        "workers": [
            worker._asdict() | {"devices": {str(d): _usage(u) for d, u in worker.devices.items()}}
            for worker in record.workers
        ],
        "diagnoses": [diagnosis_json(diagnosis) for diagnosis in record.diagnoses],
        "notes": list(record.notes),
        "split": record.split and _split(record.split),
        "peak_by": record.peak_by and _peak_by(record.peak_by, with_source),
    }


def _child(child: Child) -> Json:
    return {
        "pid": child.pid,
        "command": child.command or None,
        "role": child.role,
        "rank": child.rank,
        "peak_bytes": {str(device): size for device, size in child.peak_bytes.items()},
        "last_bytes": {str(device): size for device, size in child.last_bytes.items()},
        "running": child.ended_at is None,
        "exit_status": child.exit_status,
        "signal": child.signal,
        "alike": child.alike,
    }


def _peak_by(peak: PeakBreakdown, with_source: bool) -> Json:
    return {
        "device": peak.device,
        "peak_bytes": peak.peak_bytes,
        "peak_exact": peak.exact,
        "before_bytes": peak.before_bytes,
        "kinds": {use.value: size for use, size in peak.kinds.items()},
        "lines": [
            {key: getattr(share, key) for key in ("execution_count", "line", "source", "bytes")}
            | ({} if with_source else {"source": None})
            for share in peak.lines
        ],
        "modules": [{"name": share.name, "bytes": share.bytes} for share in peak.layers],
    }


def _split(split: Split) -> Json:
    parts = {"input": split.input_s, "compile": split.compile_s, "rest": split.rest_s}
    return {f"{name}_seconds": seconds and round(seconds, 6) for name, seconds in parts.items()}


def holder_json(holder: Holder) -> Json:
    return {
        "name": holder.name,
        "aliases": list(holder.aliases),
        "kind": holder.kind,
        "device": holder.device,
        "bytes": holder.bytes,
        "shape": list(holder.layout.shape) if holder.layout else None,
        "dtype": holder.layout.dtype if holder.layout else None,
        "description": holder.what,
        "execution_count": holder.cell,
        "estimated": holder.estimated,
        "at_least": holder.at_least,
        "from_cell": holder.from_cell,
    }


def _usage(usage: Usage) -> Json:
    return {
        "peak_bytes": usage.memory.peak_bytes,
        "peak_exact": usage.memory.peak_exact,
        "delta_bytes": usage.memory.delta_bytes,
        "scope": usage.scope,
        "utilization_pct": usage.utilization_pct,
        "allocator": _allocator(usage.allocator) if usage.allocator else None,
        "problem": usage.problem,
    }


def _allocator(use: AllocatorUse) -> Json:
    found: Json = {"framework": use.framework}
    for name, level in (("allocated", use.allocated), ("reserved", use.reserved)):
        found[f"{name}_bytes"] = level.end_bytes
        found[f"{name}_delta_bytes"] = level.delta_bytes
        found[f"{name}_peak_bytes"] = level.peak_bytes
        found[f"{name}_peak_exact"] = level.peak_exact
    return found


def diagnosis_json(diagnosis: Diagnosis) -> Json:
    return {
        "code": diagnosis.code,
        "cause": diagnosis.cause,
        "severity": diagnosis.severity,
        "title": diagnosis.title,
        "facts": dict(diagnosis.facts),
        "evidence": list(diagnosis.evidence),
        "fixes": list(diagnosis.fixes),
    }


def flat_table(cells: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[Json]]:
    """Columns and rows for cells in their JSON form, with names such as `gpu0_peak_bytes`."""
    rows = []
    for cell in cells:
        row = {name: cell[name] for name in _CELL_COLUMNS}
        row["diagnoses"] = " ".join(diagnosis["code"] for diagnosis in cell["diagnoses"])
        for device, usage in cell["devices"].items():
            figures = {**usage, **(usage["allocator"] or {})}
            row |= {f"{device}_{k}": value for k, value in figures.items() if k != "allocator"}
        rows.append(row | _worker_columns(cell["workers"]))
    return list(dict.fromkeys([*_CELL_COLUMNS, *(name for row in rows for name in row)])), rows


def _worker_columns(workers: Sequence[Json]) -> Json:
    """The same few, however many workers there are."""
    if not workers:
        return {}
    row: Json = {"workers": len(workers), "workers_deaths": sum(w["deaths"] for w in workers)}
    for kind in ("host", "card"):
        peaks = [
            (usage["peak_bytes"], worker)
            for worker in workers
            for device, usage in worker["devices"].items()
            if (device == HOST) == (kind == "host") and usage["peak_bytes"] is not None
        ]
        if peaks:
            peak, worker = max(peaks, key=lambda found: found[0])
            row[f"workers_{kind}_peak_bytes"] = peak
            row[f"workers_{kind}_peak_worker"] = worker["name"]
    return row


def history_csv(cells: Sequence[Mapping[str, Any]]) -> str:
    names, rows = flat_table(cells)
    output = io.StringIO()
    writer = csv.DictWriter(output, names)
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return output.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless a quote stands before it."""
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "?")
    formula = text.startswith(("\t", "\r", "'")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula else text
