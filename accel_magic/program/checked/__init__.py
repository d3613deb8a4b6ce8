"""Reads the labels and token ids behind a device-side assert, and the sizes that they must fit.

The card reports the error late, so the way from the data to the loss is taken from the source.
This runs none of the user's code, touches no device, and keeps only numbers and strings.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.gc_pause import no_collections
from accel_magic.model.checked import Checked
from accel_magic.program.checked import layers
from accel_magic.program.checked.calls import Check, checks_in
from accel_magic.program.checked.columns import Column, OutOfTime, Unreadable
from accel_magic.program.checked.scopes import ROW
from accel_magic.program.checked.tracing import sources
from accel_magic.program.failures import frames_behind
from accel_magic.program.pauses import if_readable
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.models import is_module
from accel_magic.program.workload.values import attribute, is_a

_MOST_VARIABLES = 2000
_TIME_S = 0.15
_COLUMN_S = 0.05  # so that one large column leaves time for the others


def read_checked(error: BaseException | None, cells: Sequence[str]) -> tuple[Checked, ...]:
    if error is None or "torch" not in sys.modules:
        return ()
    deadline, found = time.monotonic() + _TIME_S, []
    with no_collections(), if_readable(), sys.modules["torch"]._C.DisableTorchFunction():
        failed = FailedFrames(frames_behind(error), cells)
        for check in checks_in(failed, deadline):
            with if_readable():
                found += list(_read(failed, check, deadline))
    return tuple(dict.fromkeys(found))


def _read(failed: FailedFrames, check: Check, deadline: float) -> Iterator[Checked]:
    if check.data is None or not check.size:
        return
    for value, keys in sources(*check.data):
        column = Column(min(deadline, time.monotonic() + _COLUMN_S), whole=ROW in keys)
        try:
            column.read(value, keys)
        except Unreadable:
            continue
        except OutOfTime:
            column.whole = False
        # The data set says more than its loader, and than the arrays inside it.
        holders = sorted(column.holders, key=lambda holder: not _is_dataset(holder))
        checked = Checked(
            check.role,
            next(filter(None, map(failed.name_of, holders)), None),
            tuple(sorted(column.lengths if check.role == "lengths" else column.values)),
            column.whole,
            _name(failed, check.model),
            check.size,
            _name(failed, check.loss),
            check.ignored,
            layers.is_pretrained(check.model),
        )
        if check.role == "token ids" and checked.pretrained:
            yield from _with_tokenizer(failed, checked, column)
        else:
            yield checked
        return


def _is_dataset(value: object) -> bool:
    return is_a(value, "torch.Dataset") or is_a(value, "datasets.Dataset")


def _name(failed: FailedFrames, module: object) -> str | None:
    """Its own, or that of a model with the attribute that it is."""
    if module is None:
        return None
    if name := failed.name_of(module):
        return name
    for owner in filter(is_module, islice(failed.values(), _MOST_VARIABLES)):
        if layers.unwrapped(owner) is module:
            return failed.name_of(owner)
        for key, child in stored(owner).get("_modules", {}).items():
            if child is module and (name := failed.name_of(owner)):
                return f"{name}[{key}]" if key.isdigit() else f"{name}.{key}"
    return None


def _with_tokenizer(failed: FailedFrames, checked: Checked, column: Column) -> Iterator[Checked]:
    """The data's own ids, and then the one that the collator adds."""
    padder = attribute(column.collator, "tokenizer")
    known = (
        [padder]
        if _backend(padder)
        else list(filter(_backend, islice(failed.values(), _MOST_VARIABLES)))
    )

    def named(ids: Checked) -> Checked:
        largest = int(max(ids.values, default=-1))
        if len(set(map(id, known))) != 1 or not ids.size <= largest < 2**32:
            return ids
        is_token = _backend(known[0]).id_to_token(largest) is not None
        return replace(ids, tokenizer=failed.name_of(known[0])) if is_token else ids

    yield named(checked)
    token = (stored(padder).get("_special_tokens_map") or {}).get("pad_token")
    if _backend(padder) and token is not None and len(column.lengths) > 1:
        padding = _backend(padder).token_to_id(str(token))
        yield named(replace(checked, values=(padding,), padding=True))


def _backend(tokenizer: object) -> Any:
    backend = stored(tokenizer).get("_tokenizer")
    return backend if is_a(backend, "tokenizers.Tokenizer") else None
