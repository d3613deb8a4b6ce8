import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_magic import explain
from accel_magic.diagnose.engine import diagnose
from accel_magic.model.device_id import DeviceId
from accel_magic.model.diagnosis import Evidence, Failure, Location
from accel_magic.model.readings import DeviceStatus, Process
from accel_magic.model.setup import Setup
from accel_magic.render.diagnosis import diagnosis_view
from tests.support.cards import GIB
from tests.support.messages import FULL_CARD, GENERATIONS, H100, modern, reserved_era

CAUSES = [  # asked, total, allocated, cache, free
    ((0.25, 16, 15, 0.3, 0.1), "workload-fills-device"),
    ((10, 16, 7, 0, 8.5), "workload-fills-device"),
    ((0.02, 6, 4.8, 0.1, 0), "workload-fills-device"),
    ((40, 16, 2, 0.1, 13), "request-exceeds-device"),
    ((2, 16, 9, 5, 1.5), "fragmentation"),
    ((7, 16, 11, 2, 2.5), "workload-fills-device"),
    ((0.5, 16, 1, 0.1, 0.2), "other-process"),
    ((12.5, 15, 0, 0, 11.5), "other-process"),
    ((14.5, 14.75, 0, 0, 14.25), "request-exceeds-device"),
    ((0.25, 24, 17, 0.1, 0.1), "workload-fills-device"),
    ((0.5, 16, 1, 0.1, 12), None),
]


def only(text, location=None, **evidence):
    (diagnosis,) = diagnose([Evidence(Failure(text, location), **evidence)])
    return diagnosis


def advice(diagnosis):
    return " ".join(diagnosis.fixes)


@pytest.mark.parametrize("backend", ["CUDA", "HIP"])
@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize(("figures", "cause"), CAUSES)
def test_every_generation_gives_the_cause_and_figures(generation, backend, figures, cause):
    diagnosis = only(generation(*figures, backend=backend))
    asked, total, allocated, cache, free = (size * GIB for size in figures)
    assert (diagnosis.code, diagnosis.cause) == ("device-oom", cause)
    assert diagnosis.facts == pytest.approx(
        {
            "device_index": 1,
            "requested_bytes": asked,
            "total_bytes": total,
            "allocated_bytes": allocated,
            "reserved_bytes": allocated + cache,
            "free_bytes": free,
        }
    )
    assert 1 <= len(diagnosis.fixes) <= 3
    assert ("ALLOC_CONF" in advice(diagnosis)) <= (cause == "fragmentation")


@pytest.mark.parametrize(
    ("name", "cause", "title"),
    [
        ("torch-exceeds", "request-exceeds-device", "200.00 GiB is more than GPU 0 can ever hold"),
        ("torch-one-nearly-all", "request-exceeds-device", "79.00 GiB is more than"),
        ("torch-1eb", "request-exceeds-device", "over an exabyte"),
        ("torch-full", "workload-fills-device", "live tensors hold 99%"),
        ("torch-expandable", "workload-fills-device", "live tensors hold 99%"),
        ("torch-async", "workload-fills-device", "live tensors hold 99%"),
        ("torch-two-halves", "workload-fills-device", "60.00 GiB on top of 30.00 GiB"),
        ("torch-fragmented", "fragmentation", "pieces too small"),
        ("torch-other", "other-process", "other processes hold 89%"),
        ("torch-fraction", None, "cap that was set"),
        ("torch-cupy-holds", None, "another library in this process holds 89%"),
        ("jax-then-torch", None, "another library in this process holds 76%"),
        ("torch-nocache", None, "the GPU ran out of memory"),
    ],
)
def test_messages_from_a_real_card(name, cause, title):
    (diagnosis,) = explain(H100[name])
    assert (diagnosis.code, diagnosis.cause) == ("device-oom", cause)
    assert title in diagnosis.title


@pytest.mark.parametrize("name", ["torch-assert", "torch-mismatch", "torch-ordinal", "torch-fork"])
def test_other_real_errors_are_not_taken_for_memory(name):
    assert not {d.code for d in explain(H100[name])} & {"device-oom", "host-oom"}


def test_a_full_card_reads_whole():
    assert diagnosis_view(only(FULL_CARD)).text() == (
        "device-oom: GPU 0 is full, and live tensors hold 92% of it\n"
        "\n"
        "  PyTorch asked for 64.00 MiB, but only 19.75 MiB of 15.90 GiB was free.\n"
        "     14.61 GiB  live tensors in this process\n"
        "    409.60 MiB  cached by PyTorch, in pieces it could not use\n"
        "    891.61 MiB  outside PyTorch (GPU context, other processes)\n"
        "\n"
        "help: halve the batch size or the input size, then run the cell again\n"
        "help: if you are not training, run the model under `torch.no_grad()`\n"
        "help: `del` models and tensors that you no longer need\n"
        "more: %accel explain"
    )


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58",
        "RuntimeError: HIP error: out of memory",
        "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
        "torch.OutOfMemoryError: Allocation on device ",
        "CUDA out of memory. Tried to allocate 20.00 MiB. GPU",
    ],
)
def test_a_message_without_figures_gets_no_cause(text):
    diagnosis = only(text)
    assert (diagnosis.code, diagnosis.cause) == ("device-oom", None)
    assert "total_bytes" not in diagnosis.facts


