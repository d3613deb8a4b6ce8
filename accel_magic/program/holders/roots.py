"""The names from which holders are counted."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FrameType
from typing import NamedTuple, Protocol

from accel_magic.model.holders import TRACEBACK, HolderKind
from accel_magic.program.frames import Frames, local_variables
from accel_magic.program.stacks import is_library, other_threads, stack_of

_MOST_EXCEPTIONS = 100


class Root(NamedTuple):
    name: str
    value: object
    kind: HolderKind = "variable"
    function: str | None = None
    script: str | None = None  # whose global it is, after `%run`


class Roots(Protocol):
    """Gives the shell's roots, and does not touch the variables named in `skipped`."""

    def __call__(self, skipped: Container[str] = ()) -> Iterable[Root]: ...


def linked(errors: Iterable[BaseException]) -> list[BaseException]:
    """The errors and all that they keep alive, whether or not a traceback shows them."""
    found: dict[int, BaseException] = {}
    pending = list(errors)
    while pending and len(found) < _MOST_EXCEPTIONS:
        error = pending.pop()
        if id(error) not in found:
            found[id(error)] = error
            links = [getattr(BaseException, n).__get__(error) for n in ("__cause__", "__context__")]
            if sys.version_info >= (3, 11) and issubclass(type(error), BaseExceptionGroup):  # noqa: F821
                links += BaseExceptionGroup.exceptions.__get__(error)  # noqa: F821
            pending += [link for link in links if link is not None]
    return list(found.values())


def frames_of(errors: Iterable[BaseException]) -> list[FrameType]:
    return [frame for error in errors for frame, _ in traceback.walk_tb(error.__traceback__)]


def traceback_roots(errors: Iterable[BaseException]) -> Iterator[Root]:
    """The user's own locals by name, and then whatever else the errors hold."""
    errors = linked(errors)
    yield from _locals(reversed(frames_of(errors)), "traceback")
    if errors:
        yield Root(TRACEBACK, errors, "traceback")


def running_roots(frames: Frames) -> Iterator[Root]:
    """The locals of the user's functions that are running now."""
    shared = {name for code in _code_on_other_threads() for name in code.co_freevars}
    return (root for root in _locals(reversed(frames), "variable") if root.name not in shared)


def names_on_other_threads() -> set[str]:
    """Those threads go on while we count, and would find that a value outlives their `del`."""
    return {name for code in _code_on_other_threads() for name in code.co_names}


def _code_on_other_threads() -> list[CodeType]:
    codes = (code for thread in other_threads() for code, _ in stack_of(thread))
    return [code for code in codes if not is_library(code)]


def _locals(frames: Iterable[FrameType], kind: HolderKind) -> Iterator[Root]:
    for frame in frames:
        if not is_library(frame.f_code):
            for name, value in local_variables(frame).items():
                if name.isidentifier():
                    yield Root(name, value, kind, frame.f_code.co_name)
