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
import itertools
import operator
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType

from accel_magic.log import log_error
from accel_magic.program.frames import Frames
from accel_magic.program.stacks import Stack

# A debugger's callback may write a frame's variables back, compilers and tracers would record what
# we do, and amid an import a library's objects are half made.
_TRACING = re.compile(r"[\\/]bdb\.py|[\\/]torch[\\/](?:_dynamo|jit|fx|_?export|onnx)[\\/]")
_TRACING_OR_IMPORTING = re.compile(f"{_TRACING.pattern}|<frozen importlib")
_FRAMES_NEEDED = 100
_TRACERS: list[Callable[[], object]] = [sys.gettrace, sys.getprofile]
if sys.version_info >= (3, 12):
    _TOOLS = (sys.monitoring.DEBUGGER_ID, sys.monitoring.PROFILER_ID)
    _TRACERS += [functools.partial(sys.monitoring.get_tool, tool) for tool in _TOOLS]
_requests: collections.deque[tuple[int, Callable[[Frames], None], re.Pattern[str]]] = (
    collections.deque()
)


def has_room(stack: Stack) -> bool:
    """Whether our function would stay below the recursion limit."""
    return len(stack) + _FRAMES_NEEDED < sys.getrecursionlimit()


def is_traced() -> bool:
    """Whether a debugger or a profiler follows the calling thread."""
    return any(tracer() for tracer in _TRACERS)


def at_next_pause(function: Callable[[Frames], None], *, amid_import: bool = False) -> bool:
    """Asks for one call, with the frames that stand still for it. Where that is unsafe, there is
    none. False while an earlier request waits."""
    if _requests:
        return False
    _requests.append((os.getpid(), function, _TRACING if amid_import else _TRACING_OR_IMPORTING))
    if _add_pending_call(_IS_TRUE, _PENDING):
        _requests.clear()
    return True


def at_next_pauses(function: Callable[[Frames], bool], most: int) -> None:
    """From within a pause: asks for one call after another, until `function` returns True."""

    def call(left: int, frames: Frames) -> None:
        if not function(frames) and left:
            at_next_pause(functools.partial(call, left - 1))

    at_next_pause(functools.partial(call, most))
    # Python 3.13 stops after 32 calls, and comes back only if it saw another one waiting.
    _add_pending_call(_IS_TRUE, _PENDING)


def _serve() -> None:
    __tracebackhide__ = True
    if not _requests:
        return
    try:
        pid, function, no_pause_in = _requests.popleft()
        # No Python function may be called until we know that `torch.compile` is not listening.
        frames: list[FrameType] = []
        frame = sys._getframe().f_back
        while frame is not None and not no_pause_in.search(frame.f_code.co_filename):
            frames.append(frame)
            frame = frame.f_back
        if frame is None and pid == os.getpid():
            function(frames[::-1])
    except BaseException as error:
        if not isinstance(error, Exception) or from_signal_handler(error):
            raise error.with_traceback(None) from error.__cause__  # our frames hold their objects


def _serving() -> Iterator[bool]:
    """Each step is `_requests.clear() if is_traced() else _serve()`, and gives False.

    It is made of C functions alone, so that a debugger or a profiler sees no frame of ours.
    """
    call = operator.methodcaller("__call__")
    traced = map(any, zip(*(map(call, itertools.repeat(t)) for t in _TRACERS), strict=True))
    return map(bool, map(call, map({True: _requests.clear, False: _serve}.__getitem__, traced)))


class _Pending:
    """Python calls `PyObject_IsTrue` on this. Unlike a ctypes callback, that lets an interrupt
    through to the user's code."""

    __bool__ = staticmethod(_serving().__next__)


_PENDING = _Pending()
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
ctypes.pythonapi["Py_IncRef"](ctypes.py_object(_PENDING))  # a pending call holds no reference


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
        log_error("reading an object", error)
