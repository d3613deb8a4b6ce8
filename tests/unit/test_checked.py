"""Which labels and ids are found behind a device-side assert, in cells as people write them."""

import gc
import linecache
import time
import weakref

import pytest

from accel_magic.diagnose.bad_values import judge
from accel_magic.program import checked

pytestmark = pytest.mark.slow

START = """
import numpy as np, pandas as pd, torch, torch.nn as nn, torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, random_split
from tests.support.device_asserts import surface
X, Y = torch.randn(40, 4), torch.arange(40) % 5 + 1
df = pd.DataFrame({"path": "a.png", "label": Y.numpy(), "shifted": Y.numpy() - 1})
data, model, criterion = TensorDataset(X, Y), nn.Linear(4, 5), nn.CrossEntropyLoss()
device = "cpu"
"""
LOOP = """
loader = DataLoader(data, batch_size=4)
for x, y in loader:
    x, y = x.to(device), y.to(device)
    loss = criterion(model(x), y)
surface()
"""
FROM_ONE = "`data` has labels 1 to 5, and `model` has 5 outputs: 0 to 4."


@pytest.fixture
def fail(monkeypatch, tmp_path):
    """Runs cells until the card's error, and gives it. Their variables are `fail.variables`."""
    from tests.support.device_asserts import MESSAGE, play_card

    play_card(monkeypatch.setattr)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACCEL_MAGIC_LOG", str(log := tmp_path / "faults.log"))

    def fail(*cells):
        fail.variables = {"__name__": "__main__"}
        with pytest.raises(RuntimeError, match=MESSAGE) as raised:
            for number, cell in enumerate((START, *cells)):
                path = f"<cell {number}>"
                entry = len(cell), None, cell.splitlines(keepends=True), path
                monkeypatch.setitem(linecache.cache, path, entry)
                exec(compile(cell, path, "exec"), fail.variables)
        return raised.value.with_traceback(raised.value.__traceback__.tb_next)

    yield fail
    assert not log.exists(), log.read_text()


@pytest.fixture
def blamed(fail, monkeypatch):
    """The first bad value of those cells, however busy the machine is."""
    monkeypatch.setattr(checked, "_TIME_S", 30)
    monkeypatch.setattr(checked, "_COLUMN_S", 30)
    return lambda *cells: first_bad(fail(*cells))


def first_bad(error):
    return next(filter(None, map(judge, checked.read_checked(error, []))), None)


def dataset(item, state="pass"):
    return f"""
class Scans(Dataset):
    def __init__(self):
        self.df, self.labels, self.transform, self.mode = df, Y.numpy(), None, "train"
        {state}
    def __len__(self):
        return len(self.df)
    def __getitem__(self, i):
        {item}
data = Scans()
"""


FOLDER = """path, target = self.samples[i]
        if self.transform is not None:
            target = self.transform(target)
        return X[i], target"""
SAMPLES = "self.samples = [('a.png', label) for label in Y.tolist()]"
MODES = """if self.mode == "test":
            return X[i], 0
        return X[i], self.labels[i]"""


@pytest.mark.parametrize(
    "setup",
    [
        "",
        "data, rest = random_split(data, [38, 2])",
        "data = Subset(Subset(data, np.arange(30)), list(np.arange(10)))",
        dataset("return X[i], self.labels[i]"),
        dataset("return X[i], torch.tensor(self.df.iloc[i, 1], dtype=torch.long)"),
        dataset("return X[i], int(self.df.loc[i, 'label'])"),
        dataset("return X[i], self.df['label'].values[i]"),
        dataset("row = self.df.iloc[i]; return X[i], row.label"),
        dataset(FOLDER, SAMPLES),
        dataset(MODES),
        "model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 5), nn.LogSoftmax(1))",
        """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(9, 5), nn.Linear(4, 9)
    def forward(self, x):
        x = F.relu(self.body(x))
        x = self.head(x)
        return F.log_softmax(x, dim=1)
model = Net()""",
    ],
)
def test_labels_are_read_from_the_data_set(blamed, setup):
    assert blamed(setup, LOOP).finding == FROM_ONE


@pytest.mark.parametrize(
    "loop",
    [
        """
from tqdm.auto import tqdm
def train(net, batches):
    for step, batch in enumerate(tqdm(batches, disable=True)):
        inputs, labels = batch[0].to(device), batch[1].to(device)
        outputs = net(inputs)
        F.cross_entropy(outputs, labels.long()).backward()
train(model, DataLoader(data, 4, shuffle=True))""",
        """
loaders = {"train": DataLoader(data, 4)}
for phase in ["train"]:
    for x, y in loaders[phase]:
        with torch.set_grad_enabled(phase == "train"):
            loss = criterion(model(x), y)""",
        """
def step(x, y):
    return criterion(model(x), y)
loader = DataLoader(data, 4)
for x, y in loader:
    step(x, y)""",
        """
loader = DataLoader(data, 4)
for x, y in loader:
    surface()  # what the last round left behind
    criterion(model(x), y)""",
    ],
)
def test_loops(blamed, loop):
    assert blamed(loop).finding == FROM_ONE


