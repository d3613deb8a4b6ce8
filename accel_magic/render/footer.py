"""The line under a cell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from accel_magic.model.cells import NOT_SAMPLED, CellRecord, Level, PeakChange, Usage, cell_label
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import MIB, format_bytes, format_change, format_percent, format_seconds
from accel_magic.render.view import View

LEGEND = (
    "Peak is the most held during the cell, and ~ marks a sampled one, which can be low. "
    "Kept is the end less the start. Memory is this kernel's unless it says whole card."
)
_MOST_GPUS = _MOST_WORKERS = 2


class _Part(NamedTuple):
    name: str
    figures: str
    usage: Usage
    highest: bool  # of several cards


class _Change(NamedTuple):
    now: str
    before: str
    lower: bool


def format_peak(level: Level) -> str:
    sampled = level.peak_bytes is not None and not level.peak_exact
    return ("~" if sampled else "") + (
        "0 MiB" if level.peak_bytes == 0 else format_bytes(level.peak_bytes)
    )


def format_kept(level: Level) -> str:
    """Less than a mebibyte is the interpreter's own noise."""
    change = level.delta_bytes
    return "0 MiB" if change is not None and abs(change) < MIB else format_change(change)


def is_active(usage: Usage) -> bool:
    """Whether the cell changed this card or kept it busy, or the card failed."""
    failed = usage.problem not in (None, NOT_SAMPLED)
    may_be_ours = usage.scope == "device" or usage.memory.peak_bytes
    return failed or usage.moved_bytes >= MIB or bool(may_be_ours and usage.utilization_pct)


def is_used(usage: Usage) -> bool:
    return is_active(usage) or (usage.scope == "kernel" and bool(usage.memory.peak_bytes))


def by_peak(record: CellRecord, cards: Iterable[str]) -> list[str]:
    """Highest first, and of equals the one that the cell moved most."""

    def height(card: str) -> tuple[int, int]:
        usage = record.devices[card]
        return usage.memory.peak_bytes or 0, usage.moved_bytes

    return sorted(cards, key=height, reverse=True)


def footer_view(record: CellRecord) -> View:
    cards = [d for d, usage in record.devices.items() if d != HOST and not _says_nothing(usage)]
    if len(cards) > 1:
        cards = by_peak(record, (card for card in cards if is_used(record.devices[card])))
    # The highest card always shows. After it, a card that the cell left alone comes last.
    cards[1:] = sorted(cards[1:], key=lambda card: not is_active(record.devices[card]))
    peaks = [record.devices[card].memory.peak_bytes or 0 for card in cards]
    highest = cards[0] if len(cards) > 1 and peaks[0] > min(peaks) else None
    parts = [
        _part(device, usage, highest=device == highest)
        for device, usage in record.devices.items()
        if device in (HOST, *cards[:_MOST_GPUS])
    ]
    more = _more(record, cards[_MOST_GPUS:])
    texts = (f"{p.name} {p.figures}{', highest card' * p.highest}" for p in parts)
    lines = [" | ".join(filter(None, [format_seconds(record.seconds), *texts, more]))]
    workers = None
    if record.workers:
        from accel_magic.render.worker_cells import summary  # few kernels have a cluster

        workers = summary(record.workers, _MOST_WORKERS)
        lines += workers.lines
    since, changes = _changes(record)
    if changes:
        lines.append(f"{since} " + " | ".join(f"{c.now}, {c.before}" for c in changes))
    lines += [f"note: {note}" for note in record.notes]
    context = {"seconds": record.seconds, "parts": parts, "more": more, "legend": LEGEND}
    context["workers"] = workers
    return View(
        lines, "footer", {**context, "since": since, "changes": changes, "notes": record.notes}
    )


def _says_nothing(usage: Usage) -> bool:
    """Such as a Mac's GPU, beside a cell that no framework has taken there."""
    return usage.scope == "kernel" and usage.memory.peak_bytes is None and not usage.problem


def _more(record: CellRecord, cards: list[str]) -> str:
    if not cards:
        return ""
    level = record.devices[by_peak(record, cards)[0]].memory
    up_to = f", up to {format_peak(level)}" if level.peak_bytes else ""
    if any(is_active(record.devices[card]) for card in cards):
        return f"{len(cards)} more in %accel history{up_to}"
    return f"{len(cards)} more unchanged{up_to}"


def _changes(record: CellRecord) -> tuple[str, list[_Change]]:
    if (rerun := record.rerun) is None:
        return "", []
    changes = [_peak_change(change, record.devices[change.device]) for change in rerun.peaks]
    if rerun.seconds is not None:
        now, before = format_seconds(record.seconds), format_seconds(rerun.seconds)
        changes.insert(0, _Change(now, f"was {before}", record.seconds < rerun.seconds))
    return f"Since {cell_label(rerun.execution_count)}:", changes


def _peak_change(change: PeakChange, usage: Usage) -> _Change:
    whose = change.framework or ("(whole card)" if usage.scope == "device" else "")
    now = [device_name(change.device), whose, "peak", format_peak(change.now)]
    before = f"was {format_peak(change.before)}"
    if change.failed_in:
        before += f" when {change.failed_in} failed"
    if shift := change.start_shift_bytes:
        before += f" (began {format_bytes(abs(shift))} {'higher' if shift > 0 else 'lower'})"
    lower = (change.now.peak_bytes or 0) < (change.before.peak_bytes or 0)
    return _Change(" ".join(filter(None, now)), before, lower)


def _part(device: str, usage: Usage, *, highest: bool) -> _Part:
    name = device_name(device)
    figures = []
    if usage.memory.peak_bytes is not None:
        name += " (whole card)" if usage.scope == "device" else ""
        figures += [f"peak {format_peak(usage.memory)}", f"kept {format_kept(usage.memory)}"]
    elif not usage.problem:
        figures.append("memory n/a")
    if usage.utilization_pct is not None:
        figures.append(
            f"{'CPU' if device == HOST else 'util'} {format_percent(usage.utilization_pct)}"
        )
    if (use := usage.allocator) and (use.reserved.peak_bytes or use.allocated.peak_bytes):
        reserved = f" / {format_peak(use.reserved)} reserved" if use.reserved.peak_bytes else ""
        figures.append(f"{use.framework} peak {format_peak(use.allocated)} allocated{reserved}")
    if usage.problem:
        figures.append(f"n/a: {usage.problem}")
    return _Part(name, ", ".join(figures), usage, highest)
