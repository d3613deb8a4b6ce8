"""A device that is mostly idle for no known reason: its utilization and the line, and no more."""

from __future__ import annotations

import collections

from accel_magic.model.speed import MOSTLY_IDLE_PCT, DevicePace, Pace

SOME_PCT, LOW_PCT = 5, 45
FEWEST_FOR_A_SHARE = 8  # samples


def about(share: float) -> str:
    """Samples are too few for finer figures."""
    return "over 90%" if share > 0.95 else f"about {max(10, round(share * 10) * 10)}%"


def idle_device(pace: Pace) -> DevicePace | None:
    """The busiest of the cell's devices, if even that is mostly idle."""
    device = pace.busiest or max(pace.devices, key=lambda d: d.utilization_pct or 0, default=None)
    if device is None or device.utilization_pct is None:
        return None
    return device if device.utilization_pct < MOSTLY_IDLE_PCT else None


def idle_remark(pace: Pace) -> str | None:
    """Unasked, it is only for a cell that runs a model: other work has no use for the device."""
    device = idle_device(pace)
    if device is None:
        return None
    utilization = device.utilization_pct or 0
    working = device.holds_memory and (utilization >= SOME_PCT or device.allocating)
    in_model = pace.share("compute") + pace.share("input") >= 0.5 and pace.runs_a_model
    if not (pace.split or (working and in_model and utilization < LOW_PCT)):
        return None
    remark = f"{device.id} was busy {utilization:.0f}% of the time."
    lines = collections.Counter(sample.line for sample in pace.samples if sample.line)
    if not lines:
        return remark
    line, count = lines.most_common(1)[0]
    # A note is exported without the cell's code, so it quotes none.
    place = f"`{line.place}`" if line.place.endswith(".py") else line.place
    where = f"{place}, line {line.line_number}" + f", in {line.function}()" * bool(line.function)
    if len(pace.samples) < FEWEST_FOR_A_SHARE:
        return f"{remark} The cell was most often at {where}."
    return f"{remark} The cell spent {about(count / len(pace.samples))} of its time at {where}."
