"""Notices errors, and remembers their explanations without holding on to any exception."""

from __future__ import annotations

import contextlib
import functools
import mmap
import sys
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

from accel_magic.diagnose import catalogue
from accel_magic.diagnose.children.caches import with_course
from accel_magic.diagnose.children.copies import copies_of, roles_told
from accel_magic.diagnose.follow_on import follow_on_error
from accel_magic.diagnose.memory.pressure import explain_broken, explain_guard
from accel_magic.model.cells import cell_label
from accel_magic.model.diagnosis import Diagnosis, Ending, Failure, Location
from accel_magic.model.holders import Growth
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB
from accel_magic.monitor.history import Entry
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.who import holders
from accel_magic.program.failures import failures_of
from accel_magic.program.holders.roots import Root
from accel_magic.program.pools import broken_pools, refusing_pool
from accel_magic.program.source import users_line
from accel_magic.shell import namespace
from accel_magic.shell.cell_lines import find_cell_line, restore_sources
from accel_magic.shell.guard import Stopped
from accel_magic.shell.retries import Retries

_RESERVE_BYTES = 32 * MIB
_COUNT_S = 0.15
_ASK_S = 0.2


def _last_error() -> BaseException | None:
    error = vars(sys).get("last_value")
    return error if isinstance(error, BaseException) else None


def _last_error_identity() -> tuple[int, int]:
    # The old error is still alive when the next is made, so the two never share an id.
    return id(_last_error()), id(vars(sys).get("last_traceback"))


def _ending(error: BaseException | None) -> Ending:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return "finished" if error is None else "failed"


