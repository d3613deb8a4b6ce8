"""What a failed loader or pool had handed to its worker processes."""

from __future__ import annotations

import ast
import collections
import functools
import re
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType

from accel_magic.diagnose.names import called, calls_in
from accel_magic.diagnose.source import parse_cell
from accel_magic.frameworks.kinds import lineage, name_of, namespace_of, stored
from accel_magic.model.diagnosis import Handover
from accel_magic.model.setup import StartMethod
from accel_magic.program.failures import frames_behind
from accel_magic.program.frames import library_variables, visible_variables
from accel_magic.program.stacks import is_library

_POOL = re.compile(r"multiprocessing[/\\](?:pool|popen_\w+)\.py|futures[/\\](?:process|_base)\.py")
_SUBMITTING = re.compile(r"(?:star|i)?map(?:_\w+)?|submit|apply(?:_async)?|Process")
_SENT_BY_LOADER = ("_dataset", "_collate_fn", "_worker_init_fn")
_CONTEXTS = {"ForkContext": "fork", "SpawnContext": "spawn", "ForkServerContext": "forkserver"}
_MOST_OBJECTS, _MOST_ITEMS, _MOST_NAMES = 500, 20, 5


def read_handover(
    error: BaseException | None, source: str, default: StartMethod | None
) -> Handover | None:
    """None if no loader or pool was at work. `source` is the failed cell's."""
    frames = [frame for frame, _ in frames_behind(error)] if error else []
    own = [frame for frame in frames if not is_library(frame.f_code)]
    selves = [library_variables(frame).get("self") for frame in frames]
    loader = next((s for s in selves if name_of(type(s)) == "_MultiProcessingDataLoaderIter"), None)
    if loader is not None:
        sent = [stored(loader).get(name) for name in _SENT_BY_LOADER]
        owners = [*selves, *_variables(own, _names_in(source))]
        method = _method([o for o in owners if stored(o).get("dataset") is sent[0]], default)
    elif any(_POOL.search(frame.f_code.co_filename) for frame in frames):
        sent = _variables(own, _submitted(source))
        method = _method([*selves, *_variables(own, _names_in(source))], default)
    else:
        return None
    # A worker runs a script's file again, and so has all that it defines.
    in_script = any(
        f.f_globals.get("__name__") == "__main__" and "__file__" in f.f_globals for f in own
    )
    afresh = method != "fork"
    names = list(dict.fromkeys(_from_cells(sent))) if afresh and not in_script else []
    return Handover(loader is not None, afresh, tuple(names[:_MOST_NAMES]))


def _names_in(source: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\W\d]\w*", source)))


def _submitted(source: str) -> list[str]:
    """The names of the functions that the cell gives to a pool."""
    tree = parse_cell(source)
    calls = [
        call for call in (calls_in(tree) if tree else ()) if _SUBMITTING.fullmatch(called(call))
    ]
    given = [
        node
        for call in calls
        if isinstance(call.func, ast.Attribute) or called(call) == "Process"
        for node in (*call.args[:1], *(k.value for k in call.keywords if k.arg == "target"))
    ]
    return [node.id for node in given if isinstance(node, ast.Name)]


def _variables(frames: Iterable[FrameType], names: list[str]) -> list[object]:
    scopes = [visible_variables(frame) for frame in frames]
    return [scope[name] for scope in scopes for name in names if name in scope]


def _method(owners: Iterable[object], default: StartMethod | None) -> str | None:
    """The context that a loader or a pool was given, and else the one in force."""
    keys = ("_DataLoader__multiprocessing_context", "_mp_context", "_ctx")
    contexts = (name_of(type(stored(owner).get(key))) for owner in owners for key in keys)
    return next((_CONTEXTS[name] for name in contexts if name in _CONTEXTS), default)


def _from_cells(sent: Iterable[object]) -> Iterator[str]:
    """The classes and functions of `__main__` that pickling these would name."""
    pending = collections.deque(sent)
    for _ in range(_MOST_OBJECTS):
        if not pending:
            return
        value = pending.popleft()
        kind = type(value)
        if type(value) is FunctionType:
            if value.__module__ == "__main__" and value.__qualname__.isidentifier():
                yield value.__qualname__
        elif type(value) is MethodType:
            pending.append(value.__self__)
        elif type(value) is functools.partial:
            pending += [value.func, *value.args, *value.keywords.values()]
        elif type(value) is list or type(value) is tuple:
            pending += value[:_MOST_ITEMS]
        elif not issubclass(kind, type | ModuleType | BuiltinFunctionType):
            bases = [namespace_of(base) for base in lineage(kind)[:-1]]
            if any("__reduce__" in base or "__reduce_ex__" in base for base in bases):
                continue  # it may send anything, or nothing
            if namespace_of(kind).get("__module__") == "__main__":
                yield name_of(kind)
            if not any("__getstate__" in base for base in bases):
                pending += stored(value).values()
