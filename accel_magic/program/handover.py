"""What a failed loader or pool had handed to its worker processes."""

from __future__ import annotations

import ast
import collections
import functools
import re
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType

from accel_magic.diagnose.names import calls_in
from accel_magic.diagnose.source import parse_cell
from accel_magic.diagnose.workers import BY_VALUE
from accel_magic.frameworks.kinds import lineage, name_of, namespace_of, stored
from accel_magic.model.diagnosis import Handover
from accel_magic.model.setup import StartMethod
from accel_magic.program.failures import frames_behind
from accel_magic.program.frames import library_variables, visible_variables
from accel_magic.program.stacks import is_library, module_of

_POOL = re.compile(r"multiprocessing[/\\](?:pool|popen_\w+)\.py|futures[/\\](?:process|_base)\.py")
_LAUNCH = re.compile(r"multiprocessing[/\\]popen_(?:spawn|forkserver)")
_STARTS_RANKS = "torch.multiprocessing.spawn", "start_processes"
_POOLS = {"multiprocessing.pool": "_ctx", "concurrent.futures.process": "_mp_context"}
_SUBMITTING = re.compile(r"(?:star|i)?map(?:_\w+)?|submit|apply(?:_async)?")
_SENT_BY_LOADER = ("_dataset", "_collate_fn", "_worker_init_fn")
_MOST_OBJECTS, _MOST_ITEMS, _MOST_NAMES = 500, 20, 5


def read_handover(
    error: BaseException | None, source: str, default: StartMethod | None
) -> Handover | None:
    """None if no loader, pool or launcher of ranks was at work. `source` is the failed cell's."""
    frames = [frame for frame, _ in frames_behind(error)] if error else []
    files = "\n".join(frame.f_code.co_filename for frame in frames)
    own = [frame for frame in frames if not is_library(frame.f_code)]
    selves = (library_variables(frame).get("self") for frame in frames)
    loader = next((s for s in selves if name_of(type(s)) == "_MultiProcessingDataLoaderIter"), None)
    if type(error) is NameError and BY_VALUE.search(files):
        undefined = re.findall(r"name '(\w+)'", str(error))
        known = [name for name in undefined if any(name in frame.f_globals for frame in own)]
        return Handover(False, True, tuple(known))
    launch = None
    if loader is not None:
        sent = [stored(loader).get(name) for name in _SENT_BY_LOADER]
        starter = next(iter(stored(loader).get("_workers", ())), None)
    elif launch := _launch_of_ranks(frames):
        starter, sent = None, [launch.get("fn"), launch.get("args")]
        default = "fork" if launch.get("start_method") == "fork" else "spawn"
    elif _POOL.search(files) and (given := list(_given_to_pools(source, own))):
        starter, sent = given[0][0], [function for _, function in given]
    elif _LAUNCH.search(files):
        starter, sent = None, []
    else:
        return None
    afresh = bool(_LAUNCH.search(files)) or not _forks(starter, default)
    # A worker runs a script's file again, and so has all that it defines.
    in_script = any(
        "__file__" in f.f_globals for f in own if f.f_globals.get("__name__") == "__main__"
    )
    names = list(dict.fromkeys(_from_cells(sent))) if afresh and not in_script else []
    return Handover(loader is not None, afresh, tuple(names[:_MOST_NAMES]), bool(launch))


def _launch_of_ranks(frames: Iterable[FrameType]) -> dict[str, object]:
    """The arguments of PyTorch's `start_processes`, which its `spawn` calls."""
    for frame in frames:
        if (module_of(frame.f_code), frame.f_code.co_name) == _STARTS_RANKS:
            return dict(library_variables(frame))
    return {}


def _given_to_pools(source: str, frames: Iterable[FrameType]) -> Iterator[tuple[object, object]]:
    """For each call such as `pool.map(work, ...)`, the pool's context and the function."""
    tree = parse_cell(source)
    for variables in map(visible_variables, frames):
        for call in calls_in(tree) if tree else ():
            match call:
                case ast.Call(ast.Attribute(ast.Name(name), method), [ast.Name(function), *_]):
                    pool = variables.get(name)
                    key = _POOLS.get(namespace_of(type(pool)).get("__module__"))
                    context = stored(pool).get(key) if key else None
                    is_thread_pool = name_of(type(pool)) == "ThreadPool"
                    if context is not None and not is_thread_pool and _SUBMITTING.fullmatch(method):
                        yield context, variables.get(function)


def _forks(starter: object, default: StartMethod | None) -> bool:
    """`starter` is a context or a process, whose class may name a method."""
    kind = name_of(type(starter))
    if kind.startswith(("Spawn", "ForkServer")):
        return False
    return kind.startswith("Fork") or default == "fork"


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
