import pytest

from tests.support.cards import MIB
from tests.support.releases import has

SHOWS_GRAPHS = has("torch", "2.7")


def about(mebibytes):
    return pytest.approx(mebibytes * MIB, rel=0.05)


@pytest.mark.one_stack
def test_arrays_views_and_hidden_holders(kernel):
    made = kernel.run("""
import numpy as np, pandas as pd
volume = np.ones((64, 256, 256)); part = volume[:3]; same = volume; boxed = {"v": [volume.T]}
np.save("big.npy", volume); mapped = np.load("big.npy", mmap_mode="r"); row = mapped[0]
stretched = np.broadcast_to(np.ones(3), (10**9, 3))
table = pd.DataFrame({"a": np.ones(2**20), "b": np.ones(2**20, "f4")})
ring = [np.ones(2**20)]; ring.append(ring)
raw = b"x" * (5 << 20); over_raw = np.frombuffer(raw, "u1")
def fail():
    scratch = np.ones(2**21); 1 / 0
""").reply["execution_count"]
    shown = kernel.run("np.ones(3 * 2**20)").reply["execution_count"]
    kernel.execute("fail()")
    rows = kernel.who()
    sizes = {name: row["bytes"] for name, row in rows.items() if name != "unaccounted"}
    assert sizes == {
        "volume": about(32),
        f"Out[{shown}]": about(24),
        "traceback": about(16),
        "table": about(12),
        "ring": about(8),
        "over_raw": about(5),
    }
    assert list(sizes.values()) == sorted(sizes.values(), reverse=True)
    volume = rows["volume"]
    assert set(volume["aliases"]) == {"same", "part", "boxed"}
    assert (volume["shape"], volume["dtype"]) == ([64, 256, 256], "float64")
    assert volume["execution_count"] == made
    assert set(rows[f"Out[{shown}]"]["aliases"]) == {"_", f"_{shown}"}
    assert [rows[n]["kind"] for n in ("traceback", f"Out[{shown}]")] == ["traceback", "output"]
    assert list(rows)[-1] == "unaccounted"
    assert sum(row["bytes"] for row in rows.values()) == pytest.approx(kernel.resident(), rel=0.1)
    cell = kernel.run("%accel who")
    assert "`scratch` in fail()" in cell.text and "also held by same" in cell.text


@pytest.mark.heavy
def test_each_frameworks_objects(kernel):
    kernel.run("""
import numpy as np, torch, tensorflow as tf, keras, jax.numpy as jnp
model = torch.nn.Sequential(torch.nn.Linear(2048, 1024), torch.nn.BatchNorm1d(1024))
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
model(torch.ones(2, 2048)).sum().backward(); optimizer.step()
weight = torch.ones(1024, requires_grad=True)
losses = [(torch.ones(1024) * weight).sum() for _ in range(4000)]
meta = torch.empty(10**10, device="meta")
source = np.ones(2**20); borrowed = torch.from_numpy(source[5:])
tensor = torch.ones(2**20); lent = tensor[1:].numpy()
sparse = torch.ones(512, 512).to_sparse()
torch.save(tensor, "t.pt"); mapped = torch.__version__ >= "2.1" and torch.load("t.pt", mmap=True)
variable, constant = tf.Variable(tf.ones((1024, 1024))), tf.ones((2, 2**20), tf.float64)
network = keras.Sequential([keras.Input((1024,)), keras.layers.Dense(3072)])
params = {"w": [jnp.ones((1024, 1024)), jnp.ones((1024, 512))]}
""")
    rows = kernel.who()
    expected = {"model": 16, "optimizer": 16, "source": 8, "tensor": 4, "sparse": 5}
    expected |= {"variable": 4, "constant": 16, "network": 12, "params": 6}
    assert {name: rows[name]["bytes"] for name in expected} == {
        name: about(size) for name, size in expected.items()
    }
    assert not {"meta", "mapped", "borrowed", "lent"} & set(rows)
    assert (rows["source"]["aliases"], rows["tensor"]["aliases"]) == (["borrowed"], ["lent"])
    assert rows["model"]["aliases"] == ["optimizer", "schedule"]
    assert "8.01 MiB parameters, 8.01 MiB gradients, 8.01 KiB buffers" in str(rows["model"])
    described = "list of 4,000 float32 tensors, with their autograd graphs"
    assert rows["losses"]["description"] == described + " (not counted)" * (not SHOWS_GRAPHS)
    assert (
        not SHOWS_GRAPHS or 15.6 * MIB < rows["losses"]["bytes"] < 24 * MIB
    )  # the saved inputs, and the nodes
    assert (rows["variable"]["shape"], rows["constant"]["dtype"]) == ([1024, 1024], "float64")


