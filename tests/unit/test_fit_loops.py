"""What `%accel fit` makes of a loop: which statements it runs, and on what batch."""

import linecache
import sys
import textwrap
import traceback

import pytest

from accel_magic.trials.fit.capture import capture
from accel_magic.trials.fit.passes import Passes
from accel_magic.trials.fit.step import UnmeasurableError

pytestmark = pytest.mark.slow

SETUP = """
import collections, contextlib, random, torch, torch.nn as nn, torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
class Net(nn.Linear):
    def forward(self, x):
        if x.numel() >= 12 * 5 * 4 and not fits: raise MemoryError
        seen.append(tuple(x.shape) + ("autocast",) * torch.is_autocast_enabled("cpu")
                    + ("no_grad",) * (not torch.is_grad_enabled()))
        return super().forward(x)
def effect(*_): raise AssertionError("it does not feed the loss")
class Seen:
    append = __import__("sys").shapes.append
net, fits, seen = Net(4, 3), False, Seen()
opt = torch.optim.Adam(net.parameters())
X, Y = torch.randn(24, 5, 4), torch.randint(0, 3, (24, 5))
loader = DataLoader(TensorDataset(X, Y), batch_size=12)
"""


@pytest.fixture
def step_of(monkeypatch):
    monkeypatch.setattr(sys, "shapes", [], raising=False)  # out of the reach of what is put back

    def step_of(cell, setup=""):
        namespace, cells = {"__name__": "__main__"}, [SETUP + setup, textwrap.dedent(cell)]
        with pytest.raises(MemoryError) as raised:
            for number, source in enumerate(cells):
                name = f"<cell {number}>"
                entry = len(source), None, source.splitlines(keepends=True), name
                monkeypatch.setitem(linecache.cache, name, entry)
                exec(compile(source, name, "exec"), namespace)
        sys.shapes.clear()
        return capture(list(traceback.walk_tb(raised.tb))[1:], cells)

    return step_of


def run(step, size=2):
    timeline = Passes(step, step.variables()).run(size)
    return sys.shapes, timeline.gradient_bytes


LOOPS = {
    "effects on every side": """
        for x, y in loader:
            opt.zero_grad()
            out = net(x)
            effect(out); saved = effect(out)
            loss = F.cross_entropy(out.flatten(0, 1), y.flatten())
            with effect(), open("log") as file:
                file.write(str(loss))
                loss = loss + out.abs().mean()
            if loss > 0: effect(loss)
            loss.backward()
            effect()""",
    "an input that was rebound": """
        for x, y in DataLoader(TensorDataset(X.mT, Y), batch_size=12):
            x = x.permute(0, 2, 1)
            y = y.view(-1)
            F.cross_entropy(net(x).view(-1, 3), y).backward()""",
    "slices by a range": """
        n = 12
        for i in range(0, 24, n):
            F.cross_entropy(net(X[i : i + n]).view(n * 5, 3), Y[i : i + n].view(-1)).backward()""",
    "indices": """
        for rows in torch.randperm(24).split(12):
            F.cross_entropy(net(X[rows]).mT, Y[rows]).backward()""",
    "a helper and a function's own loss": """
        def loss_of(batch, criterion): return criterion(net(batch["x"]).mT, batch["y"])
        def epoch():
            criterion = nn.CrossEntropyLoss(torch.ones(3))
            for x, y in loader:
                batch = collections.UserDict(x=x, y=y)
                loss_of(batch, criterion).backward()
        epoch()""",
    "a scaler": """
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale = effect
        for x, y in loader:
            loss = net(x).sum()
            scaler.scale(loss).backward()""",
    "a list that the step fills": """
        for x, y in loader:
            parts = []
            for weight in (1,):
                parts.append(weight * net(x))
            torch.cat(parts).view(len(x), 15).sum().backward()""",
    "a whole set": "X = X[:12]\nloss = net(X).sum()\nloss.backward()",
    "a size that only equals the batch's": """
        width = 12
        for x, y in loader:
            (net(x).sum() * torch.ones(width) @ torch.ones(12)).backward()""",
}


@pytest.mark.parametrize("cell", LOOPS.values(), ids=LOOPS)
def test_a_step_runs_again_at_another_size(step_of, cell):
    step = step_of(cell)
    assert step.batch_size == 12
    assert run(step) == ([(2, 5, 4)], 4 * 15)


