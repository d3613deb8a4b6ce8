"""A retry, as a diff."""

from __future__ import annotations

import difflib

from accel_magic.model.changes import Retry
from accel_magic.render.view import View

_CONTEXT = 2


def retry_view(retry: Retry, *, inserted: bool) -> View:
    """Where it is not `inserted` as a cell, the whole of it follows the diff, to be copied."""
    before, after = retry.before.splitlines(), retry.code.splitlines()
    changes = list(difflib.unified_diff(before, after, n=_CONTEXT, lineterm=""))[3:]
    diff = ["  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in changes]
    closing = (
        "It is in a new cell below, and has not been run."
        if inserted
        else "It has not been run. Copy it into a new cell:"
    )
    code = None if inserted else retry.code
    return View(
        [retry.summary, "", *diff, "", closing, *(["", *after] if code else [])],
        "retry",
        {"summary": retry.summary, "diff": diff, "closing": closing, "code": code},
    )
