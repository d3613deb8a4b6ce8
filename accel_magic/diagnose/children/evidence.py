"""Keeps the kernel's own state out of the explanation of another process's failure."""

from __future__ import annotations

import re
from dataclasses import replace

from accel_magic.diagnose.children.tracebacks import users_location
from accel_magic.diagnose.phases import last_traceback
from accel_magic.model.diagnosis import Evidence, Failure, Location
from accel_magic.model.timeline import Line

_FROM_A_LOADER = re.compile(r"Caught \w+ in DataLoader worker process")


def about_memory(evidence: Evidence, *, was_killed: bool) -> Evidence:
    """For a want of memory outside any rank: whose it was, and on which line."""
    failure = evidence.failure
    if failure.in_child:
        return evidence
    is_live = bool(evidence.devices)
    from_program = is_live and failure.origin == "output" and not failure.may_be_data
    relayed = failure.remote or _FROM_A_LOADER.search(failure.text)
    traceback = "" if was_killed else last_traceback(failure.remote or failure.text)
    if relayed or from_program or (was_killed and is_live):
        return as_childs(evidence, f"{failure.remote}\n{failure.text}", traceback)
    if failure.location is None and (location := users_location(traceback, evidence.lines)):
        return replace(evidence, failure=replace(failure, location=location))
    return evidence


def as_childs(evidence: Evidence, text: str, traceback: str) -> Evidence:
    """The kernel's frames, variables and pools say nothing of a child. Its devices still do."""
    failure = evidence.failure
    location = _beneath(failure.location, users_location(traceback, evidence.lines))
    return replace(
        evidence,
        failure=Failure(
            text,
            location,
            origin="text" if failure.origin == "text" else "output",
            system=failure.system,
            ending="failed",
            in_child=True,
        ),
        devices={id_: each._replace(allocators=()) for id_, each in evidence.devices.items()},
        kept={},
        added_bytes={},
        holders=None,
        growth=None,
        workload=None,
        checked=(),
    )


def _beneath(kernels: Location | None, childs: Location | None) -> Location | None:
    """The child's line, under the cell's that started it. The trail stays the kernel's."""
    if not (kernels and childs):
        return childs or kernels
    caller = kernels.caller or Line(*kernels[:4])
    is_same = (caller.place, caller.line_number) == (childs.place, childs.line_number)
    return childs._replace(caller=None if is_same else caller, trail=kernels.trail)
