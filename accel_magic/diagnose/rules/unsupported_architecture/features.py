"""What libraries print when one of their features needs another generation of card."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.unsupported_architecture.common import (
    NEWER,
    NEWER_GPU,
)
from accel_magic.diagnose.wordings import LEAD, raised

_GENERATION = (
    r"(?:(?i:(?:compute|cuda) (?:capabilit(?:y|ies)|cap|arch(?:itecture)?))\b[\w >=<(:]{0,20}?\d"
    r"|(?<!\w)(?i:sm)[_ ]?(?:[3-9]\d|1[0-2][0-3])[a-z]?\b|\bgfx\d{3}"
    r"|\b(?:Volta|Turing|Ampere|Ada|Hopper|Blackwell)"
    r"(?: or \w+)? (?:GPU|arch|(?:or|and) (?:new|lat)er))"
)
# Not past a shape or size, which is then what is refused, nor into a line that describes the card.
_SAME_SENTENCE = (
    r"(?:(?!\. |(?:GPU|Device)(?: \d+)?: |(?i:\b(?:dim|dimension|shape|size|multiple|head\w*)\b))"
    r".){0,60}?"
)
_feature = partial(Sign, title="this feature needs a newer generation of GPU")
_stated = partial(
    _feature, fixes=("switch to a GPU of the generation that the message names, or a later one",)
)
_TRITON = "Triton cannot compile this code for this generation of GPU"

SIGNS = (
    Sign(
        "too old to be supported by the triton",
        title="this GPU is too old for `torch.compile`",
        fixes=("run the model without `torch.compile`", NEWER_GPU),
        example="Found Tesla P4 which is too old to be supported by the triton GPU compiler",
        source="PyTorch, torch/_inductor/exc.py",
    ),
    _feature(
        "requires .target sm_",
        fixes=("if the feature is bfloat16, use float16 instead", NEWER_GPU),
        example="ptxas error: Feature '.bf16' requires .target sm_80 or higher",
        source="ptxas, public bug reports",
    ),
    _feature(
        "only supports Ampere GPUs",
        title="this GPU is too old for FlashAttention",
        fixes=('in transformers, pass `attn_implementation="sdpa"` instead', NEWER_GPU),
        example="RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
        source="FlashAttention, public bug reports",
    ),
    _feature(
        "is not supported for the current GPU",
        fixes=("choose a copy of the model that is quantized another way", NEWER_GPU),
        example="The quantization method awq is not supported for the current GPU.",
        source="vLLM, source and public bug reports",
    ),
    Sign(
        "but your GPU has capability",
        rank=Rank.WEAK,
        title="xFormers has no attention code for this GPU and these inputs",
        fixes=("turn xFormers off, and use PyTorch's own attention", NEWER),
        example="requires device with capability >= (8, 0) but your GPU has capability (6, 0)",
        source="xFormers, source and public bug reports",
    ),
    Sign(
        "or newer architecture is required",
        before=r"Compute Capability [\d.]+\) ",
        derive=lambda _: {"framework": "cudf"},
        title="this GPU is too old for RAPIDS",
        fixes=("switch to a newer GPU, such as a T4", "or use pandas and scikit-learn"),
        example="A GPU with NVIDIA Volta (Compute Capability 7.0) or newer architecture"
        " is required.",
        source="RAPIDS cuDF, validate_setup",
    ),
    _stated(
        "or higher is required",
        before=r"Error: GPU compute capability \d+\.\d (?:\(\w+\) )?",
        example="RuntimeError: GPU compute capability 7.5 or higher is required",
        source="Kernl, public bug reports",
    ),
    _feature(
        "CUDA devices with compute capability",
        before=r"is only supported (?:on|for) ",
        fixes=("use float16 or float32 in place of fp8 or bfloat16", NEWER_GPU),
        example="RuntimeError: torch._scaled_mm is only supported on CUDA devices with compute"
        " capability >= 9.0",
        source="PyTorch, public bug reports",
    ),
    _feature(
        "Unsloth: Your GPU is too old",
        fixes=("switch to a newer GPU, such as a T4",),
        example="NotImplementedError: Unsloth: Your GPU is too old!",
        source="Unsloth, source and public bug reports",
    ),
    Sign(
        "kernel is not available",
        before=r"\bSM\d+ ",
        title="SageAttention has no compiled code for this GPU",
        fixes=(install("reinstall it, built for your PyTorch and your card"), "or turn it off"),
        example="AssertionError: SM80 kernel is not available.",
        source="SageAttention, public bug reports",
    ),
    _stated(
        "We require compute capability",
        before=r"too old\. ",
        example="RuntimeError: Your device is too old. We require compute capability >= 50",
        source="xFormers, public bug reports",
    ),
    _stated(
        "Sorry, need at least compute capability",
        example="Sorry, need at least compute capability 7.0+!",
        source="Gaussian splatting's viewer, public bug reports",
    ),
    _stated(
        "kernel requires",
        before=r"FATAL: .{0,30}",
        then=r" \d+\.\d capability",
        example="GPU #1: FATAL: the 't' kernel requires 5.0 capability!",
        source="gpu-post, public bug reports",
    ),
    _stated(
        "requires compute capability",
        before=r"(?:Error|Unavailable): [^.:]{1,60}",
        then=r" (?:>= )?\(?\d",
        rank=Rank.WEAK,
        example="RuntimeError: Triton attention requires compute capability 7.0 or newer.",
        source="several projects' sources",
    ),
    Sign(
        "to be true, but got false",
        before=r"Expected is_sm\w+(?: \|\| is_sm\w+)* ",
        title="this attention code does not run on this generation of GPU",
        fixes=("upgrade PyTorch or `flash-attn`, or turn FlashAttention off", NEWER_GPU),
        example="RuntimeError: Expected is_sm90 || is_sm8x to be true, but got false.",
        source="FlashAttention and PyTorch, public bug reports",
    ),
    _stated(
        "is only supported on compute capability",
        then=r" >= \d",
        example="Conversion from/to f8e4m3nv is only supported on compute capability >= 89",
        source="Triton, public bug reports",
    ),
    Sign(
        "is not compatible with compile time compute cap",
        fixes=("use the image or build that is made for this card's compute capability",),
        example="Runtime compute cap 75 is not compatible with compile time compute cap 86",
        source="Text Embeddings Inference, public bug reports",
    ),
    Sign(
        "GPU, which is not ",
        then=r"(?:yet )?supported (?:by|in) this",
        before=r"Detected .{1,60}",
        title="this container has no code for this generation of GPU",
        fixes=("choose a newer image for a recent card, or an older one for an old card",),
        example="ERROR: Detected NVIDIA Tesla K80 GPU, which is not supported by this container",
        source="NVIDIA's containers, public bug reports",
    ),
    *raised(
        rf"{LEAD}(?:(?i:\b(?:requires?|needs?|only (?:support|work|run|available)\w*"
        rf"|not support(?:ed)?|unsupported|not find compatible)\b){_SAME_SENTENCE}{_GENERATION}"
        rf"|{_GENERATION}{_SAME_SENTENCE}"
        r"(?:not (?:yet |currently )?supported|unsupported|is required|too (?:old|low)))",
        "GPUs with compute capability below 7.5 are not supported.",
        title="this code does not support this generation of GPU",
        fixes=("switch to a GPU that the message allows, or turn that feature off", NEWER),
        unless=r"but your GPU has capability|requires compute capability|Bfloat16 is only",
    ),
    _stated(
        "is only supported on Ampere",
        title=_TRITON,
        example='Assertion `"mma -> mma layout conversion is only supported on Ampere"\' failed.',
        source="Triton 3.0, lib/Analysis/Allocation.cpp",
    ),
    Sign(
        "computeCapability not supported",
        title=_TRITON,
        fixes=(
            "for a card newer than your PyTorch, upgrade PyTorch, which brings Triton",
            NEWER_GPU,
        ),
        example='Assertion `false && "computeCapability not supported"\' failed.',
        source="Triton 3.2, lib/Dialect/TritonGPU/Transforms/AccelerateMatmul.cpp",
    ),
    Sign(
        "Cannot select: intrinsic %llvm.nvvm.",
        before=r"LLVM ERROR: ",
        rank=Rank.WEAK,
        title=_TRITON,
        fixes=("for an old card such as a P100, switch to a T4 or a later one", NEWER),
        example="LLVM ERROR: Cannot select: intrinsic %llvm.nvvm.shfl.sync.bfly.i32",
        source="Triton's LLVM, public bug reports",
    ),
)
