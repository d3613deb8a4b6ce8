"""Errors that are printed rather than raised, and errors that follow from earlier ones."""

import pytest

from tests.support.kernel import ROOT
from tests.support.messages import CUDNN_9, CUDNN_ABORT, FULL_CARD, H100, modern

pytestmark = pytest.mark.slow


def codes(cell):
    return [diagnosis["code"] for diagnosis in cell.diagnoses]


@pytest.fixture
def kernel(kernel):
    kernel.run("import logging, os, subprocess, sys, time, warnings")
    return kernel


def test_a_script_that_aborts_after_a_cudnn_mismatch(kernel, tmp_path):
    script = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    (tmp_path / "train.py").write_text(f"{script}os.write(2, {CUDNN_ABORT.encode()!r}); os.abort()")
    for code in (
        "!{sys.executable} train.py",
        '%%bash -s "{sys.executable}"\n$1 train.py; exit $?',
    ):
        (diagnosis,) = kernel.execute(code).diagnoses
        assert diagnosis["code"] == "library-version-mismatch"
        facts = diagnosis["facts"]
        assert (facts["loaded_version"], facts["expected_version"]) == ("4.0.7", "5.1.3")


def test_every_way_to_print(kernel):
    for code in (
        "print({!r})",
        "warnings.warn({!r})",
        "logging.error({!r})",
        "os.write(2, {!r}.encode() + b'\\n'); time.sleep(0.05)",
        "for step in range(30_000): print('step', step)\nprint({!r})",
        "print({!r})\nfor step in range(30_000): print('step', step)",
    ):
        assert codes(kernel.run(code.format(CUDNN_9))) == ["library-version-mismatch"], code
        assert kernel.run("print('the next cell')").displays == []


def test_an_exception_is_read_with_the_lines_before_it(kernel):
    raising = "raise RuntimeError('FAILED_PRECONDITION: DNN library initialization failed.')"
    assert codes(kernel.execute(raising)) == ["library-init-failed"]
    cell = kernel.execute(f"os.write(2, {CUDNN_9.encode()!r} + b'\\n')\n{raising}")
    assert codes(cell) == ["library-version-mismatch"]


def test_an_error_that_was_dealt_with_does_not_hide_the_one_raised(kernel):
    cell = kernel.execute(f"print({FULL_CARD!r})\nraise RuntimeError({H100['torch-mismatch']!r})")
    assert codes(cell) == ["device-mismatch"]


def test_our_own_words_get_no_diagnosis(kernel, tmp_path):
    shown = kernel.execute(f"raise RuntimeError({FULL_CARD!r})").text
    (tmp_path / "log").write_text(CUDNN_ABORT)
    for code in (
        f"print({shown!r})",
        f"print(open({str(ROOT / 'docs/errors.md')!r}, encoding='utf-8').read())",
        "import accel_magic; print(accel_magic.explain(open('log').read()))",
        "print(accel_magic.history()[-3]['diagnoses'])",
        "!{sys.executable} -m accel_magic explain log",
        "!{sys.executable} -m accel_magic explain --json log",
        "%accel report --markdown --source",
    ):
        cell = kernel.run(code)
        assert cell.stdout and cell.diagnoses == [], code


@pytest.mark.one_stack
def test_a_remark_that_there_is_no_gpu_is_news_only_where_there_is_one(kernel, with_cards):
    line = "failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected"
    remark = f"print('E cuda_driver.cc:268] {line}')"
    assert kernel.run(remark).diagnoses == []
    (diagnosis,) = with_cards({}, CUDA_VISIBLE_DEVICES="-1").run(remark).diagnoses
    assert (diagnosis["code"], diagnosis["cause"]) == ("no-device", "hidden")


@pytest.mark.one_stack
def test_real_frameworks_start_up_noise_gets_nothing(kernel):
    cell = kernel.run("import jax, tensorflow as tf, torch; tf.ones(2) + 1; jax.numpy.ones(2)")
    assert cell.diagnoses == []


@pytest.mark.one_stack
def test_real_retracing(kernel):
    cell = kernel.execute("""
import tensorflow as tf
step = tf.function(lambda n: tf.ones(2) * n)
for n in range(8): step(n)
raise KeyboardInterrupt
""")
    assert [(d["code"], d["severity"]) for d in cell.diagnoses] == [("recompiling", "warning")]


