"""Small models whose step does not fit, for `%accel fit` in RAM and on a card alike.

Each set-up makes `model` and `data`, a set of one row. `train(size)` then takes two steps.
"""

import json
from dataclasses import dataclass

from tests.support.shortages import cap, forget, names_in

IMPORTS = """
import torch, torch.nn as nn, torch.nn.functional as F, peft, transformers as hf
from torch.utils.data import DataLoader
hf.logging.set_verbosity_error()
def causal(config, **settings):
    return hf.AutoModelForCausalLM.from_config(config(
        vocab_size=2000, hidden_size=64, num_hidden_layers=2, num_attention_heads=2,
        bos_token_id=0, eos_token_id=0, **settings))
def text(tokens):
    ids = torch.randint(1, 2000, (tokens,))
    return [{"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}]
class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(16, 64, 2, batch_first=True), nn.Linear(64, 5)
    def forward(self, x): return self.head(self.lstm(x)[0][:, -1])
hf.Trainer, hf.BertForMaskedLM, hf.GPT2LMHeadModel, hf.LlamaForCausalLM, hf.MixtralForCausalLM
__import__("gc").freeze()  # or every `%accel free` walks those libraries
"""
_CLASSIFIES = """
def train(size, steps=2):
    for x, y in DataLoader(data * size * steps, batch_size=size):
        x, y = x.to(device), y.to(device)
        optimizer.zero_grad()
        logits = model(x)
        loss = F.cross_entropy(logits, y)
        loss.backward()
        optimizer.step()
"""
_PREDICTS_TOKENS = """
def train(size, steps=2):
    for batch in DataLoader(data * size * steps, batch_size=size):
        batch = {name: rows.to(device) for name, rows in batch.items()}
        out = model(**batch)
        out.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@dataclass(frozen=True)
class Model:
    setup: str
    loop: str
    batch_size: int = 128
    room_mib: int = 200


MODELS = {
    "MLP": Model(
        """
model = nn.Sequential(nn.Linear(16, 2048), nn.GELU(), nn.Linear(2048, 16), nn.Flatten(),
                      nn.Linear(16 * 200, 2000))
data = [(torch.randn(200, 16), 1)]""",
        _CLASSIFIES,
    ),
    "CNN": Model(
        """
model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3),
                      nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5))
data = [(torch.randn(3, 128, 128), 1)]""",
        _CLASSIFIES,
    ),
    "LSTM": Model("model, data = Tagger(), [(torch.randn(500, 16), 1)]", _CLASSIFIES),
    "BERT": Model(
        """
model = hf.BertForMaskedLM(hf.BertConfig(vocab_size=2000, hidden_size=64, num_hidden_layers=2,
                                         num_attention_heads=2, intermediate_size=256))
data = text(128)""",
        _PREDICTS_TOKENS,
    ),
    "GPT-2": Model("model, data = causal(hf.GPT2Config), text(128)", _PREDICTS_TOKENS),
    "Llama with LoRA": Model(
        """
model = causal(hf.LlamaConfig, intermediate_size=224)
model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))
data = text(128)""",
        _PREDICTS_TOKENS,
    ),
    "mixture of experts": Model(
        """
