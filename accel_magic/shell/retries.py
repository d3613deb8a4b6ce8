"""Remembers what the last explanation's retries are written from."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from accel_magic.model.diagnosis import Diagnosis
from accel_magic.monitor.history import Entry

if TYPE_CHECKING:
    from accel_magic.model.changes import Retry
    from accel_magic.model.fit import Fit


class Retries:
    def __init__(self, shell: Any) -> None:
        self.fitted: Fit | None = None  # the last result of `%accel fit`
        self._shell = shell
        self._diagnosis: Diagnosis | None = None
        self._cells: list[str] = []  # by number, up to the failed one; none if that is unknown

    def remember(self, diagnosis: Diagnosis, cell: Entry | None) -> None:
        cells = self._shell.history_manager.input_hist_raw
        is_last = cell is not None and cell.execution_count == len(cells) - 1
        self._diagnosis, self._cells = diagnosis, list(cells) if is_last else []

    def write(self, number: int = 1) -> Retry:
        """For that fix. Raises `NoRetry`."""
        from accel_magic.diagnose.retry import NoRetry, write_retry

        diagnosis = self._diagnosis
        if diagnosis is None:
            raise NoRetry("no cell has failed")
        if number > len(diagnosis.changes):
            raise NoRetry(f"the last explanation has no fix number {number}")
        change = diagnosis.changes[number - 1] if self._cells else None
        fitted = self.fitted if self.uses_fit() else None
        return write_retry(diagnosis, change, self._cells, self._shell.user_ns, fitted)

    def uses_fit(self) -> bool:
        return self.fitted is not None and self.fitted.execution_count == len(self._cells) - 1

    def has_one(self) -> bool:
        from accel_magic.diagnose.retry import NoRetry

        with contextlib.suppress(NoRetry):
            return bool(self.write())
        return False

    def commands(self) -> tuple[str, ...]:
        """Those that the explanation can point to."""
        from accel_magic.diagnose.retry import is_measurable

        first = self._diagnosis.changes[0] if self._diagnosis and self._diagnosis.changes else None
        return (*["fit"] * is_measurable(first), *["fix"] * self.has_one())
