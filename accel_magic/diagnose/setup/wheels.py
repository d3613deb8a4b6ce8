"""Which of NVIDIA's packages on PyPI holds a shared library."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

_FILE = re.compile(r"(?:lib)?([a-z_-]+?)(?:\.so\.(\d+)[\d.]*|64_(\d+)[\d_]*\.dll)")
_SAME: dict[int, tuple[int, ...]] = {11: (11,), 12: (12,), 13: (13,)}
_ALL = (12, 11, 13)
# The start of a file's name: its package, and the CUDA versions, likeliest first, that each major
# version of the file comes with. The longer of two names stands first.
_PACKAGES: dict[str, tuple[str, dict[int, tuple[int, ...]]]] = {
    "cublas": ("cublas", _SAME),
    "cudart": ("cuda-runtime", _SAME),
    "cudnn": ("cudnn", {8: (12, 11), 9: _ALL}),
    "cufft": ("cufft", {10: (11,), 11: (12,), 12: (13,)}),
    "cufile": ("cufile", {0: (12, 13)}),
    "cupti": ("cuda-cupti", _SAME),
    "curand": ("curand", {10: _ALL}),
    "cusolver": ("cusolver", {11: (12, 11), 12: (13,)}),
    "cusparselt": ("cusparselt", {0: (12, 13)}),
    "cusparse": ("cusparse", {11: (11,), 12: (12, 13)}),
    "nccl": ("nccl", {2: _ALL}),
    "nvjitlink": ("nvjitlink", {12: (12,), 13: (13,)}),
    "nvrtc": ("cuda-nvrtc", _SAME),
    "nvshmem": ("nvshmem", {3: (12, 13)}),
    "nvtoolsext": ("nvtx", {1: (12, 11)}),
}
_APART_FROM_THE_TOOLKIT = ("cudnn", "cusparselt", "nccl", "nvshmem")  # keep a suffix in CUDA 13


class Wheel(NamedTuple):
    name: str
    cuda: int
    versions: str = ""  # such as ">=8,<9", where the name alone would bring another file
    is_guess: bool = False  # other CUDA versions have a file of this name too


def wheel_of(file: str, cuda_in_use: Collection[int]) -> Wheel | None:
    """None for a file that no wheel has, such as one of CUDA 10 or earlier."""
    named = _FILE.fullmatch(file.lower())
    key = next((key for key in _PACKAGES if named and named[1].startswith(key)), None)
    if named is None or key is None:
        return None
    package, cudas_by_major = _PACKAGES[key]
    major = int((named[2] or named[3])[:2])  # Windows writes 11.0 as 110
    cudas = cudas_by_major.get(major, ())
    cudas = tuple(cuda for cuda in cudas if cuda in cuda_in_use) or cudas
    if not cudas:
        return None
    suffix = f"-cu{cudas[0]}" if cudas[0] < 13 or package in _APART_FROM_THE_TOOLKIT else ""
    versions = f">={major},<{major + 1}" if package == "cudnn" else ""
    return Wheel(f"nvidia-{package}{suffix}", cudas[0], versions, len(cudas) > 1)
