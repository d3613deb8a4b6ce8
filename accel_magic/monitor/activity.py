"""Joins the watcher's traces with the kernel's cells."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence

from accel_magic.model.cells import Span
from accel_magic.model.readings import HOST, Card, Sample
from accel_magic.model.timeline import Activity, Band, Lane, Timeline
from accel_magic.monitor.history import Entry
from accel_magic.watcher.protocol import Replayed

_RECENT_CELLS = 5
_MOST_COLUMNS = 240
_FEWEST_COLUMNS = 60
_COLUMNS_IN_ALL = 540  # shared among the devices, which bounds a frame's size and cost


def columns_for(cards: int) -> int:
    return min(_MOST_COLUMNS, max(_FEWEST_COLUMNS, _COLUMNS_IN_ALL // (cards + 1)))


def lanes(replayed: Replayed, cards: Sequence[Card], ids: Mapping[str, str]) -> list[Lane]:
    return [
        Lane(device, name, course.trace, course.latest)
        for key, device, name in _devices(cards, ids)
        if (course := replayed.devices.get(key))
    ]


def assemble(
    replayed: Replayed,
    entries: Sequence[Entry],
    running: Entry | None,
    cards: Sequence[Card],
    ids: Mapping[str, str],
) -> Activity:
    if running:
        for key, course in replayed.devices.items():
            if course.running:
                running.complete(key, course.running)
    newest_first = itertools.chain([running] if running else [], reversed(entries))
    shown = itertools.takewhile(lambda e: e.started + e.seconds > replayed.start, newest_first)
    bands = [_band(entry) for entry in shown][::-1]
    working = (entry for entry in reversed(entries) if not entry.only_our_magics)
    return Activity(
        _timeline(replayed.start, replayed.end, lanes(replayed, cards, ids), bands),
        running.record(ids) if running else None,
        [entry.record(ids) for entry in itertools.islice(working, _RECENT_CELLS)][::-1],
        replayed.cpu_s,
    )


def cell_timeline(
    entry: Entry, spans: Mapping[str, Span], cards: Sequence[Card], ids: Mapping[str, str]
) -> Timeline:
    lanes = [
        Lane(device, name, span.trace, span.last or span.first or Sample())
        for key, device, name in _devices(cards, ids)
        if (span := spans.get(key)) and span.trace.used_bytes
    ]
    return _timeline(entry.started, entry.started + entry.seconds, lanes, [])


def _devices(cards: Sequence[Card], ids: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """(the watcher's key, id, name), with the GPUs first."""
    names = {card.uuid: card.name for card in cards}
    return [*((uuid, device, names[uuid]) for uuid, device in ids.items()), (HOST, HOST, "")]


def _band(entry: Entry) -> Band:
    end = entry.started + entry.seconds
    return Band(entry.execution_count, entry.started, end, entry.failed, bool(entry.diagnoses))


def _timeline(start: float, end: float, lanes: Sequence[Lane], bands: Sequence[Band]) -> Timeline:
    return Timeline(start, end, min(0, end - time.monotonic()) + time.time(), lanes, bands)
