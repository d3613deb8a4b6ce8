"""The guard's exception, where other code catches or replaces it."""

import signal
from types import SimpleNamespace

import pytest

from accel_magic.shell.guard import Guard
from accel_magic.shell.guard_stop import Stop, StoppedByGuard

LIBRARY = """
def interrupt():
    stop.begin()
    raise stop.error()
def in_finally():
    try: yield interrupt()
    finally: raise TimeoutError
def wrapping():
    try: interrupt()
    except BaseException: raise RuntimeError from None
class Closing:
    def __enter__(self): pass
    def __exit__(self, *error): raise OSError
def fail(): raise OSError
"""


def run(cell):
    """What the cell noted, whether the exception ended it, and the stop."""
    stop = Stop()
    names = {"stop": stop, "seen": []}
    exec(compile(LIBRARY, "/site-packages/library.py", "exec"), names)
    try:
        exec(compile(cell, "<cell>", "exec"), names)
    except StoppedByGuard:
        stop.end()  # or this would count as the cell's own `except`
        return names["seen"], True, stop
    finally:
        stop.end()
    return names["seen"], False, stop


@pytest.mark.parametrize(
    "work", ["list(in_finally())", "wrapping()", "with Closing(): interrupt()"]
)
def test_an_error_that_a_library_raises_in_its_place_is_not_caught_either(work):
    seen, stopped, stop = run(f"try:\n {work}\nexcept Exception: seen.append(1)\nseen.append(2)")
    assert (seen, stopped, stop.raised_at[1], stop.caught_at) == ([], True, 2, None)


def test_a_bare_except_catches_the_replaced_one_only_once():
    seen, stopped, stop = run("for n in range(3):\n try: wrapping()\n except: seen.append(n)")
    assert (seen, stopped, stop.caught_at[1]) == ([0], True, 2)


def test_the_users_own_clean_up_can_handle_its_errors():
    cell = "try: interrupt()\nfinally:\n try: fail()\n except OSError: seen.append('saved')"
    assert run(cell)[:2] == (["saved"], True)


def test_a_loaders_report_of_a_worker_that_was_stopped_is_passed_over():
    def report(number, frame):
        raise RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed.")

    waits = [lambda: frozenset({7}), lambda: signal.raise_signal(signal.SIGUSR1)]
    watcher = SimpleNamespace(await_stopped=lambda timeout_s: waits.pop()())
    before = signal.signal(signal.SIGUSR1, report)
    try:
        assert Guard(SimpleNamespace(watcher=watcher))._await_stopped() == {7}
    finally:
        signal.signal(signal.SIGUSR1, before)
