"""Warns when the cell is filling a disk."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from accel_magic.diagnose.disks import checkpoint_limit, explain_filling
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.disks import Survey
from accel_magic.model.snapshot import Snapshot


class FillingWatch:
    """Warns once, and not when the cell has ended: what it had to write has then fitted, or not."""

    def __init__(self, earlier_sources: Callable[[], Iterable[str]]) -> None:
        self.wants_count = False
        self._earlier_sources = earlier_sources
        self._judged: Survey | None = None
        self._warned = False

    def observe(self, snapshot: Snapshot) -> Diagnosis | None:
        survey = snapshot.filling
        if survey is None or survey is self._judged or self._warned or snapshot.ended:
            return None
        self._judged = survey
        limit = checkpoint_limit([*self._earlier_sources(), snapshot.source])
        warning = explain_filling(survey, limit)
        self._warned = warning is not None
        return warning
