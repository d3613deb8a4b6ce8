"""Which explanations are surely still on screen, so that a repeat can be short."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from accel_magic.model.diagnosis import Diagnosis

_TELLING_FACTS = (
    "requested_bytes",
    "shape",
    "restart_needed",
    "variables",
    "library",
    "loaded_version",
)


class ExplanationsShown:
    """A terminal keeps what it has shown. A notebook's cell keeps it until it is run again or
    deleted, which only a front end that names its cells lets us know."""

    def __init__(self, *, in_terminal: bool) -> None:
        self._in_terminal = in_terminal
        self._cell_id: object = None
        self._shown: dict[tuple[object, ...], tuple[str, object]] = {}  # the cell's label and id

    def begin_cell(self, request_metadata: Mapping[str, Any]) -> None:
        self._cell_id = request_metadata.get("cellId")
        if self._shown and not self._in_terminal:
            erased = [self._cell_id, *(request_metadata.get("deletedCells") or ())]
            self._shown = {key: at for key, at in self._shown.items() if at[1] not in erased}

    def forget(self) -> None:
        self._shown.clear()

    def to_show(self, diagnosis: Diagnosis, label: str) -> Diagnosis:
        """As it is to be shown now, under the cell with that label."""
        if diagnosis.one_line or not (self._in_terminal or self._cell_id):
            return diagnosis
        facts = repr([diagnosis.facts.get(name) for name in _TELLING_FACTS])
        key = diagnosis.code, diagnosis.cause, diagnosis.title, facts, diagnosis.fixes
        if key in self._shown:
            return replace(diagnosis, seen_in=self._shown[key][0])
        self._shown[key] = label, self._cell_id
        return diagnosis
