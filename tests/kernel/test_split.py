"""`%%accel` against what the input code itself measures."""

import pytest

from tests.support import training
from tests.support.releases import needs

pytestmark = pytest.mark.heavy

# Every pause in the input code goes through this.
METERED = """
import types
real_sleep, spent = time.sleep, []
def pause(seconds):
    spent.append(span := [time.time(), None]); real_sleep(seconds); span[1] = time.time()
time = types.SimpleNamespace(time=time.time, sleep=pause)
SECONDS = 2
"""


def error_in_points(kernel, code):
    kernel.run("real_sleep(0.5); spent.clear()")
    truth = "truth = sum((end or time.time()) - start for start, end in spent)"
    cell = kernel.run(f"%%accel\n{code}\n{truth}")
    record = kernel.history()[-1]
    error = record["split"]["input_seconds"] - kernel.evaluate("truth")
    return 100 * abs(error) / record["seconds"], cell


def test_a_data_loader(kernel):
    kernel.run(training.TORCH + METERED + "Scans.__len__ = lambda self: 10**4")
    methods = "[id(vars(DataLoader)['__iter__']), id(type(iter(DataLoader([]))).__next__)]"
    before = kernel.evaluate(methods)
    for pause, step, codes in [(0.002, 0.008, []), (0.2, 0.05, ["input-bound"]), (0.02, 0.2, [])]:
        loop = f"for _ in zip(timer(), DataLoader(Scans({pause}), None)): real_sleep({step})"
        error, cell = error_in_points(kernel, loop)
        assert error < 10 and cell.codes == codes
        assert ("No trouble was found" in cell.text) == (not codes)
    assert kernel.run("%%accel\nnext(iter(DataLoader(Scans(0.1))));").codes == ["input-bound"]
    assert not kernel.execute("%%accel\nlist(DataLoader(Scans('a')))").ok
    assert kernel.evaluate(methods) == before


@needs("keras", "3")
def test_keras_and_tf_data(kernel):
    kernel.run(training.KERAS + METERED + "fit(batches(0))")
    for code in [
        "fit(batches(0.2))",
        "fit(batches(0.002))",
        "fit(Batches(0.05))",
        "for _ in zip(timer(), slow_set(0.05)): real_sleep(0.05)",
    ]:
        assert error_in_points(kernel, code)[0] < 10, code
    cell = kernel.run("%%accel\nfit(tf.data.Dataset.from_tensors((X, Y)).repeat())")
    assert "input n/a" in cell.text and kernel.history()[-1]["split"]["input_seconds"] is None


def test_compile_time_with_an_import_in_the_cell(kernel):
    call = "jax.jit(lambda x: time.sleep(1) or x + 1)(1.0)"
    kernel.run(f"%%accel\nimport jax, time\nt = time.time(); {call}; t = time.time() - t")
    assert 1 <= kernel.history()[-1]["split"]["compile_seconds"] <= kernel.evaluate("t")
    kernel.run("%unload_ext accel_magic")
    assert kernel.evaluate("len(jax._src.monitoring.get_event_duration_listeners())") == 0
