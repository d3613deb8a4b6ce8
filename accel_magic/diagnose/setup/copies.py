"""Which copy of a shared library a process gets, and why."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from accel_magic.diagnose.findings import Advice, install
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.setup.compatibility import cudnn_serves, numbers
from accel_magic.model.setup import LibraryCopy

_MOST_OTHERS = 3
_NVIDIA_LIBRARY = re.compile(r"(?:lib)?(cu[a-z_]+|nv[a-z_]+|nccl)(?:\.so[\d.]*)?", re.I)


def stem_of(facts: Mapping[str, object]) -> str | None:
    """The NVIDIA library that a trouble's facts name, such as "libcudnn"."""
    match = _NVIDIA_LIBRARY.fullmatch(os.path.basename(str(facts.get("library"))))
    return f"lib{match[1]}" if match else None


def winner(copies: Sequence[LibraryCopy], version: object) -> LibraryCopy | None:
    """The loaded copy, else the first that the loader finds under this major version's name."""
    major = numbers(str(version))[:1]
    found = [copy for copy in copies if copy.route and numbers(copy.version)[:1] in (major, ())]
    return next((copy for copy in copies if copy.loaded), found[0] if found else None)


def describe(copies: Sequence[LibraryCopy], chosen: LibraryCopy | None) -> list[str]:
    lines = []
    if chosen:
        verb = "Loaded" if chosen.loaded else "First in the search"
        lines.append(f"{verb}: {_name(chosen)}, found through {chosen.route}.")
    others = [copy for copy in copies if copy != chosen]
    for copy in others[:_MOST_OTHERS]:
        reach = "" if copy.route else ", on no search path"
        lines.append(f"{'Also here' if chosen else 'Here'}: {_name(copy)}{reach}.")
    return lines + ([f"And {len(others) - _MOST_OTHERS} more."] if others[_MOST_OTHERS:] else [])


def fitting(
    copies: Sequence[LibraryCopy], chosen: LibraryCopy | None, needed: str
) -> LibraryCopy | None:
    """A copy other than the chosen one that is of the needed version."""
    others = (c for c in copies if c != chosen and c.version and cudnn_serves(c.version, needed))
    return next(others, None) if numbers(needed) else None


def path_fix(chosen: LibraryCopy | None, right: LibraryCopy | None) -> list[Advice]:
    """`LD_LIBRARY_PATH` is read as a process starts, so it has to change outside the notebook."""
    if right is None or right == chosen:
        return []
    if chosen and right.route and "LD_LIBRARY_PATH" in (chosen.route or ""):
        change = f"take `{os.path.dirname(chosen.path)}` out of `LD_LIBRARY_PATH`"
    else:
        change = f"put `{os.path.dirname(right.path)}` first on `LD_LIBRARY_PATH`"
    return [
        own_machine(
            install(f"{change} in the shell that starts Jupyter or the script, then start it again")
        )
    ]


def _name(copy: LibraryCopy) -> str:
    details = ", ".join(filter(None, (copy.version, copy.origin if copy.origin != "other" else "")))
    return f"`{copy.path}`" + (f" ({details})" if details else "")
