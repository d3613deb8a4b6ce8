"""The kernel's child processes, with many alike as one row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accel_magic.model.children import Child, count, grouped, title
from accel_magic.model.readings import HOST, device_name
from accel_magic.model.units import MIB, format_bytes

_MOST_ROWS = 6
_NOTABLE_BYTES = 8 * MIB  # more than a shell takes
_FIRST_WINDOWS_STATUS = 2**31


class ChildRow(NamedTuple):
    title: str
    command: str
    memory: str
    ending: str
    failed: bool = False

    @property
    def text(self) -> str:
        who = ", ".join(filter(None, [self.title, self.command]))
        return f"{who}: {'; '.join(filter(None, [self.memory, self.ending]))}"


def cell_rows(children: Sequence[Child]) -> list[ChildRow]:
    """Each with its peaks, and how it ended."""
    notable = [child for child in children if child.failed or _is_notable(child.peak_bytes)]
    return [
        ChildRow(
            title(group),
            _command(group),
            f"peak {_memory([child.peak_bytes for child in group], count(group), '~')}",
            _ending(group),
            any(child.failed for child in group),
        )
        for group in grouped(notable, _MOST_ROWS)
    ]


def living_rows(children: Sequence[Child]) -> list[ChildRow]:
    """Each with what it holds now."""
    rows = []
    for group in grouped(children, _MOST_ROWS):
        now = _memory([child.last_bytes for child in group], count(group))
        peak = _memory([child.peak_bytes for child in group], count(group), "~")
        been_higher = any(
            size > child.last_bytes.get(device, 0) * 1.1 + _NOTABLE_BYTES
            for child in group
            for device, size in child.peak_bytes.items()
        )
        rows.append(ChildRow(title(group), _command(group), now, f"peak {peak}" * been_higher))
    return rows


def _is_notable(sizes: Mapping[str, int]) -> bool:
    return sum(sizes.values()) >= _NOTABLE_BYTES


def _command(group: Sequence[Child]) -> str:
    commands = {child.command for child in group}
    return commands.pop() if len(commands) == 1 else ""


def _memory(sizes: Sequence[Mapping[str, int]], processes: int, mark: str = "") -> str:
    """Of several processes, the highest. Several cards are one figure too."""
    cards = sorted({device for held in sizes for device in held} - {HOST})
    kinds: dict[str, list[str]] = (
        {card: [card] for card in cards} if len(cards) < 3 else {f"{len(cards)} cards": cards}
    )
    kinds[device_name(HOST)] = [HOST]
    parts = []
    for name, devices in kinds.items():
        if found := [held[device] for held in sizes for device in devices if device in held]:
            several = len(found) > 1 or processes > len(sizes)
            size = mark + format_bytes(max(found))
            parts.append(f"{name} up to {size} each" if several else f"{name} {size}")
    return ", ".join(parts) or "n/a"


def _ending(group: Sequence[Child]) -> str:
    endings = set(map(_how, group))
    return endings.pop() if len(endings) == 1 else ""


def _how(child: Child) -> str:
    status = child.exit_status
    if child.signal:
        return f"ended by {child.signal}"
    if status is None:
        return "left running" if child.ended_at is None else "ended, status n/a"
    if status >= _FIRST_WINDOWS_STATUS:
        return f"exit status 0x{status:08X}"
    return f"exit status {status}"