model = causal(hf.MixtralConfig, intermediate_size=128, num_local_experts=4, num_key_value_heads=2)
data = [row for _ in range(3) for row in text(128)]""",
        _PREDICTS_TOKENS.replace("data * size * steps", "(data * size)[: size * steps]"),
    ),
}


def prepare(kernel, model, device="cpu"):
    """Leaves the model with no gradients and a new optimizer, and with its room."""
    optimizer = "optimizer = torch.optim.AdamW(model.parameters())"
    kernel.run(
        f"device = {device!r}; torch.manual_seed(0)\n{model.setup}\nmodel.to(device).train()\n"
        f"{model.loop}\n{optimizer}; train(2, 1); model.zero_grad(); {optimizer}"
    )
    cap(kernel, model.room_mib, device)


def fit(kernel):
    cell = kernel.run("%accel fit --json")
    assert json.loads(cell.stdout), cell.stderr
    return json.loads(cell.stdout)


def runs(kernel, code):
    cell = kernel.execute(code)
    assert cell.ok or {"host-oom", "device-oom"} & set(cell.codes), cell.reply["evalue"]
    return cell.ok


def check_largest(kernel, largest, code="train({})"):
    """That batch runs, and is at least three quarters of the largest that does."""
    assert largest > 0
    assert runs(kernel, code.format(largest))
    assert not runs(kernel, code.format(largest * 4 // 3 + 1))


def play_models(kernel, subtests, device="cpu"):
    kept = names_in(kernel)
    for name, model in MODELS.items():
        with subtests.test(name):
            prepare(kernel, model, device)
            assert not runs(kernel, f"train({model.batch_size})")
            found = fit(kernel)
            print(name, found)
            assert found["batch_size"] == model.batch_size
            check_largest(kernel, found["options"][0]["largest_batch"])
        forget(kernel, kept, device)


TRAINER_SETUP = """
class Weighted(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        self.log({"seen": len(labels)})
        return F.cross_entropy(model(**inputs).logits.flatten(0, 1), labels.flatten())
model, data = causal(hf.LlamaConfig, intermediate_size=128), text(256)
def trainer_for(size, **settings):
    settings = hf.TrainingArguments(
        "out", per_device_train_batch_size=size, num_train_epochs=1, report_to="none",
        save_strategy="no", disable_tqdm=True, use_cpu=device == "cpu", **settings)
    return Weighted(model, settings, train_dataset=data * size * 2)
trainer_for(1).train();
"""
LIGHTNING_SETUP = """
import logging, warnings, lightning
warnings.simplefilter("ignore"); logging.getLogger("lightning.pytorch").setLevel("ERROR")
class Base(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 1))
    def training_step(self, batch, index):
        loss = (self.body(batch[0]) - batch[1]).abs().mean()
        self.log("loss", loss)
        return loss
    def configure_optimizers(self): return torch.optim.Adam(self.parameters())
class Regressor(Base):
    def training_step(self, batch, index):
        loss = super().training_step(batch, index)
        open("stepped", "w").close()
        return {"loss": loss}
def runner():
    return lightning.Trainer(max_epochs=1, accelerator=device, devices=1, logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
def pairs(size): return DataLoader([(torch.randn(200, 8), torch.randn(200, 1))] * size * 2, size)
runner().fit(Regressor(), pairs(1))
"""


def play_trainer(kernel, device="cpu"):
    kernel.run(f"device = {device!r}\n{TRAINER_SETUP}")
    cap(kernel, 250, device)
    assert not runs(kernel, "trainer = trainer_for(64); trainer.train()")
    cell = kernel.run("%accel fit")
    assert "_checkpointing=True" in cell.text
    assert kernel.evaluate("trainer.state.log_history") == [{"seen": 64, "epoch": 0, "step": 0}]
    as_it_stands, *changed = fit(kernel)["options"]
    check_largest(kernel, as_it_stands["largest_batch"], "trainer_for({}).train()")
    (saving,) = [option for option in changed if option["change"] == "gradient checkpointing"]
    assert saving["largest_batch"] > as_it_stands["largest_batch"]
    kernel.run("%accel free")
    code = "trainer_for({}, gradient_checkpointing=True).train()"
    check_largest(kernel, saving["largest_batch"], code)


def play_lightning(kernel, device="cpu"):
    kernel.run(f"device = {device!r}\n{LIGHTNING_SETUP}\nimport os; os.remove('stepped')")
    cap(kernel, 200, device)
    assert not runs(kernel, "runner().fit(Regressor(), pairs(128))")  # only the frames hold them
    found = fit(kernel)
    assert found["batch_size"] == 128
    assert not kernel.evaluate("os.path.exists('stepped')")
    check_largest(
        kernel, found["options"][0]["largest_batch"], "runner().fit(Regressor(), pairs({}))"
    )
