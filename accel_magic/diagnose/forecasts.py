"""Whether a warning of what might happen is news, given how the run ended."""

from __future__ import annotations

import re

from accel_magic.diagnose.rule import Sign
from accel_magic.model.diagnosis import Ending, Failure

_QUICK_S = 10  # no fix would repay the time that it takes to read
_INTERRUPT = re.compile(r"KeyboardInterrupt|\^C")
_FULL_BAR = re.compile(r"\b100%|\b(\d+)/\1 [\[━]")


def may_have_come_true(sign: Sign, failure: Failure) -> bool:
    if failure.origin == "exception":  # the warning itself was raised
        return True
    if sign.foresees == "delay":
        return failure.ending != "finished" or failure.seconds is None or failure.seconds > _QUICK_S
    ending = _ending(sign, failure)
    return ending in (None, "interrupted") or (ending == "failed" and sign.foresees == "error")


def _ending(sign: Sign, failure: Failure) -> Ending | None:
    """A cell goes on after its `!command` fails, and a log has nothing but its text to tell by."""
    since = failure.text.rpartition(sign.anchor)[2]
    if failure.ending == "interrupted" or _INTERRUPT.search(since):
        return "interrupted"
    if "Traceback (most recent call last)" in since:
        return "failed"
    return failure.ending or ("finished" if _FULL_BAR.search(since) else None)
