"""What stands under a finished cell: its footer, or under `%%accel` its chart or its peak."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from accel_magic.frameworks import imported
from accel_magic.model.cells import CellRecord
from accel_magic.model.cluster import WorkerUse
from accel_magic.model.units import MIB
from accel_magic.monitor.history import Entry
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.reruns import Reruns
from accel_magic.monitor.widths import Widths
from accel_magic.render.footer import footer_view
from accel_magic.render.view import View
from accel_magic.shell.config import Accel
from accel_magic.shell.messages import Messages
from accel_magic.shell.namespace import variables
from accel_magic.shell.output import Output

if TYPE_CHECKING:
    from accel_magic.shell.late_footers import LateFooters

_NOTABLE_S = 1.0
_NOTABLE_BYTES = 50 * MIB


def _changed_workers(workers: Sequence[WorkerUse]) -> bool:
    """By what they have reported so far, which needs no wait."""
    uses = [usage for worker in workers for usage in worker.devices.values()]
    kept = sum(usage.memory.delta_bytes or 0 for usage in uses if usage.scope == "kernel")
    moved = max([abs(kept), *(usage.moved_bytes for usage in uses)])
    return moved >= _NOTABLE_BYTES or any(worker.deaths for worker in workers)


class Footers:
    def __init__(
        self, shell: Any, monitor: Monitor, settings: Accel, output: Output, messages: Messages
    ) -> None:
        self._shell = shell
        self._monitor = monitor
        self._settings = settings
        self._output = output
        self._messages = messages
        self._widths = Widths()
        self._reruns = Reruns()
        self._late: LateFooters | None = None

    @property
    def _cell_id(self) -> str | None:
        cell_id = self._messages.metadata.get("cellId")
        return cell_id if cell_id and isinstance(cell_id, str) else None

    def show_chart(self, entry: Entry) -> None:
        from accel_magic.render.timeline import cell_chart_view  # the charts

        record = self._with_notes(entry, self._compared(self._monitor.settled(entry)))
        if self._output.make_room():
            timeline = self._monitor.last_cell_timeline(entry)
            self._show(lambda r: cell_chart_view(self._monitor.with_workers(timeline), r), record)

    def show_peak(self, entry: Entry) -> None:
        from accel_magic.render.peak import peak_view

        record = self._with_notes(entry, self._compared(self._monitor.settled(entry)))
        if record.peak_by and self._output.make_room():
            self._output.show(peak_view(record.peak_by, record))
            if self._settings.footer != "never":
                self._show(footer_view, record)

    def show_if_earned(self, entry: Entry) -> None:
        mode = self._settings.footer
        if mode == "never" or self._output.printed_data or self._output.clear_pending:
            return
        # A cell that has become quick or small gets one more footer, to say so.
        had_footer = self._reruns.knows(self._cell_id) and not entry.failed
        trivial = entry.instant and entry.moved_bytes < _NOTABLE_BYTES and not had_footer
        if mode == "auto" and (trivial or entry.only_our_magics):
            return
        record = self._monitor.settled(entry)
        moved = max(usage.moved_bytes for usage in record.devices.values())
        earned = mode == "always" or record.seconds >= _NOTABLE_S or moved >= _NOTABLE_BYTES
        if not earned and record.workers and (cluster := self._monitor.cluster):
            earned = _changed_workers(cluster.reported_of_last_cell())
        if earned or had_footer:
            record = self._compared(record)
        if earned or record.rerun:
            self._show(footer_view, self._with_notes(entry, record))
        if had_footer and not earned:
            self._reruns.forget(self._cell_id)

    def complete_earlier_ones(self) -> None:
        if self._late:
            self._late.after_cell()

    def _show(self, view_of: Callable[[CellRecord], View], record: CellRecord) -> None:
        if record.workers and self._messages.in_kernel:
            from accel_magic.shell.late_footers import LateFooters  # few kernels have a cluster

            self._late = self._late or LateFooters(self._output, self._monitor.faults)
            self._late.show(view_of, record)
        else:
            self._output.show(view_of(record))

    def _compared(self, record: CellRecord) -> CellRecord:
        return record._replace(rerun=self._reruns.add(record, self._cell_id))

    def _with_notes(self, entry: Entry, record: CellRecord) -> CellRecord:
        notes: tuple[str, ...] = ()
        if self._settings.hints and ("numpy" in sys.modules or imported()):
            notes = self._monitor.faults.run("notes on dtypes", lambda: self._notes(record)) or ()
        entry.notes += notes
        return record._replace(notes=notes)  # the others have been shown

    def _notes(self, record: CellRecord) -> tuple[str, ...]:
        return self._widths.notes(variables(self._shell), record)