def test_after_cuda_is_poisoned_later_errors_point_back_in_one_line(kernel):
    first = kernel.execute(f"raise RuntimeError({H100['torch-assert']!r})")
    assert codes(first) == ["device-assert"]
    assert "only a restart helps" in first.diagnoses[0]["fixes"][0]
    for message in (H100["torch-assert"], "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"):
        later = kernel.execute(f"raise RuntimeError({message!r})")
        count = first.reply["execution_count"]
        assert (
            later.text
            == f"device-assert: CUDA has been unusable since In [{count}]; restart the kernel"
        )
    assert kernel.execute("1 / 0").displays == []
    assert codes(kernel.execute("bytearray(2**60)")) == ["host-oom"]


def test_a_scripts_poisoned_context_is_not_this_kernels(kernel, tmp_path):
    (tmp_path / "log").write_text(H100["torch-assert"])
    cell = kernel.run("!cat log")
    assert codes(cell) == ["device-assert"] and "restart_needed" not in cell.diagnoses[0]["facts"]
    assert "unusable" not in kernel.execute(f"raise RuntimeError({H100['torch-cublas']!r})").text


def test_to_a_script_the_other_process_can_be_this_kernel(with_cards, tmp_path):
    kernel = with_cards({})
    kernel.run("cards.hold(13 * GIB)")
    (tmp_path / "log").write_text(modern(1, 15, 1, 0, 0.2).replace("GPU 1", "GPU 0"))
    cell = kernel.run("!cat log")
    assert "This kernel holds 13.0 GiB" in cell.text and "other notebook" not in cell.text


def test_ordinary_output_gets_nothing(kernel, tmp_path):
    (tmp_path / "test_it.py").write_text(
        'assert "CUDA error: device-side assert triggered" not in log\n'
        'if gpu is None:\n    raise AssertionError("Torch not compiled with CUDA enabled")\n'
    )
    (tmp_path / "runs.csv").write_text("status\nAborted\nDone\n")
    kernel.execute(f"raise RuntimeError({FULL_CARD!r})")
    for code in (
        "import builtins; print(*dir(builtins), sep='\\n')",
        "print('Completed', 'Killed', 'Aborted', sep='\\n')",
        "import signal; print(*map(signal.strsignal, range(1, 16)), sep='\\n')",
        "!cat test_it.py",
        "!head runs.csv",
        "!true\nprint(' Killed', 'Injured', sep='\\n')",
        "%history",
        "import accel_magic, pprint; pprint.pprint(accel_magic.history())",
    ):
        cell = kernel.run(code)
        assert cell.stdout and cell.diagnoses == [], code


def test_a_kill_with_ram_to_spare_is_not_blamed_on_ram(kernel):
    kernel.run("%config Accel.host_limit = '2GiB'")
    assert codes(kernel.run("!echo Killed")) == ["process-died"]
    kernel.run("%config Accel.host_limit = '100MiB'")
    assert codes(kernel.run("!echo Killed")) == ["host-oom"]


def test_a_printed_set_up_error_does_not_hide_a_specific_exception(kernel):
    assert codes(kernel.execute(f"print({CUDNN_9!r}); raise RuntimeError({FULL_CARD!r})")) == [
        "device-oom"
    ]


def test_only_this_kernels_own_error_asks_for_a_restart(kernel):
    message = "RuntimeError: CUDA error: device-side assert triggered"
    relayed = f"Traceback (most recent call last):\n{message}"
    for code in (f"print({message!r}); bytearray(2**60)", f"raise OSError({relayed!r})"):
        assert "restart_needed" not in kernel.execute(code).diagnoses[0]["facts"]
    assert "help: restart the kernel" in kernel.execute(f"raise OSError({message!r})").text


def test_a_warning_of_a_hang_is_explained_only_once_the_cell_is_interrupted(kernel):
    warns = "print('RuntimeWarning: os.fork() is incompatible with multithreaded code')\n"
    assert codes(kernel.run(warns)) == []
    assert codes(kernel.execute(f"{warns}1 / 0")) == []
    assert codes(kernel.execute(f"{warns}raise KeyboardInterrupt")) == ["fork-after-init"]
