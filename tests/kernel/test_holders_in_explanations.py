import os

import pytest

from tests.support.cards import GIB
from tests.support.messages import FULL_CARD

pytestmark = pytest.mark.slow

LIMIT = """
import numpy as np, psutil, resource
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (700 << 20), -1))
"""


@pytest.mark.one_stack
def test_a_wide_array_is_named_with_what_narrowing_saves(kernel):
    kernel.run(LIMIT)
    kernel.run("volume = np.ones((50, 1024, 1024))")
    cell = kernel.execute("scaled = volume * 2")
    (diagnosis,) = cell.diagnoses
    assert diagnosis["cause"] is None
    assert diagnosis["fixes"][0] == (
        'convert with `volume = volume.astype("float32")`: it is float64, 400 MiB, and would take'
        " 200 MiB"
    )
    assert "400 MiB `volume`: array (50, 1024, 1024) float64, from In [" in cell.words


@pytest.mark.one_stack
def test_what_earlier_cells_left_over(kernel):
    kernel.run(LIMIT + "import gc; gc.disable()")
    kernel.run("def train(size):\n    batch = np.ones(size << 20, 'u1'); return (batch + 1).sum()")
    first = kernel.execute("train(450)")
    assert first.diagnoses[0]["cause"] is None and "`batch` in train()" in first.words
    (again,) = kernel.execute("train(250)").diagnoses
    assert again["cause"] == "left-over" and again["fixes"][0].startswith("run `%accel free`")
    kernel.run("%accel free")
    kernel.run("train(250)")

    kernel.run("old = np.ones(400 << 20, 'u1'); view = old[1:]")
    (unused,) = kernel.execute("train(200)").diagnoses
    assert unused["cause"] == "left-over"
    assert "`%accel free old view` gives back 400 MiB" in unused["fixes"][0]
    assert kernel.execute("np.add(\n    old, 1, dtype='u1')").diagnoses[0]["cause"] is None
    kernel.run("import functools\n@functools.cache\ndef peek():\n    return old[0]")
    assert kernel.execute("peek(); train(400)").diagnoses[0]["cause"] is None
    again = kernel.execute("old = np.ones(400 << 20, 'u1')").diagnoses[0]
    assert again["title"] == "the old `old` still holds 400 MiB while the new one is made"


@pytest.mark.one_stack
def test_a_list_that_filled_the_memory(kernel):
    kernel.run(LIMIT)
    filling = "frames = []\nwhile True: frames.append(np.ones(2**20)); np.empty(2**21)"
    (found,) = kernel.execute(filling).diagnoses
    assert (found["cause"], found["title"]) == ("growing", "`frames` grew until RAM was full")
    kernel.run("%accel free frames")
    joined = kernel.execute("parts = [np.ones(2**21) for _ in range(25)]; np.concatenate(parts)")
    assert joined.diagnoses[0]["cause"] is None


@pytest.mark.one_stack
def test_a_late_holder_is_found_behind_many_containers(kernel):
    kernel.run("globals().update({f'v{n}': [{'a': m} for m in range(2000)] for n in range(150)})")
    kernel.run("late = {'w': b'x' * (100 << 20)}")
    assert "100 MiB `late`" in kernel.execute("bytearray(2**60)").words


@pytest.mark.one_stack
def test_advice_fits_the_gradient_mode_and_a_rival_pool(with_cards):
    kernel = with_cards({"total": 16 * GIB})
    kernel.run(f"""
import sys, torch, types
train_loader, other_loader = (torch.utils.data.DataLoader([0], batch_size=n) for n in (64, 8))
def step(loader): raise torch.OutOfMemoryError({FULL_CARD!r})
""")
    fixes = kernel.execute("step(train_loader)").diagnoses[0]["fixes"]
    assert "no_grad" in fixes[1] and "loader" not in str(fixes)  # no loop takes a batch from one
    kernel.run("torch.set_grad_enabled(False)")
    assert "no_grad" not in str(kernel.execute("step(train_loader)").diagnoses[0]["fixes"])

    kernel.run("""
from tests.support.jax_gpu import start_backend
start_backend(bytes_in_use=GIB, pool_bytes=12 * GIB); cards.hold(15 * GIB)
""")
    assert "jax 1.00 GiB in use of its 12.0 GiB pool" in kernel.run("%accel status").text
    (found,) = kernel.execute("raise torch.OutOfMemoryError('CUDA error: out of memory')").diagnoses
    assert found["cause"] == "preallocated"
    assert "XLA_PYTHON_CLIENT_PREALLOCATE" in found["fixes"][0] and "11.0 GiB" in found["fixes"][0]


@pytest.mark.one_stack
def test_stored_losses_are_caught_while_they_grow(kernel):
    kernel.run("""
import os, time, torch
from accel_magic.devices.resident import unreclaimable_bytes
%config Accel.host_limit = "1200MiB"
torch.set_num_threads(1)  # threads that wait for each other lose the pace on a busy machine
model = torch.nn.Sequential(torch.nn.Linear(16, 256), torch.nn.ReLU())
model(torch.ones(512, 16))
before = unreclaimable_bytes(os.getpid())
pace = 40 * 2**20
def evaluate():
    losses, started = [], time.time()
    # Paced by memory, since what malloc wastes on a step differs between machines.
    while (seconds := time.time() - started) < 20:
        if unreclaimable_bytes(os.getpid()) < before + seconds * pace:
            loss = model(torch.ones(1024, 16)).mean()
            losses.append(loss)
        else:
            time.sleep(0.01)
    print("ended")
""")
    cell = kernel.run("evaluate()")
    kinds = [m["msg_type"] for m in cell.messages]
    assert kinds.index("display_data") < kinds.index("stream")
    first = cell.of_type("display_data")[0]["data"]["text/plain"]
    assert first.startswith("memory-growth: RAM is growing by") and "will be full in" in first
    (found,) = cell.diagnoses
    assert found["facts"]["holder"] == "losses"
    assert "`loss.item()`" in found["fixes"][0]
    assert kernel.history()[-1]["diagnoses"] == [found]
    assert 30 * 2**20 < found["facts"]["bytes_per_second"] < 50 * 2**20


def test_the_kernels_own_frames_are_not_the_users(kernel):
    kernel.run("""
import sys, traceback
from accel_magic.program.holders.roots import running_roots
def step(batch):
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    return {root.function for root in running_roots(frames)}
""")
    assert kernel.evaluate("sorted(step(1))") == ["step"]


@pytest.mark.one_stack
def test_another_process_is_named_though_the_message_does_not(
    with_cards,
):
    kernel = with_cards({"total": 16 * GIB, "processes": {os.getpid(): 13 * GIB}})
    kernel.run("cards.hold(GIB)")
    message = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4294967296 bytes."
    cell = kernel.execute(f"raise RuntimeError({message!r})")
    assert cell.diagnoses[0]["cause"] == "other-process"
    assert "was for 4.00 GiB. Only 2.00 GiB of 16.0 GiB is free" in cell.words
    assert f"13.0 GiB pid {os.getpid()}" in cell.words


@pytest.mark.one_stack
def test_a_broadcast_is_named_only_where_its_operands_are(kernel):
    kernel.run("import numpy as np; y = np.ones((3_000_000, 1)); p = np.ones(3_000_000)")
    fix = kernel.execute("p - y").diagnoses[0]["fixes"][0]
    assert "`y` is (3000000, 1) and `p` is (3000000,)" in fix and "`y.ravel()`" in fix
    kernel.run("A = np.ones((2_000_000, 3))")
    assert "broadcast" not in kernel.execute("A @ A.T").diagnoses[0]["fixes"][0]
