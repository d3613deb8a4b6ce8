import math
import random
import time

import pytest

from accel_magic.program.holders import count
from accel_magic.program.holders.roots import Root
from accel_magic.program.holders.walk import Readers, Walk


@pytest.mark.parametrize("distinct", [100, 3000, 10_000, 20_000, 60_000])
def test_a_sample_of_repeating_items_gives_their_size(distinct):
    pool = [bytes(20_000_000 // distinct) for _ in range(distinct)]
    replay = random.Random(0).choices(pool, k=500_000)
    del pool
    size = replay.__sizeof__() + sum({id(item): item.__sizeof__() for item in replay}.values())
    walk = Walk(replay, Readers(), math.inf)
    assert walk.estimated
    assert sum(found.bytes for found in walk.found.values()) == pytest.approx(size, rel=0.1)


class Owner:
    def __init__(self):
        self.part = [self, bytes(1000)]


def test_a_sample_of_items_that_refer_to_themselves_is_scaled():
    walk = Walk([Owner() for _ in range(50_000)], Readers(), math.inf)
    assert walk.estimated and not walk.at_least
    assert sum(found.bytes for found in walk.found.values()) == pytest.approx(58e6, rel=0.1)


def test_a_sample_that_cannot_be_scaled_is_a_lower_bound():
    items = [bytes(100) for _ in range(50_000)]
    elsewhere = items * 10
    assert Walk(items, Readers(), math.inf).at_least
    assert not Walk(elsewhere[:100], Readers(), math.inf).at_least


def test_variables_are_counted_though_the_time_went_to_other_programs():
    newest = [Root("volume", bytes(10**7)), Root("blocks", [bytes(10**6) for _ in range(20)])]

    def roots():
        yield from (Root(f"old{number}", [number]) for number in range(100))
        time.sleep(0.3)
        yield from newest

    found = count(roots(), seconds=0.3)
    assert [holder.name for holder in found.holders] == ["blocks", "volume"]
