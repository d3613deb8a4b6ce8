"""Troubled and healthy cells: real loops on the CPU, beside a scripted card."""

import pytest

from tests.support import training
from tests.support.kernel import wait_until
from tests.support.releases import has, needs
from tests.support.tpu import MetricsServer, add_chips

pytestmark = pytest.mark.heavy

IDLE = "cards.set(processes={}, utilization=0, slowdown=0)"
STARVED = "cards.hold(GIB, utilization=8, slowdown=0)"
BUSY = "cards.hold(GIB, utilization=95, slowdown=4)"
FAST = "train(DataLoader(Scans(0)))"
JAX_LOOP = "for _ in timer():\n    w = step(w, x).block_until_ready()"


@pytest.fixture
def start(with_cards):
    def start(frameworks, cards=({},), **variables):
        kernel = with_cards(*cards, **variables)
        kernel.run(frameworks)
        kernel.run("%config Accel.slow_after = 2")
        return kernel

    return start


def judge(kernel, card, code):
    kernel.run(f"{card}; time.sleep(0.6)")
    cell = kernel.run(code)
    assert kernel.history()[-1]["diagnoses"] == cell.diagnoses
    return cell, [(found["code"], found["cause"]) for found in cell.diagnoses]


def test_troubled_pytorch_cells(start):
    kernel = start(training.TORCH)
    cell, found = judge(kernel, IDLE, FAST + "; print('end')")
    assert found == [("device-unused", "cpu-only-build")]
    kinds = [message["msg_type"] for message in cell.messages]
    assert kinds.index("display_data") < kinds.index("stream")
    assert "was `device-unused`" in kernel.run("%accel status").text

    bare = "torch.version.cuda = '12.4'; a = torch.ones(600, 600)\nfor _ in timer():\n    a @ a"
    assert judge(kernel, IDLE, bare)[1] == [("device-unused", "not-placed")]

    cell, found = judge(kernel, STARVED, "train(DataLoader(Scans(0.6)))")
    assert found == [("input-bound", None)]
    assert "`Scans.__getitem__`" in cell.text and "num_workers=0" in cell.words
    assert "line 12, in __getitem__(): if self.pause" in cell.words

    cell, found = judge(kernel, STARVED, "train(DataLoader(Scans(0.6), num_workers=1))")
    assert found == [("input-bound", None)] and "line 11, in __getitem__" in cell.words

    cell, found = judge(kernel, STARVED, "train(read(0.3))")
    assert found == [("input-bound", None)] and "your generator `read`" in cell.words

    kernel.run("def load():\n    time.sleep(0.3)\n    return torch.ones(1, 512)")
    cell, found = judge(kernel, STARVED, "%%accel\nfor _ in timer():\n  x = load()\n  model(x)")
    assert found == [("input-bound", None)] and "line 2, in load(): time.sleep" in cell.words
    metric = "%%accel\nfor _ in timer():\n  out = model(torch.ones(512))\n  score = load()"
    cell, found = judge(kernel, STARVED, metric)
    assert found == [] and "No trouble" not in cell.text and "gpu0 was busy 8%" in cell.words

    kernel.run("def step(batch): pass")
    slow = "for _, batch in zip(timer(), DataLoader(Scans(0.3))): step(batch)"
    assert judge(kernel, IDLE, slow)[1] == [("device-unused", "not-placed")]

    hot = "cards.hold(GIB, utilization=95, slowdown=0x44); time.sleep(1.5)"
    assert judge(kernel, hot, FAST)[1] == [("throttled", None)]

    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    assert judge(kernel, IDLE, FAST)[1] == [("device-unused", "hidden")]
    kernel.run('%config Accel.mute = ["device-unused"]')
    assert judge(kernel, IDLE, FAST)[1] == []


