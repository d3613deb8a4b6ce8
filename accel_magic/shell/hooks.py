"""What happens around every cell."""

from __future__ import annotations

import _thread
import contextlib
import functools
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from accel_magic.gc_pause import no_collections
from accel_magic.model.cells import cell_label
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.holders import Growth
from accel_magic.monitor.cell_watcher import CellWatcher, ShellAccess
from accel_magic.monitor.children import signals_under_shells
from accel_magic.monitor.history import Entry
from accel_magic.monitor.monitor import Monitor
from accel_magic.monitor.running import Running
from accel_magic.monitor.watches import Notice
from accel_magic.monitor.watches.speed import SpeedOptions
from accel_magic.program.stacks import stack_of
from accel_magic.shell.black_box import BlackBox
from accel_magic.shell.cell_magic import wants_chart, wants_profile
from accel_magic.shell.config import Accel
from accel_magic.shell.errors import Errors
from accel_magic.shell.explanations_shown import ExplanationsShown
from accel_magic.shell.footers import Footers
from accel_magic.shell.guard import Guard, Stopped
from accel_magic.shell.guard_stop import StoppedByGuard
from accel_magic.shell.messages import Messages
from accel_magic.shell.output import Output
from accel_magic.shell.output_capture import (
    OutputCapture,
    command_code,
    flush_streams,
    with_commands_outcome,
)
from accel_magic.shell.profiling import REFUSAL, Profiling

if TYPE_CHECKING:
    from accel_magic.cluster.attachment import Cluster
    from accel_magic.shell.live import LiveView

GREETING = "accel_magic is watching your cells. Try `%accel status`, or `%accel help`.\n"
_SLOW_S = 1.0
_OUT_OF_MEMORY = ("host-oom", "device-oom")
_FOREWARNINGS = ("memory-pressure", "memory-growth")
_SHORTEST_MESSAGE = len("Killed")
_PRINTS_THE_PAST = re.compile(r"accel_magic\.(?:history|explain)\(|^%hist", re.M)