def test_a_mask_with_255(blamed):
    setup = """
masks = torch.tensor([[[0, 1], [2, 255]]] * 4)
data, model = TensorDataset(torch.ones(4, 1, 2, 2), masks), nn.Conv2d(1, 3, 1)"""
    bad = blamed(setup, LOOP)
    assert bad.fix == "if 255 stands for no label, give `criterion` `ignore_index=255`"


def test_an_embedding_inside_a_model(blamed):
    setup = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 5)
    def forward(self, ids):
        return self.words(ids)
data, model = TensorDataset(Y, Y - 1), Net()"""
    bad = blamed(setup, LOOP)
    assert bad.finding == "`data` has ids up to 5, and `model.words` has 5 embeddings: 0 to 4."


def test_binary_targets(blamed):
    setup = """
data, criterion = TensorDataset(X, Y.view(-1, 1) % 2 + 1.0), nn.BCELoss()
model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())"""
    assert blamed(setup, LOOP).fix == "map the targets in `data` from 1 and 2 to 0 and 1"


def changing(line):
    return LOOP.replace("    loss =", f"    {line}\n    loss =")


@pytest.mark.parametrize(
    "cells",
    [
        ("Y[Y == 5] = -100", LOOP),
        ("criterion = nn.CrossEntropyLoss(ignore_index=5)", LOOP),
        (LOOP.replace("criterion(model(x), y)", "F.cross_entropy(model(x), y, ignore_index=5)"),),
        ("data = Subset(data, [0, 1, 2, 3, 5])", LOOP),
        (LOOP.replace("size=4", "size=4, sampler=[0, 1]"),),
        (LOOP.replace("size=4", "size=1, collate_fn=lambda rows: (X, Y - 1)"),),
        (changing("y = y - 1"),),
        (changing("y -= 1"),),
        (changing("y.clamp_(0, 4)"),),
        (changing("y[y == 5] = 0"),),
        (changing("if y.max() > 4: continue"),),
        (changing("surface(); y = y - 1"),),
        (dataset("return X[i], self.labels[i] - 1"), LOOP),
        (dataset("return X[i], self.df.iloc[i]['shifted']"), LOOP),
        (
            dataset("return X[i], self.codes[self.labels[i]]", "self.codes = [0, 0, 1, 2, 3, 4]"),
            LOOP,
        ),
        (dataset(FOLDER, SAMPLES + "; self.transform = lambda label: label - 1"), LOOP),
        (dataset(MODES, "self.mode = 'test'"), LOOP),
        ("df.columns = [0, 2, 1]", dataset("return X[i], self.df.iloc[i, 2]"), LOOP),
        ("criterion = lambda scores, y: F.cross_entropy(scores, y - 1)", LOOP),
        ("model = nn.Sequential(nn.Linear(4, 5), nn.ZeroPad1d(1))", LOOP),
        ("surface()\ncriterion(model(X), Y)",),
        ("if device == 'cuda':\n    criterion(model(X), Y)\nsurface()",),
    ],
)
def test_labels_that_reach_no_loss_out_of_range_are_not_blamed(blamed, cells):
    assert blamed(*cells) is None


def test_values_on_a_device_are_left_alone(blamed):
    cell = "model.to('meta'); x, y = X.to('meta'), {}.to('meta')\ncriterion(model(x), y); surface()"
    assert blamed("moved = Y.to('meta'); del Y", cell.format("moved")) is None
    assert blamed(cell.format("Y")).finding == FROM_ONE.replace("data", "Y")


def test_none_of_the_users_code_runs(fail, blamed):
    setup = """
calls = []
class Spy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        calls.append(function)
        return super().__torch_function__(function, types, args, kwargs)
class Scans(Dataset):
    def __init__(self):
        self.labels = Y
    def __getattribute__(self, name):
        calls.append(name)
        return super().__getattribute__(name)
    def __len__(self):
        calls.append("len")
        return 40
    def __getitem__(self, i):
        return X[i].as_subclass(Spy), self.labels[i]
