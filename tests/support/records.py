"""Finished cells, with sizes in GiB."""

from accel_magic.model.cells import AllocatorUse, CellRecord, Level, Usage
from tests.support.cards import GIB


def level(peak, start=0, end=0, *, exact=False):
    return Level(int(start * GIB), int(end * GIB), int(peak * GIB), exact)


def card(peak, start=0, end=0, *, torch=None, **fields):
    allocator = torch and AllocatorUse("torch", torch, level(peak))
    return Usage(level(peak, start, end), **{"scope": "kernel", "allocator": allocator, **fields})


def cell(count, *cards, source="train()", seconds=10, **fields):
    devices = {"host": Usage(level(1, 1, 1, exact=True), "kernel")}
    devices |= {f"gpu{index}": usage for index, usage in enumerate(cards)}
    return CellRecord(count, source, seconds, devices, **fields)
