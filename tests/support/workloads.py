"""The cases of `shortages`, by library. Each library's share one kernel, after its `imports`."""

from tests.support.releases import has
from tests.support.shortages import Case

_MAPS = has("torch", "2.1")

_NET = """
net = nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 3)).to(device)
X, y = torch.randn(96, 200, 8), torch.randint(0, 3, (96,))
"""
TORCH_IMPORTS = """
import torch, torch.nn as nn, torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
warm = nn.Linear(2, 2); warm(torch.ones(2)).sum().backward()
torch.optim.Adam(warm.parameters()).step()
"""
TORCH = {
    "a batch size from a dict": Case(
        _NET
        + """
config = {"bs": 96, "lr": 1e-3}
test_dl = DataLoader(TensorDataset(X, y), batch_size=4)
train_dl = DataLoader(TensorDataset(X, y), config["bs"])
opt = torch.optim.Adam(net.parameters(), config["lr"])""",
        """
rows = 0
for xb, yb in train_dl:
    opt.zero_grad()
    loss = F.cross_entropy(net(xb.to(device)).mean(1), yb.to(device))
    loss.backward(); opt.step()
    rows += len(xb)""",
        "training step at batch size 96",
        r"config\['bs'\] = \d+` in place of 96",
        "no_grad|in a loop|test_dl",
        "rows == 96 and 8 <= train_dl.batch_size < 96",
        room_mib=250,
    ),
    "a validation loader from a helper": Case(
        _NET
        + """
import argparse
args = argparse.Namespace(train_bs=2, val_bs=96, classes=96)
def make_loaders(options):
    return DataLoader(X[:4], options.train_bs), DataLoader(X, options.val_bs)
train_dl, val_dl = make_loaders(args)
opt = torch.optim.SGD(net.parameters(), 0.1)
def run(loader, phase):
    rows = 0
    for xb in loader:
        with torch.set_grad_enabled(phase == "train"):
            loss = net(xb.to(device)).mean()
            if phase == "train":
                opt.zero_grad(); loss.backward(); opt.step()
        rows += len(xb)
    return rows""",
        "%%time\n" * has("ipython", "9") + "rows = run(val_dl, 'val')",  # it once hid the error
        "evaluation step at batch size 96",
        r"`args\.val_bs = \d+` in place of 96.*make `val_dl` again",
        "training|optimizer|no_grad",
        "rows == 96 and train_dl.batch_size == 2",
        room_mib=200,
    ),
    "slices cut by hand": Case(
        _NET + "N = 96\nsteps = len(X) // N",
        """
X *= 2; before = X.sum(); rows = 0
for k in range(steps):
    part = X[k * N : (k + 1) * N]
    net(part.to(device)).mean().backward()
    rows += len(part)""",
        first=r"`N = \d+` in place of 96",
        done="rows == 96 and X.std() < 2.1",
        room_mib=250,
    ),
    "an evaluation that keeps graphs": Case(
        _NET + "batches = DataLoader(X, batch_size=2)",
        """
outputs = []
for xb in batches:
    outputs.append(net(xb.to(device)).mean(1))  # für später
outputs = torch.cat(outputs)""",
        "`outputs`" if has("torch", "2.7") else "could not be counted",
        "no_grad",
        "batch.size|traceback grew",
        "outputs.shape == (96, 3)",
        room_mib=100,
    ),
    "stored losses": Case(
        _NET + "batches = DataLoader(TensorDataset(X, y), batch_size=2)\nnet.eval();",
        """
losses = []
for xb, yb in batches:
    loss = F.cross_entropy(net(xb.to(device)).mean(1), yb.to(device))
    losses.append(loss)""",
        "",
        r"no_grad|\.item\(\)",
        "batch.size",
        "len(losses) == 48",
        room_mib=100,
    ),
    "a whole set at once": Case(
        _NET + "X = X.to(device); net.eval()\nwith torch.no_grad(): first = net(X[:2])",
        "with torch.no_grad():\n    scores = net(X)",
        "all 96 rows of `X`",
        r"X\.split\(\d+\)",
        done="scores.shape == (96, 200, 3) and torch.allclose(scores[:2], first, atol=1e-5)",
        room_mib=200,
    ),
    "the optimizer's state": Case(
        """
dl = DataLoader(torch.ones(16, 1), batch_size=16)
net = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(8))).to(device)
adam = torch.optim.Adam(net.parameters())
net(torch.ones(2048, device=device)).sum().backward()""",
        "adam.step()",
        "Adam keeps 256 MiB of state.*make a new one",
        "make `adam` anew",
        "batch|no_grad|in a loop",
        room_mib=150,
    ),
    "folds that keep their models": Case(
        "",
        """
folds = []
for k in range(20):
    net = nn.Linear(2048, 2048).to(device); opt = torch.optim.Adam(net.parameters())
    net(torch.ones(2048, device=device)).sum().backward(); opt.step()
    folds.append((net, opt))""",
        "`folds` grew",
        "keep only scores in `folds`",
        "batch|no_grad",
        room_mib=400,
    ),
    "a checkpoint": Case(
        "torch.save({str(n): torch.ones(2**23, device=device) for n in range(5)}, 'big.pt')",
        "state = torch.load('big.pt')",
        "160 MiB of weights",
        "mmap=True|map_location" if _MAPS else "a smaller model",
        "batch|no_grad|in a loop",
        "len(state) == 5 and state['4'][-1] == 1" if _MAPS else None,
        maps_a_file=True,
        room_mib=100,
    ),
}

