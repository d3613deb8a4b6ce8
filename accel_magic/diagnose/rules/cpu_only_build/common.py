"""The advice that every CPU build shares."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Advice, doctor, install
from accel_magic.diagnose.needs import NOT_A_MAC, needing
from accel_magic.diagnose.rule import Rank, Sign

CHECK = doctor(
    "run `%accel doctor`, to see whether this machine has a GPU and which build suits it"
)
TORCH_INSTALL = needing(
    install(
        "with an NVIDIA GPU, uninstall `torch`, install a CUDA build from pytorch.org, and restart"
    ),
    systems=NOT_A_MAC,
    instead={
        "macos": 'a Mac has no CUDA: use `"mps"` or `"cpu"` in place of `"cuda"` and `.cuda()`'
    },
)
TORCH_INSTEAD = needing(
    'without one, use `device = "cpu"` (`"mps"` on a Mac) in place of `"cuda"` and `.cuda()`',
    systems=NOT_A_MAC,
)


def build(framework: str, name: str, best: Advice, instead: Advice = "") -> partial[Sign]:
    return partial(
        Sign,
        rank=Rank.ROOT,
        derive=lambda _: {"framework": framework},
        title=f"this build of {name} cannot use an NVIDIA GPU",
        fixes=tuple(filter(None, [best, instead, CHECK])),
        source=f"{name}, public bug reports",
    )
