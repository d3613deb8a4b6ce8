"""A peak in RAM, divided among the lines of a ledger."""

from accel_magic.model.units import KIB, MIB
from accel_magic.trials.peak.breakdown import by_ledger, line_share
from accel_magic.trials.peak.ledger import RamPeak


def test_the_kernels_own_work_makes_no_line_a_holder():
    held = {("In [1]", 2): 64 * MIB, ("In [1]", 3): 500 * KIB, ("In [1]", 4): 2 * MIB}
    start, peak = RamPeak(100 * MIB, 0), RamPeak(100 * MIB + sum(held.values()), 0, held=held)
    found = by_ledger(start, peak, [], lambda place, size: line_share(*place, "", size))
    assert [share.line for share in found.lines] == [2, 4]
    assert found.parts_bytes == sum(held.values())
