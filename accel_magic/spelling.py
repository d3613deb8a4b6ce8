"""One-line messages that offer the nearest right spelling."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def unknown(what: str, given: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    typed = str(given).lower()
    nearest = [choice for choice in choices if len(typed) > 2 and choice.startswith(typed)]
    nearest = nearest or difflib.get_close_matches(typed, choices, n=1, cutoff=0.55)
    if nearest:
        advice = f"Did you mean '{nearest[0]}'?"
    else:
        advice = f"Choose from: {', '.join(choices)}." if choices else "It takes none."
    return f"{given!r} is not {what}. {advice}"
