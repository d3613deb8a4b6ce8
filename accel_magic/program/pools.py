"""Which processes belong to which pool or loader, read from what those objects store."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Collection, Iterable, Iterator

from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.objects import ancestry
from accel_magic.model.children import BrokenPool
from accel_magic.program.frames import library_variables
from accel_magic.program.holders.roots import Root

_EXECUTOR, _LOADER = "concurrent.ProcessPoolExecutor", "torch.DataLoader"
_LOADER_AT_WORK = "torch._MultiProcessingDataLoaderIter"


def pool_workers() -> frozenset[int]:
    """The PIDs of those that the standard library, or its copy in `multiprocess`, still knows."""
    found: list[object] = []
    for module in ("multiprocessing.process", "multiprocess.process"):
        references = stored(stored(sys.modules.get(module)).get("_dangling")).get("data", ())
        processes = (reference() for reference in list(references))
        found += (each for each in processes if "PoolWorker-" in _name(each))
    managers = stored(sys.modules.get("concurrent.futures.process")).get("_threads_wakeups")
    for reference in list(stored(managers).get("data", ())):
        found += list((stored(reference()).get("processes") or {}).values())
    return frozenset(_pids(found))


def broken_pools(variables: Iterable[Root], ended: Collection[int]) -> Iterator[BrokenPool]:
    """The executors and loaders that had those workers. Other pools start new ones."""
    seen: dict[int, str | None] = {}  # by the id of a class
    for variable in variables:
        kind = type(variable.value)
        if id(kind) not in seen:
            seen[id(kind)] = next((n for n in ancestry(kind) if n in (_EXECUTOR, _LOADER)), None)
        if (known := seen[id(kind)]) and not workers_of(variable.value).isdisjoint(ended):
            yield BrokenPool(variable.name, known.partition(".")[2])


def refusing_pool(error: BaseException) -> tuple[BrokenPool, set[int]] | None:
    """The executor or loader, without a name, whose own code raised this; and its workers."""
    if ancestry(type(error))[0] not in ("concurrent.BrokenProcessPool", "builtins.RuntimeError"):
        return None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = library_variables(frame).get("self")
        if workers := workers_of(owner):
            kind = _EXECUTOR if _EXECUTOR in ancestry(type(owner)) else _LOADER
            return BrokenPool(None, kind.partition(".")[2]), workers
    return None


def workers_of(owner: object) -> set[int]:
    """An executor that was shut down has none, nor has a loader that does not keep its own."""
    kinds = ancestry(type(owner))
    if _EXECUTOR in kinds:
        return _pids(list((stored(owner).get("_processes") or {}).values()))
    if _LOADER in kinds:
        return workers_of(stored(owner).get("_iterator"))
    return _pids(stored(owner).get("_workers", ())) if _LOADER_AT_WORK in kinds else set()


def _name(process: object) -> str:
    name = stored(process).get("_name")
    return name if type(name) is str else ""


def _pids(processes: Iterable[object]) -> set[int]:
    pids = (stored(stored(process).get("_popen")).get("pid") for process in processes)
    return {pid for pid in pids if type(pid) is int}
