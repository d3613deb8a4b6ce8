"""Has the main thread run a function of ours between two of its own bytecodes.

CPython's pending calls do this with no signal. So no system call is cut short, no handler is
installed, and nothing is written to an event loop's wake-up pipe, which a long cell would fill.
The call waits for a C function that is running to return.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType

from accel_magic.program.frames import Frames
from accel_magic.program.stacks import Stack

# Debuggers would step into our function, compilers and tracers would record what it does, and
# amid an import a library's objects are half made.
_DEBUGGER = re.compile(r"[\\/](?:bdb\.py|_pydevd_\w+[\\/])")
_NO_PAUSE_IN = re.compile(
    rf"{_DEBUGGER.pattern}|<frozen importlib|[\\/]torch[\\/](?:_dynamo|jit|fx|_?export|onnx)[\\/]"
)
_FRAMES_NEEDED = 100


def shows_debugger(stack: Stack) -> bool:
    return any(_DEBUGGER.search(code.co_filename) for code, _ in stack)


def has_room(stack: Stack) -> bool:
    """Whether our function would stay below the recursion limit."""
    return len(stack) + _FRAMES_NEEDED < sys.getrecursionlimit()


def is_traced() -> bool:
    """Whether a debugger or a profiler follows the calling thread."""
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.PROFILER_ID):
        return True
    return sys.gettrace() is not None or sys.getprofile() is not None


class _Pending:
    """Python calls `PyObject_IsTrue` on this. Unlike a ctypes callback, that lets an interrupt
    through to the user's code."""

    def __init__(self) -> None:
        self.calls: collections.deque[tuple[int, Callable[[Frames], None]]] = collections.deque()

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        try:
            pid, function = self.calls.popleft()
            # No Python function may be called until we know that `torch.compile` is not listening.
            frames: list[FrameType] = []
            frame = sys._getframe().f_back
            while frame is not None and not _NO_PAUSE_IN.search(frame.f_code.co_filename):
                frames.append(frame)
                frame = frame.f_back
            if frame is None and pid == os.getpid():
                function(frames[::-1])
        except BaseException as error:
            if isinstance(error, Exception) and not from_signal_handler(error):
                return False
            raise error.with_traceback(None) from error.__cause__  # our frames hold their objects
        return False


_PENDING = _Pending()
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
ctypes.pythonapi["Py_IncRef"](ctypes.py_object(_PENDING))  # a pending call holds no reference


def at_next_pause(function: Callable[[Frames], None]) -> None:
    """Asks for one call, with the frames that stand still for it. Where that is unsafe, or while
    an earlier request waits, there is none."""
    if not _PENDING.calls:
        _PENDING.calls.append((os.getpid(), function))
        if _add_pending_call(_IS_TRUE, _PENDING):
            _PENDING.calls.clear()


def from_signal_handler(error: BaseException) -> bool:
    """Whether the user's own handler raised it, as a time-out does, while our code was running."""
    codes = set()
    for handler in filter(callable, map(signal.getsignal, signal.valid_signals())):
        while isinstance(handler, functools.partial):
            handler = handler.func
        for function in (handler, type(handler).__call__):
            codes.add(getattr(function, "__code__", None))
    link = error.__traceback__
    while link is not None and link.tb_frame.f_code not in codes:
        link = link.tb_next
    return link is not None


@contextlib.contextmanager
def if_readable() -> Iterator[None]:
    """Suppresses what an object raises that is half made, or of an unknown release."""
    try:
        yield
    except Exception as error:
        if from_signal_handler(error):
            raise
