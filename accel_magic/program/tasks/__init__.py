"""Reads an error that came from a cluster's task, and the program that sent the task there.

Dask and Ray are known by the names of their types, and are never imported.
"""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType, MethodType
from typing import Any

from accel_magic.model.cells import cell_label
from accel_magic.model.diagnosis import Location
from accel_magic.model.tasks import Collection, Job, Task
from accel_magic.program.failures import chain_of, frames_behind, library_calls
from accel_magic.program.frames import library_variables, visible_variables
from accel_magic.program.source import line_at
from accel_magic.program.stacks import is_library, module_of
from accel_magic.program.tasks import cells

_REBUILT = "__traceback_maker"  # the one name in a frame that tblib has made from another process's
_SENT_BY_VALUE = "<dynamic-code>"  # cloudpickle's file name for a cell's function
_RAISE_FOR_TASKS = {("distributed.client", "_gather"), ("distributed.client", "_result")}
_MOST_ITEMS = 1000


def _is(value: object, package: str, name: str | None = None) -> bool:
    return any(
        f"{kind.__module__}.".startswith(f"{package}.") and name in (None, kind.__name__)
        for kind in type(value).__mro__
    )


def from_ray(error: BaseException) -> bool:
    return any(_is(link, "ray.exceptions") for link in chain_of(error))


def killed_worker(error: BaseException) -> Any:
    """The `KilledWorker` that this error is, or came from."""
    return next((e for e in chain_of(error) if _is(e, "distributed", "KilledWorker")), None)


def raised_in_task(error: BaseException) -> BaseException | None:
    """The error that a Dask task raised, if this is one or came from one."""
    if "distributed" not in sys.modules:
        return None
    for link in chain_of(error):
        codes = [frame.f_code for frame, _ in traceback.walk_tb(link.__traceback__)]
        # A task that is a built-in function, or whose traceback is long, sends no frames.
        if codes and (
            _REBUILT in codes[-1].co_names
            or (module_of(codes[-1]), codes[-1].co_name) in _RAISE_FOR_TASKS
        ):
            return link
    return None


def client_of(error: BaseException) -> Any:
    """The client in the failed frames, or else the default one."""
    for value in _in_dasks_frames(error):
        owner = value.__self__ if type(value) is MethodType else value
        owner = vars(owner).get("_client") if _is(owner, "distributed", "Future") else owner
        if _is(owner, "distributed", "Client"):
            return owner
    try:
        return sys.modules["distributed.client"].default_client()
    except ValueError:
        return None


def awaited_keys(error: BaseException) -> list[Any]:
    return [value.key for value in _in_dasks_frames(error) if _is(value, "distributed", "Future")]


def task_of(killed: Any, sources: Sequence[str]) -> Task:
    name = sys.modules["dask.utils"].key_split(killed.task)
    count, deaths = cells.defining(name, sources), killed.allowed_failures + 1
    if count is None:
        return Task(name, deaths)
    return Task(name, deaths, cell_label(count), "faulthandler.enable" in sources[count])


def line_in_task(
    error: BaseException, found: Location | None, sources: Sequence[str]
) -> Location | None:
    """A cell's function reaches a worker without its file's name, so it is sought by its own."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        code = frame.f_code
        if code.co_filename == _SENT_BY_VALUE:
            if line := cells.line_of(code.co_name, number, sources):
                return Location(*line, caller=found and (found.caller or found.trail[-1]))
        elif not is_library(code):
            break
    return found


def job_of(error: BaseException, client: Any, sources: Sequence[str]) -> Job:
    frames = _users_frames(error)
    variables = dict(visible_variables(frames[-1][0])) if frames else {}
    lines = "\n".join(line_at(frame.f_code.co_filename, number) for frame, number in frames)
    # `%%time` compiles its body under a name that has no text.
    collection = _collection(error, variables, lines.strip() or sources[-1], sources)
    if client is None:
        return Job(collection=collection)
    names = (n for n, value in variables.items() if value is client and not n.startswith("_"))
    name, is_local = next(names, None), _is(client.cluster, "distributed", "LocalCluster")
    return Job(
        is_local,
        client.status == "running",
        name,
        cells.starting(name, type(client.cluster).__name__, sources) if is_local else None,
        client.cluster is None,
        collection,
        ("dask.base", "compute") not in library_calls(error),
        len(client.cluster.worker_spec) if is_local else 1,
    )


def _users_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Those in this kernel."""
    return [
        (frame, number)
        for frame, number in frames_behind(error)
        if not is_library(frame.f_code) and _REBUILT not in frame.f_code.co_names
    ]


def _in_dasks_frames(error: BaseException) -> Iterator[Any]:
    for frame, _ in frames_behind(error):
        if module_of(frame.f_code).partition(".")[0] in ("dask", "distributed"):
            for value in list(library_variables(frame).values()):
                yield from value[:_MOST_ITEMS] if type(value) in (list, tuple) else [value]  # type: ignore[index]


def _collection(
    error: BaseException, variables: dict[str, Any], line: str, sources: Sequence[str]
) -> Collection | None:
    """The one that `compute` was given; behind a future, the one that the line leads back to."""
    names, calls = cells.behind(line, sources)
    named = [variables[name] for name in names if name in variables]
    computed = [value for value in _in_dasks_frames(error) if _kind(value)]
    first = next(filter(_kind, [*computed, *named]), None)
    if first is None:
        return None
    arrays = [value for value in (*computed, *named) if _kind(value) == "array"]
    chunks = (math.prod(a.chunksize) * a.itemsize for a in arrays)
    result = first.nbytes if computed and _kind(first) == "array" else None
    return Collection(
        _kind(first),
        result if type(result) is int else None,  # NaN where a length is unknown
        max((size for size in chunks if type(size) is int), default=None),
        cells.splitting(calls),
        *cells.resplitting(calls),
    )


def _kind(value: object) -> Any:
    kinds = ("array", "dataframe", "bag")
    is_collection = hasattr(type(value), "__dask_graph__")
    return next((kind for kind in kinds if is_collection and _is(value, f"dask.{kind}")), None)
