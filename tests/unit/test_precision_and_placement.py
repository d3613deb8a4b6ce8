"""Advice on precision, placement and NaN that depends on more than a message's first words."""

import pytest

from accel_magic import explain
from accel_magic.diagnose.engine import diagnose
from accel_magic.model.diagnosis import Evidence, Failure, Placement
from accel_magic.model.workload import Workload

MATMUL = "RuntimeError: expected mat1 and mat2 to have the same dtype, but got: "
REFUSED = "ValueError: `.to` is not supported for `4-bit` or `8-bit` bitsandbytes models."


@pytest.mark.parametrize(
    ("said", "dtypes", "first_fix"),
    [
        ("struct c10::BFloat16 != float", ["bfloat16", "float32"], "dtype=torch.bfloat16"),
        ("float != c10::Half", ["float32", "float16"], "dtype=torch.float16"),
        ("double != c10::Half", ["float64", "float16"], "convert the input"),
        ("c10::Half != signed char", ["float16", "int8"], "quantized weight"),
    ],
)
def test_the_fix_follows_the_dtypes(said, dtypes, first_fix):
    (found,) = explain(MATMUL + said)
    assert found.facts == {"dtypes": dtypes} and first_fix in found.fixes[0]
    assert "model.float()" not in " ".join(found.fixes)


def test_autocast_is_not_advised_where_it_is_on():
    evidence = Evidence(
        Failure(MATMUL + "float != c10::Half"), workload=Workload(mixed_precision=True)
    )
    assert "autocast" not in " ".join(diagnose([evidence])[0].fixes)


def test_unlike_devices_come_before_unlike_dtypes():
    text = "Input type (torch.FloatTensor) and weight type (torch.cuda.HalfTensor) should be"
    assert explain(text)[0].code == "device-mismatch"


def test_a_move_that_the_user_did_not_write_is_not_to_be_removed():
    loading = '  File "accelerate/big_modeling.py", line 9, in dispatch_model\n    model.to(d)\n'
    assert explain(REFUSED)[0].fixes[0].startswith("remove")
    assert [fix[:17] for fix in explain(loading + REFUSED)[0].fixes] == ["run `%pip install"]


def test_an_offloaded_model_is_named():
    placements = (Placement("llm", "cuda:0 and meta", "sharded"),)
    failure = Failure("NotImplementedError: Cannot copy out of meta tensor", placements=placements)
    (found,) = diagnose([Evidence(failure)])
    assert found.cause == "offloaded" and "`llm`" in found.fixes[0]


def test_a_printed_loss_is_read_in_a_log_and_left_to_the_watch_in_a_kernel():
    log = "{'loss': 1.3, 'epoch': 0.1}\n{'loss': nan, 'epoch': 0.2}\n{'loss': nan, 'epoch': 0.3}"
    assert [found.code for found in explain(log)] == ["not-finite"]
    assert diagnose([Evidence(Failure(log, origin="output"))]) == []
