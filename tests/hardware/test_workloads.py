"""The same libraries on a card, with PyTorch's share of it capped."""

import pytest

from tests.support.shortages import QUIET, play
from tests.support.workloads import LIBRARIES

pytestmark = pytest.mark.hardware


@pytest.mark.parametrize("library", ["torch", "transformers", "lightning"])
def test_the_advice_is_true_of_the_program(start_kernel, subtests, library):
    kernel = start_kernel(**QUIET).load()
    if not kernel.execute(f"import {library}").ok:
        pytest.skip(f"needs {library}")
    kernel.run("import torch; x = torch.ones(8, 8, device='cuda'); x @ x")  # cuBLAS's workspace
    play(kernel, *LIBRARIES[library], subtests, "cuda")
