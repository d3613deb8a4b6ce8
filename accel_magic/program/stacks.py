"""Stacks as code objects and line numbers, which any thread may read."""

from __future__ import annotations

import gc
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, repeat, starmap, takewhile, tee
from operator import attrgetter, methodcaller
from types import CodeType, FrameType
from typing import Any

Call = tuple[CodeType, int]  # with the line that it is at
Stack = Sequence[Call]  # the outermost first

# Found by name, since `pip install --target` and editable installs put them anywhere.
_KERNEL_PACKAGES = ("accel_magic", "IPython", "ipykernel", "tornado", "traitlets", "zmq")
OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARY_PATHS = (
    "<frozen ",
    sysconfig.get_path("stdlib") + os.sep,
    os.path.dirname(threading.__file__) + os.sep,  # as imports spell it: on Windows, case varies
    *(
        folder + os.sep
        for name in _KERNEL_PACKAGES
        for folder in getattr(sys.modules.get(name), "__path__", ())
    ),
)


def is_library(code: CodeType) -> bool:
    path = code.co_filename
    installed = "site-packages" in path or "dist-packages" in path
    return installed or path.startswith(_LIBRARY_PATHS)


def module_of(code: CodeType) -> str:
    """The name of an installed or frozen module, from its path. Empty for any other code."""
    path = code.co_filename
    if path.startswith("<frozen "):
        return path.removeprefix("<frozen ").removesuffix(">")
    _, installed, inside = path.replace("\\", "/").rpartition("-packages/")
    name = inside.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return name if installed else ""


def calls_of(frames: Iterable[tuple[FrameType, int]]) -> Stack:
    return [(frame.f_code, number) for frame, number in frames]


def stack_of(thread: int) -> Stack:
    """What a thread is running now. Empty if it has ended."""
    innermost = map(methodcaller("get", thread), _current_frames())
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    return _in_one_step(map(attrgetter("f_code", "f_lineno"), frames))[::-1]


def other_threads() -> list[int]:
    threads = _in_one_step(chain.from_iterable(_current_frames()))
    return [thread for thread in threads if thread != threading.get_ident()]


def _current_frames() -> Iterator[Any]:
    return starmap(sys._current_frames, [()])


def _in_one_step(items: Iterable[Any]) -> list[Any]:
    """Runs an iterator that is made of C functions alone, with no other thread in between.

    A frame that we held while its thread ran on would keep that call's variables alive. Python
    changes threads only between bytecodes, and here there are none, unless a garbage collection
    runs a finalizer. On 3.11 that even crashes or hangs the interpreter, if the other thread ends
    meanwhile. So collection is paused within the same step, where no other thread can see it.
    """
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return []  # other threads run on regardless
    if sys.version_info >= (3, 12):  # it collects only between bytecodes
        return list(items)
    call = methodcaller("__call__")
    was_on, was_on_again = tee(starmap(gc.isenabled, [()]))
    pause = map(call, compress([gc.disable], was_on))
    resume = map(call, compress([gc.enable], was_on_again))
    try:
        return list(filter(None, chain(pause, items, resume)))
    finally:
        list(resume)  # empty, unless `items` failed
