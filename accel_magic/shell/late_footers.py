"""Footers that workers' late reports complete in place, since no cell waits for a worker."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from accel_magic.model.cells import CellRecord
from accel_magic.monitor.faults import Faults
from accel_magic.render.view import View
from accel_magic.shell.output import Output

_WAITS_S = (0.6, 0.9, 1.5, 4.0, 8.0, 30.0)
_WORKERS_A_SECOND = 80  # a large cluster takes turns to report, and is costly to draw


class _Open(NamedTuple):
    display_id: str
    view_of: Callable[[CellRecord], View]
    record: CellRecord  # whose workers change as reports come
    lines: Sequence[str]
    waits_s: Sequence[float]
    due: float = 0.0


class LateFooters:
    """For the main thread: on its event loop, and at each cell's end."""

    def __init__(self, output: Output, faults: Faults) -> None:
        self._output = output
        self._faults = faults
        self._open: list[_Open] = []
        self._changed: dict[str, View] = {}  # since the last cell's end

    def show(self, view_of: Callable[[CellRecord], View], record: CellRecord) -> None:
        display_id, complete = f"accel-{os.urandom(6).hex()}", _complete(record)
        view = view_of(record)
        self._output.show(view, display_id=display_id)
        if not complete:
            self._keep(_Open(display_id, view_of, record, view.lines, _WAITS_S))

    def after_cell(self) -> None:
        """Sends again what went out between cells, when a batch run does not listen."""
        self._redraw(send=False)
        changed, self._changed = self._changed, {}
        for display_id, view in changed.items():
            self._output.update(display_id, view)

    def _redraw(self, *, send: bool = True) -> None:
        """Those that are due."""
        now, footers, self._open = time.monotonic(), self._open, []
        for footer in footers:
            if footer.due > now:
                self._open.append(footer)
                continue
            complete = _complete(footer.record)  # first, as a report can come meanwhile
            view = footer.view_of(footer.record)
            if view.lines != footer.lines:
                self._changed[footer.display_id] = view
                if send:
                    self._output.update(footer.display_id, view)
            if footer.waits_s and not complete:
                self._keep(footer._replace(lines=view.lines))

    def _keep(self, footer: _Open) -> None:
        wait_s, *rest = footer.waits_s
        wait_s = max(wait_s, len(footer.record.workers) / _WORKERS_A_SECOND)
        # A loop's timer can fire a clock's tick early.
        self._open.append(footer._replace(waits_s=rest, due=time.monotonic() + 0.9 * wait_s))
        with contextlib.suppress(RuntimeError):  # with no event loop, the next cell's end does it
            asyncio.get_running_loop().call_later(wait_s, self._faults.run, "footers", self._redraw)


def _complete(record: CellRecord) -> bool:
    return not any(worker.unreported_s for worker in record.workers)
