from accel_magic.diagnose.engine import diagnose
from accel_magic.model.device_id import DeviceId
from accel_magic.model.diagnosis import Evidence, Failure, Placement
from accel_magic.model.readings import Allocator, Card, Counter, DeviceStatus, Driver, Process
from accel_magic.model.setup import Setup
from accel_magic.model.units import GIB
from tests.support.messages import H100

MODEL = Placement("model", "cuda:0", "model")


def first_fix(*placements):
    failure = Failure(H100["torch-mismatch"], placements=placements)
    return diagnose([Evidence(failure, setup=Setup())])[0].fixes[0]


def test_each_kind_of_stray_gets_a_fix_that_works_for_it():
    assert first_fix(MODEL, Placement("x", "cpu")) == 'run `x = x.to("cuda:0")` first'
    assert first_fix(MODEL, Placement("pair[0]", "cpu")) == 'use `pair[0].to("cuda:0")`'
    assert (
        first_fix(MODEL, Placement("w", "cpu", "parameter")) == 'create `w` with `device="cuda:0"`'
    )
    left = Placement("net", "cpu", "model")
    assert first_fix(Placement("x", "cuda:1"), left) == 'run `net.to("cuda:1")`'


def test_a_callers_name_is_not_mixed_into_the_fix():
    assert "outer" not in first_fix(
        MODEL, Placement("x", "cpu"), Placement("outer", "cpu", depth=1)
    )


def cause_on_a_card(requested, *, own, others, in_use=0, limit=None, origin="exception"):
    """Sizes are in GiB, on a card of 16."""
    pool = Allocator(
        "cupy", DeviceId("gpu", 0), "", None, Counter(in_use * GIB), None, limit and limit * GIB
    )
    card = DeviceStatus(
        DeviceId("gpu", 0),
        "T4",
        16 * GIB,
        ((own or 0) + others) * GIB,
        own and own * GIB,
        processes=(Process(77, others * GIB, "ada", "python serve.py"),),
        allocators=(pool,),
    )
    text = (
        f"cupy.cuda.memory.OutOfMemoryError: Out of memory allocating {requested * GIB:,} bytes"
        f" (allocated so far: {in_use * GIB:,} bytes)."
    )
    failure = Failure(text, origin=origin, framework="cupy")
    (found,) = diagnose([Evidence(failure, devices={"gpu0": card}, setup=Setup())])
    return found.cause, [share.label for share in found.processes]


def test_the_card_gives_the_cause_that_a_message_leaves_open():
    assert cause_on_a_card(17, own=1, others=12) == ("request-exceeds-device", [])
    assert cause_on_a_card(5, own=1, others=12) == ("other-process", ["pid 77"])
    assert cause_on_a_card(5, own=13, others=0, in_use=12) == ("workload-fills-device", [])
    assert cause_on_a_card(3, own=12, others=0, in_use=10, limit=12)[0] == "workload-fills-device"


def test_other_processes_are_not_blamed_without_proof():
    assert cause_on_a_card(2, own=1, others=12)[0] is None  # it would have fitted
    assert cause_on_a_card(5, own=None, others=12)[0] is None  # in a container they may be us
    assert cause_on_a_card(13, own=1, others=6, limit=12)[0] is None  # too large for the pool
    assert cause_on_a_card(5, own=1, others=12, origin="output")[0] is None


def test_hidden_cards_of_two_kinds_are_each_named():
    cards = tuple(Card(f"GPU-{n}", name, n) for n, name in enumerate(["T4", "A100", "T4"]))
    setup = Setup(driver=Driver(cards), environment={"CUDA_VISIBLE_DEVICES": ""})
    failure = Failure("RuntimeError: No CUDA GPUs are available")
    (found,) = diagnose([Evidence(failure, setup=setup)])
    assert "shows 2 x T4 and 1 x A100, but" in found.findings[0]


def test_advice_without_a_gpu_fits_the_framework_and_the_vendor():
    def advice(text, imported):
        setup = Setup(driver=Driver(state="absent", problem="no driver"), imported=(imported,))
        (found,) = diagnose([Evidence(Failure(text), setup=setup)])
        return " ".join((*found.evidence, *found.fixes))

    assert "torch.cuda" in advice("RuntimeError: No CUDA GPUs are available", "torch")
    jax = (
        "RuntimeError: Unknown backend: 'gpu' requested, but no platforms that are instances of gpu"
    )
    assert "torch" not in advice(f"{jax} are present. Platforms are: cpu", "jax").lower()
    assert "torch" not in advice(f"{jax} are present. Platforms are: cpu", "torch").lower()
    mps = "RuntimeError: PyTorch is not linked with support for mps devices"
    assert "NVIDIA" not in advice(mps, "torch")
