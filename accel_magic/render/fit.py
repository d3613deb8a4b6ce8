"""What would fit."""

from __future__ import annotations

from typing import NamedTuple

from accel_magic.model.cells import cell_label
from accel_magic.model.fit import Fit, Option
from accel_magic.model.readings import HOST
from accel_magic.model.units import format_bytes
from accel_magic.render.data import Json
from accel_magic.render.view import View, columns


class _Row(NamedTuple):
    batch: str
    peak: str
    change: str
    how: str
    fraction: float  # of the largest batch in the table


def fit_json(fit: Fit) -> Json:
    return {
        "device": fit.device,
        "room_bytes": fit.room_bytes,
        "batch_size": fit.batch_size,
        "options": [
            {"change": o.change, "largest_batch": o.largest_batch, "peak_bytes": o.peak_bytes}
            for o in fit.options
        ],
        "free_first": list(fit.leftovers),
    }


def fit_view(fit: Fit, *, released: bool, fixable: bool) -> View:
    """`released` is whether the last error's frames were released to make room."""
    top = max(option.largest_batch for option in fit.options) or 1
    rows = [_row(option, fit.options[0], top) for option in fit.options]
    title, subject = _title(fit), _subject(fit)
    notes = [*_advice(fit), *fit.notes]
    remarks = [_what_ran(fit)]
    if released:
        remarks.append("Released the last error's frames, so `%debug` has lost its variables.")
    if fixable:
        remarks.append("`%accel fix` writes the retry.")
    cells = [(row.batch, row.peak, ": ".join(filter(None, (row.change, row.how)))) for row in rows]
    table = columns([("batch", "needs", ""), *cells], left=[2])
    lines = [title, subject, "", *(f"  {line}" for line in table), "", *notes, *remarks]
    context = {"title": title, "subject": subject, "rows": rows, "notes": notes, "remarks": remarks}
    return View(lines, "fit", dict(context))


def _row(option: Option, first: Option, top: int) -> _Row:
    batch = f"{option.largest_batch:,}" if option.largest_batch else "none"
    peak = format_bytes(option.peak_bytes) if option.peak_bytes is not None else "more"
    change = f"with {option.change}" if option.change else "as it stands"
    is_useless = option.change and option.largest_batch <= first.largest_batch
    how = "no gain" if is_useless else option.how
    return _Row(batch, peak, change, how, option.largest_batch / top)


def _title(fit: Fit) -> str:
    place = "in RAM" if fit.device == HOST else f"on {fit.device}"
    if largest := fit.options[0].largest_batch:
        return f"A batch of up to {largest:,} fits {place}"
    return f"Even a batch of 1 does not fit {place}"


def _subject(fit: Fit) -> str:
    kind = "jitted call" if fit.compiled else "training step" if fit.training else "evaluation step"
    cell = f" of {cell_label(fit.execution_count)}" if fit.execution_count else ""
    room = format_bytes(fit.room_bytes)
    return f"The {kind}{cell} had a batch of {fit.batch_size:,}, and has {room} of room."


def _advice(fit: Fit) -> list[str]:
    notes, first = [], fit.options[0]
    if fit.leftovers:
        notes.append(
            f"Run `%accel free {' '.join(fit.leftovers)}` first: the room includes"
            f" {format_bytes(fit.leftover_bytes)} that the last step left there."
        )
    if not any(option.largest_batch for option in fit.options):
        needs = "more than that" if first.peak_bytes is None else format_bytes(first.peak_bytes)
        notes.append(
            f"One sample needs {needs}, and a margin. What would fit is a smaller sample, a smaller"
            " model, or this one with more memory free: `%accel who` lists what holds it."
        )
    return notes


def _what_ran(fit: Fit) -> str:
    *others, last = (f"{size:,}" for size in fit.tried)
    sizes = f"batches of {', '.join(others)} and {last}" if others else f"a batch of {last}"
    if fit.compiled:
        return f"This compiled your function for {sizes}, and did not run it."
    return (
        f"This ran your model on {sizes}, with samples of this batch's shape, and put weights,"
        " gradients and random state back."
    )
