"""Real errors of precision, placement and NaN. Each first fix is followed as it is written."""

import re

import pytest

SETUP = """
import torch, accelerate, peft, transformers
def llama(dtype):
    config = transformers.LlamaConfig(vocab_size=9, hidden_size=8, intermediate_size=8,
                                      num_hidden_layers=1, num_attention_heads=2)
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).to(dtype)
ids, features = torch.tensor([[1, 3, 4]]), torch.ones(3, 2)
"""
TRAIN = """
with torch.autocast("cpu", dtype=torch.float16):
    loss = tuned(ids, labels=ids).loss
scaler.scale(loss).backward()
scaler.step(optimizer)
scaler.update()
optimizer.zero_grad()
"""


def first_fix(kernel, cell, code):
    (diagnosis,) = kernel.execute(cell).diagnoses
    assert diagnosis["code"] == code
    return diagnosis["fixes"][0]


def quoted(fix):
    return re.findall("`(.+?)`", fix)


def an_input_is_converted(kernel):
    kernel.run("net = torch.nn.Sequential(torch.nn.LayerNorm(2), torch.nn.Linear(2, 2)).half()")
    new, old = quoted(first_fix(kernel, "net(features)", "precision-mismatch"))
    kernel.run("net(features)".replace(old, new))


def unlike_layers_get_autocast(kernel):
    kernel.run("net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2).bfloat16())")
    (block,) = quoted(first_fix(kernel, "net(features)", "precision-mismatch"))
    kernel.run(f"{block} net(features)")


def only_trained_weights_are_widened(kernel):
    kernel.run("""
tuned = peft.get_peft_model(llama(torch.half), peft.LoraConfig(), autocast_adapter_dtype=False)
optimizer, scaler = torch.optim.AdamW(tuned.parameters()), torch.amp.GradScaler("cpu", 8.0)
""")
    kernel.run("\n".join(quoted(first_fix(kernel, TRAIN, "precision-mismatch"))))
    kernel.run(TRAIN)
    assert kernel.evaluate("str(tuned.lm_head.weight.dtype)") == "torch.float16"
    assert kernel.evaluate("len(optimizer.state)") == 4


def an_offloaded_model_stays(kernel):
    kernel.run("""
places = {"model": "cpu", "lm_head": "disk"}
split = accelerate.dispatch_model(llama(torch.float), places, offload_dir="offload")
""")
    fix = first_fix(kernel, "split.to('cpu')(ids)", "model-placement")
    assert fix.startswith("remove the `.to(...)`")
    kernel.run(f"split(ids{quoted(fix)[-1].replace('model', 'split')})")
    fix = first_fix(kernel, "[p.cpu() for p in split.parameters()]", "model-placement")
    assert "`device_map`" in fix


def an_empty_model_is_filled(kernel):
    kernel.run("""
weights = torch.nn.Linear(2, 2).state_dict()
with accelerate.init_empty_weights():
    empty = torch.nn.Linear(2, 2)
""")
    (load,) = quoted(first_fix(kernel, "empty.to('cpu')", "model-placement"))
    kernel.run(f"empty.{load}; empty.to('cpu')(features)")


def an_overflowing_model_is_widened(kernel):
    sample = """
big = llama(torch.{})
big.model.norm.weight.data.fill_(6e4)
big.generate(ids, do_sample=True, max_new_tokens=1)
"""
    assert "load it in bfloat16" in first_fix(kernel, sample.format("half"), "not-finite")
    kernel.run(sample.format("bfloat16"))


def a_root_is_kept_from_zero(kernel):
    backward = """
with torch.autograd.detect_anomaly():
    (torch.zeros(1, requires_grad=True){}).sqrt().mul(0).backward()
"""
    assert "adding 1e-6" in first_fix(kernel, backward.format(""), "not-finite")
    kernel.run(backward.format(" + 1e-6"))


@pytest.mark.heavy
def test_first_fixes_work(kernel):
    """One kernel serves all, since the imports take most of the time."""
    kernel.run(SETUP)
    an_input_is_converted(kernel)
    unlike_layers_get_autocast(kernel)
    only_trained_weights_are_widened(kernel)
    an_offloaded_model_stays(kernel)
    an_empty_model_is_filled(kernel)
    an_overflowing_model_is_widened(kernel)
    a_root_is_kept_from_zero(kernel)
