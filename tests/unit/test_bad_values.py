"""The words for values that are out of range."""

import pytest

from accel_magic.diagnose.bad_values import judge
from accel_magic.diagnose.engine import diagnose
from accel_magic.model.checked import Checked
from accel_magic.model.diagnosis import Evidence, Failure


def checked(values, size, role="labels", whole=True, **more):
    more = {"loss": "criterion", "ignored": -100, **more} if role == "labels" else more
    return Checked(role, "data", tuple(values), whole, "net", size, **more)


@pytest.mark.parametrize(
    ("found", "fix"),
    [
        (checked(range(1, 6), 5), "subtract 1 from the labels in `data`, so that they run from 0"),
        (checked([1, 5], 5, whole=False), "if no label is 0, subtract 1"),
        (checked(range(6), 5), "give the last layer of `net` 6 outputs"),
        (checked(range(6), 2, pretrained=True), "load `net` with `num_labels=6`"),
        (checked(range(1, 6), 2), "from 0 to 4, and give the last layer of `net` 5 outputs"),
        (checked([0, 7], 5, whole=False), "give the last layer of `net` 8 outputs or more"),
        (checked([10, 20, 30], 3), "renumber the 3 labels in `data` from 0 to 2"),
        (checked([0, 255], 2), "renumber the 2 labels in `data` from 0 to 1"),
        (checked([-1, 0, 1], 3), "add 1 to the labels in `data`"),
        (checked([-1, 0, 1], 2), "give `criterion` `ignore_index=-1`"),
        (checked([0, 1, 2, 255], 3), "give `criterion` `ignore_index=255`"),
        (checked([-1, 0, 1], 2, pretrained=True), "write -100 instead"),
        (checked(range(2001), 2000), "give the last layer of `net` 2001 outputs"),
        (checked([0, 9], 9, "token ids"), "create `net` with `num_embeddings=10`"),
        (checked([-100, 3], 9, "token ids"), "replace -100 in the inputs"),
        (checked([8, 600], 512, "lengths"), "`truncation=True, max_length=512`"),
        (checked([-1, 1], 1, "targets"), "from -1 and 1 to 0 and 1"),
        (checked([0, 3, 255], 1, "targets"), "by 255"),
    ],
)
def test_the_fix_fits_the_values(found, fix):
    assert fix in judge(found).fix


def test_more_classes_than_outputs_cannot_be_renumbered_to_fit():
    bad = judge(checked(range(3), 2, whole=False, pretrained=True))
    assert bad.fix == "load `net` with `num_labels=3` or more"


@pytest.mark.parametrize(
    "found",
    [
        checked(range(5), 5),
        checked([-100, 0, 4], 5),
        checked([0, 255], 5, ignored=255),
        checked([0.5, 7.0], 5),
        checked([], 5),
        checked([0, 8], 9, "token ids"),
        checked([512], 512, "lengths"),
        checked([0, 0.5, 1], 1, "targets"),
    ],
)
def test_values_in_range_are_not_blamed(found):
    assert judge(found) is None


@pytest.mark.parametrize(
    ("condition", "named"),
    [
        ("t >= 0 && t < n_classes", True),
        ("srcIndex < srcSelectDimSize", False),
        ("boxes > 0", False),
    ],
)
def test_the_condition_that_the_card_printed_comes_first(condition, named):
    printed = f"a.cu:9: block: [0,0,0], thread: [1,0,0] Assertion `{condition}` failed."
    raised = Failure("RuntimeError: CUDA error: device-side assert triggered")
    labels = (checked(range(1, 6), 5),)
    (diagnosis,) = diagnose(Evidence(f, checked=labels) for f in (raised, Failure(printed)))
    assert diagnosis.facts.get("bad_value") == (5 if named else None)