def test_a_container_lists_its_own_process_as_another():
    listed = "Process 7001 has 15.70 GiB memory in use. "
    assert only(modern(1, 16, 15, 0.3, 0.2, processes=listed)).cause == "workload-fills-device"
    # The one process on the card is us, so the memory is another library's.
    assert "another library" in only(modern(1, 16, 1, 0, 0.2, processes=listed)).title
    two = "Process 7001 has 14.30 GiB memory in use. Process 7002 has 1.40 GiB memory in use. "
    diagnosis = only(modern(1, 16, 1, 0, 0.2, processes=two))
    assert diagnosis.cause == "other-process"
    assert "pid 7001 holds 14.3 GiB" in diagnosis.evidence and "7002" not in str(diagnosis.evidence)


def test_a_process_size_that_the_driver_did_not_know_is_ignored():
    unknown = "Including non-PyTorch memory, this process has 17179869184.00 GiB memory in use. "
    assert only(modern(1, 16, 15, 0.3, 0.2, processes=unknown)).cause == "workload-fills-device"


def test_two_messages_do_not_mix_their_figures():
    text = "CUDA out of memory. Tried to allocate 20.00 GiB. GPU\n" + modern(1, 16, 15, 0.3, 0.2)
    assert only(text).facts == {"requested_bytes": 20 * GIB}


def test_tensorflow_in_the_kernel_is_not_blamed_on_another_process():
    diagnosis = only(reserved_era(0.5, 16, 1, 0.1, 0.2), imported=("torch", "tensorflow"))
    assert diagnosis.cause is None
    assert "TF_FORCE_GPU_ALLOW_GROWTH" in advice(diagnosis)


def test_another_process_is_named_and_a_free_card_offered():
    devices = {
        "gpu0": DeviceStatus(DeviceId("gpu", 0), "T4", 16 * GIB, 0),
        "gpu1": DeviceStatus(
            DeviceId("gpu", 1),
            "T4",
            16 * GIB,
            15 * GIB,
            processes=(Process(9, 14 * GIB, "ada", "python a.py"),),
        ),
    }
    diagnosis = only(reserved_era(0.5, 16, 1, 0.1, 0.2), devices=devices)
    assert "pid 9 holds 14.0 GiB: ada: python a.py" in diagnosis.evidence
    assert '"cuda:0"' in advice(diagnosis)


@pytest.mark.parametrize(
    ("text", "environment", "expected"),
    [
        (modern(2, 16, 9, 5, 1.5), {}, '"PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"'),
        (modern(2, 16, 9, 5, 1.5, "HIP"), {}, "PYTORCH_HIP_ALLOC_CONF"),
        (reserved_era(2, 16, 9, 5, 1.5), {}, "max_split_size_mb:128"),
        (
            modern(2, 16, 9, 5, 1.5),
            {"PYTORCH_ALLOC_CONF": "expandable_segments:True"},
            "only if it is set before",
        ),
    ],
)
def test_the_fragmentation_fix_fits_the_release(text, environment, expected):
    assert expected in only(text, setup=Setup(system="linux", environment=environment)).fixes[0]


def test_no_grad_is_not_advised_inside_it():
    def evaluate(no_grad, inside):
        with no_grad():
            if inside:
                raise RuntimeError(FULL_CARD)
        raise RuntimeError(FULL_CARD)

    for inside in (True, False):
        with pytest.raises(RuntimeError) as caught:
            evaluate(contextlib.nullcontext, inside)
        assert ("no_grad" in advice(explain(caught.value)[0])) == (not inside)


def test_a_tensor_on_the_line_is_spelt_out_only_if_its_size_agrees():
    def findings(rows):
        line = Location("In [1]", 1, "x = torch.ones(n, 2**20, device='cuda')", None, {"n": rows})
        return " ".join(only(modern(40, 16, 0, 0, 15), line).findings)

    assert "10,240 x 1,048,576 x 4 bytes = 40.0 GiB" in findings(10240)
    assert "shape" not in findings(10)


sizes = st.floats(0, 200).map(lambda size: round(size, 2))


@given(st.sampled_from(GENERATIONS), sizes, sizes, sizes, sizes, sizes)
def test_any_figures_give_one_drawable_diagnosis(generation, asked, total, allocated, cache, free):
    view = diagnosis_view(only(generation(asked, total, allocated, cache, free)))
    assert view.text().startswith("device-oom: ")
    assert "n/a" not in view.text()
    assert "device-oom" in view.html()


@given(st.sampled_from(GENERATIONS), st.integers(0, 600))
def test_a_message_cut_anywhere_is_never_given_a_wrong_cause(generation, length):
    for diagnosis in explain(generation(0.25, 16, 15, 0.3, 0.1)[:length]):
        assert diagnosis.cause in (None, "workload-fills-device")
