"""Remembers the last step that failed or was profiled, for `%accel fit`."""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from accel_magic.frameworks import FRAMEWORKS, imported
from accel_magic.log import log_error
from accel_magic.monitor.monitor import Monitor
from accel_magic.program.failures import chain_of, frames_behind

if TYPE_CHECKING:
    from accel_magic.trials.fit.jit import JitStep
    from accel_magic.trials.fit.step import Step

Entries = list[tuple[FrameType, int]]


class Steps:
    """A step holds a few rows of its batch, and only weak references to the model."""

    def __init__(self, shell: Any, monitor: Monitor) -> None:
        self._shell, self._monitor = shell, monitor
        self._seen: tuple[int, int, int | None] | None = None
        self.step: Step | JitStep | None = None
        self.problem: str | None = None  # why there is no step
        self.execution_count: int | None = None  # of the step's cell
        self.failed = False

    def remember(self, entries: Entries) -> None:
        """Captures a step from running frames, the outermost first. Raises only an interrupt."""
        self._seen = self._last_error()[1]
        count = len(self._shell.history_manager.input_hist_raw) - 1
        running = self._monitor.running
        self._keep(self._capture(entries), running.execution_count if running else count, False)

    def remember_error(self) -> None:
        """Captures the step that last ran out of memory or was stopped, while it has its frames."""
        error, identity = self._last_error()
        if error is None or identity == self._seen:
            return
        self._seen = identity
        if not any(framework.can_fit for framework in imported()):
            titles = " and ".join(each.title for each in FRAMEWORKS if each.can_fit)
            self._keep(f"only {titles} are measured", identity[2], True)
            return
        from accel_magic.trials.fit.step import is_out_of_memory

        chain = chain_of(error)
        is_shortage = any(map(is_out_of_memory, chain))
        if is_shortage or any(isinstance(link, KeyboardInterrupt) for link in chain):
            found = self._capture(frames_behind(error))
            if is_shortage or not isinstance(found, str):
                self._keep(found, identity[2], is_shortage)

    def _keep(self, found: Step | JitStep | str, count: int | None, failed: bool) -> None:
        self.step, self.problem = (None, found) if isinstance(found, str) else (found, None)
        self.execution_count, self.failed = count, failed

    def _last_error(self) -> tuple[BaseException | None, tuple[int, int, int | None]]:
        """With the cell's number, since a later error can have a released one's address."""
        error = vars(sys).get("last_value")
        failed = (cell for cell in reversed(self._monitor.entries()) if cell.failed)
        count = next((cell.execution_count for cell in failed), None)
        identity = id(error), id(vars(sys).get("last_traceback")), count
        return error if isinstance(error, BaseException) else None, identity

    def _capture(self, entries: Entries) -> Step | JitStep | str:
        from accel_magic.trials.fit.capture import capture
        from accel_magic.trials.fit.step import UnmeasurableError

        try:
            return capture(entries, self._shell.history_manager.input_hist_raw)
        except UnmeasurableError as error:
            return str(error)
        except Exception as error:  # a release that we do not know, or no memory even for this
            log_error("capturing a step", error)
            return f"reading it raised `{type(error).__name__}`"
