"""What a retry redoes, leaves out and refuses. The failing lines are marked with `# !`."""

import pytest

from accel_magic.diagnose import names
from accel_magic.diagnose.retry import NoRetry, write_retry
from accel_magic.diagnose.source import parse_cell
from accel_magic.model import changes
from accel_magic.model.diagnosis import Diagnosis, Location
from accel_magic.model.timeline import Line
from accel_magic.model.workload import Batch, Feed, Setting


def retry(change, *cells, release=None):
    cells = ["", *cells]
    marked = [
        Line(f"In [{count}]", number, line.strip())
        for count, cell in reversed(list(enumerate(cells)))
        for number, line in enumerate(cell.splitlines(), 1)
        if line.endswith("# !")
    ]
    defined = {"torch"}.union(*(names.binds(parse_cell(cell)) for cell in cells))
    location = Location(*marked[-1], trail=tuple(marked))
    diagnosis = Diagnosis("host-oom", "", location=location, release=release)
    return write_retry(diagnosis, change, cells, defined).code.replace("  # !", "")


def batch(name="BS", library="torch", **details):
    found = Batch(64, Setting(name, 64, is_variable=True), **details)
    return changes.SmallerBatch(found, 8, library, "batch_size", training=True)


def test_only_what_the_size_leads_to_is_redone():
    code = retry(
        batch("CFG.bs"),
        "class CFG:\n    bs = 64\n    width = 9",
        "data = load_dataset('x')\nmodel = Net(CFG)\nopt = Adam(model.parameters())",
        "dl = DataLoader(data, CFG.bs)  # train\nunused = DataLoader(data, CFG.bs)",
        "for x in dl: print(x)\nmean = average(dl)",
        "steps = len(dl) * 2\nsched = OneCycleLR(opt, total_steps=steps)",
        "def train():\n    for x in dl:\n        model(x - mean); sched.step()  # !",
        "%%time\ntrain()  # !",
        release=(),
    )
    assert code.splitlines() == [
        "%%time",
        "%accel free",
        "CFG.bs = 8",
        "dl = DataLoader(data, CFG.bs)  # train",
        "steps = len(dl) * 2",
        "sched = OneCycleLR(opt, total_steps=steps)",
        "train()",
    ]


def test_a_trainer_is_made_again_with_its_callbacks_and_is_not_run():
    code = retry(
        batch(library="transformers"),
        "BS = 64\nargs = TrainingArguments('o', per_device_train_batch_size=BS)",
        "t = Trainer(model, args)\nt.add_callback(log)\nt.evaluate()",
        "t.train()  # !",
    )
    assert code.splitlines()[1:] == [
        "args = TrainingArguments('o', per_device_train_batch_size=BS,"
        " gradient_accumulation_steps=8)",
        "t = Trainer(model, args)",
        "t.add_callback(log)",
        "t.train()",
    ]


def test_a_loader_that_came_with_a_download_is_made_from_the_old_one():
    cells = "BS = 64\ndl = DataLoader(MNIST('.', download=True), BS)", "train(dl)  # !"
    code = retry(batch(loader=Feed("dl", ("sampler",))), *cells)
    assert (
        "download" not in code and "dl.dataset,\n    batch_size=8,\n    sampler=dl.sampler" in code
    )
    with pytest.raises(NoRetry, match=r"line 2 of In \[1\] would have to run again"):
        retry(batch(), *cells)


def test_a_size_that_the_cell_sets_is_edited_there():
    code = retry(batch("hp['bs']"), "hp = {'n': 64, 'bs': 64}\ntrain(hp['bs'])  # !")
    assert code == "hp = {'n': 64, 'bs': 8}\ntrain(hp['bs'])"


def test_a_data_set_is_not_batched_twice():
    cells = "BS = 64\nds = read()", "ds = ds.batch(BS)", "model.fit(ds)  # !"
    assert "ds = ds.rebatch(8)\n" in retry(batch(library="keras", loader=Feed("ds")), *cells)
    with pytest.raises(NoRetry, match="`ds` is no longer what"):
        retry(batch(library="keras"), *cells)


