"""The time limit and a NaN loss, under cells that run until they have been warned."""

import time

import pytest

pytestmark = pytest.mark.slow

START = """
import time
from tqdm.notebook import tqdm
from accel_magic.monitor.monitor import Monitor
def warned():
    time.sleep(0.1)
    return Monitor.loaded.on_tick.__self__._watcher.notices
"""


def test_a_widget_for_each_epoch_and_its_loss(kernel):
    kernel.run(START + '%config Accel.deadline = "40s"\ntime.sleep(0.5)')
    cell = kernel.run("""
EPOCHS = 90
for epoch in range(EPOCHS):
    for step in (bar := tqdm(range(200))):
        bar.set_postfix(loss=float("nan"))
        if done := len(warned()) == 2: break
    if done: break""")
    found = {diagnosis["code"]: diagnosis for diagnosis in cell.diagnoses}
    assert sorted(cell.codes) == ["not-finite", "out-of-time"]
    assert found["out-of-time"]["facts"]["epochs"] == 90


@pytest.mark.one_stack
def test_the_setting_goes_before_slurms_end_and_status_shows_it(kernel):
    assert kernel.status()["deadline"] is None
    kernel.run(f"%env SLURM_JOB_END_TIME={int(time.time()) + 7200}")
    kernel.run('%config Accel.deadline = "12h"')
    kernel.run("%reload_ext accel_magic")
    left = pytest.approx(43000, abs=200)
    expected = {"seconds_left": left, "source": "setting", "assumed": False}
    assert kernel.status()["deadline"] == expected
    assert "'12h' or '90s'" in kernel.execute("%config Accel.deadline = 12").stderr
    kernel.run("%config Accel.deadline = None")
    assert "(until the Slurm job ends)" in kernel.run("%accel status").words
