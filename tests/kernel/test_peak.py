"""`%%accel memory`, with real libraries."""

import re

import pytest

from tests.kernel.test_cell_magic import BODIES, outcome
from tests.support.markup import Markup
from tests.support.peaks import LOOP, MIB, MODEL, by_line, check_loop, check_sum, mib, profile
from tests.support.shortages import QUIET, cap

pytestmark = pytest.mark.heavy

HOOKS = (
    "next(iter(__import__('accel_magic.shell.extension').shell.extension._loaded.values())).hooks"
)
ARRAYS = """\
a = np.ones(2**23)
gone = np.ones(2**22)
b = np.ones(2**21)
del gone
total = (np.sin(a) + np.cos(a)).sum()  # <script>"""
TABLE = """\
def widen(frame):
    return pd.concat([frame] * 4, ignore_index=True)
table = pd.DataFrame({"x": np.ones(2**22)})
for n in range(20_000):
    pass
wide = widen(table)"""


def test_the_cell_runs_as_without_it_and_another_tracer_is_left_alone(start_kernel):
    plain, profiled = start_kernel().load(), start_kernel().load()
    for body in BODIES:
        cell = profiled.execute(f"%%accel memory\n{body}")
        assert outcome(cell) == outcome(plain.execute(body)), body
        assert cell.text.startswith("RAM peak"), body
    assert profiled.evaluate("sorted(globals())") == plain.evaluate("sorted(globals())")
    assert profiled.complete("%%accel m") == ["memory"]

    profiled.run("import sys\ndef mine(*event): pass")
    assert profiled.run("%%accel memory\n%accel off\nprint(sys.gettrace())").stdout.endswith(
        "None\n"
    )
    profiled.run("%accel on")
    assert "cut short" in profiled.run("%%accel memory\nsys.settrace(mine)").text
    cell, row = profile(profiled, "print(sys.gettrace() is mine)")
    assert (cell.stdout, row["peak_by"]) == ("True\n", None)
    assert "another tracer" in cell.text


def test_arrays_and_tables_by_line(start_kernel, subtests):
    kernel = start_kernel(**QUIET).load()
    kernel.run("import sys, numpy as np, pandas as pd")
    with subtests.test("temporaries"):
        cell, row = profile(kernel, ARRAYS)
        assert by_line(row) == {6: mib(128), 2: mib(64), 4: mib(16)}
        assert row["peak_by"]["kinds"]["temporaries"] == mib(128)
        assert row["peak_by"]["lines"][0]["execution_count"] == row["execution_count"]
        assert Markup(cell.html).is_inert() and "# <script>" in Markup(cell.html).text
        check_sum(row)
    with subtests.test("again, over its old arrays and below the high-water mark"):
        kernel.run("np.ones(2**25).sum()")
        _, row = profile(kernel, ARRAYS)
        assert row["peak_by"]["peak_exact"] is False
        assert by_line(row)[6] > 96 * MIB and by_line(row)[2] > 32 * MIB
    with subtests.test("a function's line"):
        _, row = profile(kernel, TABLE)
        assert (by_line(row)[3], by_line(row)[4]) == (mib(128), mib(32))
        check_sum(row)
    with subtests.test("out of memory"):
        cap(kernel, 200)
        cell, row = profile(kernel, "c = np.ones(2**24)\nd = np.ones(2**25)", ok=False)
        assert cell.codes == ["host-oom"] and by_line(row) == {2: mib(128)}
    assert kernel.evaluate("'torch' in sys.modules") is False


SEEDED = """\
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.LayerNorm(8))
sgd = torch.optim.SGD(net.parameters())
for _ in range(3):
    net(torch.randn(4, 8)).square().sum().backward(); sgd.step()
print(net[0].weight.tolist(), torch.rand(1).item())"""
INFERENCE = """\
with torch.inference_mode():
    for _ in range(9): model(x[:8])
    print(watched())
big = torch.ones(2**26); del big"""
COMPILED = """\
for _ in range(3):
    optimizer.zero_grad(); early(x[:64]).sum().backward(); optimizer.step()
torch.compile(lambda x: x.cos(), backend=counting)(x);"""
ON_STEP = f"""
import weakref
from accel_magic.program.frames import local_variables
calls = []
def on_step(frames):
    (found,) = [(n, local_variables(f)) for f, n in frames if f.f_code.co_name == "train"]
    calls.append([watched(), found[0], "batch" in found[1], frames[-1][0].f_code.co_name])
def train():
    for _ in range(2):
        batch = torch.randn(8, 512); alive = weakref.ref(batch)
        model(batch).sum().backward()
        del batch
        print(alive() is None, watched())
{HOOKS}.on_step = on_step
"""
TRAINER = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
lm = GPT2LMHeadModel(GPT2Config(vocab_size=4000, n_embd=128, n_layer=2, n_head=2, n_positions=128))
texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1, 100, (64, 128))]
settings = TrainingArguments("out", per_device_train_batch_size=16, num_train_epochs=1,
                             report_to="none", save_strategy="no", disable_tqdm=True)
