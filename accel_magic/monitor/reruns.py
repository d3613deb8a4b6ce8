"""Finds a cell's earlier runs, and what has changed since by more than noise."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from accel_magic.model.cells import CellRecord, Level, PeakChange, Rerun, Usage, cell_label
from accel_magic.model.units import MIB

_MOST_CELLS, _MOST_COMPARED, _MOST_CHARACTERS = 500, 50, 4000
_NOISE_S, _TIME_NOISE = 0.5, 0.15
_NOISE_BYTES, _PEAK_NOISE, _SAMPLING_NOISE = 50 * MIB, 0.05, 0.25
_WELL_SAMPLED_S = 1.0
_ALIKE, _ALIKE_IF_EXTENDED = 0.8, 0.6
_COMMENT = re.compile(r"(?:^|[ \t])#.*|^%%accel.*", re.M)
_WORD = re.compile(r"[^\W\d]\w*|\d[\w.]*")
_ASSIGNED = re.compile(r"^(\w+)[\w, ]{0,80}=(?!=)", re.M)


class _Words(NamedTuple):
    """What likeness is judged by. All numbers count as one word, as they are what gets tuned."""

    counts: Counter[str]
    assigned: frozenset[str]

    @classmethod
    def of(cls, source: str) -> _Words:
        code = _COMMENT.sub("", source[:_MOST_CHARACTERS])
        words = ("0" if word[0].isdigit() else word for word in _WORD.findall(code))
        return cls(Counter(words), frozenset(_ASSIGNED.findall(code)))

    def likeness(self, other: _Words) -> float:
        """The share of words in common, or 0 for what is likely another cell."""
        if self.assigned and other.assigned and self.assigned.isdisjoint(other.assigned):
            return 0
        shared = (self.counts & other.counts).total()
        sizes = self.counts.total(), other.counts.total()
        share = 2 * shared / (sum(sizes) or 1)
        return share if share >= (_ALIKE_IF_EXTENDED if shared in sizes else _ALIKE) else 0


class _Runs(NamedTuple):
    """One cell's last run that finished, and its last failure since."""

    source: str = ""
    words: _Words | None = None  # only for a cell with no id
    finished: CellRecord | None = None
    failed: CellRecord | None = None


class Reruns:
    """The cells that have had a footer, least recently run first."""

    def __init__(self) -> None:
        self._cells: dict[object, _Runs] = {}

    def knows(self, cell_id: str | None) -> bool:
        return cell_id in self._cells

    def forget(self, cell_id: str | None) -> None:
        self._cells.pop(cell_id, None)

    def add(self, record: CellRecord, cell_id: str | None) -> Rerun | None:
        """Remembers this run, and gives its changes, if it has any."""
        words = None if cell_id else _Words.of(record.source)
        key = self._most_alike(record.source, words) if words else cell_id
        earlier = self._cells.pop(key, _Runs())
        finished, failed = (earlier.finished, record) if record.failed else (record, None)
        self._cells[key] = _Runs(record.source, words, finished, failed)
        if len(self._cells) > _MOST_CELLS:
            del self._cells[next(iter(self._cells))]
        return _compare(record, earlier)

    def _most_alike(self, source: str, words: _Words) -> object:
        """The key of that cell, or a new key. Of equals, the latest wins."""
        best, key = (False, 0.0), object()
        for candidate, runs in itertools.islice(reversed(self._cells.items()), _MOST_COMPARED):
            if runs.words and (score := (runs.source == source, words.likeness(runs.words))) > best:
                best, key = score, candidate
        return key


def _compare(now: CellRecord, earlier: _Runs) -> Rerun | None:
    before = earlier.finished or earlier.failed
    if before is None:
        return None
    seconds = before.seconds if _time_changed(now, before) else None
    peaks = tuple(_peak_changes(now, earlier))
    return Rerun(before.execution_count, seconds, peaks) if peaks or seconds is not None else None


def _time_changed(now: CellRecord, before: CellRecord) -> bool:
    if any(run.failed or run.peak_by for run in (now, before)):  # cut short, or slowed by tracing
        return False
    noise = max(_NOISE_S, _TIME_NOISE * max(now.seconds, before.seconds))
    return abs(now.seconds - before.seconds) >= noise


def _peak_changes(now: CellRecord, earlier: _Runs) -> Iterator[PeakChange]:
    for device in now.devices:
        # A failure that went higher than the last finished run is what the user is mending.
        runs = [run for run in (earlier.finished, earlier.failed) if run and device in run.devices]
        runs.sort(key=lambda run: -(run.devices[device].in_use.peak_bytes or 0))
        if runs and (change := _peak_change(device, now, runs[0])):
            yield change


def _peak_change(device: str, now: CellRecord, before: CellRecord) -> PeakChange | None:
    framework, level, was = _comparable(now.devices[device], before.devices[device])
    if level.peak_bytes is None or was.peak_bytes is None:
        return None
    change = level.peak_bytes - was.peak_bytes
    low_run, low, high = (now, level, was) if change < 0 else (before, was, level)
    if low_run.failed or (framework and _may_have_missed_it(low, low_run.seconds)):
        return None
    only_sampling_differs = high.peak_exact and not low.peak_exact and now.source == before.source
    share = _SAMPLING_NOISE if only_sampling_differs else _PEAK_NOISE
    if abs(change) < max(_NOISE_BYTES, share * max(level.peak_bytes, was.peak_bytes)):
        return None
    shift = 0
    if level.start_bytes is not None and was.start_bytes is not None:
        shift = level.start_bytes - was.start_bytes
    return PeakChange(
        device,
        framework,
        level,
        was,
        start_shift_bytes=shift if shift / change >= 0.5 else 0,
        failed_in=cell_label(before.execution_count) if before.failed else None,
    )


def _comparable(now: Usage, before: Usage) -> tuple[str | None, Level, Level]:
    """The framework's own levels where it did the work, since its cache hides a lower peak."""
    use, used = now.allocator, before.allocator
    if use and used and use.framework == used.framework:
        moved = max(use.allocated.moved_bytes, used.allocated.moved_bytes)
        if moved >= min(_NOISE_BYTES, max(now.moved_bytes, before.moved_bytes)):
            return use.framework, use.allocated, used.allocated
    return None, now.memory, before.memory if now.scope == before.scope else Level()


def _may_have_missed_it(level: Level, seconds: float) -> bool:
    """Whether an allocator's peak rests on no more than the two ends of a quick cell."""
    at_an_end = level.peak_bytes in (level.start_bytes, level.end_bytes)
    return at_an_end and not level.peak_exact and seconds < _WELL_SAMPLED_S
