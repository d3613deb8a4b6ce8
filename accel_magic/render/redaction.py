"""Takes the user's code and folders out of records that are to be shared."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PureWindowsPath

from accel_magic.model.cells import CellRecord
from accel_magic.model.children import Child
from accel_magic.model.diagnosis import Diagnosis, Location

# The folders of a path in backticks, but not of the system's own.
_FOLDERS = re.compile(
    r"(?<=`)(?!/(?:dev|usr|proc|etc)/|[%!]|https?:)[\w~./\\][^`=(\"]*[/\\](?=[^`\s]*`)"
)


def redact_cell(record: CellRecord) -> CellRecord:
    return record._replace(
        source="",
        diagnoses=tuple(map(redact_diagnosis, record.diagnoses)),
        notes=tuple(map(_without_folders, record.notes)),
        processes=redact_children(record.processes),
    )


def redact_children(children: Iterable[Child]) -> tuple[Child, ...]:
    return tuple(child._replace(command="") for child in children)


def redact_diagnosis(diagnosis: Diagnosis) -> Diagnosis:
    line, fixes = diagnosis.location, list(diagnosis.fixes)
    for code in diagnosis.quotes:
        fixes = [fix.replace(code, "...") for fix in fixes]
    return replace(
        diagnosis,
        title=_without_folders(diagnosis.title),
        findings=tuple(map(_without_folders, diagnosis.findings)),
        notes=tuple(map(_without_folders, diagnosis.notes)),
        fixes=tuple(map(_without_folders, fixes)),
        # A Windows path splits at either kind of slash.
        location=line and Location(PureWindowsPath(line.place).name, line.line_number, ""),
        kept=tuple(share._replace(source="...") for share in diagnosis.kept),
        processes=tuple(share._replace(source=None) for share in diagnosis.processes),
    )


def _without_folders(text: str) -> str:
    return _FOLDERS.sub(".../", text)
