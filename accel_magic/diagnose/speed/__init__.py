"""The verdict on a slow cell: at most one, and none without clear evidence."""

from __future__ import annotations

from collections.abc import Callable, Container

from accel_magic.diagnose.findings import Finding, word
from accel_magic.diagnose.speed.compiling import cpu_fallback, first_compile, recompiling
from accel_magic.diagnose.speed.predicting import one_at_a_time, predict_in_loop
from accel_magic.diagnose.speed.starved import input_bound
from accel_magic.diagnose.speed.unused import device_unused
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.readings import POWER_BRAKE, Status
from accel_magic.model.setup import Setup
from accel_magic.model.speed import Pace

_WORKING_PCT = 30


def verdict(
    pace: Pace, muted: Container[str], machine: Callable[[], tuple[Status, Setup]]
) -> Diagnosis | str | None:
    """A string is a remark, and no trouble. `machine` is slow, and is asked only on suspicion."""
    if predicting := predict_in_loop(pace):  # it traces and idles too, so other rules would match
        return None if predicting.code in muted else word(predicting)
    rules: dict[str, Callable[[], Finding | None]] = {
        "recompiling": lambda: recompiling(pace),
        "cpu-fallback": lambda: cpu_fallback(pace),
        "device-unused": lambda: device_unused(pace, machine),
        "input-bound": lambda: one_at_a_time(pace) or input_bound(pace, machine),
        "throttled": lambda: _throttled(pace),
    }
    found = next(filter(None, (rule() for code, rule in rules.items() if code not in muted)), None)
    if found:
        return word(found)
    return None if "recompiling" in muted else first_compile(pace)


def _throttled(pace: Pace) -> Finding | None:
    in_use = pace.share("compute") > 0
    for device in pace.devices:
        working = device.holds_memory and (device.utilization_pct or 0) >= _WORKING_PCT
        if device.throttle and working and (in_use or device.allocating):
            hot = device.throttle != POWER_BRAKE
            return Finding(
                "throttled",
                f"{device.id} is slowing itself down: {device.throttle}",
                severity="warning",
                facts={"device": device.id},
                findings=(f"The {device.name} has cut its clocks. Your code is not the cause.",),
                fixes=(
                    "on your own machine, check the card's "
                    + ("fans and airflow" if hot else "power supply and cables"),
                    "on a hosted or shared one, start a new runtime, or tell its administrator",
                ),
            )
    return None
