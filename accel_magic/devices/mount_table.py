"""Linux's table of mounts, as this process sees it."""

from __future__ import annotations

import re
from typing import NamedTuple

from accel_magic.devices.procfs import read_text

MOUNTINFO = "/proc/self/mountinfo"


class Mount(NamedTuple):
    point: str
    root: str  # the folder of the file system that is shown there
    type: str
    options: tuple[str, ...]  # the file system's own


def mounts(table: str = MOUNTINFO) -> list[Mount]:
    found = []
    for line in read_text(table).splitlines():
        place, _, system = (part.split(" ") for part in line.partition(" - "))
        if len(place) > 4 and len(system) > 2:
            options = tuple(system[2].split(","))
            found.append(Mount(_unescaped(place[4]), _unescaped(place[3]), system[0], options))
    return found


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
