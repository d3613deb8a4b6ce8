"""The finished cells. Cards are kept by UUID, and numbered when a record is asked for."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from accel_magic.devices.numbering import hidden_id
from accel_magic.model.cells import (
    INSTANT_S,
    NOT_SAMPLED,
    AllocatorUse,
    CellRecord,
    Span,
    Split,
    Usage,
)
from accel_magic.model.children import Child, Role
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.ranks import RankEnd
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB
from accel_magic.monitor import levels
from accel_magic.monitor.children import (
    numbered,
    with_command_code,
    with_ranks,
    with_roles,
    without_shells,
)

if TYPE_CHECKING:
    from accel_magic.model.cluster import WorkerUse
    from accel_magic.model.peak import PeakBreakdown

_OUR_MAGICS = re.compile(r"(?:\s*%(?:accel|(?:re)?load_ext accel_magic)\b[^\n]*(?:\n|$))+\s*")
_NOTABLE_BYTES = 25 * MIB
_NOT_MEASURED = Usage(problem=NOT_SAMPLED)


@dataclass(slots=True)
class Entry:
    """A finished cell, which the watcher's figures complete a moment later."""

    execution_count: int | None
    source: str
    started: float
    seconds: float
    host: Usage
    allocators: dict[str, AllocatorUse]
    cards: dict[str, Usage] = field(default_factory=dict)
    ran_program: bool = False
    oom_killed: bool = False
    settled: bool = False
    failed: bool = False
    diagnoses: tuple[Diagnosis, ...] = ()
    notes: tuple[str, ...] = ()
    split: Split | None = None
    peak_by: PeakBreakdown | None = None
    workers: Sequence[WorkerUse] = ()
    children: tuple[Child, ...] = ()
    command_code: int | None = None  # IPython's `_exit_code`, if the cell was one `!command`
    ranks: Sequence[RankEnd] = ()  # from a launcher's exception
    in_pools: frozenset[int] = frozenset()  # the PIDs of pools' workers, at its start or its end
    roles: Mapping[int, Role] | None = None  # by PID, as its explanation gave them
    children_kept_bytes: int = 0  # their part of what it kept in RAM

    @property
    def instant(self) -> bool:
        return self.seconds < INSTANT_S

    @property
    def only_our_magics(self) -> bool:
        return _OUR_MAGICS.fullmatch(self.source) is not None

    @property
    def moved_bytes(self) -> int:
        """The most that moved by the kernel's own counters, which need no wait."""
        gauges = [g for use in self.allocators.values() for g in (use.allocated, use.reserved)]
        return max(level.moved_bytes for level in (self.host.memory, *gauges))

    def complete(self, device: str, span: Span) -> None:
        if device == HOST:
            self.host = levels.host_usage(self.host, span)
            first, last = levels.children_at_edges(span)
            self.children_kept_bytes = last - first
            if span.first and span.last and span.first.oom_kills is not None:
                self.oom_killed = (span.last.oom_kills or 0) > span.first.oom_kills
        else:
            # Replaced whole, since the main thread may be reading it.
            self.cards = {**self.cards, device: levels.card_usage(span)}

    @property
    def kept_much(self) -> bool:
        levels = [usage.memory for usage in (self.host, *self.cards.values())]
        levels += [use.allocated for use in self.allocators.values()]
        return any(abs(level.delta_bytes or 0) >= _NOTABLE_BYTES for level in levels)

    def record(self, ids: Mapping[str, str]) -> CellRecord:
        cards = self.cards
        devices: dict[str, Usage] = {HOST: self.host}
        devices.update({name: cards.get(uuid, _NOT_MEASURED) for uuid, name in ids.items()})
        for name, use in self.allocators.items():
            devices[name] = levels.with_allocator(devices.get(name), use)
        for uuid, usage in cards.items():
            # A child process can use a card that is hidden from the kernel itself.
            if uuid not in ids and usage.scope == "kernel" and usage.memory.peak_bytes:
                devices[hidden_id(uuid)] = usage
        children = without_shells(with_command_code(self.children, self.command_code))
        children = with_roles(with_ranks(children, self.ranks), self.in_pools, self.roles)
        return CellRecord(
            self.execution_count,
            self.source,
            self.seconds,
            devices,
            self.failed,
            self.diagnoses,
            self.notes,
            self.split,
            self.peak_by,
            workers=self.workers,
            processes=numbered(children, ids),
        )


class Records(Sequence[CellRecord]):
    """Makes each record when it is asked for, so that the last few of many cost little."""

    def __init__(self, entries: Sequence[Entry], ids: Mapping[str, str]) -> None:
        self.entries = entries
        self._ids = ids

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [entry.record(self._ids) for entry in self.entries[index]]
        return self.entries[index].record(self._ids)

    def where(self, wanted: Callable[[Entry], object]) -> Records:
        return Records([entry for entry in self.entries if wanted(entry)], self._ids)