TRANSFORMERS_IMPORTS = """
import torch, transformers
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments
transformers.logging.set_verbosity_error(); transformers.logging.disable_progress_bar()
def llama(vocabulary, width=32, layers=1):
    return AutoModelForCausalLM.from_config(LlamaConfig(
        vocab_size=vocabulary, hidden_size=width, intermediate_size=width, num_hidden_layers=layers,
        num_attention_heads=2, pad_token_id=0))
texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1, 100, (24, 100))]
common = dict(report_to="none", save_strategy="no", disable_tqdm=True)
Trainer(llama(100), TrainingArguments("out", max_steps=1, **common), train_dataset=texts).train();
"""
TRANSFORMERS = {
    "Trainer.train": Case(
        """
lm = llama(20_000)
BATCH = 12
settings = TrainingArguments(
    "out",
    per_device_train_batch_size=BATCH,  # as large as we dare
    gradient_accumulation_steps=2,
    num_train_epochs=1,
    **common,
)
trainer = Trainer(lm, settings, train_dataset=texts)""",
        "trainer.train()",
        "batch size 12",
        r"`BATCH = \d` in place of 12.*gradient_accumulation_steps=\d+.*`Trainer` again.*same 24",
        done="trainer.state.global_step == 1 and trainer.args.per_device_train_batch_size"
        " * trainer.args.gradient_accumulation_steps == 24",
        room_mib=250,
    ),
    "Trainer.evaluate": Case(
        """
settings = TrainingArguments("out", per_device_eval_batch_size=1, **common)
trainer = Trainer(llama(20_000), settings, eval_dataset=texts, compute_metrics=lambda p: {})""",
        "trainer.evaluate()",
        "183 MiB for the whole set",
        "preprocess_logits_for_metrics",
        "no_grad|grew|batch",
        room_mib=200,
    ),
    "generate": Case(
        "lm = llama(100, 512, 2).to(device); asked = torch.randint(1, 100, (12, 400)).to(device)",
        "answers = lm.generate(asked, max_new_tokens=2, num_beams=5)",
        r"12 prompts x 5 beams",
        r"generate for \d at a time",
        "no_grad|`del`|in a loop",
        room_mib=200,
    ),
    "from_pretrained": Case(
        "llama(40_000, 512).half().save_pretrained('saved')",
        "lm = AutoModelForCausalLM.from_pretrained('saved', dtype=torch.float32).to(device)",
        "weights",
        "with `dtype=torch.bfloat16`",
        "batch|no_grad|in a loop",
        "lm.dtype == torch.bfloat16",
        room_mib=130,
        maps_a_file=True,
    ),
}

LIGHTNING_IMPORTS = """
import logging, warnings, lightning, torch, torch.nn as nn
warnings.simplefilter("ignore"); logging.getLogger("lightning.pytorch").setLevel("ERROR")
class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 1))
    def training_step(self, batch, index):
        loss = (self.body(batch[0]) - batch[1]).abs().mean()
        self.log("loss", loss)
        return loss
    def configure_optimizers(self): return torch.optim.Adam(self.parameters())
pairs = torch.utils.data.TensorDataset(torch.randn(96, 200, 8), torch.randn(96, 200, 1))
common = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, devices=1,
              enable_model_summary=False)
lightning.Trainer(max_steps=1, **common).fit(Regressor(), torch.utils.data.DataLoader(pairs))
"""
LIGHTNING = {
    "fit": Case(
        """
module = Regressor()
feed = torch.utils.data.DataLoader(pairs, batch_size=96, shuffle=True)""",
        "runner = lightning.Trainer(max_epochs=1, **common)\nrunner.fit(module, feed)",
        "batch size 96",
        r"`batch_size=\d+` in place of 96 for `feed`.*accumulate_grad_batches",
        done="runner.global_step == 1 and feed.batch_size * runner.accumulate_grad_batches == 96",
        room_mib=250,
    )
}

KERAS_IMPORTS = """
import os; os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # or a retry needs a restart
import keras, numpy as np
net = keras.Sequential([keras.Input((200, 8)), keras.layers.Dense(4096, "tanh"),
                        keras.layers.Dense(1)])
net.compile("sgd", "mae")
X, y = np.ones((200, 200, 8), "f4"), np.ones((200, 200, 1), "f4")
net.fit(X[:3], y[:3], batch_size=2, verbose=0);
"""
KERAS = {
    "fit": Case(
        "BS = 200",
        "log = net.fit(X, y, batch_size=BS, epochs=1, verbose=0)",
        "batch size 200",
        r"`BS = \d+` in place of 200",
        done="len(log.history['loss']) == 1",
        room_mib=500,
    )
}

