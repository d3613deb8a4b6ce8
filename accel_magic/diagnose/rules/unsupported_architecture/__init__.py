"""unsupported-architecture: a library has no code for this generation of GPU."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.unsupported_architecture import builds, features
from accel_magic.diagnose.rules.unsupported_architecture.common import DOCTOR, NEWER, OLDER
from accel_magic.diagnose.rules.unsupported_architecture.resolve import resolve

RULE = Rule(
    page=Finding(
        code="unsupported-architecture",
        title="the installed build has no code for this generation of GPU",
        findings=(
            "GPU code is compiled for particular generations of card, named by compute capability:"
            " 6.0 for a P100, 7.5 for a T4, 8.0 for an A100 and 12.0 for the RTX 50 series. Each"
            " build covers a range, and a card can be too old or too new for it.",
            "The card is still listed, and memory can be put on it. The error comes with the first"
            " computation, and nothing is wrong with your code.",
            "PyTorch's builds for CUDA 12.8 and later leave out the P100, and the RTX 50"
            " series needs"
            " one of them. Some features, such as bfloat16 and FlashAttention 2, need 8.0 or later"
            " whatever the build.",
        ),
        fixes=(NEWER, OLDER, DOCTOR),
    ),
    signs=(*builds.SIGNS, *features.SIGNS),
    near_misses=(
        "ValueError: unsupported dtype int64\nGPU: Tesla T4, compute capability 7.5",
        "ValueError: the table needs a label column\nDevice 0: A100, compute capability 8.0",
        "ValueError: bad shape\nFlash attention requires Ampere GPUs",
        "RuntimeError: Unsupported head dimension 72 for sm90 kernel",
        "ValueError: tile size needs to be a multiple of 8 for sm_80",
        "ValueError: Unsupported image SM_128",
        "Fixed CUDA error 209 on Pascal",
        "ValueError: unsupported model en_core_web_sm 37",
        "TypeError: unsupported operand. Device: compute capability 8.6",
        "'sm_89' is not a recognized processor for this target (ignoring processor)",
        "Note: native bf16 requires compute capability 8.0 or higher, so fp16 is used.",
        "init: Returned hipErrorNoBinaryForGpu : continue parsing remaining modules",
        "Created device /device:GPU:0 with 13775 MB memory: name: Tesla T4, compute"
        " capability: 7.5",
        "ValueError: Unsupported architecture: resnet19",
    ),
    resolve=resolve,
)
