"""The workload, where a traceback's text is all that there is."""

import pytest

from accel_magic import explain
from tests.support.messages import FULL_CARD

PYTHON = '  File "/usr/lib/python3/site-packages/{0}", line 9, in {1}\n    pass\n'
IPYTHON = "File /opt/conda/lib/python3.11/site-packages/{0}:9, in Owner.{1}(self)\n----> 9 pass\n\n"
COLAB = "/usr/local/lib/python3.11/dist-packages/{0} in {1}(self)\n----> 9 pass\n\n"
MODULE, TRAINER = "torch/nn/modules/module.py _call_impl", "transformers/trainer.py"
CASES = [  # calls, phase, in the first fix, in no fix
    (["transformers/modeling_utils.py from_pretrained"], "loading", "half precision", "batch"),
    (["torch/serialization.py load"], "loading", "map_location", "batch"),
    (["torch/_tensor.py backward"], "backward", "batch_size", "no_grad"),
    (["torch/optim/adam.py step"], "optimizer", "anew", "batch"),
    ([f"{TRAINER} training_step", MODULE], "forward", "per_device_train_batch_size", "no_grad"),
    (
        [f"{TRAINER} evaluation_loop", "transformers/trainer_pt_utils.py nested_concat"],
        "evaluation",
        "preprocess_logits_for_metrics",
        "no_grad",
    ),
    (["transformers/generation/utils.py generate", MODULE], "generation", "prompts", "no_grad"),
    (
        ["lightning/pytorch/trainer/trainer.py fit", "torch/optim/adam.py step", MODULE],
        "forward",
        "accumulate_grad_batches",
        "no_grad",
    ),
]


@pytest.mark.parametrize("form", [PYTHON, IPYTHON, COLAB], ids=["python", "ipython", "colab"])
@pytest.mark.parametrize(("calls", "phase", "first", "never"), CASES)
def test_advice_follows_the_calls_in_a_traceback(form, calls, phase, first, never):
    frames = "".join(form.format(*call.split()) for call in calls)
    (found,) = explain(f"Traceback (most recent call last):\n{frames}{FULL_CARD}")
    assert found.facts["phase"] == phase
    assert first in found.fixes[0] and never not in " ".join(found.fixes)


def test_an_earlier_traceback_does_not_count():
    earlier = PYTHON.format("torch/optim/adam.py", "step")
    start = "Traceback (most recent call last):\n"
    (found,) = explain(f"{start}{earlier}KeyError: 1\n{start}{FULL_CARD}")
    assert "phase" not in found.facts
