"""The exception with which the guard stops a cell, and what makes it stick when it is caught."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, TracebackType
from typing import Any

from accel_magic.program.holders.roots import linked
from accel_magic.program.pauses import is_traced
from accel_magic.program.stacks import Call, is_library, stack_of

MOST_DELAYS, DELAY_S = 4, 0.002  # any of these steps may also be a long wait
# An exception within one of these can leave a lock taken, or a living thread marked as ended.
_DELICATE = frozenset(
    {"__enter__", "__exit__", "acquire", "release", "is_alive", "notify", "_is_owned"}
    | {"_release_save", "_acquire_restore", "_acquireLock", "_releaseLock"}
)


class StoppedByGuard(BaseException):
    """Not an Exception or a KeyboardInterrupt, which training loops catch to go on."""

    on_shown: Callable[[], None] | None = None
    on_dropped: Callable[[StoppedByGuard], object] | None = None

    def _render_traceback_(self) -> list[str]:
        """The usual one would end in our handler. The explanation beneath names the line."""
        if self.on_shown:
            self.on_shown()
        return [f"StoppedByGuard: {self}"]

    def __del__(self) -> None:
        if self.on_dropped:
            self.on_dropped(self)

    def __reduce__(self) -> Any:
        return StoppedByGuard, self.args


class Stop:
    """The stopping of one cell.

    A bare `except:` in a loop would swallow one exception after another, and lose an item to
    each. So once one is caught, the cell's frames are traced, and the next is raised as the loop
    comes round again, outside its `try`. Code that follows the loop runs as it would have.

    A library's clean-up can fail because of the stop, with an error that `except Exception` does
    catch. That error is turned back into the stop as it reaches the user's code.
    """

    def __init__(self) -> None:
        self.message = ""
        self.raised_at: Call | None = None
        self.caught_at: Call | None = None  # where the first was swallowed
        self._raised: Callable[[], StoppedByGuard | None] = lambda: None
        self._thread = threading.get_ident()
        self._catcher: CodeType | None = None
        self._ended = False

    def begin(self) -> None:
        """Just before the signal's handler raises."""
        frames = _users_frames()
        if frames and self.raised_at is None:
            self.raised_at = frames[0].f_code, frames[0].f_lineno
        if self._may_trace():
            for frame in frames:
                frame.f_trace = self._until_replaced
            sys.settrace(self._on_call)

    def error(self) -> StoppedByGuard:
        error = StoppedByGuard(self.message)
        error.on_shown, error.on_dropped = self._on_shown, self._on_caught
        self._raised = weakref.ref(error)
        return error

    def follow_if_kept(self) -> bool:
        """Whether the last one was caught and stored, and the cell is being followed instead."""
        kept = self._raised()
        return kept is not None and self._on_caught(kept)

    def end(self) -> None:
        self._ended = True
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _may_trace(self) -> bool:
        free = not is_traced() or sys.gettrace() == self._on_call
        return free and not self._ended and threading.get_ident() == self._thread

    def _on_caught(self, error: StoppedByGuard) -> bool:
        catch = error.__traceback__
        if catch and catch.tb_frame.f_code is self._until_replaced.__code__:
            catch = catch.tb_next
        if catch is None or not self._may_trace():
            return False
        error.on_dropped, self._raised = None, lambda: None
        self._catcher = catch.tb_frame.f_code
        if not is_library(self._catcher):
            self.caught_at = self.caught_at or (self._catcher, catch.tb_lineno)
        for frame in _users_frames():
            reached = catch.tb_lasti if frame is catch.tb_frame else frame.f_lasti
            frame.f_trace = self._until_back_at(reached)
        sys.settrace(self._on_call)
        return True

    def _on_shown(self) -> None:
        """`%run` and `%%capture` show an error, and then let their cell go on."""
        if self._may_trace() and (frames := _users_frames()):
            frames[0].f_trace = self._until_back_at(None)
            sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        """For a loop that a library runs, such as `map` or `apply`."""
        if frame.f_code is self._catcher and not is_library(frame.f_code):
            raise self.error()

    def _until_replaced(self, frame: FrameType, event: str, argument: Any) -> Any:
        """A frame's trace function, while the exception is on its way out."""
        if event == "exception" and not self._ended and self._retire_replaced(*argument[1:]):
            raise self.error().with_traceback(argument[2])
        return self._until_replaced

    def _retire_replaced(self, arriving: BaseException, trail: TracebackType | None) -> bool:
        """Whether a library raised that in place of ours, which then no longer counts as caught."""
        ours = self._raised()
        if ours is None or ours.__traceback__ is None or isinstance(arriving, StoppedByGuard):
            return False
        callee = trail.tb_next.tb_frame.f_code if trail and trail.tb_next else None
        leaves_with = callee is not None and callee.co_name == "__exit__" and is_library(callee)
        by_library = leaves_with or is_library(ours.__traceback__.tb_frame.f_code)
        if not (by_library and any(link is ours for link in linked([arriving]))):
            return False
        ours.on_dropped = None
        return True

    def _until_back_at(self, instruction: int | None) -> Any:
        """A frame's trace function. With no instruction, its very next step raises."""

        def trace(frame: FrameType, event: str, argument: object) -> Any:
            due = instruction is None or (event == "line" and frame.f_lasti <= instruction)
            if due and event != "exception" and not self._ended:
                raise self.error()
            return trace

        return trace


def is_delicate(codes: Iterable[CodeType]) -> bool:
    """Whether that stack is amid a library's locking.

    Each flush of a cell's output locks an event, for which the kernel's output thread would wait
    for ever.
    """
    return any(code.co_name in _DELICATE and is_library(code) for code in codes)


def stop_threads(threads: Iterable[int]) -> None:
    """Each gets the exception at its next bytecode."""
    for thread in threads:
        for _ in range(MOST_DELAYS):
            if not is_delicate(code for code, _ in stack_of(thread)):
                break
            time.sleep(DELAY_S)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread), ctypes.py_object(StoppedByGuard)
        )


def _users_frames() -> list[FrameType]:
    """The innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return [frame for frame in frames if not is_library(frame.f_code)]
