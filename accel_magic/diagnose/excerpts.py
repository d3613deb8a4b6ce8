"""Cuts a large text down to the lines that signs would read."""

from __future__ import annotations

import bisect
import itertools

from accel_magic.diagnose import signs
from accel_magic.diagnose.text import squeeze

_LARGE = 2**17
_STEP = 2**10  # how exactly a place is known
_BEFORE, _AFTER = 2**11, 2**13  # more than a sign reads around its anchor
_FEW_SOUGHT = 60  # beyond that, it pays to rule anchors out first
_MOST_SOUGHT = 450  # beyond that, cutting the text down costs more than it saves
_BLOCK = 8  # bytes


def around_anchors(text: str, anchors: set[str]) -> tuple[str, set[str]]:
    """The lines around the places that signs would try, and the anchors that are there."""
    if len(text) <= _LARGE or not anchors:
        return text, anchors
    steps = [squeeze(text[start : start + _STEP]) for start in range(0, len(text), _STEP)]
    ends = list(itertools.accumulate(map(len, steps)))
    data = b"".join(steps)
    sought = {anchor: squeeze(anchor) for anchor in anchors}
    if len(sought) > _FEW_SOUGHT:
        blocks = set(_blocks(data))
        sought = {anchor: own for anchor, own in sought.items() if _may_occur(own, blocks)}
    if len(sought) > _MOST_SOUGHT:
        return text, set(sought)
    places = {anchor: signs.places(own, data) for anchor, own in sought.items()}
    stretches: list[list[int]] = []
    for place in sorted(itertools.chain.from_iterable(places.values())):
        start = bisect.bisect(ends, place) * _STEP
        if stretches and start - _BEFORE <= stretches[-1][1]:
            stretches[-1][1] = start + _AFTER
        else:
            stretches.append([max(0, start - _BEFORE), start + _AFTER])
    excerpts = (text[_line_start(text, start) : _line_start(text, end)] for start, end in stretches)
    return "".join(excerpts), {anchor for anchor, found in places.items() if found}


def _blocks(data: bytes) -> memoryview:
    """Consecutive runs of eight bytes, each as one number."""
    return memoryview(data)[: len(data) - len(data) % _BLOCK].cast("Q")


def _may_occur(anchor: bytes, blocks: set[int]) -> bool:
    """Wherever an anchor stands, its whole blocks from some offset are among the text's."""
    return any(blocks.issuperset(_blocks(anchor[skip:])) for skip in range(_BLOCK))


def _line_start(text: str, place: int) -> int:
    """Half a line can read as something that the whole line is not."""
    start = text.rfind("\n", max(0, place - _STEP), place) if place < len(text) else -1
    return place if start < 0 else start
