"""A frame's variables, read so that nothing changes for the code that runs in it."""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from types import CodeType, FrameType, FunctionType

from accel_magic.program.stacks import is_library

Frames = Sequence[FrameType]  # the outermost first

_READERS = (locals, vars, exec, eval)
_READERS_NAMES = frozenset(("locals", "vars", "exec", "f_locals", "getargvalues"))


def local_variables(frame: FrameType) -> dict[str, object]:
    """A function's variables, or none where reading them would show. Only on its own thread.

    Before Python 3.13 a frame has one dict for its variables. Reading rewrites it, though
    `locals()` may have given it out; a tracer writes it back into the frame; and what is left in
    it outlives a `del`.
    """
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    if sys.gettrace() or sys.getprofile() or frame.f_trace or shares_its_locals(frame):
        return {}
    shared = frame.f_locals
    values = dict(shared)
    if sys.getrefcount(shared) <= 3:  # the frame, we and the call: no callee is reading it
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            shared.pop(name, None)
    return values


def library_variables(frame: FrameType) -> Mapping[str, object]:
    """Those of a library's call that has ended or is calling us, whatever its code names."""
    return frame.f_locals if is_library(frame.f_code) else {}


def clear(frame: FrameType) -> None:
    """Releases the variables of a call that has ended."""
    with contextlib.suppress(RuntimeError):  # still running
        frame.clear()
        frame.f_locals  # noqa: B018 - before Python 3.13, this renews the frame's dict


def shares_its_locals(frame: FrameType) -> bool:
    """Whether its code may hold its dict of variables: by name, by an alias or through a helper."""
    names = frame.f_code.co_names
    for value in map(frame.f_globals.get, names):
        is_helper = type(value) is FunctionType and "f_locals" in value.__code__.co_names
        if is_helper or any(value is reader for reader in _READERS):
            return True
    return not _READERS_NAMES.isdisjoint(names) or ("eval" in names and _calls_eval(frame.f_code))


@functools.lru_cache
def _calls_eval(code: CodeType) -> bool:
    """The built-in one, and not a method such as `model.eval`."""
    return any(i.opname == "LOAD_GLOBAL" and i.argval == "eval" for i in dis.get_instructions(code))


def visible_variables(frame: FrameType) -> Mapping[str, object]:
    """What the frame's names stand for. A local that cannot be read hides its global."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return collections.ChainMap(frame.f_locals, frame.f_globals)
    own = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
    return collections.ChainMap(own | local_variables(frame), frame.f_globals)
