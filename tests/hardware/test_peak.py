"""`%%accel memory` on a card, where the backward pass runs on a thread of PyTorch's."""

import pytest

from tests.support.peaks import LOOP, MODEL, SET_UP, check_loop, profile
from tests.support.shortages import cap

pytestmark = pytest.mark.hardware


def test_a_loop_and_its_failure_are_divided_on_the_card(kernel):
    kernel.run(
        f"device = 'cuda'{MODEL}{SET_UP}model(x[:8]).sum().backward()"
    )  # cuBLAS's workspaces
    check_loop(kernel, "gpu0")
    kernel.run("x = torch.randn(16384, 512, device=device); torch.cuda.empty_cache()")
    cap(kernel, 200, "cuda")
    cell, row = profile(kernel, LOOP, ok=False)
    assert "device-oom" in cell.codes
    assert row["peak_by"]["device"] == "gpu0"
    assert row["peak_by"]["lines"][0]["source"] == "y = model(x)"