def test_a_context_that_changes_memory_is_kept(step_of):
    step = step_of("""
        with torch.autocast("cpu"):
            for x, y in loader:
                net(x).sum().backward()""")
    assert run(step)[0] == [(2, 5, 4, "autocast")]


def test_the_batch_may_be_on_the_second_axis(step_of):
    step = step_of("""
        for x, y in loader:
            x = x.transpose(0, 1)
            net(x).sum().backward()""")
    assert (step.batch_size, run(step)[0]) == (12, [(5, 2, 4)])


def test_an_evaluation_amid_training_has_no_backward_pass(step_of):
    step = step_of("""
        @torch.no_grad()
        def evaluate():
            for x, y in loader:
                scores.append(net(x).softmax(-1))
                effect()
        scores = []
        for x in X.split(1):
            net(x).sum().backward()
            evaluate()""")
    assert run(step) == ([(2, 5, 4, "no_grad")], 0)
    assert step.top_level["scores"] == []


def test_an_evaluation_that_keeps_only_numbers_is_measured_with_its_graph(step_of):
    step = step_of("""
        total = 0
        for x, y in loader:
            loss = net(x).sum()
            total += loss.item()""")
    assert run(step) == ([(2, 5, 4)], 0)


def test_of_two_optimizers_the_one_that_the_loop_steps_counts(step_of):
    step = step_of("""
        plain = torch.optim.SGD(net.parameters())
        for x, y in loader:
            net(x).sum().backward(); plain.step()""")
    assert [optimizer.state_bytes for optimizer in step.optimizers] == [0]


@pytest.mark.parametrize(
    ("body", "held"),
    [
        ("opt.zero_grad(); loss = net(x).sum(); loss.backward()", "never"),
        ("loss = net(x).sum(); loss.backward(); opt.zero_grad()", "never"),
        ("loss = net(x).sum(); opt.zero_grad(); loss.backward()", "forward"),
        ("opt.zero_grad(set_to_none=False); net(x).sum().backward()", "always"),
        ("net(x).sum().backward()\n    if i % 4: opt.zero_grad()", "always"),
    ],
)
def test_how_long_gradients_are_held(step_of, body, held):
    assert step_of(f"for i, (x, y) in enumerate(loader):\n    {body}").gradients_held == held


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("outs = []\nfor x, y in loader:\n    outs.append(net(x))", "keeps every batch's graph"),
        ("it = iter(loader)\nnet(next(it)[0]).sum().backward()", "from your iterator"),
        ("net(torch.ones(12, 5, 4)).sum().backward()", "no variable"),
        ("net(X[:1]).sum().backward()\nraise MemoryError", "no part of"),
    ],
)
def test_what_cannot_be_measured_says_why(step_of, cell, reason):
    with pytest.raises(UnmeasurableError, match=reason):
        step_of(cell)


def test_all_that_a_pass_changes_is_put_back(step_of):
    setup = """
class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.net, self.calls, self.log = nn.BatchNorm1d(5), net, 0, []
        self.teacher = nn.Parameter(torch.ones(600, 600), requires_grad=False)
        self.replaced = nn.Parameter(torch.ones(3))
        self.replaced.register_post_accumulate_grad_hook(effect)
        self.replaced.grad = torch.ones(3)
    def forward(self, x):
        global count
        count += 1; self.calls += 1; self.log.append(random.random()); table[count] = x
        self.teacher.data.mul_(0.5); self.replaced.data = self.replaced.data + 1; total.add_(1)
        return self.net(F.dropout(self.norm(x))) * self.replaced
busy, count, table, total = Busy(), 0, {}, torch.zeros(())
def state():
    tensors = [*busy.state_dict().values(), total, torch.get_rng_state()]
    return ([t.tolist() for t in tensors], [id(p.grad) for p in busy.parameters()], count,
            busy.calls, list(busy.log), list(table), random.getstate(),
            list(busy.replaced._post_accumulate_grad_hooks))
"""
    step = step_of("for x, y in loader:\n    busy(x).sum().backward()", setup)
    before, passes = step.top_level["state"](), Passes(step, step.variables())
    assert passes.run(2) and passes.run(3)
    assert passes.run(12) is None  # it runs out of memory half way
    assert step.top_level["state"]() == before