def test_what_the_cell_had_done_to_its_input_is_not_done_twice():
    cell = "low = x.min()\nx = x - low\nmodel = model.to(device)\nout = model(x)  # !"
    assert retry(changes.NoGrad(), "x = read()", cell).splitlines() == [
        "# already done: low = x.min()",
        "# already done: x = x - low",
        "model = model.to(device)",
        "with torch.no_grad():",
        "    out = model(x)",
    ]


def test_a_model_that_the_cell_had_trained_is_kept():
    train = "def train(m):\n    m(x).sum().backward()"
    cell = "net = Net()\ntrain(net)\nout = net(x)  # !"
    code = retry(changes.NoGrad(), train, cell, release=("net", "out"))
    assert code.startswith("%accel free out\n# already done: net = Net()\n# already done: train(")


def test_no_grad_goes_inside_a_function_that_also_trains():
    epoch = (
        "def epoch():\n    for x in train:\n        net(x).backward()\n"
        "    for x in valid:\n        kept.append(net(x))  # !"
    )
    assert retry(changes.NoGrad(), "kept = []", epoch, "epoch()  # !") == (
        "kept = []\ndef epoch():\n    for x in train:\n        net(x).backward()\n"
        "    with torch.no_grad():\n        for x in valid:\n            kept.append(net(x))"
        "\nepoch()"
    )


@pytest.mark.parametrize(
    ("later", "suffix"), [("print(sum(losses))", ".item()"), ("torch.stack(losses)", ".detach()")]
)
def test_a_loss_becomes_a_number_unless_a_tensor_is_needed(later, suffix):
    cell = f"losses = []\nfor x in dl:\n    loss = f(x)  # !\n    losses.append(loss * 2)\n{later}"
    assert f"append((loss * 2){suffix})" in retry(changes.Detach("losses", True), cell)


def test_pieces_keep_the_rest_of_the_line():
    code = retry(changes.InPieces(("X.to(d)",), 9, False), "y = net(X.to(d)).logits.argmax(1)  # !")
    assert code == "y = torch.cat([net(part).logits for part in X.to(d).split(9)]).argmax(1)"


def test_each_input_is_cut_alike():
    code = retry(changes.InPieces(("a", "**b"), 9, False), "y = net(a, fast=1, **b).logits  # !")
    assert code == (
        "y = torch.cat([net(a[part], fast=1, **{name: rows[part] for name, rows in b.items()})"
        ".logits for part in torch.arange(len(a)).split(9)])"
    )


@pytest.mark.parametrize(
    ("use", "joined"),
    [
        ("out.logits[:, 0]", "SimpleNamespace(logits=torch.cat([net(part).logits for {}]))"),
        ("out[0][:, 0]", "(torch.cat([net(part)[0] for {}]),)"),
    ],
)
def test_of_a_record_the_field_that_the_cell_uses_is_joined(use, joined):
    code = retry(changes.InPieces(("X",), 9, False, True), f"out = net(X)  # !\ny = {use}")
    assert code.splitlines()[-2:] == [f"out = {joined.format('part in X.split(9)')}", f"y = {use}"]


@pytest.mark.parametrize(
    ("is_record", "joined"),
    [(True, "[net(part)[0] for part in X.split(9)])"), (False, "for part in X.split(9)])[0]")],
)
def test_an_index_is_a_records_field_and_a_tensors_row(is_record, joined):
    change = changes.InPieces(("X",), 9, False, is_record)
    assert retry(change, "y = net(X)[0]  # !").endswith(joined)


def test_only_the_value_with_a_graph_is_detached_in_a_dict_of_lists():
    cell = "for x in dl:\n    log['a'].append(f(x).item())\n    log['b'].append(g(x))  # !"
    code = retry(changes.Detach("log", False), "log = defaultdict(list)", cell)
    assert code == f"log = defaultdict(list)\n{cell}".replace("(x))  # !", "(x).detach())")


