"""Divides a measured peak among kinds, lines and layers."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Mapping, Sequence

from accel_magic.model.cells import Level
from accel_magic.model.peak import LayerShare, LineShare, PeakBreakdown, Use
from accel_magic.model.readings import HOST
from accel_magic.model.units import MIB
from accel_magic.trials.peak.layers import Layer
from accel_magic.trials.peak.ledger import Place, RamPeak, place_of
from accel_magic.trials.peak.storages import Block

Locate = Callable[[Place, int], LineShare]  # a line as the user typed it, with its bytes

_NEGLIGIBLE = 0.08  # of the peak: a smaller gap between it and the tensors is not shown
_NOISE_BYTES = MIB  # the kernel's own work adds up to half of this under whichever line runs
_CELL = re.compile(r"In \[(\d+)\]")


def line_share(place: str, number: int, source: str, size: int) -> LineShare:
    cell = _CELL.fullmatch(place)
    return LineShare(place, int(cell[1]) if cell else None, number, source, size)


def by_tensors(
    device: str, level: Level, blocks: Sequence[Block], rest: Mapping[Place, int], locate: Locate
) -> PeakBreakdown:
    """For a peak that is mostly tensors. `rest` is what the lines that made none hold."""
    kinds, lines = _kinds(blocks), _lines(blocks)
    tracked = sum(kinds.values())
    inherited = sum(block.bytes for block in blocks if block.inherited)
    peak = level.peak_bytes or 0
    before = max(0, (level.start_bytes or 0) - inherited)
    if device != HOST and not level.peak_exact:
        peak = max(peak, tracked)
    # Less where the cell freed some of it, or the allocator used its pages again.
    before = max(0, min(before, peak - tracked))
    other = peak - before - tracked
    if other > _NEGLIGIBLE * (peak - before):
        kinds[Use.OTHER] = other
        scale = min(1, other / (sum(rest.values()) or 1))
        lines.update({p: int(size * scale) for p, size in rest.items() if size >= _NOISE_BYTES})
    return PeakBreakdown(
        device,
        peak,
        level.peak_exact,
        before,
        dict(kinds.most_common()),
        tuple(locate(place, size) for place, size in lines.most_common()),
        _layers(blocks),
        inherited,
    )


def by_ledger(
    start: RamPeak, peak: RamPeak, blocks: Sequence[Block], locate: Locate
) -> PeakBreakdown:
    """For any other peak in RAM. `blocks` are the tensors that were alive at it."""
    made = [block for block in blocks if not block.inherited]
    held = sum(peak.held.values())
    kinds = _kinds(made if sum(block.bytes for block in made) <= held else [])
    rest = held - sum(kinds.values())
    kinds[Use.TEMPORARIES] = min(rest, peak.temporary_bytes)
    kinds[Use.DATA] += rest - kinds[Use.TEMPORARIES]
    kinds[Use.MAPPED_FILES] = peak.mapped_bytes - start.mapped_bytes
    kinds = collections.Counter({use: size for use, size in kinds.items() if size >= _NOISE_BYTES})
    lines = [
        locate(place, size)._replace(temporary_bytes=peak.temporary_bytes * (place == peak.running))
        for place, size in collections.Counter(peak.held).most_common()
        if size >= _NOISE_BYTES
    ]
    total = peak.resident_bytes
    before = total - sum(kinds.values())
    return PeakBreakdown(
        HOST, total, peak.exact, before, dict(kinds.most_common()), tuple(lines), _layers(made)
    )


def _kinds(blocks: Sequence[Block]) -> collections.Counter[Use]:
    kinds: collections.Counter[Use] = collections.Counter()
    for block in blocks:
        kinds[block.use] += block.bytes
    return +kinds


def _lines(blocks: Sequence[Block]) -> collections.Counter[Place]:
    lines: collections.Counter[Place] = collections.Counter()
    for block in blocks:
        if block.line:
            lines[place_of(block.line)] += block.bytes
    return +lines


def _layers(blocks: Sequence[Block]) -> tuple[LayerShare, ...]:
    sizes: collections.Counter[Layer] = collections.Counter()
    for block in blocks:
        if block.layer:
            sizes[block.layer] += block.bytes
    return _named(dict((+sizes).most_common()))


def _named(sizes: Mapping[Layer, int]) -> tuple[LayerShare, ...]:
    """A path stands alone unless there are several models with layers."""
    layered = {layer.model for layer in sizes if layer.path}
    return tuple(
        LayerShare(f"{model}.{path}" if len(layered) > 1 else path, class_name, size)
        if path
        else LayerShare(model, class_name, size, is_rest=model in layered)
        for (model, path, class_name), size in sizes.items()
    )
