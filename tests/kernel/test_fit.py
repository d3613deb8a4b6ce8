"""`%accel fit` after real libraries have really run out of RAM."""

import threading

import pytest

from tests.support import fits
from tests.support.fits import check_largest, fit, runs
from tests.support.kernel import Kernel, environment, wait_until
from tests.support.shortages import QUIET, cap, forget, names_in

pytestmark = pytest.mark.heavy

NET = """
net = nn.Sequential(nn.Linear(8, 1024), nn.BatchNorm1d(200), nn.Dropout(), nn.Linear(1024, 1024))
opt = torch.optim.Adam(net.parameters()); X = torch.randn(128, 200, 8)
net(X[:2]).sum().backward(); opt.step()
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    # Keeps tensors out of the heap, whose fragments differ from run to run.
    variables = QUIET | {"CUDA_VISIBLE_DEVICES": "", "MALLOC_MMAP_THRESHOLD_": "262144"}
    kernel = Kernel(folder, environment(folder, **variables)).load()
    kernel.folder = folder
    kernel.run(fits.IMPORTS)
    yield kernel
    kernel.close()


@pytest.fixture
def kernel(shared):
    kept = names_in(shared)
    yield shared
    forget(shared, kept)


def test_the_batch_runs_and_is_near_the_largest(kernel, subtests):
    fits.play_models(kernel, subtests)


def test_the_trainer(kernel):
    fits.play_trainer(kernel)


def test_lightning(kernel):
    fits.play_lightning(kernel)


def test_a_loop_that_saves_logs_and_appends_is_left_as_it_was(kernel):
    loop = """
for x in DataLoader(X, batch_size={}):
    torch.save(net.state_dict(), "net.pt"); print("a step")
    out = net(x)
    seen.append(len(out))
    loss = (out.exp() * out.sin()).mean()
    opt.zero_grad(); loss.backward(); opt.step()
    losses.append(loss.item())
    if len(losses) % 2 == 0: break"""
    state = """
import hashlib, os, random, resource, numpy
def state():
    kept = [net.state_dict(), [p.grad for p in net.parameters()], opt.state_dict()["state"]]
    tensors = torch.utils._pytree.tree_leaves([kept, torch.get_rng_state(), x])
    digest = hashlib.sha1(b"".join(t.numpy().tobytes() for t in tensors)).hexdigest()
    names = {n: id(v) for n, v in globals().items() if n[0] != "_"}
    return [digest, names, seen, losses, os.stat("net.pt").st_mtime_ns, hash(random.getstate()),
            resource.getrlimit(resource.RLIMIT_DATA), torch.is_autocast_enabled("cpu")]"""
    kernel.run(f"{NET}seen, losses = [], []{state}")
    cap(kernel, 250)
    assert not runs(kernel, loop.format(48))
    before = kernel.evaluate("state()")
    assert before[2] == [48], "it fails in the loss, so `out` holds its graph"
    cell = kernel.run("%accel fit")
    assert kernel.evaluate("state()") == before
    assert (cell.stdout, cell.stderr) == ("", "")
    assert "ran your model on batches of 1, 2" in cell.text and "Running" not in cell.text
    assert any("Running your model" in str(message["content"]) for message in cell.messages)
    found = fit(kernel)
    assert "out" in found["free_first"]
    kernel.run(f"%accel free {' '.join(found['free_first'])}")
    check_largest(kernel, found["options"][0]["largest_batch"], loop)


def test_it_works_after_free_and_keeps_no_model_alive(kernel):
    kernel.run(f"""{NET}
import weakref; weak = weakref.ref(net)
def step(net, x): net(x).sum().backward()""")
    cap(kernel, 100)
    assert not runs(kernel, "step(net, X)")
    kernel.run("%accel free")
    assert 0 < fit(kernel)["options"][0]["largest_batch"] < 128
    kernel.run("%accel free net opt")
    assert kernel.evaluate("weak() is None")
    assert kernel.run("%accel fit").text.endswith("its model is no longer there.")


def test_an_interrupt_puts_everything_back(kernel):
    kernel.run(f"""{NET}
