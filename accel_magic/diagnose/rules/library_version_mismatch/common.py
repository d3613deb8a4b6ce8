"""Reads the two versions out of a message."""

from __future__ import annotations

from collections.abc import Mapping

from accel_magic.diagnose.findings import doctor, install
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.wordings import cuda_version

_NUMBER = r"\d+(?:\.\d+)*"
LOADED, EXPECTED = rf"(?P<_loaded>{_NUMBER})", rf"(?P<_expected>{_NUMBER})"
OPTIONAL = r"image Python extension|tensorflow_io|NCCL INFO"  # the import goes on without these


def _dotted(library: str, version: str) -> str | None:
    """NVIDIA packs versions into integers: cuDNN's 5103 is 5.1.3, and its 90100 is 9.1.0."""
    if not version.isdigit():
        return version.replace(", ", ".")
    if len(version) < 4:
        return None
    if library == "cuda":
        return cuda_version(version)
    major, rest = divmod(int(version), 10_000 if int(version) >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def facts(groups: Mapping[str, str], library: str = "") -> dict[str, object]:
    library = library or groups.get("_library", "").lower()
    return {"library": library or None} | {
        f"{which}_version": _dotted(library, groups[f"_{which}"])
        for which in ("loaded", "expected")
        if f"_{which}" in groups
    }


DOCTOR = doctor("run `%accel doctor`, which compares what is installed with what is needed")
SHADOWED = own_machine(
    install("start Jupyter without other CUDA folders on `LD_LIBRARY_PATH` (`PATH` on Windows)")
)
