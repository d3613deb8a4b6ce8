"""A cluster's workers in `%accel status`: by host, the fullest first, and the rest summed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.model.cluster import WorkerStatus
from accel_magic.model.readings import HOST, DeviceStatus
from accel_magic.model.units import UNKNOWN, format_bytes, format_percent
from accel_magic.render import workers as words
from accel_magic.render.chart import Bar, memory_bar
from accel_magic.render.view import columns

_MOST_WORKERS = 8
_BAR_WIDTH = 10


class Gauge(NamedTuple):
    """One device, or several summed."""

    name: str
    bar: Bar | None
    memory: str
    utilization: str


class Row(NamedTuple):
    name: str
    ram: Gauge
    card: Gauge | None
    summed: bool = False


class Panel(NamedTuple):
    title: str
    in_all: str
    hosts: list[tuple[str, list[Row]]]
    problems: list[str]
    remark: str
    several_hosts: bool

    @property
    def has_cards(self) -> bool:
        return any(row.card for _, rows in self.hosts for row in rows)


def workers_panel(workers: Sequence[WorkerStatus]) -> Panel | None:
    if not workers:
        return None
    heard = sorted((w for w in workers if not _problem(w)), key=_fullness, reverse=True)
    named = words.by_host(heard[:_MOST_WORKERS])
    rest = words.by_host(heard[_MOST_WORKERS:])
    hosts = []
    for host, fullest in named.items():
        rows = [_row(worker) for worker in fullest]
        rows += [_summed(rest.pop(host))] if host in rest else []
        hosts.append((words.hosts_of(fullest), rows))
    if others := [worker for group in rest.values() for worker in group]:
        place = words.count(len(rest), "other host") if len(rest) > 1 else words.hosts_of(others)
        hosts.append((place, [_summed(others)]))
    title = f"{words.count(len(workers), 'worker')} on {words.hosts_of(workers)}"
    if unheard := len(workers) - len(heard):
        title += f", {unheard:,} without figures"
    troubled = [(worker, problem) for worker in workers if (problem := _problem(worker))]
    troubled += [
        (worker, f"{card.id}: {card.unknown.get('used_bytes', 'its memory cannot be read')}")
        for worker in heard
        for card in _cards(worker)
        if _level(card) is None
    ]
    return Panel(
        title,
        f"RAM {_summed(heard).ram.memory} in all" if len(heard) > 1 else "",
        hosts,
        words.problem_lines(troubled),
        _remark(heard),
        several_hosts=len(words.by_host(workers)) > 1,
    )


def panel_lines(panel: Panel) -> list[str]:
    card = ["card", "", "util"] if panel.has_cards else []
    grid = [["host", "worker", "RAM", "CPU", *card]]
    for host, rows in panel.hosts:
        for row in rows:
            card = [row.card.name, *_texts(row.card)] if row.card else [""] * len(card)
            grid.append([host if row is rows[0] else "", row.name, *_texts(row.ram), *card])
    body = [*(columns(grid, left=[0, 1, 2, 4, 5]) if panel.hosts else []), *panel.problems]
    heading = "Dask  " + ", ".join(filter(None, [panel.title, panel.in_all]))
    return [heading, *(f"  {line}" for line in (*body, panel.remark) if line)]


def _texts(gauge: Gauge) -> tuple[str, str]:
    bar = f"[{gauge.bar.text(_BAR_WIDTH)}] " if gauge.bar else ""
    return bar + gauge.memory, gauge.utilization


def _remark(heard: Sequence[WorkerStatus]) -> str:
    most_cards = max((len(_cards(worker)) for worker in heard), default=0)
    parts = ["RAM is each worker's own, against its limit."] if heard else []
    if most_cards:
        which = "A worker shows its fullest card, with" if most_cards > 1 else "A card shows"
        parts.append(f"{which} all that is on it.")
    if len(heard) > _MOST_WORKERS or most_cards > 1:
        parts.append("%accel status --json has every one.")
    return " ".join(parts)


def _ram(worker: WorkerStatus) -> DeviceStatus:
    return next((d for d in worker.devices if d.id == HOST), DeviceStatus(HOST, ""))


def _cards(worker: WorkerStatus) -> list[DeviceStatus]:
    return [device for device in worker.devices if device.id != HOST]


def _problem(worker: WorkerStatus) -> str | None:
    return worker.problem or (None if worker.devices else "it has not reported")


def _level(device: DeviceStatus) -> int | None:
    """A card runs out by all that is on it, and a worker's RAM by its own."""
    own = device.id == HOST or device.used_bytes is None
    return device.kernel_bytes if own else device.used_bytes


def _device_fullness(device: DeviceStatus) -> tuple[float, int]:
    return words.fullness(_level(device), device.total_bytes)


def _fullest_card(worker: WorkerStatus) -> DeviceStatus | None:
    """One that it uses goes before another's."""
    return max(
        _cards(worker), key=lambda c: (bool(c.kernel_bytes), _device_fullness(c)), default=None
    )


def _fullness(worker: WorkerStatus) -> tuple[float, int]:
    return max(map(_device_fullness, filter(None, (_ram(worker), _fullest_card(worker)))))


def _gauge(name: str, devices: Sequence[DeviceStatus], own: int | None) -> Gauge:
    level = words.total(map(_level, devices))
    limit = words.total(device.total_bytes for device in devices)
    return Gauge(
        name,
        memory_bar(limit, level, own),
        UNKNOWN if level is None else words.of_limit(format_bytes(level), limit),
        format_percent(words.mean(device.utilization_pct for device in devices)),
    )


def _row(worker: WorkerStatus) -> Row:
    ram, card = _ram(worker), _fullest_card(worker)
    return Row(
        words.short_name(worker.name),
        _gauge("RAM", [ram], ram.kernel_bytes),
        card and _gauge(card.id, [card], card.kernel_bytes),
    )


def _summed(workers: Sequence[WorkerStatus]) -> Row:
    if len(workers) == 1:
        return _row(workers[0])
    rams = [_ram(worker) for worker in workers]
    seen = [(w.host, card) for w in workers for card in _cards(w) if _level(card) is not None]
    # Workers of one host can share a card, and each has its own number for it.
    cards = list({(host, card.uuid or card.id): card for host, card in seen}.values())
    on_cards = words.total(card.kernel_bytes for _, card in seen)
    return Row(
        f"{len(workers):,} more",
        _gauge("RAM", rams, words.total(map(_level, rams))),
        _gauge(words.count(len(cards), "card"), cards, on_cards) if cards else None,
        summed=True,
    )
