"""How a cluster's workers are named, ranked and grouped, wherever they are drawn."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from accel_magic.model.units import format_bytes, shorten

_LONGEST_NAME = 26
LONGEST_PROBLEM = 200
_MOST_PROBLEMS = 3
_MOST_NAMED = 3


class Worker(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def host(self) -> str | None: ...


_Worker = TypeVar("_Worker", bound=Worker)


def short_name(name: str) -> str:
    """A worker with no name goes by its address. Alike names differ at their ends."""
    name = name.rpartition("://")[2] or name
    keep = (_LONGEST_NAME - 3) // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:keep]}...{name[-keep:]}"


def on_host(worker: Worker) -> str:
    """Empty where the name is an address, which has said it."""
    if worker.host is None or f"://{worker.host}:" in worker.name:
        return ""
    return f" on {short_name(worker.host)}"


def label(worker: Worker) -> str:
    return f"worker {short_name(worker.name)}{on_host(worker)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def hosts_of(workers: Iterable[Worker]) -> str:
    hosts = {worker.host or "" for worker in workers}
    return short_name(hosts.pop()) if len(hosts) == 1 else count(len(hosts), "host")


def names(workers: Sequence[Worker]) -> str:
    if len(workers) == 1:
        return label(workers[0])
    first = ", ".join(short_name(worker.name) for worker in workers[:_MOST_NAMED])
    more = ", ..." * (len(workers) > _MOST_NAMED)
    return f"{count(len(workers), 'worker')} on {hosts_of(workers)} ({first}{more})"


def problem_lines(troubled: Iterable[tuple[Worker, str]]) -> list[str]:
    """One for each reason, so that a lost scheduler is said once."""
    by_reason: dict[str, list[Worker]] = {}
    for worker, problem in troubled:
        by_reason.setdefault(shorten(problem, LONGEST_PROBLEM), []).append(worker)
    reasons = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    lines = [f"{names(workers)} n/a: {reason}" for reason, workers in reasons[:_MOST_PROBLEMS]]
    if others := [worker for _, workers in reasons[_MOST_PROBLEMS:] for worker in workers]:
        lines.append(f"{names(others)} n/a for other reasons")
    return lines


def by_host(workers: Iterable[_Worker]) -> dict[str | None, list[_Worker]]:
    """Hosts come in the order of their first workers."""
    hosts: dict[str | None, list[_Worker]] = {}
    for worker in workers:
        hosts.setdefault(worker.host, []).append(worker)
    return hosts


def fullness(level: int | None, limit: int | None) -> tuple[float, int]:
    """What ranks a device: its share of its limit, and then its size."""
    return (level or 0) / limit if limit else 0.0, level or 0


def of_limit(level: str, limit: int | None) -> str:
    return f"{level} of {format_bytes(limit)}" if limit else level


def total(sizes: Iterable[int | None]) -> int | None:
    """Unknown if any part is."""
    parts = list(sizes)
    return None if None in parts or not parts else sum(filter(None, parts))


def mean(percents: Iterable[float | None]) -> float | None:
    known = [percent for percent in percents if percent is not None]
    return sum(known) / len(known) if known else None
