import pytest

from tests.support.cards import MIB

pytestmark = pytest.mark.slow

BLOCK = "b'x' * (200 << 20)"
FAILURES = {
    "plain": f"def f():\n    big = {BLOCK}; 1 / 0\nf()",
    "timed": f"%%time\ndef f():\n    big = {BLOCK}; 1 / 0\nf()",
    "chained": f"def f():\n    big = {BLOCK}; 1 / 0\ntry: f()\nexcept: raise OSError from None",
    "awaited": f"async def f():\n    big = {BLOCK}; 1 / 0\nawait f()",
    "generator": f"def f():\n    big = {BLOCK}; yield 1; 1 / 0\nlist(f())",
    "closure": f"def f():\n    big = {BLOCK}\n    def g(): return len(big) / 0\n    g()\nf()",
    "attribute": f"({BLOCK}).nothing",
    "cycle": f"def f():\n    big = [{BLOCK}]; big.append(big); 1 / 0\nf()",
}


def freed_by(kernel, line):
    before = kernel.resident()
    cell = kernel.run(line)
    return pytest.approx((before - kernel.resident()) / MIB, abs=20), cell


def test_a_failed_cells_memory_comes_back(kernel):
    kernel.run("import gc; gc.disable()")
    for name, code in FAILURES.items():
        kernel.execute(code)
        freed, cell = freed_by(kernel, "%accel free")
        assert freed == 200, name
        assert "MiB came back" in cell.text and "`%debug` has lost its variables" in cell.text


def test_displayed_results_go_and_variables_stay(kernel):
    kernel.run("class Big(list): __repr__ = lambda self: 'big'")
    small = kernel.run("41").reply["execution_count"]
    large = kernel.run(f"Big([{BLOCK}])").reply["execution_count"]
    kernel.run(f"kept = Big([{BLOCK}]); kept")
    freed, cell = freed_by(kernel, "%accel free")
    assert freed == 200 and f"`Out[{large}]`" in cell.text and "%debug" not in cell.text
    assert kernel.evaluate(f"[Out[{small}], len(kept[0])]") == [41, 200 * MIB]
    assert freed_by(kernel, "del kept")[0] == 200
    kernel.run("7")
    assert kernel.evaluate("_") == 7


def test_only_named_variables_are_deleted(kernel):
    kernel.run(f"model = {BLOCK}; holder = [model]; other = 1")
    refused = kernel.execute("%accel free holder modle")
    assert "model" in refused.stderr and kernel.evaluate("len(holder)") == 1
    freed, cell = freed_by(kernel, "%accel free model")
    assert freed == 0 and "200 MiB is still held by `holder`" in cell.text
    assert freed_by(kernel, "%accel free holder")[0] == 200
    assert kernel.evaluate("['model' in globals(), other]") == [False, 1]


def test_a_suspended_generator_goes_on(kernel):
    kernel.execute("""
def errors():
    try: 1 / 0
    except Exception as error: yield error
    yield "next"
source = errors()
raise next(source)
""")
    kernel.run("%accel free")
    assert kernel.evaluate("next(source)") == "next"


def test_what_a_script_made_comes_back(kernel):
    script = "\n".join(f"{name} = {BLOCK}" for name in ("kept", "deleted", "replaced"))
    kernel.run(f"open('make.py', 'w').write({script!r})")
    kernel.run("%run make.py")
    kernel.run("del deleted; replaced = 1")
    rows = kernel.who()
    for name in ("kept", "deleted", "make.py:replaced"):
        assert "kept by `%run make.py`" in rows[name]["description"]
        freed, cell = freed_by(kernel, f"%accel free {name}")
        assert freed == 200 and "still held" not in cell.text, name
    assert kernel.evaluate("replaced") == 1


COLABS_DISPLAY = """
import sys, types, numpy as np, pandas as pd
button = types.ModuleType("google.colab._interactive_table_hint_button")
sys.modules[button.__name__], button._last_noninteractive_df = button, {}
def keep(table): button._last_noninteractive_df["df-1"] = table.copy(deep=False)
get_ipython().display_formatter.formatters["text/html"].for_type(pd.DataFrame, keep)
"""


@pytest.mark.one_stack
def test_the_table_that_a_front_end_last_displayed(kernel):
    kernel.run(COLABS_DISPLAY)
    make = "df = pd.DataFrame({'a': np.ones(200 << 17)})\n"
    kernel.run(make + "df")
    assert "Colab's last table" in kernel.who()["df"]["aliases"]
    freed, cell = freed_by(kernel, "%accel free df")
    assert freed == 200 and "Released Colab's last table" in cell.text

    kernel.run(make + "display(df.iloc[:5]); del df")
    row = kernel.who()["Colab's last table"]
    assert (row["bytes"] / MIB, row["kind"]) == (pytest.approx(200, abs=1), "output")
    assert freed_by(kernel, "%accel free")[0] == 200

    kernel.run("pd.DataFrame({'a': [1]})")
    assert "Colab" not in kernel.run("%accel free").text
    assert kernel.evaluate("len(button._last_noninteractive_df)") == 1
