"""The geometry of charts: SVG paths, and where labels go.

A chart is stretched to its container, so it holds no text. Labels are HTML beside it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accel_magic.model.cells import Usage
from accel_magic.model.timeline import Band, Timeline
from accel_magic.model.units import MIB

WIDTH = 1000
SPARKLINE_HEIGHT = 14
_NARROWEST_BAND = 3
_BAND_PITCH = 20  # cells that start closer than this share a band, which bounds a chart's size
_CHARACTER = 21  # about 7 px, where the chart is at its narrowest
_FLAT_BYTES = 50 * MIB  # a sparkline does not magnify less than this to its full height


class Bar(NamedTuple):
    """Fractions of a device's memory."""

    kernel: float
    rest: float

    def text(self, width: int) -> str:
        own, filled = round(self.kernel * width), round((self.kernel + self.rest) * width)
        return "#" * own + "=" * (filled - own) + "." * (width - filled)


class Label(NamedTuple):
    x: int
    first: int | None
    last: int | None
    failed: bool
    diagnosed: bool

    @property
    def text(self) -> str:
        numbers = dict.fromkeys(n for n in (self.first, self.last) if n is not None)
        return "-".join(map(str, numbers))

    @property
    def right(self) -> int:
        return self.x + _CHARACTER * (len(self.text) + 1 + 2 * self.failed)


class Bands(NamedTuple):
    shade: str
    marks: str
    labels: list[Label]


def heights(values: Iterable[float | None], top: float, height: int) -> list[int | None]:
    """Rounded up, so that a small level still shows."""
    scale = height / top
    return [None if v is None else min(height, math.ceil(v * scale)) for v in values]


def steps(levels: Sequence[int | None], floor: int) -> str:
    """An area with one unit of width for each level, and a gap for each None."""
    path, x = [], 0
    previous: int | None = None
    for level, run in itertools.groupby(levels):
        length = sum(1 for _ in run)
        if level is None:
            path.append(f"V{floor}" if previous is not None else "")
        elif previous is None:
            path.append(f"M{x} {floor}v{-level}")
        else:
            path.append(f"v{previous - level}")
        if level is not None:
            path.append(f"h{length}")
        x, previous = x + length, level
    return "".join(path) + (f"V{floor}" if previous is not None else "")


def memory_bar(total: int | None, used: int | None, kernel: int | None) -> Bar | None:
    if not total or (used is None and kernel is None):
        return None
    # The kernel's RSS includes mapped files, which the host's "used" leaves out.
    filled = min(total, (kernel or 0) if used is None else used)
    own = min(kernel or 0, filled)
    return Bar(own / total, (filled - own) / total)


def memory_top(highest: int, limit: int | None) -> int:
    """The limit, or a round size where the limit would flatten everything."""
    top = max(64 * MIB, 1 << int(highest * 1.1).bit_length())
    return max(limit, highest) if limit and top > limit / 2 else top


def sparkline(usage: Usage) -> str:
    """Points of a polyline 100 wide. Empty where nothing is known."""
    level = usage.memory
    middle: Sequence[float | None] = usage.course or [level.peak_bytes]
    levels = [v for v in (level.start_bytes, *middle, level.end_bytes) if v is not None]
    if len(levels) < 2:
        return ""
    low = min(levels)
    scale = (SPARKLINE_HEIGHT - 2) / max(max(levels) - low, _FLAT_BYTES)
    return " ".join(
        f"{100 * n // (len(levels) - 1)},{SPARKLINE_HEIGHT - 1 - round((value - low) * scale)}"
        for n, value in enumerate(levels)
    )


def bands(timeline: Timeline, height: int) -> Bands:
    scale = WIDTH / (timeline.end - timeline.start)
    spans: list[list[int]] = []
    marks: list[int] = []
    labels: list[Label] = []
    for band in timeline.bands:
        left = min(WIDTH - _NARROWEST_BAND, max(0, int((band.start - timeline.start) * scale)))
        right = min(WIDTH, max(left + _NARROWEST_BAND, int((band.end - timeline.start) * scale)))
        if spans and right - spans[-1][0] < _BAND_PITCH:
            spans[-1][1] = right
        else:
            spans.append([left, right])
        if band.failed and (not marks or right - marks[-1] >= _BAND_PITCH):
            marks.append(right)
        _add_label(labels, band, left, right)
    shade = "".join(f"M{left} 0V{height}H{right}V0" for left, right in spans)
    return Bands(shade, "".join(f"M{min(x, WIDTH - 2)} 0v{height}" for x in marks), labels)


def _add_label(labels: list[Label], band: Band, left: int, right: int) -> None:
    """A cell with no room for a label of its own joins the one before it, as in "3-6"."""
    count = band.execution_count
    taken = labels[-1].right if labels else 0
    if left >= taken or right >= taken + _CHARACTER:
        labels.append(Label(max(left, taken), count, count, band.failed, band.diagnosed))
    else:
        x, first, last, failed, diagnosed = labels[-1]
        if band.failed:  # its mark must stand by its own number
            labels[-1] = Label(x, count, count, True, band.diagnosed)
        elif not failed:
            labels[-1] = Label(x, first or count, count or last, False, diagnosed or band.diagnosed)
