"""What other libraries print when they check the versions of CUDA's parts for themselves."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.rule import Rank
from accel_magic.diagnose.rules.library_version_mismatch.common import (
    DOCTOR,
    EXPECTED,
    LOADED,
    SHADOWED,
    facts,
)
from accel_magic.diagnose.rules.library_version_mismatch.nvidia import wrong_cudnn, wrong_nvidia
from accel_magic.diagnose.setup.installs import JAX_TPU
from accel_magic.diagnose.wordings import LEAD, raised

_differs = partial(
    wrong_nvidia,
    rank=Rank.WARNING,
    foresees="error",
    title="`{library}` is not the version that this framework was built with",
    finding="Version {loaded_version} was loaded in place of {expected_version}. A small"
    " difference is often harmless.",
    fixes=(
        install("if something fails, install version {expected_version}, and restart"),
        SHADOWED,
    ),
)
_NAME = r"(?P<_library>(?i:cuDNN|cuBLAS|CUDA))(?:/cuBLAS ?L[Tt])?"
_AND_LOADED = (
    rf"{EXPECTED},? but (?:is )?(?:loaded|linked against|running against) \D{{0,20}}{LOADED}"
)
_numba = partial(
    wrong_nvidia,
    derive=partial(facts, library="cuda"),
    title="this Numba does not support the CUDA toolkit that it found",
    fixes=(
        install("install a newer CUDA toolkit and set `CUDA_HOME` to it, or an older Numba"),
        DOCTOR,
    ),
    source="Numba, public bug reports",
)
_PART = r"(?i:CUDA(?: toolkit| runtime)?|cuDNN|NCCL|cuBLAS|libtpu)"

SIGNS = (
    _differs(
        "TensorRT was ",
        then=rf"(?:linked|compiled) against {_NAME} {_AND_LOADED}",
        example="TensorRT was linked against cuDNN 8.6.0 but loaded cuDNN 8.2.1",
        source="TensorRT, public bug reports",
    ),
    wrong_nvidia(
        "Compiled against ",
        then=rf"{_NAME} {_AND_LOADED}",
        example="Myelin (Compiled against cuBLAS 11.6.1.0 but running against cuBLAS 10.2.2.0.)",
        source="TensorRT, public bug reports",
    ),
    _differs(
        "Paddle is compiled with ",
        then=rf"{_NAME} {EXPECTED}, but \w+ (?:\w+ )?version in your machine is {LOADED}",
        example="The installed Paddle is compiled with CUDNN 8.6, but CUDNN version in your machine"
        " is 8.1",
        source="PaddlePaddle, public bug reports",
    ),
    _differs(
        " lib mismatch: linked-against version",
        before=_NAME,
        then=rf" {LOADED} != compiled-against version {EXPECTED}",
        example="cuDNN lib mismatch: linked-against version 8004 != compiled-against version 8101.",
        source="MXNet, src/base.cc",
    ),
    wrong_cudnn(
        "Compiled-against cuDNN version",
        then=rf" {LOADED} is too old(?:, please upgrade system to version {EXPECTED})?",
        example="Compiled-against cuDNN version 5110 is too old",
        source="MXNet, public bug reports",
    ),
    wrong_cudnn(
        "[cudnn init] libcudnn v",
        then=r"\d+ with header v\d+ unmatched",
        example="[cudnn init] libcudnn v6 with header v7 unmatched!",
        source="PaddlePaddle, public bug reports",
    ),
    wrong_nvidia(
        "Unsupported .version",
        before=r"ptxas (?!application)\S{1,250}, line \d+; fatal ?: ",  # the tool, not the driver
        derive=partial(facts, library="ptxas"),
        title="the `ptxas` that was found is too old for this framework's code",
        fixes=(
            install("take older CUDA toolkits off `PATH`, or install a newer one, and restart"),
            DOCTOR,
        ),
        example="ptxas /tmp/a.ptx, line 5; fatal : Unsupported .version 8.3; current version is",
        source="ptxas, public bug reports",
    ),
    wrong_nvidia(
        "You are using ptxas",
        then=rf" {LOADED}, which is older than {EXPECTED}",
        rank=Rank.WARNING,
        derive=partial(facts, library="ptxas"),
        title="this `ptxas` is old enough to compile XLA's code wrongly",
        fixes=("put a newer CUDA toolkit's `ptxas` first on `PATH`, and restart",),
        example="You are using ptxas 10.1.243, which is older than 11.1.",
        source="XLA, public bug reports",
    ),
    wrong_nvidia(
        "Version tag does not match",
        before=r"Serialization.{1,120}",
        derive=partial(facts, library="tensorrt"),
        title="this engine file was built with another version of TensorRT",
        fixes=("build the engine again here, from the original model",),
        example="Serialization Error in verifyHeader: 0 (Version tag does not match)",
        source="TensorRT, public bug reports",
    ),
    _numba(
        "No supported GPU compute capabilities found",
        rank=Rank.ERROR,
        example="NvvmSupportError: No supported GPU compute capabilities found.",
    ),
    _numba(
        "is unsupported by Numba",
        before=rf"CUDA Toolkit {LOADED} ",
        then=rf"(?: - {EXPECTED} is the minimum)?",
        rank=Rank.WARNING,
        example="CUDA Toolkit 10.2 is unsupported by Numba - 11.2 is the minimum required version.",
        foresees="error",
    ),
    wrong_cudnn(
        "Mixed dnn version. The header",
        then=rf"(?:.{{0,80}}\({EXPECTED}, {LOADED}\))?",
        rank=Rank.WEAK,
        example="Mixed dnn version. The header is from one version, but we link with a different"
        " version (7003, 6021)",
        source="Theano, public bug reports",
    ),
    wrong_cudnn(
        "You have an old release of CuDNN",
        example="RuntimeError: You have an old release of CuDNN (or a release candidate)",
        source="Theano, public bug reports",
    ),
    wrong_nvidia(
        "requires a libtpu version that",
        derive=partial(facts, library="libtpu"),
        fixes=(JAX_TPU,),
        example="RuntimeError: Pallas TPU requires a libtpu version that's at most a month old.",
        source="JAX, its Pallas",
    ),
    *raised(
        rf"{LEAD}\b(?:requires?|only supports?) {_PART}(?: version)?"
        r" (?:>= ?\d|\d[\d.]*(?:\+| (?:or|and) (?:higher|later|newer|above)))",
        "This kernel requires cuDNN version >= 9.5.",
        title="this code needs another version of one of NVIDIA's libraries",
        fixes=(
            install("install the version that the message names, or a framework that brings it"),
            DOCTOR,
        ),
    ),
)
