"""The checks for a GPU that projects write themselves, in words of their own."""

from __future__ import annotations

from accel_magic.diagnose.wordings import LEAD, numbered, raised, vendor_named

_KIND = r"(?:CUDA|NVIDIA|GPU|ROCm|HIP|MPS|XPU)"
_ADJECTIVES = r"(?:(?:available|visible|usable|valid|compatible|supported|suitable|active) )?"
# "GPU", "CUDA-capable device", "NVIDIA GPUs"; and not "GPU memory" or "CUDA runtime".
_A_GPU = (
    rf"(?i:{_ADJECTIVES}(?:(?:{_KIND}(?:[- ](?:capable|enabled|compatible))? )?GPUs?"
    rf"(?: devices?)?|{_KIND}(?:[- ](?:capable|enabled|compatible))? devices?))"
)
_ENDS = r"(?=[.,!;]| ?\Z| (?:is|are|was|were|to|for|but|on|in|and|with)\b| [A-Z(])"
# A search for one card among several, which says nothing of the others.
_ANY = r"(?! (?:for|with|in) (?:the |this )?(?:id|index|name|uuid|process|pid|list|region)\b)"
_SEEN = r"(?i:found|detected|available|visible|present)"
_NOT_FULL = r"(?i:memory|\bfree\b|\bidle\b|\bbusy\b|quota|Unable to initialize backend)"
# Notes another vendor's device, if the message names one before any of NVIDIA's.
_WHOSE = r"(?=(?:(?:(?!CUDA|NVIDIA|\. ).){0,60}?\b(?P<_kind>MPS|XPU|ROCm|HIP)\b)?)"

_CHECKS = (
    *raised(
        rf"(?:No|{LEAD}\bno) {_A_GPU}(?: (?:(?:is|are|was|were) )?{_SEEN}{_ANY}|[.!])"
        rf"|{LEAD}(?i:(?:not|n't|unable to|failed to) (?:find|found|detect) (?:an? |any )?)"
        rf"{_A_GPU}(?: backend)?{_ANY}{_ENDS}"
        rf"|(?:{_A_GPU}|(?i:CUDA|MPS|XPU)(?! not found)) (?:(?:is|are|was) )?"
        rf"(?:not {_SEEN}|unavailable){_ANY}{_ENDS}"
        rf"|{LEAD}\b(?:has|have|found|detected) 0 {_A_GPU}{_ENDS}|CPU training is not allowed"
        r"|only 0 Devices available|(?:CUDA|GPU|MPS) (?:was )?requested but not available"
        rf"|{LEAD}\bbut (?i:CUDA|MPS|XPU|(?:a )?GPU) is (?:not |un)available",
        "No GPU devices found",
        unless=rf"{_NOT_FULL}|GPU is needed|invalid device|GPU device not found",
    ),
    *raised(
        rf"{LEAD}\b(?:requires?|needs?) (?:an? |at least one ){_A_GPU}"
        r"(?: (?:\+|with|and) CUDA(?: support)?)?(?=[.!]| ?\Z| to run)"
        rf"|(?:An? )?(?:{_A_GPU}|CUDA) is required(?=[.!]| ?\Z| (?:to|for)\b)",
        "This script requires a CUDA GPU.",
        title="the code needs a GPU, and is not using one",
        unless=rf"{_NOT_FULL}|mixed precision|to quantize|capability",
    ),
)
SIGNS = (
    *(s._replace(then=_WHOSE + s.then, vendor=vendor_named, certain=False) for s in _CHECKS),
    *numbered(100, 38),  # 38 before CUDA 10.1
)