def test_two_arrays_on_one_line_are_both_narrowed():
    code = retry(changes.Float32Line(("a", "b")), "a, b = a / 255, b / 255  # !")
    assert code.splitlines() == [
        "import numpy as np",
        'a, b = np.divide(a, 255, dtype="float32"), np.divide(b, 255, dtype="float32")',
    ]


def test_an_encoder_inside_a_pipeline_is_set_where_it_is():
    made = "hot = OneHotEncoder(sparse_output=False)\npipe = make_pipeline(hot, Ridge())"
    code = retry(changes.SparseEncoder(), made, "pipe.fit(X, y)  # !")
    assert code == "hot.set_params(sparse_output=True)\npipe.fit(X, y)"


@pytest.mark.parametrize(
    ("made", "path"),
    [
        ("OneHotEncoder()\npre = pre.fit(X)", ""),
        ("ColumnTransformer([('n', Scaler(), a), ('cat', OneHotEncoder(), b)])", "cat__"),
        ("Pipeline(steps=[('c', make_pipeline(Fill(), OneHotEncoder()))])", "c__onehotencoder__"),
        (
            "make_column_transformer((make_pipeline(OneHotEncoder()), b))",
            "pipeline__onehotencoder__",
        ),
    ],
)
def test_an_encoder_without_a_name_is_set_by_its_path(made, path):
    stale = "pre = Pipeline([('old', OneHotEncoder())])"
    cells = stale, f"pre = {made}", "pipe = make_pipeline(pre, Ridge())", "pipe.fit(X, y)  # !"
    code = retry(changes.SparseEncoder(), *cells)
    assert code == f"pre.set_params({path}sparse_output=True)\npipe.fit(X, y)"


NESTED = "pre = ColumnTransformer([('cat', OneHotEncoder(), b)])"


@pytest.mark.parametrize(
    ("change", "cells", "reason"),
    [
        (changes.NoGrad(), ["a = net(x)  # !\nloss = a.sum()\nloss.backward()"], "takes gradients"),
        (
            changes.Detach("total", True),
            ["total = 0\nfor x in dl:\n    total += f(x)  # !\ntotal.backward()"],
            "gradients are taken",
        ),
        (
            changes.NoGrad(),
            ["out = []", "out.append(1)", "for x in dl:\n    out.append(net(x))  # !"],
            "has earlier results",
        ),
        (
            changes.Convert("t", ".astype('float32')"),
            ["for c in t:\n    t[c] = t[c] / 2  # !"],
            "already changed a part",
        ),
        (changes.KeepSparse(), ["a = m.toarray()  # !\nb = a * a"], "line 2 may need a dense"),
        (changes.TO_THE_CPU, ["a = pickle.load(f)  # !"], "no single call"),
        (changes.InPieces(("X", "m"), 9, False), ["y = net(X, mask=m)  # !"], "several results"),
        (changes.KeepSparse(), ["a = m.toarray()  # !\nGaussianNB().fit(a)"], "needs a dense"),
        (
            changes.InPieces(("X",), 9, False, True),
            ["out = net(X)  # !\nprint(out.logits, out.loss)"],
            "several results",
        ),
        (changes.SparseEncoder(), [NESTED, "pre.transform(X)  # !"], "fitted again"),
        (
            changes.SparseEncoder(),
            [NESTED, "nb = GaussianNB()\npipe = make_pipeline(pre, nb)", "pipe.fit(X)  # !"],
            "needs a dense",
        ),
        (
            changes.SparseEncoder(),
            [f"{NESTED}\npre.set_output(transform='pandas')", "pre.fit(X)  # !"],
            "asks for a table",
        ),
        (changes.UsersChoice("it is yours"), ["a  # !"], "it is yours"),
    ],
)
def test_a_retry_that_could_be_wrong_is_refused(change, cells, reason):
    with pytest.raises(NoRetry, match=reason):
        retry(change, *cells)
