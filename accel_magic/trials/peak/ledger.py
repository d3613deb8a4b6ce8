"""Which line holds how much RAM, worked out from how the total moved under each."""

from __future__ import annotations

import collections
import dis
import functools
from collections.abc import Mapping
from types import CodeType
from typing import NamedTuple

from accel_magic.model.units import MIB
from accel_magic.program.stacks import Call
from accel_magic.trials.peak.ram import Stretch

Place = tuple[str, int]  # a line, by its code's file name and its number
_Variable = tuple[CodeType | None, str]  # with its function, unless it is global

_NOTABLE_BYTES = MIB
_TOLERANCE = 0.05


class RamPeak(NamedTuple):
    """The ledger when RAM was at its highest."""

    own_bytes: int
    mapped_bytes: int
    exact: bool = False
    held: Mapping[Place, int] = {}
    running: Place | None = None
    temporary_bytes: int = 0  # of the running line
    tick: int = 0  # how many PyTorch operations had run

    @property
    def resident_bytes(self) -> int:
        return self.own_bytes + self.mapped_bytes


def place_of(line: Call) -> Place:
    return line[0].co_filename, line[1]


class Ledger:
    """A gain goes to the line that ran. A release goes back to the line that made the variable
    which was rebound or deleted, else to one whose gain matches it, else to the latest."""

    def __init__(self, start: RamPeak, variables: Mapping[str, int]) -> None:
        """`variables` are the sizes of those that exist already."""
        self.peak = start
        self._held: dict[Place, int] = {}  # the latest to gain comes last
        self._last_gain: dict[Place, int] = {}
        self._made: dict[_Variable, tuple[Place | None, int]] = {
            (None, name): (None, size) for name, size in variables.items()
        }

    def enter(self, line: Call, stretch: Stretch, tick: int) -> None:
        start, high, end = stretch[:3]
        if start == high == end and stretch.mapped_bytes <= self.peak.mapped_bytes:
            return
        place = place_of(line)
        notable = high - min(start, end) >= _NOTABLE_BYTES
        bound = _variables_bound(line[0]).get(line[1], []) if notable else []
        dropped = self._dropped(bound, high - end)
        freed = sum(size for _, size in dropped)
        if high + stretch.mapped_bytes > self.peak.resident_bytes:
            held = self._held | {place: self._held.get(place, 0) + high - start}
            temporary = min(high - start, high - end - freed)
            self.peak = RamPeak(
                high, stretch.mapped_bytes, stretch.exact, held, place, temporary, tick
            )
        for maker, size in dropped:
            if maker:
                self._take(maker, size)
        change = end - start + freed
        if change > 0:
            self._held[place] = self._held.pop(place, 0) + change
            self._last_gain[place] = change
            if bound and change >= _NOTABLE_BYTES:
                self._made[bound[0]] = place, change
        elif change < 0:
            self._release(-change)

    def _dropped(self, bound: list[_Variable], fall: int) -> list[tuple[Place | None, int]]:
        """What these variables held, where RAM fell by enough for it to have been freed."""
        dropped = []
        for variable in bound:
            maker, size = self._made.pop(variable, (None, 0))
            if size and size <= 2 * fall:  # sampling may have missed the top
                dropped.append((maker, min(size, fall)))
                fall -= min(size, fall)
        return dropped

    def _release(self, size: int) -> None:
        def is_no_match(place: Place) -> bool:
            gains = self._held[place], self._last_gain[place]
            return all(abs(gain - size) > _TOLERANCE * size for gain in gains)

        latest_first = list(reversed(self._held))
        for place in sorted(latest_first, key=is_no_match):
            size -= self._take(place, size)
            if not size:
                break

    def _take(self, place: Place, size: int) -> int:
        held = self._held.get(place, 0)
        if held > size:
            self._held[place] = held - size
        else:
            self._held.pop(place, None)
        return min(held, size)


@functools.lru_cache(64)
def _variables_bound(code: CodeType) -> dict[int, list[_Variable]]:
    """The variables that each line assigns or deletes."""
    starts, number = dict(dis.findlinestarts(code)), 0
    bound = collections.defaultdict(list)
    for instruction in dis.get_instructions(code):
        number = starts.get(instruction.offset) or number
        action, _, scope = instruction.opname.partition("_")
        if action in ("STORE", "DELETE") and scope in ("NAME", "GLOBAL", "FAST"):
            bound[number].append((code if scope == "FAST" else None, instruction.argval))
    return dict(bound)
