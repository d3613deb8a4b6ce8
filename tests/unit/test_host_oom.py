import gc
import multiprocessing
import sys
import weakref
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import accel_magic
from accel_magic import explain
from accel_magic.diagnose.engine import diagnose
from accel_magic.diagnose.shapes import tensor_on_line
from accel_magic.model.device_id import DeviceId
from accel_magic.model.diagnosis import Evidence, Failure, Location, Share
from accel_magic.model.holders import Holders
from accel_magic.model.readings import DeviceStatus, HostDetails
from accel_magic.model.setup import Setup
from accel_magic.model.workload import Batch, Workload
from tests.support.cards import GIB
from tests.support.messages import FULL_CARD, H100


def caught(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def on_host(shape, dtype, total, used, kept=()):
    text = f"MemoryError: Unable to allocate array with shape {shape} and data type {dtype}"
    host = DeviceStatus(
        DeviceId("host"), "RAM", total * GIB, used * GIB, host=HostDetails("cgroup", 2)
    )
    return diagnose([Evidence(Failure(text), {"host": host}, {"host": kept})])[0]


@pytest.mark.parametrize(
    "dtype", ["float64", "uint8", "bool", "complex64", "object", "U5", "M8[ns]", ">f4", "i4,f8"]
)
def test_numpy_arithmetic(dtype):
    (diagnosis,) = explain(caught(lambda: np.empty((2**30, 2**20, 3), dtype)))
    width = np.dtype(dtype).itemsize
    assert diagnosis.code == "host-oom"
    assert diagnosis.facts["requested_bytes"] == 2**50 * 3 * width
    assert f"1,073,741,824 x 1,048,576 x 3 x {width} byte" in " ".join(diagnosis.evidence)


@pytest.mark.parametrize(
    ("text", "requested"),
    [
        (H100["torch-host"], 2**48),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 4096 bytes.", 4096),
        ("RuntimeError: $ Torch: not enough memory: you tried to allocate 7GB.", 7 * GIB),
        ("RuntimeError: $ Torch: not enough memory: you tried to allocate 0GB.", None),
        ("pyarrow.lib.ArrowMemoryError: realloc of size 8192 failed", 8192),
        ("Traceback (most recent call last):\r\nMemoryError\r\n", None),
        ("MemoryError: std::bad_alloc", None),
        ("\x1b[31mMemoryError\x1b[39m: ", None),
    ],
)
def test_other_host_errors(text, requested):
    (diagnosis,) = explain(text)
    assert (diagnosis.code, diagnosis.facts.get("requested_bytes")) == ("host-oom", requested)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "NameError: name 'MemoryError' is not defined",
        "MemoryError: std::bad_alloc: CUDA error at: cuda_memory_resource.hpp",
        "MemoryError: Parser stack overflowed - Python source too complex to parse",
        H100["cupy-oom"],
    ],
)
def test_what_is_not_about_host_ram(text):
    assert "host-oom" not in [diagnosis.code for diagnosis in explain(text)]


def test_a_narrower_dtype_is_offered_only_if_it_would_fit():
    shape = (1024, 1024, 1024)
    assert (
        "float32 if your values allow: that takes 4.00 GiB"
        in on_host(shape, "float64", 12, 6).fixes[0]
    )
    assert "float32" not in " ".join(on_host(shape, "float64", 12, 10).fixes)


def test_an_earlier_cell_is_shown_but_no_del_is_advised_for_it_unseen():
    found = on_host((8 * GIB,), "uint8", 12, 7, (Share(5 * GIB, "In [2]", "import torch"),))
    assert "In [2] kept 5.00 GiB: import torch" in found.evidence
    assert "In [2]" not in " ".join(found.fixes)


def test_a_huge_square_gets_its_usual_origins_and_no_invented_operands():
    fix = on_host((900000, 900000), "float64", 12, 1).fixes[0]
    assert "one-hot" in fix and "(900000, 1)" not in fix


@pytest.mark.parametrize(
    ("gibibytes", "advice"), [(3000, "check the sizes"), (20, "smaller batch")]
)
def test_any_librarys_request_for_more_than_all_ram_is_not_met_by_freeing(gibibytes, advice):
    text = f"XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating {gibibytes * GIB} bytes."
    host = DeviceStatus(DeviceId("host"), "RAM", 12 * GIB, GIB, host=HostDetails("cgroup", 2))
    (found,) = diagnose([Evidence(Failure(text), {"host": host}, setup=Setup())])
    assert "more than all 12.0 GiB" in found.title
    assert advice in found.fixes[0] and "`del`" not in str(found.fixes)