@needs("torch", "2.7")
def test_pytorch_compiles_again(start):
    kernel = start(training.TORCH)
    kernel.run("import torch._dynamo; torch._dynamo.config.recompile_limit = 1000")
    kernel.run(
        "def scale(x): return x * 2\nf = torch.compile(scale, backend='eager', dynamic=False)"
    )
    kernel.run("f(torch.ones(1))")
    cell, found = judge(
        kernel,
        BUSY,
        "for n, _ in enumerate(timer()):\n    f(torch.ones(n + 2)) if n < 60 else time.sleep(0.01)",
    )
    assert (
        found == [("recompiling", None)]
        and "`scale`" in cell.text
        and "size mismatch" in cell.words
    )


def test_healthy_pytorch_cells(start):
    kernel = start(training.TORCH + "SECONDS = 2.6")
    rows = "def rows():\n    while True: yield pd.Series(range(10**5)).sum()\n"
    draw = "for _ in zip(timer(), sample()): pass"
    for card, code in [
        (BUSY, FAST),
        (BUSY, "train(DataLoader(Scans(0.2)))"),  # slow input that the card hides
        (STARVED, "a = torch.ones(600, 600)\ndef sample():\n  while 1: yield a @ a\n" + draw),
        (IDLE, "for _ in timer(): np.ones((500, 500)) @ np.ones((500, 500))"),
        (IDLE, "for _ in timer(): pd.DataFrame(np.ones((10**5, 4))).groupby(0).mean()"),
        (IDLE, "time.sleep(SECONDS); model(torch.ones(512))"),
        (IDLE, "!sleep 2.6"),
        ("cards.hold(GIB, utilization=2)", rows + "for _ in zip(timer(), rows()): pass"),
    ]:
        assert judge(kernel, card, code)[1] == [], code


def test_a_transformers_pipeline(start):
    kernel = start(training.TORCH + training.PIPELINE + "pipe('a')")
    cell, found = judge(kernel, STARVED, "for _ in timer(): pipe('a b')")
    assert found == [("input-bound", "one-at-a-time")] and "pad_token" not in cell.words
    assert judge(kernel, STARVED, "for _ in timer(): pipe(['a b'] * 64, batch_size=16)")[1] == []


def test_keras_cells(start):
    kernel = start(training.KERAS)
    assert judge(kernel, BUSY, "fit(batches(0))")[1] == []
    assert judge(kernel, BUSY, "fit(Batches(0))")[1] == []
    assert judge(kernel, IDLE, "fit(batches(0))")[1] == [("device-unused", "cpu-only-build")]
    kernel.run("tf.sysconfig.get_build_info()['is_cuda_build'] = True")
    found = judge(kernel, IDLE, "fit(batches(0))")[1]
    assert found == [("device-unused", "not-visible-to-framework")]
    kernel.run("slow = slow_set(0.5)")  # tracing its `map` can take as long as the loop
    for code, name in [
        ("fit(batches(0.3))", "your generator `batches`"),
        ("fit(Batches(0.3))", "`Batches.__getitem__`" if has("keras", "3") else "`__getitem__`"),
        ("for _, x in zip(timer(), slow): model(x)", "the `tf.data` iterator"),
    ]:
        cell, found = judge(kernel, STARVED, code)
        assert found == [("input-bound", None)] and name in cell.words, code
    kernel.run("""def read(n): return time.sleep(0.5) or X
def item(n): return tf.ensure_shape(tf.numpy_function(read, [n], "float32"), X.shape), Y
rows = tf.data.Dataset.range(10**6).map(item).with_options(untuned)""")
    if has("keras", "3"):
        cell, found = judge(kernel, STARVED, "fit(rows)")
        assert found == [("input-bound", None)] and "give each `map`" in cell.words
        assert "line 1, in read()" in cell.words
        kernel.run("""def numbers(pause):
    for n in range(10**6): yield time.sleep(pause) or n
def fed(pause, f):
    rows = tf.data.Dataset.from_generator(lambda: numbers(pause), "int64", ())
    return rows.map(f, num_parallel_calls=1).with_options(untuned)
slow_map, slow_generator = fed(0, item), fed(0.5, lambda n: (X, Y))""")
        for name, advised in [("slow_map", False), ("slow_generator", True)]:
            cell, found = judge(kernel, STARVED, f"fit({name})")
            assert found == [("input-bound", None)], name
            assert ("have it yield only paths" in cell.words) == advised, name
        kernel.run("""from accel_magic.frameworks.pipelines import tf_data_feeder
from accel_magic.program.stacks import is_library
pure, drawn = (tf.data.Dataset.range(9).map(f) for f in (lambda n: n + 1, lambda n: item(n)))
sets = pure, drawn, pure.with_options(untuned).batch(2)""")
        serial = "['serial map' in tf_data_feeder(each, is_library).has for each in sets]"
        assert kernel.evaluate(serial) == [False, True, True]
    retracing = (
        "@tf.function\ndef add(n): return tf.ones(3) + n\nfor n, _ in enumerate(timer()): add(n)"
    )
    cell, found = judge(kernel, BUSY, retracing)
    assert found == [("recompiling", None)] and "`add` at least" in cell.words
    again = "for n, _ in enumerate(timer()): add(n + 10**6)"  # TensorFlow warns no more
    assert judge(kernel, BUSY, again)[1] == [("recompiling", None)]