def inside_cell() -> bool:
    """Whether a cell is running further up the stack. Unlike a counter, this cannot drift."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "run_code" and "IPython" in frame.f_code.co_filename:
            return True
        frame = frame.f_back
    return False


def _outside_cells_code(thread: int) -> bool:
    """Whether IPython is at work on a cell there, but not running its code."""
    calls = {code.co_name for code, _ in stack_of(thread) if "IPython" in code.co_filename}
    return "run_code" not in calls and not calls.isdisjoint({"run_cell_async", "trigger"})


def _came_true(diagnosis: Diagnosis) -> bool:
    """Whether it is the error that a warning of the same code foretells."""
    return diagnosis.code == "disk-full" and diagnosis.severity == "error"


class Hooks:
    """IPython's events before and after a cell, and the ticker's during one."""

    def __init__(self, shell: Any, monitor: Monitor, settings: Accel, errors: Errors) -> None:
        self._shell = shell
        self._monitor = monitor
        self._settings = settings
        self._errors = errors
        self._capture = OutputCapture()
        self._messages = Messages(shell, self._capture.add)
        self.output = Output(shell, monitor.faults, self._messages)
        self.live_view: LiveView | None = None
        # Under `%%accel memory`, as the first backward pass starts; the outermost frame first.
        self.on_step: Callable[[list[tuple[FrameType, int]]], None] | None = None
        self.guard = Guard(monitor)
        self._black_box = BlackBox(shell, monitor, self.output)
        self._shown = ExplanationsShown(in_terminal=not self._messages.in_kernel)
        self._footers = Footers(shell, monitor, settings, self.output, self._messages)
        self._profiling = Profiling(shell, monitor, errors)
        self._cell_thread: int | None = None
        self._watcher: CellWatcher | None = None
        self._making_watcher = threading.Lock()
        monitor.on_tick = self._during
        self._events = {"pre_run_cell": self._before, "post_run_cell": self._after}

    def switch_on(self) -> None:
        already_on = self._monitor.watching
        self.switch_black_box()
        self._monitor.start()
        if not already_on:
            self._monitor.faults.run("reading output", self._messages.attach)
            for event, callback in self._events.items():
                self._shell.events.register(event, callback)
            if inside_cell():  # the rest of the cell that loads us counts too
                typed = self._shell.history_manager.input_hist_raw
                begin = functools.partial(self._begin, len(typed) - 1, typed[-1], from_start=False)
                self._monitor.faults.run("recording", begin)

    def switch_off(self) -> None:
        for event, callback in self._events.items():
            with contextlib.suppress(ValueError):
                self._shell.events.unregister(event, callback)
        self._cell_thread = None
        self._profiling.discard()
        self._messages.detach()
        self._shown.forget()
        self._monitor.stop()
        self._black_box.close()

    def switch_black_box(self) -> None:
        self._monitor.faults.run(
            "the black box", lambda: self._black_box.switch(self._settings.black_box)
        )

    def profile_memory(self) -> None:
        """For the rest of the running cell."""
        if self._cell_thread == threading.get_ident():
            self._profiling.start(self.on_step)

    def _before(self, info: Any = None) -> None:
        # %%capture and %rerun run cells within a cell, and subshells run them beside one.
        if self._cell_thread in (None, threading.get_ident()) and not inside_cell():
            # `execution_count` is advanced before this event in some releases, and after in others.
            numbered = getattr(info, "store_history", False)
            count = len(self._shell.history_manager.input_hist_raw) if numbered else None
            begin = functools.partial(self._begin, count, info.raw_cell or "")
            try:
                self._monitor.faults.run("recording", begin)
            except KeyboardInterrupt:  # IPython would print it, and run the cell all the same
                self._monitor.faults.run("recording", begin)
                self._interrupt_again()

    def _interrupt_again(self) -> None:
        """Once the cell's own code has started: any other hook would swallow it too."""
        cell, thread = self._monitor.running, threading.get_ident()

        def interrupt() -> None:
            time.sleep(0.02)  # a Python with no GIL shows no stack
            while _outside_cells_code(thread) and cell is self._monitor.running:
                time.sleep(0.005)
            if cell is self._monitor.running:
                _thread.interrupt_main()

        threading.Thread(target=interrupt, name="accel_magic interrupt", daemon=True).start()

    def _after(self, result: Any = None) -> None:
        if self._cell_thread == threading.get_ident() and not inside_cell():
            self._cell_thread = None
            with contextlib.suppress(KeyboardInterrupt):  # the cell that it was meant for is over
                self._profiling.stop(failed=not getattr(result, "success", True))
                self._monitor.faults.run("recording", lambda: self._end(result))
                self.output.report_faults()
            self._messages.end_cell()

    def _begin(self, count: int | None, source: str, *, from_start: bool = True) -> None:
        self._cell_thread = threading.get_ident()
        self._profiling.discard()
        self.output.printed_data = False
        self._errors.begin_cell()
        self._capture.take()
        self._messages.begin_cell(from_start=from_start)
        self._shown.begin_cell(self._messages.metadata)
        self._black_box.begin_cell()
        self.guard.begin_cell()
        if from_start and wants_profile(source):  # first, as getting ready is not the cell's time
            self.profile_memory()
        self._monitor.begin_cell(count, source)
        if cell := self._monitor.running:
            self._messages.on_shown = cell.note_shown
        if view := self.live_view:
            self._monitor.faults.run("the live view", lambda: view.before_cell(count, source))
        if wants_chart(source):
            self._monitor.time_input()
        if death := self._monitor.faults.run("post-mortems", self._black_box.post_mortem):
            self._errors.remember(death)

    def _during(self, cell: Running) -> None:
        self._watcher_of(cell).tick()
        self.output.refresh()

    def _watcher_of(self, cell: Running) -> CellWatcher:
        settings = self._settings
        with self._making_watcher:
            if self._watcher is None or self._watcher.cell.serial < cell.serial:
                access = ShellAccess(
                    self._errors.roots,
                    self._errors.find_cell_line,
                    lambda: SpeedOptions(settings.slow_after, settings.mute),
                    self._post,
                    self._shell.history_manager.input_hist_raw,
                )
                self._watcher = CellWatcher(self._monitor, cell, access)
            return self._watcher

    def _post(self, topic: str, notice: Notice) -> None:
        if self._settings.hints:
            self.output.post(topic, notice)

    def _end(self, result: Any) -> None:
        running, run = self._monitor.running, self._monitor.faults.run
        stopped = self.guard.end_cell(running.serial) if running else None
        error = self._errors.raised_in_cell(result)
        info = getattr(result, "info", None)
        count = result.execution_count if getattr(info, "store_history", False) else None
        entry = self._monitor.end_cell(count, getattr(info, "raw_cell", None) or "")
        if entry is None or running is None:
            return
        entry.failed = bool(error is not None or stopped)
        if entry.ran_program and count and not entry.failed:
            entry.command_code = command_code(self._shell)
        if stopped and result is not None and result.success:  # or Run All would go on
            result.error_in_exec = StoppedByGuard("%accel guard interrupted this cell")
        printed = run("reading output", lambda: self._printed(entry)) or ""
        growth = run("watching running cells", lambda: self._finish_watches(running, entry))
        run("notices", lambda: self.output.finish_notices(slow_cell=entry.seconds >= _SLOW_S))
        if entry.failed or len(printed) >= _SHORTEST_MESSAGE:
            run("explanations", lambda: self._explain(error, printed, entry, growth, stopped))
        self._profiling.record(entry)
        if self._profiling.refused:
            self.output.say(REFUSAL)
        run("footers", self._footers.complete_earlier_ones)
        if entry.peak_by:
            run("charts", lambda: self._footers.show_peak(entry))
        elif running.input_timer:
            run("charts", lambda: self._footers.show_chart(entry))
        else:
            run("footers", lambda: self._footers.show_if_earned(entry))
        if (cluster := self._monitor.cluster) and not self.output.printed_data:
            run("news of workers", lambda: self._say_news(cluster))
        if self.live_view:
            run("the live view", self.live_view.after_cell)

    def _say_news(self, cluster: Cluster) -> None:
        for line in () if self.output.clear_pending else cluster.news():
            self.output.say(line)

    def _printed(self, entry: Entry) -> str:
        if native := self._black_box.end_cell():
            self._capture.add("native", native)
        if self._messages.in_kernel:
            flush_streams()
        printed = self._capture.take().replace(GREETING, "")
        if self.output.printed_data or (printed and _PRINTS_THE_PAST.search(entry.source)):
            return ""
        if not entry.ran_program:
            return printed
        if not entry.instant:
            self._monitor.settled(entry)
        return with_commands_outcome(printed, self._shell, signals_under_shells(entry.children))

    def _finish_watches(self, running: Running, entry: Entry) -> Growth | None:
        if not entry.instant:
            self._monitor.settled(entry)  # its alerts come before its figures
        if not (running.needs_watches or (self._watcher and self._watcher.cell is running)):
            return None
        watcher = self._watcher_of(running)
        watcher.finish(entry)
        for diagnosis in entry.diagnoses:
            self._errors.remember(diagnosis)
        return watcher.growth.growth

    @no_collections()  # the first imports the rules
    def _explain(
        self,
        error: BaseException | None,
        printed: str,
        entry: Entry,
        growth: Growth | None,
        stopped: Stopped | None,
    ) -> None:
        if stopped:
            diagnoses = [self._errors.explain_stop(stopped, error, entry)]
        else:
            diagnoses = self._errors.explain(error, printed, entry, growth)
        # A printed warning may only repeat the verdict.
        said = {e.code for e in entry.diagnoses}
        diagnoses = [d for d in diagnoses if d.code not in said or _came_true(d)]
        entry.diagnoses = (*diagnoses, *entry.diagnoses)
        wanted = [
            d for d in diagnoses if self._settings.hints and d.code not in self._settings.mute
        ]
        if wanted and self.output.make_room():
            if wanted[0].code in _OUT_OF_MEMORY:
                self._shorten_warnings(_FOREWARNINGS)
            elif _came_true(wanted[0]):
                self._shorten_warnings([wanted[0].code])
            label = cell_label(entry.execution_count)
            self.output.show_diagnoses([self._shown.to_show(d, label) for d in wanted])

    def _shorten_warnings(self, codes: Sequence[str]) -> None:
        """What they warned of has happened, and its explanation has the better advice."""
        for topic, notice in self._watcher.notices.items() if self._watcher else ():
            if not isinstance(notice, str) and notice.code in codes:
                self.output.shorten(topic, notice)
