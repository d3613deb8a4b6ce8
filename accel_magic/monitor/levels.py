"""A cell's start, end and peak, from counters and from samples."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence

from accel_magic.devices.resident import OwnMemory
from accel_magic.model.cells import AllocatorUse, Level, Span, Usage
from accel_magic.model.readings import Allocator, Counter

_COURSE_POINTS = 40
_STARTS_PROGRAM = re.compile(
    r"^\s*(?:!|%(?:pip|conda|mamba|uv)\b|%%(?:cmd|bash|sh|script|python3?)\b)"
    r"|\b(?:subprocess\.\w+|system|Popen)\(",
    re.M,
)
_MORE_THAN_A_DESKTOP_PCT = 50


def _highest(*levels: int | None) -> int | None:
    return max((level for level in levels if level is not None), default=None)


def _course(levels: Sequence[int | None]) -> Sequence[float]:
    """Thin a trace to its peaks, compactly: every cell's is kept."""
    known = [level for level in levels if level is not None]
    if len(set(known)) < 2:
        return ()
    step = -(-len(known) // _COURSE_POINTS)
    return array("f", (max(known[first : first + step]) for first in range(0, len(known), step)))


def own_usage(before: OwnMemory, after: OwnMemory) -> Usage:
    """The kernel process alone. Its high-water mark is this cell's peak only if it rose."""
    rose = (after.high_water_bytes or 0) > (before.high_water_bytes or 0)
    start, end = before.resident_bytes, after.resident_bytes
    peak = _highest(start, end, after.high_water_bytes if rose else None)
    exact = rose and after.complete and after.child_faults == before.child_faults
    return Usage(Level(start, end, peak, exact), "kernel")


def ran_program(before: OwnMemory, after: OwnMemory, source: str) -> bool:
    """Windows keeps no count of a process's children, so there the cell's source must show it."""
    if after.child_faults is None:
        return bool(_STARTS_PROGRAM.search(source))
    return after.child_faults != before.child_faults


def children_at_edges(span: Span) -> tuple[int, int]:
    """What the child processes held in RAM at the cell's start and end."""
    first = span.first.children_bytes if span.first and not span.first_was_late else 0
    return first, span.last.children_bytes if span.last else first


def host_usage(own: Usage, span: Span) -> Usage:
    """Add what only the watcher sees: child processes, spikes below the mark, and CPU use."""
    first, last = children_at_edges(span)
    start, end = (own.memory.start_bytes or 0) + first, (own.memory.end_bytes or 0) + last
    exact = own.memory.peak_exact and not span.had_children and not first
    peak = _highest(own.memory.peak_bytes, start, end, None if exact else span.peak_kernel_bytes)
    return Usage(
        Level(start, end, peak, exact),
        "kernel",
        span.utilization_pct,
        course=_course(span.trace.kernel_bytes),
        limit_bytes=span.last.total_bytes if span.last else None,
    )


def card_usage(span: Span) -> Usage:
    first, last = span.first, span.last
    ended = last is not None and last.problem is None
    read_in_cell = span.peak_used_bytes is not None or span.peak_kernel_bytes is not None
    if first is None or not (ended or read_in_cell):
        return Usage(problem=span.problem)
    closing = last if last and ended else first
    if closing.background:
        # A desktop keeps its GPU a little busy, which is no reason to show it under a cell.
        working = (span.utilization_pct or 0) >= _MORE_THAN_A_DESKTOP_PCT
        return Usage(Level(), "device" if working else "kernel", span.utilization_pct)
    by_kernel = closing.kernel_bytes is not None or (
        closing.kernel_unlisted and bool(span.peak_kernel_bytes)
    )
    if by_kernel:
        # The kernel's share is known at some point, so its PID's absence means zero.
        start, end = (0 if s.kernel_unlisted else s.kernel_bytes for s in (first, closing))
        peak = span.peak_kernel_bytes
    else:
        start, end, peak = first.used_bytes, closing.used_bytes, span.peak_used_bytes
    peak = _highest(peak, start, end)
    held_nothing = start == 0 or first.kernel_bytes == 0
    return Usage(
        Level(
            start if held_nothing or not span.first_was_late else None, end if ended else None, peak
        ),
        "kernel" if by_kernel else "device",
        span.utilization_pct,
        problem=span.problem,
        course=_course(span.trace.kernel_bytes if by_kernel else span.trace.used_bytes),
        limit_bytes=closing.total_bytes,
    )


def allocator_use(
    before: Allocator | None, after: Allocator, seen: tuple[int, int]
) -> AllocatorUse:
    """`before` is None where the framework started during the cell.

    `seen` is the most allocated and the most reserved that were sampled in between.
    """
    reserved_before = (before.reserved if before else None) or Counter()
    return AllocatorUse(
        after.framework,
        counter_level(before.allocated if before else Counter(), after.allocated, seen[0]),
        counter_level(reserved_before, after.reserved, seen[1]) if after.reserved else Level(),
    )


def counter_level(before: Counter, after: Counter, seen: int = 0) -> Level:
    """The cell's peak, without resetting the one counter that the user's code reads too."""
    floor = max(before.current, after.current, seen)
    if before.peak is None or after.peak is None:
        return Level(before.current, after.current, floor)
    if after.peak != before.peak:
        # A lower peak means that the cell reset it, and may have been higher before that.
        return Level(
            before.current, after.current, max(floor, after.peak), after.peak > before.peak
        )
    ceiling = before.peak
    if before.total is not None and after.total is not None and after.total >= before.total:
        ceiling = min(ceiling, before.current + after.total - before.total)
    return Level(before.current, after.current, floor, ceiling <= floor)


def with_allocator(usage: Usage | None, use: AllocatorUse) -> Usage:
    """Put a framework's figures beside the driver's, or in their place where there is no driver."""
    if usage is None or (usage.memory.peak_bytes is None and use.allocated.peak_bytes):
        held = use.allocated if use.reserved.peak_bytes is None else use.reserved
        return Usage(held, "kernel", usage.utilization_pct if usage else None, use)
    level = usage.memory
    # The allocator's counter catches spikes that fall between the driver's samples.
    if level.peak_bytes is not None and (use.reserved.peak_bytes or 0) > level.peak_bytes:
        level = level._replace(peak_bytes=use.reserved.peak_bytes)
    return usage._replace(memory=level, allocator=use)