class Errors:
    """The errors of one shell, and the last explanation."""

    def __init__(self, shell: Any, monitor: Monitor) -> None:
        self._shell = shell
        self._monitor = monitor
        self.find_cell_line = functools.partial(find_cell_line, shell)
        self.retries = Retries(shell)
        self._before_cell = _last_error_identity()
        self._examined: tuple[int, int] | None = None
        self._explained: tuple[int, int] | None = None
        self._latest: list[Diagnosis] = []
        self._poisoned: tuple[Diagnosis, str] | None = None
        self._reserve: mmap.mmap | None = None

    def begin_cell(self) -> None:
        self._before_cell = _last_error_identity()
        self.take_reserve()

    def take_reserve(self) -> None:
        """Untouched address space, which costs no RAM."""
        if self._reserve is None:
            with contextlib.suppress(OSError, MemoryError):
                self._reserve = mmap.mmap(-1, _RESERVE_BYTES)

    def give_back_reserve(self) -> None:
        """Makes room to read an error that has left none."""
        self._reserve = None

    def raised_in_cell(self, result: Any) -> BaseException | None:
        """%run, %%capture and older %%time report their errors only in `sys.last_value`."""
        error: BaseException | None = getattr(result, "error_in_exec", None)
        if error is None and _last_error_identity() != self._before_cell:
            error = _last_error()
        if error is not None:
            self.give_back_reserve()
            restore_sources(self._shell)
        return error

    def explain(
        self,
        error: BaseException | None,
        printed: str,
        cell: Entry | None,
        growth: Growth | None = None,
    ) -> list[Diagnosis]:
        """Explain a cell's exception and output together. `cell` is None for an earlier error."""
        failures = self._failures(error, printed, cell)
        if error is not None:
            self._examined = _last_error_identity()
        if cell:
            cell.ranks = [end._replace(traceback="") for found in failures for end in found.ranks]
        label = cell_label(cell.execution_count) if cell else "an earlier cell"
        if follow_on := self._follow_on(failures):
            self._explained = self._examined
            return [follow_on]
        if error is not None and (broken := self._broken_by_guard(error)):
            self.remember(replace(broken, location=failures[0].location))
            return self._latest
        if not any(catalogue.may_match(failure.text) for failure in failures):
            return []
        from accel_magic.monitor.explainer import FailedCell, explain  # the rules

        sources = self._shell.history_manager.input_hist_raw
        failed = FailedCell(cell, self.roots, sources, growth, error, self.find_cell_line)
        diagnoses = explain(self._monitor, failures, failed)
        if not diagnoses:
            return []
        self._explained = self._examined = _last_error_identity()
        diagnosis = self._with_commands(diagnoses[0], cell)
        if cell and "worker_bytes" in diagnosis.facts:
            self._note_roles(cell)
        if diagnosis.facts.get("restart_needed"):
            self._poisoned = diagnosis, label
        return [diagnosis]

    def explain_stop(self, stopped: Stopped, error: BaseException | None, cell: Entry) -> Diagnosis:
        event, sources = stopped.event, self._shell.history_manager.input_hist_raw
        records = self._monitor.history()
        children = records[-1].processes if event.in_children else ()
        is_last = cell.execution_count == len(sources) - 1
        copies = copies_of(children, HOST, sources if is_last else ())
        tries = records.where(lambda e: e.failed and e.children and e is not cell)
        earlier = copies_of(tries[-1].processes, HOST, ()) if copies and tries else None
        counted = self._monitor.faults.run(
            "naming holders", lambda: holders(self._monitor, self.roots(), _COUNT_S)
        )
        # Those of an earlier stop have been told of.
        ended = stopped.ended & {child.pid for child in children}
        broken = list(broken_pools(namespace.variables(self._shell), ended)) if ended else []
        call = stopped.caught_at or stopped.raised_at
        diagnosis = explain_guard(
            event.used_bytes,
            event.limit_bytes,
            event.bytes_per_s,
            counted.holders if counted else (),
            children=len(event.pids),
            workers=event.workers,
            servers=event.servers,
            scripts=event.scripts,
            broken=broken,
            mapped_bytes=event.mapped_bytes,
            copies=with_course(copies, event.bytes_per_s, cell.seconds, earlier),
            threads=stopped.threads,
            caught=bool(stopped.caught_at),
            ran_on=error is None and (bool(stopped.raised_at) or not event.in_children),
        )
        if error and not stopped.caught_at:
            location = failures_of(error, self.find_cell_line)[0].location
            diagnosis = replace(diagnosis, location=location)
        elif line := call and users_line([call], self.find_cell_line):
            diagnosis = replace(diagnosis, location=Location(*line[0]))
        if children and is_last:
            self._note_roles(cell)
        self.remember(diagnosis)
        if any(diagnosis.changes):
            diagnosis = self._with_commands(diagnosis, cell)
        return diagnosis

    def _with_commands(self, diagnosis: Diagnosis, cell: Entry | None) -> Diagnosis:
        """It becomes the latest, and the one that a retry is written from."""
        self.retries.remember(diagnosis, cell)
        commands = self._monitor.faults.run("writing a retry", self.retries.commands)
        self._latest = [replace(diagnosis, commands=commands or ())]
        return self._latest[0]

    def roots(self, skipped: Container[str] = ()) -> Iterable[Root]:
        return namespace.roots(self._shell, skipped)

    def remember(self, diagnosis: Diagnosis) -> None:
        """One that no error gave, for `%accel explain`."""
        self._latest = [diagnosis]
        if diagnosis.severity == "error":  # a warning, as during `%accel fit`, leaves the retry
            self.retries.remember(diagnosis, None)
        self._explained = self._examined = _last_error_identity()

    def latest(self) -> list[Diagnosis]:
        """The last explanation, also of an error from before we were loaded or switched on."""
        error = _last_error()
        if error is not None and _last_error_identity() != self._examined:
            self.explain(error, "", None)
        return self._latest

    def unexplained_name(self) -> str | None:
        """The type of the last error, if `latest` is not about it."""
        error = _last_error()
        return None if error is None or self._examined == self._explained else type(error).__name__

    def _failures(
        self, error: BaseException | None, printed: str, cell: Entry | None
    ) -> list[Failure]:
        failures = []
        if isinstance(error, Exception):  # not an interrupt or an exit
            failures = failures_of(error, self.find_cell_line)
        if printed:
            # After the exception, which wins a tie: what was printed may have been dealt with.
            location = failures[0].location if failures else None
            ran_program, seconds = (cell.ran_program, cell.seconds) if cell else (False, None)
            output = Failure(printed, location, origin="output", may_be_data=not ran_program)
            failures.append(replace(output, ending=_ending(error), seconds=seconds))
        return failures

    def _broken_by_guard(self, error: BaseException) -> Diagnosis | None:
        if not (refusing := refusing_pool(error)):
            return None
        pool, workers = refusing
        if not (ended := workers & self._monitor.watcher.await_stopped(_ASK_S)):
            return None
        return explain_broken(next(broken_pools(namespace.variables(self._shell), ended), pool))

    def _note_roles(self, cell: Entry) -> None:
        """The history calls the workers what the explanation has called them."""
        sources = self._shell.history_manager.input_hist_raw
        cell.roles = roles_told(self._monitor.history()[-1].processes, HOST, sources)

    def _follow_on(self, failures: list[Failure]) -> Diagnosis | None:
        if self._poisoned is None:
            return None
        found = follow_on_error(failures, *self._poisoned)
        self._latest = [self._poisoned[0]] if found else self._latest
        return found
