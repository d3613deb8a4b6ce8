"""The advice for a card that is too old or too new."""

from __future__ import annotations

from accel_magic.diagnose.findings import Fix, FixKind, doctor

DOCTOR = doctor("run `%accel doctor`, which compares the card with the installed builds")
NEWER = Fix(
    FixKind.NEWER_BUILD,
    "for a recent card, install the library's newest build, for the newest CUDA",
)
OLDER = Fix(
    FixKind.OLDER_BUILD,
    "for an old card, install an older build or one for an older CUDA, or change the GPU",
)
NEWER_GPU = "or switch to a newer GPU, such as an L4 or an A100"
