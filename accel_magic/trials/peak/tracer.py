"""Follows the user's lines, and chosen calls of a library's, with `sys.settrace`."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import traceback
from collections.abc import Callable, Iterator
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from accel_magic.program.frames import local_variables
from accel_magic.program.stacks import Call, is_library

# Runs an action of ours and contains its faults. False if it did not finish.
Guarded = Callable[[Callable[[], object]], bool]
# Called as a function starts. What it returns, if anything, is called as the function ends.
OnCall = Callable[[FrameType], Callable[[], None] | None]

_READING_GAP_S = 0.0002  # little memory can be touched in this time, and a hot loop stays cheap
_CELL_NAMES = ("<ipython-input", "<timed ")  # other names in brackets are of generated code
# These count as the line that runs them, which spares a `map` or an `apply` most of the cost.
_EXPRESSIONS = frozenset(("<lambda>", "<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"))


class Tracer:
    """The trace functions of one thread. A frame keeps its own when that returns None."""

    def __init__(self, on_line_end: Callable[[Call | None], None], guarded: Guarded) -> None:
        self.line: Call | None = None  # the user's innermost
        self._on_line_end = on_line_end
        self._guarded = guarded
        self._callers: list[Call | None] = []
        self._next_reading = 0.0
        self._followed: dict[str, Callable[[CodeType], OnCall | None]] = {}
        self._files: dict[str, Any] = {}  # True for the user's, False, or one of `_followed`
        self._function: Any = self._on_call

    @property
    def is_on(self) -> bool:
        return sys.gettrace() is self._function

    def start(self) -> None:
        sys.settrace(self._function)

    def stop(self) -> None:
        if self.is_on:
            sys.settrace(None)
        traced = self._traced_frames()
        for frame, _ in traced:
            frame.f_trace = None
        if sys.version_info < (3, 11):  # each event left a copy of the variables in the frame
            for frame, _ in traced[1:]:  # the first may be amid an event, which writes them back
                local_variables(frame)

    def follow(self, path: str, choose: Callable[[CodeType], OnCall | None]) -> None:
        """`choose` picks the functions to follow, in the file whose path ends so."""
        self._followed[path] = choose
        self._files.clear()

    def ignore_calls(self, ignore: bool) -> None:
        """While they are ignored no Python code of ours runs, but for the frames under way."""
        if self.is_on:
            # `getattr(frame, "call", None)` is a trace function in C that follows nothing.
            self._function = getattr if ignore else self._on_call
            sys.settrace(self._function)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Lets the running frames' variables be read."""
        traced = self._traced_frames()
        self.stop()
        try:
            yield
        finally:
            for frame, function in traced:
                if (3, 11) <= sys.version_info < (3, 13):
                    # Or the next event would copy the variables, and keep them alive.
                    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
                frame.f_trace = function
            self.start()

    def _traced_frames(self) -> list[tuple[FrameType, Any]]:
        """The innermost first."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        return [(f, f.f_trace) for f in frames if getattr(f.f_trace, "__module__", "") == __name__]

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        treatment = self._files.get(frame.f_code.co_filename)
        if treatment is False:
            return None
        if treatment is None:
            treatment = self._files[frame.f_code.co_filename] = self._treatment(frame)
        if treatment is True:
            if frame.f_code.co_name in _EXPRESSIONS:
                return None
            self._on_line(frame, event, argument)
            return self._on_line
        on_call = treatment and treatment(frame.f_code)
        return self._follow_call(frame, on_call) if on_call else None

    def _treatment(self, frame: FrameType) -> Any:
        code = frame.f_code
        path = code.co_filename.replace("\\", "/")
        for ending, choose in self._followed.items():
            if path.endswith(ending):
                return choose
        if str(frame.f_globals.get("__name__")).startswith("torch."):  # its compiler's output
            return False
        return not is_library(code) and (path.startswith(_CELL_NAMES) or not path.startswith("<"))

    def _on_line(self, frame: FrameType, event: str, argument: object) -> None:
        if perf_counter() >= self._next_reading and self.is_on:
            self._run(lambda: self._on_line_end(self.line))
            self._next_reading = perf_counter() + _READING_GAP_S
        if event == "line":
            self.line = frame.f_code, frame.f_lineno
        elif event == "call":
            self._callers.append(self.line)
        elif event == "return":
            self.line = self._callers.pop() if self._callers else None

    def _follow_call(self, frame: FrameType, on_call: OnCall) -> Any:
        on_return = None

        def begin() -> None:
            nonlocal on_return
            on_return = on_call(frame)

        def trace(frame: FrameType, event: str, argument: object) -> None:
            if event == "return" and on_return:
                self._run(on_return)

        self._run(begin)
        if on_return is None:
            return None
        frame.f_trace_lines = False
        return trace

    def _run(self, action: Callable[[], None]) -> None:
        if not self._guarded(action) and self.is_on:
            sys.settrace(None)
