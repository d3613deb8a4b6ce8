"""Tells from stacks what a cell is waiting for. Safe on any thread."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType

from accel_magic.frameworks.stack_signs import POLLS_IN, WAITS_BLOCK_IN, WAITS_FOR
from accel_magic.model.stall import FILE_LOCKS, Wait, WaitKind
from accel_magic.model.timeline import Line
from accel_magic.program.blocked import on_locked_file, on_private_pipe
from accel_magic.program.source import line_at
from accel_magic.program.stacks import (
    Stack,
    is_library,
    module_of,
    other_threads,
    stack_of,
)

# The standard library, and packages that `pip install --target` or a clone may put anywhere.
_FOLDERS = {
    **{
        folder + os.sep: f"{name}."
        for name in ("accel_magic", "IPython", "ipykernel")
        for folder in getattr(sys.modules.get(name), "__path__", ())
    },
    os.path.dirname(threading.__file__) + os.sep: "",
}
# Each table has the beginnings of "module:function". A stack that waits ends in one of these.
_BLOCKS_IN = (
    *("threading:wait", "threading:_wait_for_tstate_lock", "threading:join"),
    *("selectors:select", "joblib.parallel:_retrieve", "joblib.parallel:retrieve"),
    *("multiprocessing.connection:", "multiprocessing.queues:", "multiprocessing.popen_"),
    *("multiprocessing.synchronize:", *WAITS_BLOCK_IN),
)
# These count also where a library calls them, as scikit-learn does joblib.
_WORKERS: dict[str, WaitKind] = {
    **WAITS_FOR,
    "joblib.parallel:": "joblib",
    "multiprocessing.pool:": "pool",
    "concurrent.futures.": "futures",
}
# These count only where the user calls them: a library may well be waiting for another machine.
_PRIMITIVES: dict[str, WaitKind] = {
    "queue:get": "empty-queue",
    "queue:put": "full-queue",
    "queue:join": "unfinished-queue",
    "multiprocessing.queues:get": "empty-queue",
    "multiprocessing.queues:put": "full-queue",
    "multiprocessing.queues:join": "unfinished-queue",
    "multiprocessing.connection:recv": "pipe",
    "multiprocessing.connection:send": "pipe",
    "multiprocessing.process:join": "process",
    "multiprocessing.synchronize:__enter__": "lock",
    "multiprocessing.synchronize:wait": "event",
    "threading:acquire": "lock",
    "threading:wait": "event",
    "threading:join": "thread",
}
# Their other end may be another program, which is checked only for the main thread.
_MAY_LEAD_OUTSIDE = ("pipe", *FILE_LOCKS)
_ONLY_SLEEPING = {"time", "sleep", "print", "datetime", "now", "strftime", "ctime"}
_NEEDS_NO_THREAD = ("loader", "ranks", "rendezvous", "collective")
# Threads that end no wait of the user's.
_HOUSEKEEPING = (
    *("ipykernel", "IPython", "google.colab", "debugpy", "tqdm._monitor", "wandb", "sentry_sdk"),
    *("multiprocessing.pool:_handle_", "multiprocessing.queues:_feed"),
    "accel_magic",
    *("multiprocessing.resource_sharer", "concurrent.futures.process", "joblib.externals.loky"),
)
# Imported at the first `start()`. A short-lived child may have left no other trace.
_STARTS_PROCESSES = "multiprocessing.popen_fork"
_HISTORY = "IPython.core.history:"
_WRAP_THREADS = ("ipykernel.ipkernel:run_closure", "sentry_sdk.integrations.threading")
_POOL_THREADS = ("concurrent.futures.thread:_worker", "multiprocessing.pool:worker")
_LOCKS_FILE = re.compile(r"\b(?:flock|lockf)\(")
_TAKES_LOCK = r"(?:with [\w.]+(?:, *[\w.]+)*:|[\w.]+\.acquire\(\))"
# The system confirms the cell's own wait. Another thread might be in a call later on its line.
_NO_OTHER_CALL = r"[^(#]*(?:#.*)?"


def wait_of(
    thread: int,
    stack: Stack,
    line: Line,
    caller: Line | None,
    locate: Callable[[Stack], Line | None],
) -> Wait | None:
    """`line` is the user's deepest on the cell's `stack`, and `locate` finds another thread's."""
    is_main = thread == threading.main_thread().ident
    file = on_locked_file() if is_main and _LOCKS_FILE.search(_innermost_line(stack)) else None
    kind = "file-lock" if file else _kind(stack, line.source, ".*")
    if kind is None or (kind == "pipe" and not (is_main and on_private_pipe())):
        return None
    waiting, kinds, has_sleeper = set(), {kind}, False
    others = set() if kind in _NEEDS_NO_THREAD else set(other_threads()) - {thread}
    for other in filter(None, map(stack_of, others)):
        if any(_name(code).startswith(_HISTORY) for code, _ in other):
            continue  # its decorator's frame can pass for the user's
        if own := locate(other):
            if _only_sleeps(other):
                has_sleeper = True
                continue
            theirs = _kind(other, own.source, _NO_OTHER_CALL)
            if theirs is None or theirs in _MAY_LEAD_OUTSIDE or _is_timed(other):
                return None
            waiting.add(own)
            kinds.add(theirs)
        elif not _is_at_rest(other):
            return None
    if has_sleeper and "thread" in kinds:  # its end may be what is waited for
        return None
    called = _library_calls(stack)
    module, _, call = called[0].partition(":") if called else ("", "", "")
    return Wait(
        kind,
        line,
        caller,
        guessed=kind == "lock" and not called,
        threads=tuple(sorted(waiting, key=str)),
        call=call,
        file=file,
        may_be_copied=module == "queue" and _STARTS_PROCESSES in sys.modules,
    )


