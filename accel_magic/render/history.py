"""The table of cells. It is as wide with eight cards as with one: a row has its highest card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_magic.model.cells import CellRecord, Usage, cell_label, first_line
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import MIB, format_percent, format_seconds
from accel_magic.render.children import ChildRow, cell_rows
from accel_magic.render.footer import by_peak, format_kept, format_peak, is_active, is_used
from accel_magic.render.view import View, columns
from accel_magic.render.worker_cells import Summary, history_summary

_MARKS = {
    "~": "~ sampled peak, which can be low.",
    "*": "* the whole card's memory, not only this kernel's.",
}
_LEGEND = "Kept is the end less the start. CPU and util are means, n/a for cells under a second."
_CARDS = "Each cell shows its highest card, and under it the others that it changed or kept busy."
_DRIFT_BYTES = 25 * MIB


class Figures(NamedTuple):
    """One device through one cell, in words."""

    name: str
    usage: Usage
    peak: str
    kept: str
    utilization: str
    allocator: tuple[str, ...]  # the allocated peak, what was kept of it, and the reserved peak


class Row(NamedTuple):
    record: CellRecord
    number: str
    source: str
    outcome: str
    host: Figures
    cards: list[Figures]  # highest first
    workers: Summary | None
    children: list[ChildRow]


class Highest(NamedTuple):
    """The highest peak in the table, of the cards or of RAM."""

    figures: Figures
    cell: str


class Table(NamedTuple):
    rows: list[Row]
    cards: list[str]
    framework: str  # whose allocator has columns, if any has
    highest: list[Highest]
    notes: list[str]

    @property
    def source_heading(self) -> str:
        return "source" if any(row.source for row in self.rows) else ""

    @property
    def card_heading(self) -> str:
        return self.cards[0] if len(self.cards) == 1 else "highest card"

    @property
    def card_scale_bytes(self) -> int:
        return max((_peak(row.cards[0]) for row in self.rows if row.cards), default=0)

    def is_highest(self, figures: Figures) -> bool:
        return any(figures is highest.figures for highest in self.highest)


def history_table(shown: Sequence[CellRecord], cell_count: int) -> Table:
    cards = list(dict.fromkeys(d for record in shown for d in record.devices if d != HOST))
    notes = []
    if len(cards) > 1:
        idle = [card for card in cards if not any(map(is_used, _usages(shown, card)))]
        cards = [card for card in cards if card not in idle]
        notes += [_CARDS] if len(cards) > 1 else []
        notes += [f"Not used by these cells: {', '.join(idle)}."] if idle else []
    troubled: dict[str, list[str]] = {}
    for device in (HOST, *cards):
        for problem in dict.fromkeys(u.problem for u in _usages(shown, device) if u.problem):
            troubled.setdefault(problem, []).append(device)
    notes += [f"{', '.join(names)}: n/a where {problem}." for problem, names in troubled.items()]
    if len(shown) < cell_count:
        notes.append(
            f"The last {len(shown)} of {cell_count:,} cells; %accel history --all shows all."
        )
    rows = [_row(record, cards) for record in shown]
    on_workers = _on_workers(rows)
    drawn = [figures for row in rows for figures in (row.host, *row.cards)]
    drawn += [figures for figures, _ in on_workers]
    peaks = "".join(figures.peak + "".join(figures.allocator) for figures in drawn)
    peaks += "".join(child.memory for row in rows for child in row.children)
    marks = "  ".join(meaning for mark, meaning in _MARKS.items() if mark in peaks)
    frameworks = dict.fromkeys(f.usage.allocator.framework for f in drawn if f.usage.allocator)
    highest = [
        _highest([(row.cards[0], row) for row in rows if row.cards]),
        _highest([(row.host, row) for row in rows]),
        _highest(on_workers),
    ]
    notes += filter(None, [marks, _LEGEND])
    return Table(rows, cards, " or ".join(frameworks), list(filter(None, highest)), notes)


def history_view(shown: Sequence[CellRecord], cell_count: int) -> View:
    table = history_table(shown, cell_count)
    card = ["card", "peak", "kept", "util"] if table.cards else []
    card += [f"{table.framework} allocated", "kept", "reserved"] if table.framework else []
    grid = [["In", "time", "RAM peak", "kept", "CPU", *card, table.source_heading]]
    under: dict[int, list[str]] = {}  # lines that stand outside the columns, by the one above
    for row in table.rows:
        source = f"{row.source}  [{row.outcome}]".lstrip() if row.outcome else row.source
        host = [row.host.peak, row.host.kept, row.host.utilization]
        first, *others = [
            [f.name, f.peak, f.kept, f.utilization, *f.allocator] for f in row.cards
        ] or [[]]
        start = [row.number, format_seconds(row.record.seconds), *host]
        grid.append([*start, *_padded(first, len(card)), source])
        grid += [[""] * len(start) + _padded(other, len(card) + 1) for other in others]
        under[len(grid) - 1] = [child.text for child in row.children]
        under[len(grid) - 1] += row.workers.lines if row.workers else []
    highest = " | ".join(f"{h.figures.name} {h.figures.peak}, {h.cell}" for h in table.highest)
    lines = [f"Highest peak: {highest}", ""] if highest else []
    for number, line in enumerate(columns(grid, left=[len(grid[0]) - 1])):
        lines += [line, *(f"      {text}" for text in under.get(number, ()))]
    lines += ["", *table.notes]
    return View(lines, "history", {"table": table})


def _on_workers(rows: Sequence[Row]) -> list[tuple[Figures, Row]]:
    """Each cell's fullest worker. RAM does not compare with cards, which go first."""
    peaks = [(row.workers.peak, row) for row in rows if row.workers and row.workers.peak]
    peaks = [(peak, row) for peak, row in peaks if peak.device != HOST] or peaks
    return [
        (_figures(device, usage)._replace(name=f"a worker's {device_name(device)}"), row)
        for (_, device, usage), row in peaks
    ]


