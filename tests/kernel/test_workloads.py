"""Real libraries that really run out of RAM."""

import re

import pytest

from tests.support.shortages import QUIET, cap, fail, play
from tests.support.workloads import KERAS, KERAS_IMPORTS, LIBRARIES


@pytest.mark.heavy
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_advice_is_true_of_the_program(start_kernel, subtests, library):
    play(start_kernel(**QUIET).load(), *LIBRARIES[library], subtests)


@pytest.mark.heavy
def test_a_refusal_of_onednns_pool_is_mended_after_a_restart(start_kernel):
    imports, case = KERAS_IMPORTS.replace('"0"', '"1"'), KERAS["fit"]
    kernel = start_kernel(**QUIET).load()
    kernel.run(imports)
    cell = fail(kernel, case)
    first = cell.diagnoses[0]["fixes"][0]
    assert first.startswith("restart the kernel") and "%accel fix" not in cell.text
    assert "must be restarted" in kernel.run("%accel fix").text

    kernel = start_kernel(**QUIET).load()
    kernel.run(imports)
    cap(kernel, case.room_mib)
    kernel.run(re.search(r"`(BS = \d+)`", first)[1] + f"\n{case.cell}\nassert {case.done}")
