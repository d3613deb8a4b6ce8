"""Starts and ends `%%accel memory` around a cell."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from accel_magic.model.readings import HOST
from accel_magic.monitor.history import Entry
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.who import holders
from accel_magic.program.source import located
from accel_magic.shell.errors import Errors

if TYPE_CHECKING:
    from accel_magic.trials.peak import OnStep, Profile

REFUSAL = "`%%accel memory` did not trace this cell: a debugger or another tracer is set."
_PART = "`%%accel memory`"
_COUNT_S = 0.15
_CELL_MAGICS = re.compile(r"\s*(?:%%.*\n)*")


class Profiling:
    """The profile of the running cell, if it has asked for one."""

    def __init__(self, shell: Any, monitor: Monitor, errors: Errors) -> None:
        self.refused = False  # another tracer was set
        self._shell = shell
        self._monitor = monitor
        self._errors = errors
        self._profile: Profile | None = None

    def start(self, on_step: OnStep | None) -> None:
        if self._profile is None:
            self.refused = sys.gettrace() is not None
            if not self.refused:
                self._guarded(lambda: self._start(on_step))

    def stop(self, *, failed: bool = False) -> None:
        if profile := self._profile:  # as a part of its own, so that it runs after a fault too
            self._monitor.faults.run(f"the end of {_PART}", lambda: profile.stop(failed=failed))

    def discard(self) -> None:
        self.stop()
        self._profile, self.refused = None, False

    def record(self, entry: Entry) -> None:
        """Gives a finished cell its breakdown, once its errors have been explained."""
        profile, self._profile = self._profile, None
        if profile is None:
            return
        from accel_magic.trials.peak.breakdown import line_share

        timed_body = _CELL_MAGICS.sub("", entry.source, count=1)
        of_ram = any(diagnosis.code == "host-oom" for diagnosis in entry.diagnoses)

        def locate(place: tuple[str, int], size: int) -> Any:
            return line_share(*located(*place, self._errors.find_cell_line, timed_body), size)

        entry.peak_by = self._monitor.faults.run(
            _PART, lambda: profile.breakdown(locate, of_ram=of_ram)
        )

    def _start(self, on_step: OnStep | None) -> None:
        from accel_magic.trials.peak import Profile

        def tell(frames: list[tuple[FrameType, int]]) -> None:
            if on_step:
                self._monitor.faults.run("reading a profiled step", lambda: on_step(frames))

        found = holders(self._monitor, self._errors.roots(), _COUNT_S).on(HOST)
        variables = {holder.name: holder.bytes for holder in found if holder.kind == "variable"}
        self._profile = Profile(self._shell.user_ns, variables, self._guarded, tell)
        self._profile.start()

    def _guarded(self, action: Callable[[], object]) -> bool:
        return self._monitor.faults.run(_PART, lambda: (action(),)) is not None