def _padded(texts: list[str], length: int) -> list[str]:
    return texts + [""] * (length - len(texts))


def _usages(records: Sequence[CellRecord], device: str) -> list[Usage]:
    return [record.devices[device] for record in records if device in record.devices]


def _peak(figures: Figures) -> int:
    return figures.usage.memory.peak_bytes or 0


def _highest(candidates: Sequence[tuple[Figures, Row]]) -> Highest | None:
    """A cell that only inherited its peak gives way to the first that got there."""
    top, row = max(candidates, key=lambda candidate: _peak(candidate[0]), default=(None, None))
    if top is None or row is None or not _peak(top):
        return None
    if _peak(top) - (top.usage.memory.start_bytes or 0) < _DRIFT_BYTES:
        floor = _peak(top) - min(_DRIFT_BYTES, _peak(top) // 100)
        top, row = next(candidate for candidate in candidates if _peak(candidate[0]) >= floor)
    return Highest(top, cell_label(row.record.execution_count))


def _row(record: CellRecord, cards: Sequence[str]) -> Row:
    codes = ", ".join(diagnosis.code for diagnosis in record.diagnoses)
    ranked = by_peak(record, (card for card in cards if card in record.devices))
    ranked[1:] = [card for card in ranked[1:] if is_active(record.devices[card])]
    return Row(
        record,
        number=str(record.execution_count or "-"),
        source=first_line(record.source, 36),
        outcome=codes or ("failed" if record.failed else ""),
        host=_figures(HOST, record.devices[HOST]),
        cards=[_figures(card, record.devices[card]) for card in ranked],
        workers=history_summary(record),
        children=cell_rows(record.processes),
    )


def _figures(device: str, usage: Usage) -> Figures:
    whose = "*" if usage.scope == "device" and usage.memory.peak_bytes is not None else ""
    use = usage.allocator
    return Figures(
        device_name(device),
        usage,
        format_peak(usage.memory) + whose,
        format_kept(usage.memory),
        format_percent(usage.utilization_pct),
        (format_peak(use.allocated), format_kept(use.allocated), format_peak(use.reserved))
        if use
        else (),
    )