import time
def wait(module, inputs):
    if len(inputs[0]) == 2: open("waiting", "w").close(); time.sleep(60)
net[3].register_forward_pre_hook(wait)
def state():
    return [net[1].running_mean.tolist(), id(net[0].weight.grad), torch.get_rng_state().tolist()]
""")
    cap(kernel, 100)
    assert not runs(kernel, "net(X).sum().backward()")
    before = kernel.evaluate("state()")

    def interrupt():
        wait_until((kernel.folder / "waiting").exists, 60)
        kernel.manager.interrupt_kernel()

    threading.Thread(target=interrupt).start()
    assert kernel.execute("%accel fit").reply["ename"] == "KeyboardInterrupt"
    assert kernel.evaluate("state()") == before
    kernel.run("net[3]._forward_pre_hooks.clear()")
    assert fit(kernel)["batch_size"] == 128


def test_when_not_even_one_sample_fits_it_says_what_would(kernel):
    kernel.run("""
net = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(16)))
def train(opt):
    for x in torch.ones(8, 1024).split(4):
        opt.zero_grad(); net(x).sum().backward(); opt.step()""")
    cap(kernel, 150)
    assert not runs(kernel, "train(torch.optim.Adam(net.parameters()))")
    text = kernel.run("%accel fit").text
    assert text.startswith("Even a batch of 1 does not fit in RAM") and "`torch.optim.SGD`" in text
    assert "`%debug` has lost" in text
    assert runs(kernel, "train(torch.optim.SGD(net.parameters()))")


def test_an_evaluation_runs_no_backward_pass(kernel):
    kernel.run(f"{NET}net.eval()\n@torch.no_grad()\ndef score(x): return net(x).mean(1)")
    cap(kernel, 100)
    assert not runs(kernel, "score(X)")
    assert "evaluation step" in kernel.run("%accel fit").text
    check_largest(kernel, fit(kernel)["options"][0]["largest_batch"], "score(X[:{}]);")


def test_a_profiled_step_is_measured(kernel):
    kernel.run(NET)
    cell = kernel.run("%%accel memory\nfor x in X[:8].split(4):\n    net(x).sum().backward()")
    assert fit(kernel)["batch_size"] == 4
    assert (
        f"In [{cell.reply['execution_count']}] had a batch of 4" in kernel.run("%accel fit").words
    )


def test_where_it_cannot_measure_it_says_why(kernel):
    kernel.run("lm = causal(hf.GPT2Config).eval(); asked = torch.ones(256, 900, dtype=int)")
    cap(kernel, 100)
    assert not runs(kernel, "lm.generate(asked, max_new_tokens=2)")
    (line,) = kernel.run("%accel fit").text.splitlines()
    assert line.startswith("This step cannot be measured") and "`generate`" in line
    assert kernel.run("%accel fit --json").stdout == "null\n"


def test_a_jitted_function_is_measured_by_its_compilers_plan(start_kernel):
    kernel = start_kernel(**QUIET).load()
    assert "Nothing to measure" in kernel.run("%accel fit").text
    kernel.run("""
import jax, jax.numpy as jnp, numpy as np
def loss(weights, x): return jnp.mean(jnp.tanh(x @ weights["a"]) @ weights["b"])
@jax.jit
def update(weights, x):
    return jax.tree.map(lambda w, g: w - g, weights, jax.grad(loss)(weights, x))
weights, X = {"a": jnp.ones((8, 4096)), "b": jnp.ones((4096, 64))}, np.ones((256, 256, 8), "f")
def train(size):
    new = update(weights, X[:size])
    jax.block_until_ready(new)
train(1)""")
    cap(kernel, 500)
    assert not runs(kernel, "train(256)")
    found = fit(kernel)
    assert found["batch_size"] == 256
    check_largest(kernel, found["options"][0]["largest_batch"], "train({})")