@pytest.mark.heavy
@pytest.mark.one_stack
def test_none_of_the_users_code_runs(kernel):
    kernel.run("""
import numpy as np, pandas as pd, torch
calls = []
def trap(*arguments, **keywords):
    calls.append(__import__("traceback").format_stack()[-2]); raise SystemError
NAMES = '''__repr__ __len__ __iter__ __getitem__ __getattr__ __getattribute__ __sizeof__ __eq__
    __hash__ __bool__ values items untyped_storage'''.split()
def trapped(base):
    class Meta(type(base)): pass
    kind = Meta("Trapped", (base,), {})
    def arm():
        for name in NAMES: setattr(kind, name, trap)
        for name in ("shape", "nbytes", "dtype", "base", "grad", "device"):
            setattr(kind, name, property(trap))
        Meta.__eq__ = Meta.__hash__ = Meta.__getattr__ = trap
    arms.append(arm)
    return kind
arms, data = [], lambda: np.ones(2**18)
a_list, a_dict = trapped(list)([data()]), trapped(dict)(x=data())
an_object = trapped(object)(); an_object.x = data()
an_array = data().view(trapped(np.ndarray))
a_tensor = torch.ones(2**19).as_subclass(trapped(torch.Tensor))
a_model = trapped(torch.nn.Linear)(1024, 512)
a_table = trapped(pd.DataFrame)({"x": data()})
with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), trap):
    a_graph = torch.ones(2**19).mul(torch.ones(1, requires_grad=True)).sum()
type(a_tensor).__torch_function__ = classmethod(trap)
for arm in arms: arm()
""")
    rows = kernel.who()
    kernel.run("%accel free")
    assert kernel.evaluate("calls") == []
    names = [
        "a_list",
        "a_dict",
        "an_object",
        "an_array",
        "a_tensor",
        "a_model",
        "a_table",
        *["a_graph"] * SHOWS_GRAPHS,
    ]
    assert {name: rows[name]["bytes"] for name in names} == dict.fromkeys(names, about(2))


@pytest.mark.heavy
@pytest.mark.one_stack
def test_ten_million_objects_are_estimated(kernel):
    kernel.run("""
import numpy as np
numbers = [float(n) for n in range(6_000_000)]
grid = [[n + 0.5 for n in range(2000)] for _ in range(2000)]
pool = [bytes(80_000) for _ in range(1000)]
replay = [pool[n] for n in np.random.default_rng(0).integers(0, 1000, 500_000)]; del pool
repeats = [np.ones(2**20)] * 1_000_000
""")
    rows = kernel.who()
    assert rows["numbers"]["bytes"] == pytest.approx(6_000_000 * (32 + 8), rel=0.1)
    assert rows["grid"]["bytes"] == pytest.approx(4_000_000 * (32 + 8), rel=0.1)
    assert rows["replay"]["bytes"] == pytest.approx(84_000_000, rel=0.3)
    assert rows["repeats"]["bytes"] == about(8 + 7.6)
    assert rows["numbers"]["estimated"] and "estimated" in kernel.run("%accel who").text


@pytest.mark.one_stack
def test_the_footer_notes_a_wide_dtype(kernel):
    kernel.run('import numpy as np\n%config Accel.host_limit = "2GiB"')
    assert "note" not in kernel.run("volume = np.ones((64, 1024, 1024), 'u1')").text
    wider = kernel.run("volume = volume / np.float32(255)")
    assert "`volume` was uint8 and is now float32: it takes 256 MiB, against 64.0 MiB" in wider.text
    large = kernel.run("del volume; labels = np.ones(2**25, int); small = np.ones(2**23)")
    assert "`labels` is int64, 256 MiB; as int32 it would take 128 MiB" in large.text
    assert "small" not in large.text
    assert "note" not in kernel.run("labels.copy().sum()").text
