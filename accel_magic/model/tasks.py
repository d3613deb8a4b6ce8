"""A Dask task that failed or lost its worker: what the program says, and what the cluster does."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

UNKNOWN_SIGNAL = 255  # the exit status of a worker whose nanny does not know which signal ended it


class Worker(NamedTuple):
    """One process of a worker. A restart keeps its name and its nanny, and may keep its address."""

    address: str
    name: str | None = None
    pid: int | None = None
    threads: int | None = None
    limit_bytes: int | None = None
    nanny: str | None = None


class Host(NamedTuple):
    """A worker's machine."""

    workers: int  # that share it
    total_bytes: int | None = None  # or the limit of its container or job
    free_bytes: int | None = None
    held_bytes: int = 0  # by those workers, who would give it back if they were started anew


class Fate(NamedTuple):
    """What the cluster knows of one worker's end."""

    answered: bool = False  # the scheduler did
    over_limit: bool = False  # its nanny stopped it for that
    used_bytes: int | None = None  # when it did
    signal: int | None = None
    exit_status: int | None = None
    silent_s: float | None = None  # the scheduler gave it up after so long
    closed_for: str | None = None  # Dask's own reason, where it closed the worker itself
    instead: str | None = None  # the address that `over_limit` is about, if it is another worker's
    tasks: int | None = None  # that had been sent to it
    host: Host | None = None


class WrittenCall(NamedTuple):
    """A call in one of the user's cells."""

    place: str
    function: str
    keywords: Mapping[str, str]  # each value's source


class Collection(NamedTuple):
    """The Dask array, table or bag that was being computed."""

    kind: Literal["array", "dataframe", "bag"]
    result_bytes: int | None = None
    chunk_bytes: int | None = None  # of the largest in the arrays that it is made from
    split_by: WrittenCall | None = None
    resplit_by: WrittenCall | None = None  # a later `rechunk` or `repartition`
    whole_axis: bool = False  # which that asks for


class Job(NamedTuple):
    """What the user's program asked of the cluster."""

    is_local: bool = False  # this kernel started the workers, on its own machine
    is_open: bool = False  # its client has not been closed
    client_name: str | None = None
    started_by: WrittenCall | None = None
    on_command_line: bool = False  # the client was given only an address
    collection: Collection | None = None
    by_futures: bool = False  # whose failure Dask keeps, and gives again for the same call
    workers: int = 1  # of a local cluster


class Task(NamedTuple):
    """The one that Dask blames for its workers' deaths."""

    name: str
    deaths: int
    defined_in: str | None = None  # the cell with a function of that name
    prints_crashes: bool = False  # that cell switches `faulthandler` on