def waits_for_cluster(stack: Stack) -> bool:
    return any(_name(code) == "distributed.utils:sync" for code, _ in stack[-4:])


def _kind(stack: Stack, source: str, after_lock: str) -> WaitKind | None:
    innermost = stack[-1][0]
    if not is_library(innermost):
        return "lock" if re.fullmatch(_TAKES_LOCK + after_lock, source) else None
    names = _library_calls(stack)
    if any(name.startswith("filelock") and name.endswith(":acquire") for name in names):
        return "file-lock"
    if loop := next((POLLS_IN[name] for name in names if name in POLLS_IN), None):
        return None if any(name.endswith(loop[1]) for name in names) else loop[0]
    if not names[-1].startswith(_BLOCKS_IN):
        return None
    if any(name.startswith("subprocess:") for name in names):
        return None
    for name in names:
        if kind := _look_up(name, _WORKERS):
            return kind
    kind = _look_up(names[0], _PRIMITIVES)
    # With a time-out, waiting for an event is a way to sleep.
    if kind == "event" and (_is_timed(stack) or re.search(r"\.wait\((?!\)|None)", source)):
        return None
    return kind


def _library_calls(stack: Stack) -> list[str]:
    """Those beneath the user's deepest line."""
    own = max((n for n, (code, _) in enumerate(stack) if not is_library(code)), default=-1)
    return [_name(code) for code, _ in stack[own + 1 :]]


def _only_sleeps(stack: Stack) -> bool:
    """Whether a thread's one function, such as a heartbeat, can reach no lock, queue or event."""
    codes = [c for c, _ in stack if not _name(c).startswith(("threading:", *_WRAP_THREADS))]
    return len(codes) == 1 and not (
        set(codes[0].co_names) - _ONLY_SLEEPING
        or codes[0].co_argcount + codes[0].co_kwonlyargcount
        or codes[0].co_flags & (CO_VARARGS | CO_VARKEYWORDS)
        or codes[0].co_freevars
        or any(isinstance(constant, CodeType) for constant in codes[0].co_consts)
    )


def _is_at_rest(stack: Stack) -> bool:
    """Whether a thread that runs none of the user's code will do nothing for the cell."""
    names = [name for code, _ in stack if not (name := _name(code)).startswith(_WRAP_THREADS)]
    if not names or any(name.startswith(_HOUSEKEEPING) for name in names):
        return True
    if names[-1] in _POOL_THREADS:  # it waits for a task, unless that is a function in C
        return "func(" not in _innermost_line(stack)
    if not names[-1].startswith("threading:wait"):
        return False
    # A library's heartbeat waits with a time-out too. A `Timer` and a pool's task are no such.
    is_timer = all(name.startswith("threading:") for name in names)
    return not (_is_timed(stack) and (is_timer or any(name in _POOL_THREADS for name in names)))


def _is_timed(stack: Stack) -> bool:
    return _name(stack[-1][0]) == "threading:wait" and "timeout" in _innermost_line(stack)


def _innermost_line(stack: Stack) -> str:
    code, number = stack[-1]
    return line_at(code.co_filename, number or 0)


def _look_up(name: str, table: dict[str, WaitKind]) -> WaitKind | None:
    return next((kind for start, kind in table.items() if name.startswith(start)), None)


def _name(code: CodeType) -> str:
    """Such as "queue:get". `multiprocess` is a copy of the standard package."""
    module = module_of(code).replace("multiprocess.", "multiprocessing.")
    for folder, package in _FOLDERS.items():
        if not module and code.co_filename.startswith(folder):
            inside = code.co_filename.removeprefix(folder).removesuffix(".py")
            module = package + inside.replace(os.sep, ".")
    return f"{module}:{code.co_name}"
