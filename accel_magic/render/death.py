"""A post-mortem: the explanation, and memory up to the death."""

from __future__ import annotations

from accel_magic.model.death import Death
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.timeline import Timeline
from accel_magic.model.units import format_seconds
from accel_magic.render.diagnosis import diagnosis_view
from accel_magic.render.timeline import plot, timeline_lines
from accel_magic.render.view import View


def death_view(death: Death, diagnosis: Diagnosis) -> View:
    return with_chart(diagnosis_view(diagnosis, pointer=False), death.timeline, "kernel")


def with_chart(explanation: View, timeline: Timeline | None, whose: str) -> View:
    lines, heading = list(explanation.lines), ""
    if timeline:
        heading = f"The last {format_seconds(timeline.end - timeline.start)} of that {whose}:"
        lines += ["", f"  {heading}", *(f"  {line}" for line in timeline_lines(timeline))]
    chart = {"heading": heading, "plot": plot(timeline) if timeline else None}
    return View(lines, "death", explanation.context | chart)
