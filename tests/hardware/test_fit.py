"""`%accel fit` on a card, with PyTorch's share of it capped."""

import pytest

from tests.support import fits
from tests.support.shortages import QUIET

pytestmark = pytest.mark.hardware


@pytest.fixture
def kernel(start_kernel):
    kernel = start_kernel(**QUIET).load()
    if not kernel.execute("import lightning, peft, transformers").ok:
        pytest.skip("needs lightning, peft and transformers")
    kernel.run(fits.IMPORTS)
    return kernel


def test_the_batch_runs_and_is_near_the_largest(kernel, subtests):
    fits.play_models(kernel, subtests, "cuda")


def test_the_trainer(kernel):
    fits.play_trainer(kernel, "cuda")


def test_lightning(kernel):
    fits.play_lightning(kernel, "cuda")


def test_a_real_pass_confirms_it_and_the_cards_random_state_is_kept(kernel):
    fits.prepare(kernel, fits.MODELS["BERT"], "cuda")
    assert not fits.runs(kernel, "train(128)")
    before = kernel.evaluate("torch.cuda.get_rng_state().tolist()")
    text = kernel.run("%accel fit").text
    assert "fits on gpu0" in text and "confirmed it" in text
    assert kernel.evaluate("torch.cuda.get_rng_state().tolist()") == before
