import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_magic.devices.nvidia.order import visible_cards
from accel_magic.model.readings import Card

CARDS = [
    Card("GPU-aa11", "a", 0),
    Card("GPU-aa22", "b", 1),
    Card("GPU-cc33", "c", 2),
    Card("MIG-dd44", "d", 3, "GPU-ff00", "1/0"),
    Card("MIG-ee55", "e", 3, "GPU-ff00", "2/0"),
]


@pytest.mark.parametrize(
    ("variable", "names"),
    [
        (None, "abcd"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("2,1", "cb"),
        (" 2 , 1", "cb"),
        ("0,2,-1,1", "ac"),
        ("0,9,1", "a"),
        ("0,0", ""),
        ("GPU-cc,GPU-aa2", "cb"),
        ("GPU-cc,GPU-aa,GPU-aa1", "c"),
        ("MIG-ee55", "e"),
        ("MIG-GPU-ff00/2/0", "e"),
        ("3", "d"),
    ],
)
def test_visible_cards(variable, names):
    assert "".join(card.name for card in visible_cards(CARDS, variable)) == names


@given(st.lists(st.sampled_from(["0", "1", "GPU-aa1", "MIG-", "MIG-GPU-"]) | st.text()))
def test_any_value_gives_each_card_at_most_once(entries):
    visible = visible_cards(CARDS, ",".join(entries))
    assert len(set(visible)) == len(visible) <= len(CARDS)