def test_a_square_that_the_line_spells_out_is_not_put_down_to_a_broadcast():
    (diagnosis,) = explain(caught(lambda: np.ones((10**8, 10**8))))
    assert "combining" not in " ".join(diagnosis.fixes)


def test_an_error_from_a_process_pool_is_not_its_own_cause():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (diagnosis,) = explain(pool.submit(bytearray, 2**60).exception())
    assert (diagnosis.code, diagnosis.notes) == ("host-oom", ())


def wrapped(cause=None, context=None, suppress=False):
    error = ValueError("training failed")
    error.__cause__, error.__context__ = cause, context
    error.__suppress_context__ = suppress
    return error


def test_an_error_is_found_wherever_the_traceback_shows_it():
    assert explain(wrapped(cause=RuntimeError(FULL_CARD)))[0].code == "device-oom"
    assert "`ValueError`" in explain(wrapped(context=MemoryError()))[0].notes[0]
    assert explain(wrapped(context=MemoryError(), suppress=True)) == []


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came in Python 3.11")
def test_a_group_is_searched_and_each_code_comes_once():
    group = ExceptionGroup("tasks", [KeyError(1), MemoryError(), MemoryError()])  # noqa: F821
    assert [diagnosis.code for diagnosis in explain(group)] == ["host-oom"]


def test_awkward_exceptions():
    class UnprintableError(Exception):
        def __str__(self):
            raise RuntimeError

    first, second = UnprintableError(), RuntimeError("x" * 10**7 + " " + FULL_CARD)
    first.__cause__, second.__cause__ = second, first
    assert explain(first)[0].cause == "workload-fills-device"


def test_a_diagnosis_keeps_nothing_of_the_failed_frame_alive():
    references = []

    def fail():
        big = np.ones(3)
        references.append(weakref.ref(big))
        raise MemoryError

    diagnoses = explain(caught(fail))
    gc.collect()
    assert isinstance(diagnoses[0], accel_magic.Diagnosis)
    assert references[0]() is None


def test_explain_rejects_other_types():
    with pytest.raises(TypeError, match="an exception or a str, not bytes"):
        explain(b"MemoryError")


def test_reading_the_users_line_repeats_no_warning(recwarn):
    line = Location("In [1]", 1, r'table = pd.read_csv(path, sep="\s+")')
    assert tensor_on_line(line, 2**40, slack=0) is None
    assert not recwarn.list


def keras_fix(text, left_mib, origin="exception", ram_left_mib=14_000):
    limit = left_mib and 4 * GIB + (left_mib << 20)
    details = HostDetails("machine", 2, address_limit_bytes=limit, address_used_bytes=4 * GIB)
    host = DeviceStatus(
        DeviceId("host"), "RAM", 2 * GIB + (ram_left_mib << 20), 2 * GIB, host=details
    )
    evidence = Evidence(
        Failure(text, origin=origin),
        {"host": host},
        imported=("tensorflow",),
        holders=Holders(),
        workload=Workload(library="keras", phase="forward", training=True, batch=Batch(256)),
    )
    return diagnose([evidence])[0].fixes[0]


def refused_by(allocator):
    return (
        "ResourceExhaustedError: OOM when allocating tensor with shape[4096,65536] and type float"
        f" on /job:localhost/replica:0/task:0/device:CPU:0 by allocator {allocator}"
    )


@pytest.mark.parametrize("ram_left_mib", [14_000, 10])
@pytest.mark.parametrize(
    ("text", "left_mib", "origin", "restarts"),
    [
        (refused_by("mklcpu"), 600, "exception", True),
        (refused_by("mklcpu"), 100_000, "exception", False),
        (refused_by("mklcpu"), None, "exception", False),
        (refused_by("mklcpu"), 600, "output", False),
        (refused_by("cpu"), 600, "exception", False),
        ("MemoryError: std::bad_alloc", 30, "exception", True),
        ("MemoryError: std::bad_alloc", 600, "exception", False),
    ],
)
def test_keras_is_restarted_only_where_it_has_no_address_space(
    text, left_mib, origin, restarts, ram_left_mib
):
    fix = keras_fix(text, left_mib, origin, ram_left_mib)
    assert fix.startswith("restart the kernel") == restarts


def test_a_request_of_unknown_size_counts_as_all_that_was_free():
    assert "batches of 32 in place of 256" in keras_fix("MemoryError: std::bad_alloc", 600)