TABLES_IMPORTS = """
import numpy as np, pandas as pd, polars as pl, scipy.sparse
from sklearn.preprocessing import OneHotEncoder
pl.select(a=pl.int_range(9)).write_csv("small.csv"); pd.read_csv("small.csv")
for option in pd._config.config._select_options("max_threads"):
    pd.set_option(option, 1)  # or what fails may be a thread's stack
"""
TABLES = {
    "a division that widens": Case(
        "pixels = np.full((50, 1024, 1024), 51, np.uint8); other = np.ones(2**22)",
        "scaled = pixels / 255  # 0 to 1",
        "`pixels` is uint8, 50.0 MiB, and this line makes float64 of it: 400 MiB",
        "float32",
        "other",
        "scaled.dtype == np.float32 and abs(scaled[-1, -1, -1] - 0.2) < 1e-6",
    ),
    "timestamps": Case(
        "stamps = np.arange(1_600_000_000, 1_650_000_000, dtype=np.int32)",
        "hours = stamps / 3600",
        first="too large for float32",
    ),
    "a list that is stacked": Case(
        "def read(n): return np.full((512, 512), n, np.uint8)",
        "images = [read(n) / 255 for n in range(100)]\nX = np.stack(images)",
        "`images` and the array",
        "`images` holds float64",
        done="X.shape == (100, 512, 512) and X.dtype == np.float32",
    ),
    "views that keep their bases": Case(
        "firsts = []",
        "for n in range(80):\n    firsts.append(np.full((1024, 1024), n)[0])",
        "`firsts` grew",
        r"\.copy\(\)",
        done="[row[0] for row in firsts] == list(range(80))",
    ),
    "a wide operand": Case(
        """
volume = np.ones((25, 1024, 1024))
def spread(data):
    centred = data - data.mean()
    return np.abs(centred).mean()""",
        "found = spread(volume)",
        "",
        r'%accel free.*volume = volume\.astype\("float32"\)',
        done="found == 0",
    ),
    "a polars table beside a bystander": Case(
        """
bystander = np.ones(2**22)
frame = pl.select(**{name: pl.int_range(2**23).cast(pl.Float64) for name in "abcd"})""",
        "twice = np.repeat(frame['a'].to_numpy(), 8)",
        "256 MiB in `frame`",
        never="bystander",
    ),
    "a merge on repeated keys": Case(
        """
visits = pd.DataFrame({"city": np.arange(90_000) % 9, "minutes": 1})
shops = pd.DataFrame({"city": np.arange(45_000) % 9, "size": 2})""",
        "both = pd.merge(visits, shops, on='city')",
        "450,000,000 rows",
        r"shops\.groupby\('city'",
        "broadcast",
    ),
    "get_dummies": Case(
        "events = pd.DataFrame({'user': np.arange(150_000) % 5000, 'kind': 1})",
        "wide = pd.get_dummies(\n    events,\n    columns=['user'],\n    prefix='u',\n)",
        "`user` has 5,000 different values",
        "sparse=True",
        done="wide.shape == (150_000, 5001)",
    ),
    "an encoder": Case(
        "ids = (np.arange(50_000) % 2000)[:, None]\nencoder = OneHotEncoder(sparse_output=False)",
        "hot = encoder.fit_transform(ids)",
        "one-hot",
        "sparse_output=True",
        done="hot.shape == (50_000, 2000) and hot.sum() == 50_000",
    ),
    "toarray": Case(
        "words = scipy.sparse.eye(20_000, format='csr')",
        "features = words.toarray()",
        "`words` does not fit",
        "keep `words` sparse",
        "broadcast",
        "features.shape == (20_000, 20_000) and features.sum() == 20_000",
    ),
    "read_csv": Case(
        """
with open("wide.csv", "w") as file:
    file.write("a,b,c,d,e,f,g,h\\n")
    for _ in range(20): file.write("1.5,1.5,1.5,1.5,1.5,1.5,1.5,1.5\\n" * 100_000)""",
        "table = pd.read_csv('wide.csv')",
        "2,000,000 rows of 8 columns",
        'dtype="float32"',
        done="table.shape == (2_000_000, 8) and table['h'].iloc[-1] == 1.5",
        room_mib=230,
    ),
}

LIBRARIES = {
    "torch": (TORCH_IMPORTS, TORCH),
    "transformers": (TRANSFORMERS_IMPORTS, TRANSFORMERS),
    "lightning": (LIGHTNING_IMPORTS, LIGHTNING),
    "keras": (KERAS_IMPORTS, KERAS),
    "tables": (TABLES_IMPORTS, TABLES),
}
