from accel_magic.model.holders import Holder, Holders
from accel_magic.model.setup import Setup
from accel_magic.render.doctor import verdict
from accel_magic.render.who import who_view


def test_aliases_stand_under_a_name_that_is_also_in_the_size():
    counted = Holders([Holder("B", "host", 2**30, "array", aliases=("view",))])
    _, row, aliases = who_view(counted, everything=False).lines
    assert aliases.index("also held by") == row.index("B  array")


def test_one_tpu_chip_is_singular():
    assert "1 TPU chip." in verdict(Setup(on_bus={"google": 1}), [])
