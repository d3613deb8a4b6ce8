"""Advice on running out of memory, for when nothing is known of the program."""

from __future__ import annotations

from accel_magic.diagnose.findings import Fix, FixKind

SMALLER_BATCH = Fix(
    FixKind.SMALLER_BATCH, "halve the batch size or the input size, then run the cell again"
)
NO_GRAD = Fix(FixKind.NO_GRAD, "if you are not training, run the model under `torch.no_grad()`")
_CHECK_SHAPES = Fix(
    FixKind.SMALLER_REQUEST,
    "check the shapes on that line: a wrong size or an unintended broadcast asks for this much",
)
_IN_SLICES = Fix(
    FixKind.SMALLER_REQUEST, "work on a slice at a time, or use a smaller batch or input"
)


def smaller_request(requested: int | None, total: int | None) -> tuple[Fix, ...]:
    """For one request that is larger than the device."""
    if requested is None or total is None:
        return (_CHECK_SHAPES,)
    return (_CHECK_SHAPES, _IN_SLICES) if requested > 4 * total else (_IN_SLICES, _CHECK_SHAPES)
