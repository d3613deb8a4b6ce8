"""Workers that cannot see what a cell defined, and the advice that gets them going."""

import re

import pytest

pytestmark = pytest.mark.heavy

SCANS = """
class Scans:
    def __init__(self, pad=0): self.pad = bytes(pad)
    def __len__(self): return 2
    def __getitem__(self, index): return index
"""
COLLATE = "def collate(rows): return sum(rows)\n"
LOAD = "print(list(DataLoader(Scans(), 2, num_workers=1, collate_fn=collate{})))"
# As on Windows and macOS, where a worker's own error goes to the terminal.
SILENCE = "import os; os.dup2(os.open(os.devnull, os.O_WRONLY), 2)"


def first_fix(cell, name):
    (found,) = cell.diagnoses
    assert found["code"] == "worker-start-failed" and name in found["title"], found
    return found["fixes"][0]


def follow(kernel, fix, source):
    write, load = re.findall(r"`((?:%%writefile|from) [^`]+)`", fix)
    kernel.run(f"{write}\n{source}")
    kernel.run(load)


def test_a_loader_under_forkserver(kernel):
    kernel.run(SILENCE)
    kernel.run("import multiprocessing as mp; mp.set_start_method('forkserver')")
    kernel.run("mp.set_forkserver_preload(['torch']); from torch.utils.data import DataLoader")
    kernel.run(SCANS + COLLATE)
    failed = kernel.execute(LOAD.format(""))
    fix = first_fix(failed, "`Scans` and `collate`")
    too_large_for_the_pipe = kernel.execute("list(DataLoader(Scans(10**6), num_workers=1))")
    assert too_large_for_the_pipe.reply["ename"] == "BrokenPipeError"
    first_fix(too_large_for_the_pipe, "`Scans`")
    with_lambda = kernel.execute("list(DataLoader([1], num_workers=1, collate_fn=lambda b: b))")
    assert "made with `def`" in first_fix(with_lambda, "a lambda")

    fork = re.search("`(.+?)`", failed.diagnoses[0]["fixes"][1])[1]
    assert kernel.run(LOAD.format(f", {fork}")).stdout == "[1]\n"
    kernel.run("def leave(rows): os._exit(1)")
    crashed = kernel.execute(f"list(DataLoader(Scans(), num_workers=1, collate_fn=leave, {fork}))")
    assert crashed.codes == ["process-died"]

    follow(kernel, fix, SCANS + COLLATE)
    assert kernel.run(LOAD.format("")).stdout == "[1]\n"


def test_pools(kernel):
    work = "def work(x): return x + 1\n"
    kernel.run(
        "import concurrent.futures as cf, multiprocessing as mp, pickle\n"
        "spawn = mp.get_context('spawn')\n"
        "def make():\n    def inner(x): pass\n    return inner\n" + work
    )
    first_fix(kernel.execute("with mp.Pool(1) as pool: pool.map(make(), [1])"), "`inner`")
    assert kernel.execute("pickle.dumps(make())").codes == []
    threads = "with cf.ThreadPoolExecutor() as pool: pool.submit(pickle.dumps, make()).result()"
    assert kernel.execute(threads).codes == []

    mapped = "with cf.ProcessPoolExecutor(1, spawn) as pool: print(*pool.map(work, [1]))"
    first_fix(kernel.execute(mapped), "`work`")
    kernel.run(SILENCE)
    follow(kernel, first_fix(kernel.execute(mapped), "`work`"), work)
    assert kernel.run(mapped).stdout == "2\n"


def test_asking_how_workers_start_leaves_the_choice_open(kernel):
    kernel.run("import multiprocessing")
    kernel.run("%accel doctor")
    assert kernel.evaluate("multiprocessing.get_start_method(allow_none=True)") is None


def test_a_variable_that_datasets_workers_lack(kernel):
    kernel.run("import datasets, multiprocess; multiprocess.set_start_method('spawn')")
    kernel.run("SCALE, rows = 3, datasets.Dataset.from_dict({'x': [1]})")
    mapping = "def scale(row{}): return {{'x': row['x'] * {}}}\nrows.map(scale, num_proc=1)"
    assert "`SCALE=SCALE`" in first_fix(kernel.execute(mapping.format("", "SCALE")), "`SCALE`")
    kernel.run(mapping.format(", SCALE=SCALE", "SCALE"))
    kernel.run("multiprocess.set_start_method('fork', force=True)")
    mistyped = kernel.execute(mapping.format("", "SCAEL"))
    assert (mistyped.reply["ename"], mistyped.codes) == ("NameError", [])


def test_a_failed_programs_captured_error_is_explained_as_its_own(kernel):
    script = "raise RuntimeError('CUDA error: device-side assert triggered')"
    run = f"subprocess.run([sys.executable, '-c', {script!r}], check=True, capture_output=True)"
    (found,) = kernel.execute(f"import subprocess, sys; {run}").diagnoses
    assert found["code"] == "device-assert" and "restart_needed" not in found["facts"]