trainer = Trainer(lm, settings, train_dataset=texts)"""


def test_pytorch(start_kernel, subtests):
    kernel = start_kernel(**QUIET).load()
    with subtests.test("imported by the cell"):
        _, row = profile(kernel, f"device = 'cpu'{MODEL}y = mlp()(torch.ones(4096, 512))")
        assert row["peak_by"]["kinds"]["activations"] == mib(64)
        assert 3 in by_line(row)  # the import
        check_sum(row)
        assert kernel.evaluate("'torch._dynamo' in sys.modules") is False
    with subtests.test("a loop"):
        kernel.run("del y")
        check_loop(kernel, "host")
    with subtests.test("the same numbers and traceback"):
        assert profile(kernel, SEEDED)[0].stdout == kernel.run(SEEDED).stdout
        cells = kernel.execute("net(x)"), profile(kernel, "net(x)", ok=False)[0]
        plain, profiled = (re.sub(r"In\[\d+", "", "".join(c.reply["traceback"])) for c in cells)
        assert profiled == plain
    with subtests.test("it leaves inside inference_mode, and tells of a later peak"):
        cell, _ = profile(kernel, INFERENCE)
        assert cell.stdout == "False\n" and "peaked higher" in cell.words
    with subtests.test("it stays while tensors pile up, and through a loader's transforms"):
        body = "for _ in range(20): nn.Identity()(x)\nkept = [model(x[:512]) for _ in range(20)]"
        _, row = profile(kernel, f"{body}\ndel kept")
        assert by_line(row)[3] > 100 * MIB
    with subtests.test("a loader's workers are not traced"):
        loader = "torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: watched())"
        assert profile(kernel, f"print(*{loader}, watched())")[0].stdout == "False True\n"
    with subtests.test("parameters can be swapped, as a quantized model's are"):
        profile(kernel, "torch.utils.swap_tensors(mlp()[0].bias, mlp()[0].bias)")
    with subtests.test("torch.compile"):
        kernel.run(
            "graphs = []\ndef counting(graph, inputs): graphs.append(graph); return graph.forward\n"
            "early = torch.compile(model, backend=counting)"
        )
        cell, _ = profile(kernel, COMPILED)
        assert (kernel.evaluate("len(graphs)"), cell.stderr) == (2, "")
        kernel.run("early(x[:32])")
        assert kernel.evaluate("len(graphs)") == 3
    with subtests.test("on_step"):
        kernel.run(ON_STEP)
        assert profile(kernel, "train()")[0].stdout == "True True\n" * 2
        assert kernel.evaluate("calls") == [[False, 10, True, "backward"]]
        kernel.run(f"{HOOKS}.on_step = None")
    with subtests.test("the transformers Trainer"):
        kernel.run(TRAINER)
        _, row = profile(kernel, "trainer.train()")
        names = [module["name"] for module in row["peak_by"]["modules"]]
        assert {"transformer.h.0", "transformer.h.1", "lm"} == set(names[:3])
        weights = kernel.evaluate("4 * lm.num_parameters()")
        assert row["peak_by"]["kinds"]["weights"] == pytest.approx(weights, rel=0.02)
        assert row["peak_by"]["kinds"]["optimizer state"] == pytest.approx(2 * weights, rel=0.02)
        check_sum(row)
    with subtests.test("out of memory"):
        kernel.run("x = torch.randn(16384, 512)")
        cap(kernel, 200)
        cell, row = profile(kernel, LOOP, ok=False)
        assert "batch size 16384" in cell.diagnoses[0]["title"].replace(",", "")
        assert by_line(row)[5] == mib(128)
        assert row["peak_by"]["kinds"]["optimizer state"] == mib(16)
    with subtests.test("a fault of ours"):
        kernel.run("from accel_magic.trials.peak.tensors import Tensors; Tensors.record = None")
        cell = kernel.execute("%%accel memory\nprint(torch.ones(2).sum().item())")
        assert cell.stdout == "2.0\n" and "switched off `%%accel memory`" in cell.stderr
        assert kernel.evaluate("watched()") is False
