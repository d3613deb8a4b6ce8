"""A report to share: one HTML file, or a short Markdown text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from accel_magic.model.cells import CellRecord, cell_label
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.readings import Process, Status
from accel_magic.model.timeline import Timeline
from accel_magic.render.diagnosis import diagnosis_view
from accel_magic.render.history import history_table, history_view
from accel_magic.render.redaction import redact_cell, redact_children, redact_diagnosis
from accel_magic.render.status import status_view
from accel_magic.render.timeline import plot
from accel_magic.render.view import View

MOST_DIAGNOSES = 50
_MARKDOWN_CELLS, _MARKDOWN_DIAGNOSES = 10, 2


class Report(NamedTuple):
    written: datetime
    software: str
    status: Status
    timeline: Timeline | None
    records: Sequence[CellRecord]  # the last ones
    cell_count: int
    diagnosed: Sequence[CellRecord]
    unrecorded: Sequence[Diagnosis]  # of an error from before we were watching
    with_source: bool = True

    @property
    def date(self) -> str:
        return f"{self.written:%Y-%m-%d %H:%M %z}"


def most_cells(devices: int) -> int:
    """Drawing takes time for each cell on each device."""
    return max(100, 800 // devices)


def without_source(report: Report) -> Report:
    """Leave out code, folders, and other people's names and commands."""
    devices = tuple(
        device._replace(processes=tuple(Process(p.pid, p.used_bytes) for p in device.processes))
        for device in report.status.devices
    )
    disks = tuple(d._replace(path="/" if d.path == "/" else "...") for d in report.status.disks)
    children = redact_children(report.status.processes)
    return report._replace(
        status=report.status._replace(devices=devices, disks=disks, processes=children),
        records=[redact_cell(record) for record in report.records],
        diagnosed=[redact_cell(record) for record in report.diagnosed],
        unrecorded=[redact_diagnosis(diagnosis) for diagnosis in report.unrecorded],
        with_source=False,
    )


def report_html(report: Report) -> str:
    context = {
        "date": report.date,
        "software": report.software,
        "with_source": report.with_source,
        "status": status_view(report.status),
        "plot": plot(report.timeline) if report.timeline else None,
        "table": history_table(report.records, report.cell_count),
        "diagnoses": _diagnoses(report)[-MOST_DIAGNOSES:],
        "sources": report.records if report.with_source else [],
    }
    return View([], "report", context).html()


def report_markdown(report: Report) -> str:
    """Everything sits in code fences, where no forum reads it as markup."""
    setup = f"Written {report.date}\n{report.software}\n\n{status_view(report.status).text()}"
    parts = ["**Set-up**", _fenced(setup)]
    if report.records:
        parts += [
            "**Cells**",
            _fenced(history_view(report.records[-_MARKDOWN_CELLS:], report.cell_count).text()),
        ]
    for label, view in _diagnoses(report)[-_MARKDOWN_DIAGNOSES:]:
        parts += [f"**Diagnosis: {label}**", _fenced(view.text())]
    return "\n\n".join(parts) + "\n"


def _diagnoses(report: Report) -> list[tuple[str, View]]:
    found = [("an earlier error", diagnosis) for diagnosis in report.unrecorded]
    found += [(cell_label(r.execution_count), d) for r in report.diagnosed for d in r.diagnoses]
    return [(label, diagnosis_view(diagnosis, pointer=False)) for label, diagnosis in found]


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
