"""Memory that an array only borrows: from another array, or from a file."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from accel_magic.devices.procfs import read_text
from accel_magic.program.holders.walk import PLAIN, Walk

_IN_RAM = ("/dev/", "/memfd:", "/SYSV")


def resolve_borrowed(walks: Sequence[Walk]) -> None:
    """Give a borrowed block its owner's address, and drop one that lies in a mapped file."""
    borrowed = [(w, address) for w in walks for address, found in w.found.items() if found.borrowed]
    if not borrowed:
        return
    owners = sorted(
        (address, address + int(found.bytes))
        for walk in walks
        for address, found in walk.found.items()
        if found.role != PLAIN and not found.borrowed and not walk.estimated
    )
    files = _mapped_files()
    for walk, address in borrowed:
        if owner := _containing(owners, address):
            found = walk.found.pop(address)
            found.bytes = owner[1] - owner[0]
            walk.found.setdefault(owner[0], found)
        elif _containing(files, address):
            del walk.found[address]


def _containing(ranges: list[tuple[int, int]], address: int) -> tuple[int, int] | None:
    index = bisect.bisect_left(ranges, (address + 1, 0)) - 1
    return ranges[index] if index >= 0 and address < ranges[index][1] else None


def _mapped_files() -> list[tuple[int, int]]:
    ranges = []
    for line in read_text("/proc/self/maps").splitlines():
        path = line[line.find(" /") + 1 :]
        if path.startswith("/") and not path.startswith(_IN_RAM):
            start, _, end = line.partition(" ")[0].partition("-")
            ranges.append((int(start, 16), int(end, 16)))
    return ranges
