"""Which operating system a text was printed on."""

from __future__ import annotations

import re

from accel_magic.model.setup import System

_FILE = r"[^\n\"':]{0,300}?\.(?:py|cpp|cc|so|dylib|dll)\b"
_SIGNS: dict[System, re.Pattern[str]] = {
    # Only PyTorch's Windows build words its refusal so.
    "windows": re.compile(
        rf":\\(?<=\b[A-Za-z]:\\)[^\n:]{{1,200}}?\\{_FILE}|\\site-packages\\|\[WinError \d"
        r"|DefaultCPUAllocator: not enough memory"
    ),
    "macos": re.compile(rf"/(?<![\w.:/]/)(?:Users|opt/homebrew|Library|var/folders)/{_FILE}"),
    "linux": re.compile(
        rf"/(?<![\w.:/]/)(?:home|root|opt/conda|content|kaggle)/{_FILE}|/dist-packages/"
    ),
}
_HOSTED = re.compile(r"/(?<![\w.:/]/)(?:content|kaggle/(?:working|input))/")


def is_hosted(text: str) -> bool:
    """Whether its paths are Colab's or Kaggle's."""
    return bool(_HOSTED.search(text))


def system_of(text: str) -> System | None:
    """From the paths of its code. None where they show no system, or several."""
    shown = [system for system, sign in _SIGNS.items() if sign.search(text)]
    return shown[0] if len(shown) == 1 else None
