"""Writes the cell that retries a failed one with a fix made. It works from source alone.

A retry that gives a wrong result is worse than none, so each step refuses where it is unsure.
"""

from __future__ import annotations

import contextlib
from collections.abc import Container, Sequence

from accel_magic.diagnose.memory.workloads.batches import dividing
from accel_magic.diagnose.retry import arrays, batches, devices, gradients, pieces, workers
from accel_magic.diagnose.retry.cells import NoRetry as NoRetry
from accel_magic.diagnose.retry.draft import Draft
from accel_magic.diagnose.retry.notebook import Notebook
from accel_magic.model import changes
from accel_magic.model.changes import Change, Retry
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.fit import Fit


def write_retry(
    diagnosis: Diagnosis,
    change: Change | None,
    cells: Sequence[str],
    defined: Container[str],
    fitted: Fit | None = None,
) -> Retry:
    """`cells` are by number, and end with the failed one. `defined` has the kernel's names."""
    if isinstance(change, changes.UsersChoice):
        raise NoRetry(change.reason)
    if change is None or not (diagnosis.location and diagnosis.location.trail):
        raise NoRetry("it is not a change that can be worked out from the cell")
    release = diagnosis.release
    if fitted and isinstance(change, changes.SmallerBatch | changes.InPieces):
        change, release = _measured(change, fitted), (*(release or ()), *fitted.leftovers)
    notebook, trail = Notebook(cells, defined), diagnosis.location.trail
    draft = Draft(notebook, trail)
    try:
        return draft.finish(_make(draft, change), release)
    except NoRetry:
        if isinstance(change, changes.SmallerBatch):
            with contextlib.suppress(NoRetry):  # the first reason says more
                draft = Draft(notebook, trail)
                summary = batches.smaller_batch(draft, change, anew=True)
                return draft.finish(summary, release)
        raise


def is_measurable(change: Change | None) -> bool:
    """Whether `%accel fit` can give its size."""
    is_batch = isinstance(change, changes.SmallerBatch) and change.library != "keras"
    return is_batch or isinstance(change, changes.InPieces)


def _measured(change: changes.SmallerBatch | changes.InPieces, fitted: Fit) -> Change:
    if fitted.retry_batch == 0:
        raise NoRetry("`%accel fit` found that not even a batch of 1 fits")
    if fitted.retry_batch >= fitted.batch_size:  # something else had filled the memory
        return change
    if isinstance(change, changes.SmallerBatch) and change.training and change.library != "torch":
        return change._replace(
            size=dividing(fitted.batch_size, fitted.retry_batch)
        )  # to accumulate
    return change._replace(size=fitted.retry_batch)


def _make(draft: Draft, change: Change) -> str:
    """Gives the summary."""
    match change:
        case changes.SmallerBatch():
            return batches.smaller_batch(draft, change)
        case changes.NoGrad():
            return gradients.no_grad(draft)
        case changes.Detach():
            return gradients.detach(draft, change)
        case changes.InPieces():
            return pieces.in_pieces(draft, change)
        case changes.Float32Line():
            return arrays.float32_line(draft, change)
        case changes.EachItem():
            return arrays.each_item(draft, change)
        case changes.Convert():
            return arrays.convert(draft, change)
        case changes.Keyword():
            return arrays.keyword(draft, change)
        case changes.SparseEncoder():
            return arrays.sparse_encoder(draft)
        case changes.KeepSparse():
            return arrays.keep_sparse(draft)
        case changes.Move():
            return devices.move(draft, change)
        case changes.FewerWorkers():
            return workers.fewer_workers(draft, change)
    raise NoRetry(change.reason)
