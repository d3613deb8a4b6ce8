"""A saved notebook's text to diagnoses, one for each cell at most."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from accel_magic.diagnose.engine import diagnose
from accel_magic.model.diagnosis import Diagnosis, Ending, Evidence, Failure

MOST_CELLS = 10_000  # with text or an error among their outputs


class UnreadableError(ValueError):
    pass


def explain_notebook(text: str) -> list[Diagnosis]:
    """Each diagnosis has its `cell` among its facts. A part that is not valid is passed over."""
    try:
        cells = json.loads(text.lstrip("\ufeff"))["cells"]
    except (ValueError, LookupError, TypeError, RecursionError):
        cells = None
    if not isinstance(cells, list):
        raise UnreadableError("it is not a valid notebook (nbformat 4)")
    read = []
    for position, cell in enumerate(cells, 1):
        if isinstance(cell, dict) and (failures := _failures(cell.get("outputs"))):
            count = cell.get("execution_count")
            read.append((position, count if type(count) is int else None, failures))
            if len(read) > MOST_CELLS:
                raise UnreadableError(f"over {MOST_CELLS:,} of its cells have output, our limit")
    return [
        replace(diagnosis, facts={**diagnosis.facts, "cell": position, "execution_count": count})
        for position, count, failures in read
        for diagnosis in diagnose(map(Evidence, failures))[:1]
    ]


def _failures(outputs: Any) -> list[Failure]:
    """A cell's errors, and then all that it printed."""
    valid = [o for o in outputs if isinstance(o, dict)] if isinstance(outputs, list) else []
    errors = [_error(output) for output in valid if output.get("output_type") == "error"]
    printed = "".join(part for output in valid for part in _strings(output.get("text")))
    ending: Ending = "failed" if errors else "finished"
    if any(output.get("ename") == "KeyboardInterrupt" for output in valid):
        ending = "interrupted"
    return [*errors, Failure(printed, origin="output", ending=ending)] if printed else errors


def _error(output: dict[str, Any]) -> Failure:
    last = ": ".join(_strings([output.get("ename"), output.get("evalue")]))
    # The traceback has the errors behind this one too.
    return Failure("\n".join([*_strings(output.get("traceback")), last]), origin="exception")


def _strings(value: Any) -> list[str]:
    """nbformat keeps a text whole, or as a list of its lines."""
    return [
        part for part in (value if isinstance(value, list) else [value]) if isinstance(part, str)
    ]
