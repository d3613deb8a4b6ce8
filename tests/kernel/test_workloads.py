"""Real libraries that really run out of RAM."""

import pytest

from tests.support.shortages import QUIET, play
from tests.support.workloads import LIBRARIES


@pytest.mark.heavy
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_advice_is_true_of_the_program(start_kernel, subtests, library):
    play(start_kernel(**QUIET).load(), *LIBRARIES[library], subtests)
