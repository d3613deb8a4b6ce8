"""Wording that the libraries share."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.rule import Sign

MOVE_INPUT = Fix(
    FixKind.MOVE,
    "move each batch with `x = x.to(device)`, keeping the result: `.to` returns a copy",
)
MOVE_MODEL = Fix(
    FixKind.MOVE, "call `model.to(device)` after the last layer has been added or replaced"
)
MOVE_NEW = (
    "give tensors made in `forward` `device=x.device`, and keep layers in `nn.ModuleList`, not"
    " in a plain list"
)
to_host = partial(
    Sign,
    title="data on the accelerator was passed to code that reads only RAM",
    finding="NumPy, pandas, scikit-learn and Matplotlib need a copy on the CPU.",
)
on_host = partial(Sign, title="a tensor on the CPU was passed to code on the accelerator")
