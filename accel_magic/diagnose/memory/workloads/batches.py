"""A batch size that should fit, and how to set it in the user's own code."""

from __future__ import annotations

from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.model.units import format_bytes
from accel_magic.model.workload import Batch, Library, Model

# A step holds several tensors as large as the one that was refused: a loss over logits takes four.
_LIKE_THE_REQUEST = 5
_MARGIN = 0.8
_KERAS_PROGRESS = 0.5  # a graph does not show how far it had come


def smaller_size(shortage: Shortage, size: int, reserved: int = 0) -> int:
    """At most half, and where it can be, a divisor, so that accumulation is exact.

    `reserved` is what must fit beside the batch, and does not exist yet.
    """
    share, room, workload = 0.5, shortage.room, shortage.workload
    # A request of unknown size was for more than is free.
    requested = shortage.requested or (shortage.free if shortage.is_live else None)
    if room is not None and requested:
        progress = workload.progress if workload.keeps_graphs is not False else 1.0
        # What the step made inside a call has gone again, but it had left no room for the request.
        held = max(shortage.step_bytes, room - requested)
        progress = _KERAS_PROGRESS if workload.library == "keras" else progress
        needed = held / progress + _LIKE_THE_REQUEST * requested
        share = min(share, _MARGIN * (room - reserved) / needed)
    return dividing(size, max(1, int(size * share)))


def dividing(size: int, most: int) -> int:
    """The largest divisor up to `most`, unless that is far below it."""
    divisor = next(n for n in range(min(most, 2**16), 0, -1) if size % n == 0)
    return divisor if 2 * divisor > most else 1 << most.bit_length() - 1


def round_size(shortage: Shortage, size: int) -> int:
    """The same where nothing is accumulated: a power of two."""
    return 1 << smaller_size(shortage, size).bit_length() - 1


def setting_of(batch: Batch, size: int, library: Library, keyword: str, also: str = "") -> str:
    """As in "set `batch_size=8` in place of 32 (In [3])". `also` is another setting to make."""
    setting, batches = batch.setting, f"batches of {size} in place of {batch.size}{also}"
    if setting is None and batch.is_default:
        return f"set `{keyword}={size}` in place of {batch.size}{also}"
    if setting is None and batch.loader:
        return f"make `{batch.loader.name}` again, with {batches}"
    if setting is None:
        return f"use {batches}"
    change = f"{setting.name} = {size}" if setting.is_variable else f"{setting.name}={size}"
    made = batch.loader.name if batch.loader else setting.owner
    owner = f" for `{made}`" if made and not setting.is_variable else ""
    cell = f" ({setting.cell})" if setting.cell else ""
    text = f"set `{change}` in place of {setting.value}{owner}{cell}{also}"
    if setting.owner_cell and library == "transformers":
        return f"{text}; then make the arguments and the `Trainer` again ({setting.owner_cell})"
    if made and setting.owner_cell:
        where = f" ({setting.owner_cell})" * (setting.owner_cell != setting.cell)
        return f"{text}, and make `{setting.owner or made}` again{where}"
    return text


def request_at(shortage: Shortage, size: int, smaller: int) -> str:
    """The figure that the change leads to."""
    if not shortage.requested:
        return ""
    return f": this request becomes {format_bytes(shortage.requested * smaller // size)}"


def described(model: Model | None) -> str:
    if model is None:
        return "the model"
    details = ", ".join(filter(None, [model.class_name, model.dtype, format_bytes(model.bytes)]))
    return f"`{model.name}` ({details})" if model.name else f"the model ({details})"
