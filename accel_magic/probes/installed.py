"""Installed frameworks, read from their files."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Mapping

from accel_magic.devices.procfs import read_text
from accel_magic.model.setup import Installed

_RELEVANT = re.compile(r"nvidia-|torch|tensorflow|tf-nightly|jax|libtpu|cupy|bitsandbytes")


def packages() -> dict[str, str]:
    """Versions by name. Folder names give them in a hundredth of importlib.metadata's time."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError, TypeError):
            for entry in os.listdir(folder or "."):
                name, _, version = entry.removesuffix(".dist-info").partition("-")
                name = name.lower().replace("_", "-")
                if entry.endswith(".dist-info") and _RELEVANT.match(name):
                    found.setdefault(name, version)
    return found


def frameworks(versions: Mapping[str, str]) -> dict[str, Installed]:
    found = (_torch(), _tensorflow(versions), _jax(versions))
    return {framework.name: framework for framework in found if framework}


def _file_of(package: str, path: str) -> str:
    """From the first folder on the path that has it. The import system would change its caches."""
    texts = (read_text(f"{folder or '.'}/{package}/{path}") for folder in sys.path)
    return next(filter(None, texts), "")


def _assigned(name: str, source: str) -> str | None:
    match = re.search(rf"^{name}\b[^=\n]*= *['\"]([^'\"]+)", source, re.M)
    return match[1] if match else None


def _torch() -> Installed | None:
    source = _file_of("torch", "version.py")
    version = _assigned("__version__", source)
    if version is None:
        return None
    cuda = _assigned("cuda", source)
    rocm = bool(_assigned("hip", source))
    return Installed(
        "torch", version, bool(cuda or rocm or _assigned("xpu", source)), cuda, rocm=rocm
    )


def _tensorflow(versions: Mapping[str, str]) -> Installed | None:
    source = _file_of("tensorflow", "python/platform/build_info.py")
    if not source:
        return None

    def entry(key: str) -> str | None:
        match = re.search(rf"""['"]{key}['"][,:] *(\[[^\]]*\]|['"][^'"]*|\w+)""", source)
        return match[1].strip("'\"") if match else None

    names = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-rocm", "tf-nightly")
    # Windows builds give a library's suffix, such as "64_112", and not a version.
    cuda, cudnn = (re.fullmatch(r"[\d.]+", entry(f"{n}_version") or "") for n in ("cuda", "cudnn"))
    return Installed(
        "tensorflow",
        next((versions[name] for name in names if name in versions), ""),
        "True" in (entry("is_cuda_build"), entry("is_rocm_build")),
        cuda[0] if cuda else None,
        cudnn[0] if cudnn else None,
        tuple(re.findall(r"(?:sm|compute)_\w+", entry("cuda_compute_capabilities") or "")),
        rocm=entry("is_rocm_build") == "True",
    )


def _jax(versions: Mapping[str, str]) -> Installed | None:
    if "jax" not in versions:
        return None
    # GPU support is a plug-in, or in old releases part of jaxlib.
    text = " ".join([*versions, versions.get("jaxlib", "")])
    cuda = re.search(r"jax-cuda(\d+)-plugin|\+cuda(\d\d)", text)
    major = (cuda[1] or cuda[2]) if cuda else None
    cudnn = _cudnn_floor(f"jax-cuda{major}-plugin", versions) if major else None
    rocm = "jax-rocm" in text
    return Installed("jax", versions["jax"], bool(cuda) or rocm, major, cudnn, rocm=rocm)


def _cudnn_floor(plug_in: str, versions: Mapping[str, str]) -> str | None:
    folder = f"{plug_in.replace('-', '_')}-{versions.get(plug_in)}.dist-info"
    needs = r"^Requires-Dist: nvidia-cudnn-cu\d+[^;\n]{0,30}?>=([\d.]+)"
    match = re.search(needs, _file_of(folder, "METADATA"), re.M)
    return match[1] if match else None