def test_keras_predict_in_a_loop(start):
    kernel = start(training.KERAS + "SECONDS = 5", cards=())
    cell, found = judge(kernel, "pass", "for _ in timer(): model.predict(X[:1], verbose=0)")
    assert found == [("input-bound", "predict-in-loop")] and "`model(x).numpy()`" in cell.words
    assert judge(kernel, "pass", "for _ in timer(): model(X[:1]).numpy()")[1] == []
    large = "for _ in timer(): model.predict(X.repeat(40, 0), batch_size=8, verbose=0)"
    assert judge(kernel, "pass", large)[1] == []


def test_jax_cells_on_a_machine_without_an_accelerator(start):
    kernel = start(training.JAX, cards=())
    assert judge(kernel, "pass", JAX_LOOP)[1] == []
    cell, found = judge(
        kernel, "pass", "for n, _ in enumerate(timer()): step(w, np.ones((n + 1, 512)))"
    )
    assert found == [("recompiling", None)] and "JAX has compiled `step`" in cell.text
    assert len(cell.of_type("update_display_data")) >= 1
    cell, found = judge(kernel, "pass", "for _ in timer():\n    jax.jit(lambda v: v + 1)(x)")
    assert found == [("recompiling", None)] and "makes the function anew" in cell.words
    once = "def deep(v): return time.sleep(SECONDS) or v\njax.jit(deep)(x);"
    cell, found = judge(kernel, "pass", once)
    assert found == [] and "first compile" in cell.text


def test_a_tpu_is_shown_and_judged(start, sysfs):
    add_chips(sysfs, 2)
    with MetricsServer(started=False) as server:
        kernel = start(training.JAX, cards=(), **sysfs.environment, **server.environment)
        wait_until(lambda: "attached, not started" in kernel.run("%accel status").text)
        cell, found = judge(kernel, "pass", JAX_LOOP)
        assert found == [("device-unused", "cpu-only-build")] and "jax[tpu]" in cell.text

        server.set(used=[3 << 30, 1 << 30], total=[16 << 30] * 2, duty=[90, 80])
        server.start()
        wait_until(lambda: kernel.devices()["tpu1"]["utilization_pct"] == 80)
        kernel.run("time.sleep(1.5)")
        cell, found = judge(kernel, "SECONDS = 7", JAX_LOOP)
        assert found == [] and "tpu0 (whole card) peak ~3.00 GiB" in cell.footers[0]
        assert kernel.history()[-2]["devices"]["tpu1"]["utilization_pct"] == 80
        tpu = kernel.devices()["tpu0"]
        assert (tpu["state"], tpu["used_bytes"], tpu["utilization_pct"]) == ("started", 3 << 30, 90)
        assert "tpu1" in kernel.run("%accel watch").text
