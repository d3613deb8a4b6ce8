"""Memory that an array only borrows: from another array, or from a file."""

from __future__ import annotations

import bisect
import contextlib
import os
import sys
import time
from collections.abc import Sequence

from accel_magic.devices.procfs import read_text
from accel_magic.program.holders.walk import PLAIN, Found, Walk

_IN_RAM = ("/dev/", "/memfd:", "/SYSV")
_WINDOWS = 32  # of one block, spread over it
_WINDOW_PAGES = 16
# The top three bits of a page's entry in pagemap: present, swapped, and still the file's.
_PRIVATE = bytes(flags >> 5 == 0b100 for flags in range(256))


def resolve_borrowed(walks: Sequence[Walk], deadline: float) -> None:
    """Give a borrowed block its owner's address, and of a mapped file keep what was written."""
    borrowed = [(w, address) for w in walks for address, found in w.found.items() if found.borrowed]
    if not borrowed:
        return
    owners = sorted(
        (address, address + int(found.bytes))
        for walk in walks
        for address, found in walk.found.items()
        if found.role != PLAIN and not found.borrowed and not walk.estimated
    )
    files, copied_on_write = _mapped_files()
    writable = []
    for walk, address in borrowed:
        if owner := _containing(owners, address):
            found = walk.found.pop(address)
            found.bytes = owner[1] - owner[0]
            walk.found.setdefault(owner[0], found)
        elif _containing(files, address):
            found = walk.found.pop(address)
            if _containing(copied_on_write, address):
                writable.append((walk, address, found))
    if writable:
        with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pages:
            _keep_private(writable, pages.fileno(), deadline)


def _keep_private(blocks: list[tuple[Walk, int, Found]], pagemap: int, deadline: float) -> None:
    """The largest first. Those that there is no time for are taken to be like the rest."""
    shares: dict[tuple[int, int], float] = {}
    totals: dict[Walk, tuple[float, int]] = {}  # bytes that are private, and that were looked at
    for walk, address, found in sorted(blocks, key=lambda block: -block[2].borrowed):
        block = address, found.borrowed
        private, seen = totals.get(walk, (0, 0))
        if block not in shares and (not seen or time.perf_counter() < deadline):
            shares[block] = _private_share(pagemap, *block)
        if block in shares:
            share = shares[block]
            totals[walk] = private + share * found.borrowed, seen + found.borrowed
        else:
            share = private / seen
            walk.estimated |= share > 0
        if share:
            found.bytes *= share
            walk.found[address] = found


def _private_share(pagemap: int, address: int, size: int) -> float:
    """From a sample of its pages. smaps would go through every page of the process."""
    page = os.sysconf("SC_PAGE_SIZE")
    first, count = address // page, -(-size // page)
    if count <= _WINDOWS * _WINDOW_PAGES:
        windows = [(first, count)]
    else:
        last = count - _WINDOW_PAGES
        windows = [(first + last * n // (_WINDOWS - 1), _WINDOW_PAGES) for n in range(_WINDOWS)]
    entries = b"".join(os.pread(pagemap, 8 * length, 8 * start) for start, length in windows)
    flags = entries[7 if sys.byteorder == "little" else 0 :: 8]
    return flags.translate(_PRIVATE).count(1) / (len(flags) or 1)


def _containing(ranges: list[tuple[int, int]], address: int) -> tuple[int, int] | None:
    index = bisect.bisect_left(ranges, (address + 1, 0)) - 1
    return ranges[index] if index >= 0 and address < ranges[index][1] else None


def _mapped_files() -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """All their ranges, and those that are copied on write."""
    ranges, copied_on_write = [], []
    for line in read_text("/proc/self/maps").splitlines():
        path = line[line.find(" /") + 1 :]
        if path.startswith("/") and not path.startswith(_IN_RAM):
            start, _, end = line.partition(" ")[0].partition("-")
            ranges.append((int(start, 16), int(end, 16)))
            if line.partition(" ")[2].startswith("rw-p"):
                copied_on_write.append(ranges[-1])
    return ranges, copied_on_write
