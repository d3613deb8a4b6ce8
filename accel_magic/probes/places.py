"""The folders that this kernel and its libraries write to. No disk is touched."""

from __future__ import annotations

import os
import sys

from accel_magic.model.disks import Place


def places() -> tuple[Place, ...]:
    windows = sys.platform == "win32"
    home = os.environ.get("USERPROFILE" if windows else "HOME", "")
    cache = os.environ.get("XDG_CACHE_HOME") or (home and os.path.join(home, ".cache"))
    chosen = getattr(sys.modules.get("tempfile"), "tempdir", None)
    temporary = [chosen, *map(os.environ.get, ("TMPDIR", "TEMP", "TMP")), "" if windows else "/tmp"]

    def folder(variable: str, parent: str, *names: str) -> str:
        path = os.environ.get(variable) or (parent and os.path.join(parent, *names))
        return home + path[1:] if path.startswith(("~/", "~\\")) else path

    pips = {
        "win32": (os.environ.get("LOCALAPPDATA", ""), "pip", "Cache"),
        "darwin": (home, "Library", "Caches", "pip"),
    }.get(sys.platform, (cache, "pip"))
    # Where these are set, HF_HOME does not move what they name.
    overriding = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE")
    found = (
        Place("working folder", "."),
        Place("temporary files", next((p for p in temporary if p and type(p) is str), "")),
        *(Place("model cache", folder(variable, ""), variable) for variable in overriding),
        Place("model cache", folder("HF_HOME", cache, "huggingface"), "HF_HOME"),
        Place("model cache", folder("TORCH_HOME", cache, "torch"), "TORCH_HOME"),
        Place("model cache", folder("KERAS_HOME", home, ".keras"), "KERAS_HOME"),
        Place("pip's cache", folder("PIP_CACHE_DIR", *pips)),
        Place("home", home),
    )
    return tuple(place for place in found if place.path)