data = Scans()"""
    error = fail(setup, LOOP)
    fail.variables["calls"].clear()
    assert first_bad(error).finding == FROM_ONE
    assert fail.variables["calls"] == []


def test_no_object_is_kept_alive(fail, blamed):
    error = fail(dataset("return X[i], self.labels[i]"), LOOP)
    references = [weakref.ref(fail.variables[name]) for name in ("data", "loader", "model")]
    gc.disable()
    try:
        assert first_bad(error)
        error.__traceback__ = None
        fail.variables.clear()
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "setup",
    [
        "data = TensorDataset(X[:1].expand(10**9, 4), torch.tensor([5]).expand(10**9))",
        "data = Subset(data, torch.tensor([4]).expand(10**8))",
        dataset("return X[i], self.labels[i]", "self.labels = [5] * 10**7"),
    ],
)
def test_a_large_data_set_is_read_in_part(fail, monkeypatch, setup):
    monkeypatch.setattr(checked, "_TIME_S", 30)  # a column has a limit of its own
    error = fail(setup, LOOP)
    started = time.thread_time()
    found = checked.read_checked(error, [])
    assert time.thread_time() - started < 0.25
    assert [each.whole for each in found] == [False]


BERT = """
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers
backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate("pabc")}, "p"))
backend.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="p")
sizes = dict(hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=1)
model = tf.BertForSequenceClassification(tf.BertConfig(vocab_size=4, **sizes))
texts, labels = ["a b", "c", "a c"], [0, 1, 1]
"""
REVIEWS = """
class Reviews(Dataset):
    def __init__(self, encodings, labels):
        self.encodings, self.labels = encodings, labels
    def __getitem__(self, idx):
        item = {key: torch.tensor(val[idx]) for key, val in self.encodings.items()}
        item["labels"] = torch.tensor(self.labels[idx])
        return item
    def __len__(self):
        return len(self.labels)
data = Reviews(tokenizer(texts), labels)
"""
TRAINER = """
arguments = tf.TrainingArguments("out", report_to=[], use_cpu=True, disable_tqdm=True)
trainer = tf.Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)
trainer.train()
"""
OWN_LOOP = """
loader = DataLoader(data, 3, collate_fn=tf.DataCollatorWithPadding(tokenizer))
for batch in loader:
    batch = {k: v.to(device) for k, v in batch.items()}
    model(**batch).loss.backward()
surface()
"""
RESIZE = "call `model.resize_token_embeddings(len(tokenizer))`"


@pytest.mark.parametrize("loop", [TRAINER, OWN_LOOP], ids=["trainer", "own loop"])
@pytest.mark.parametrize(
    ("change", "finding", "fix"),
    [
        ("labels[2] = 2", "`data` has labels 0 to 2", "load `model` with `num_labels=3`"),
        ("tokenizer.add_tokens(['d']); texts[1] = 'd'", "`data` has ids up to 4", RESIZE),
        ("tokenizer.add_special_tokens({'pad_token': '[PAD]'})", "padded with id 4", RESIZE),
    ],
)
def test_transformers(blamed, loop, change, finding, fix):
    bad = blamed(BERT, change, REVIEWS, loop)
    assert finding in bad.finding and bad.fix.startswith(fix)


@pytest.mark.parametrize(
    "change",
    [
        "labels[2] = -100",
        "tokenizer.add_tokens(['d'])",
        "tokenizer.add_tokens(['d']); texts[1] = 'd'; model.resize_token_embeddings(5)",
        "labels = [1.0, 4.0, 5.0]; model.classifier, model.num_labels = nn.Linear(4, 1), 1",
    ],
)
def test_a_transformer_whose_data_fits(blamed, change):
    assert blamed(BERT, change, REVIEWS, OWN_LOOP) is None


def test_more_tokens_than_positions(blamed):
    cell = """
model = tf.GPT2Model(tf.GPT2Config(vocab_size=4, n_positions=8, n_embd=4, n_layer=1, n_head=1))
inputs = tokenizer("a " * 9, return_tensors="pt")
model(**inputs)"""
    bad = blamed(BERT, cell)
    assert bad.finding == "`inputs` has an input of 9 tokens, and `model` has 8 positions."


@pytest.mark.parametrize(
    ("step", "fix"),
    [
        ("", "load `model` with `num_labels=3`"),
        (".shuffle()", "load `model` with `num_labels=3`"),
        (".select([2, 0])", "load `model` with `num_labels=3`"),
        (".select([1, 0])", None),
        (".with_transform(lambda rows: rows | {'label': [0] * len(rows['label'])})", None),
    ],
)
def test_an_arrow_data_set(blamed, step, fix):
    pytest.importorskip("datasets")
    setup = f"""
import datasets
data = datasets.Dataset.from_dict(dict(tokenizer(texts), label=[0, 1, 2])){step}"""
    bad = blamed(BERT, setup, OWN_LOOP)
    assert (bad and bad.fix) == fix


def test_lightning(blamed):
    cell = """
import lightning as L
class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 5)
    def forward(self, x):
        return self.head(x)
    def training_step(self, batch, index):
        x, y = batch
        return F.cross_entropy(self(x), y)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
model = Classifier()
L.Trainer(accelerator="cpu", max_epochs=1, barebones=True).fit(model, DataLoader(data, 4))"""
    assert blamed(cell).finding == FROM_ONE
