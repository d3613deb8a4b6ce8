"""Every message's advice can be followed on the machine at hand."""

import re

import pytest

from accel_magic import explain
from accel_magic.diagnose.engine import RULES, diagnose
from accel_magic.diagnose.findings import Finding, as_fix, word
from accel_magic.diagnose.setup import installs
from accel_magic.diagnose.setup.checks import check
from accel_magic.diagnose.setup.fitting import fitted
from accel_magic.diagnose.systems import system_of
from accel_magic.model.diagnosis import Evidence, Failure
from accel_magic.model.setup import Installed, Setup
from accel_magic.probes import machine
from tests.support.messages import modern, reserved_era

# In a live kernel, that one needs the failed frames.
SIGNS = [sign for rule in RULES.values() for sign in rule.signs if sign.cause != "no-globals"]
LINUX_ONLY = r"and-cuda|jax\[|expandable_segments|`triton`"
SETTING = re.compile(r'os\.environ\["(\w+)"\] = "([^"]+)"|`([A-Z][A-Z\d]+_[A-Z\d_]+)=([^`/]+)`')
FRAGMENTED = modern(2, 16, 9, 5, 1.5)
WINDOWS_FRAME = 'File "C:\\Users\\ada\\env\\torch\\nn\\linear.py", line 9, in forward\n'


def fixes(text, setup=None, system=None):
    return diagnose([Evidence(Failure(text, system=system), setup=setup)])[0].fixes


def all_fixes(setup):
    for text in [FRAGMENTED, *(sign.example for sign in SIGNS)]:
        found = fixes(text, setup)
        assert found and not found[0].startswith("or "), text
        yield from found


@pytest.fixture(scope="module")
def on_linux():
    return set(all_fixes(Setup(system="linux")))


@pytest.mark.parametrize(
    ("setup", "lacking"),
    [
        (Setup(system="windows"), rf"{LINUX_ONLY}|`ulimit|`df |`tmux|without `LD_|sudo|/dev/"),
        (Setup(system="macos"), r"and-cuda|jax\[|CUDA build from|whl/cu|-gpu`|_CUDA=|sudo"),
        (
            Setup("colab", "linux"),
            r"sudo|[Dd]ocker|shm-size|reboot|(?:install|update) .{0,16}driver",
        ),
        (
            Setup("kaggle", "linux", packages={"tensorflow-cpu": "2.20"}),
            r"sudo|TPUClusterRes|\bstart Jupyter",
        ),
    ],
    ids=["windows", "macos", "colab", "kaggle"],
)
def test_no_fix_names_what_the_machine_lacks(setup, lacking, on_linux):
    assert {fix for fix in all_fixes(setup) if re.search(lacking, fix)} == set()
    assert any(re.search(lacking, fix) for fix in on_linux)


def test_where_the_system_is_unknown_a_fix_states_its_condition():
    pages = [fix for rule in RULES.values() for fix in word(rule.page).fixes]
    for fix in [*all_fixes(None), *pages]:
        if re.search(r"and-cuda|cuda12\]|expandable_segments", fix):
            assert re.search("on Linux|on Windows", fix), fix


def test_no_fix_sets_a_variable_that_the_kernel_was_started_with(monkeypatch):
    checked = set()
    for text in [FRAGMENTED, *(sign.example for sign in SIGNS)]:
        for fix in fixes(text, Setup(system="linux")):
            if (setting := SETTING.search(fix)) and "CMAKE" not in fix:  # that is for one build
                name, value = filter(None, setting.groups())
                monkeypatch.setenv(name, value)
                environment = {name: machine.variables(())[name]}
                setup = Setup(system="linux", environment=environment, inherited=frozenset([name]))
                assert fix not in fixes(text, setup)
                checked.add(name)
    assert {"TF_FORCE_GPU_ALLOW_GROWTH", "PYTORCH_CUDA_ALLOC_CONF", "NCCL_DEBUG"} <= checked


def test_a_variable_that_a_cell_set_may_have_come_too_late():
    setup = Setup(system="linux", environment={"TF_FORCE_GPU_ALLOW_GROWTH": "True"})
    found = fixes("E cuda_blas.cc:226] failed to create cublas handle: cublas error", setup)
    assert "is set, but counts only if" in found[-1] and "os.environ" not in str(found)


def test_jax_is_not_given_both_names_of_its_fraction():
    text = "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8192 bytes."
    assert "MEM_FRACTION" in str(fixes(text, Setup()))
    newer_name = Setup(environment={"XLA_CLIENT_MEM_FRACTION": ".9"})
    assert "MEM_FRACTION" not in str(fixes(text, newer_name))


def test_a_small_shm_on_colab_gets_only_what_can_be_done_there():
    setup = Setup("colab", installed={"torch": Installed("torch", "2", False)}, shm_total_bytes=99)
    assert word(check(setup)[-1]).fixes == ("give `DataLoader` `num_workers=0`",)


@pytest.mark.parametrize(
    ("fix", "line"),
    [
        (installs.tensorflow_cuda("2.15.0"), '"tensorflow[and-cuda]==2.15.1"`'),
        (installs.tensorflow_cuda("2.16.1"), '"tensorflow[and-cuda]==2.17.1"`'),
        (installs.tensorflow_cuda("2.19.0"), '"tensorflow[and-cuda]==2.19.0"`'),
        (installs.jax_cuda("0.4.20"), '-U "jax[cuda12]"`'),
        (installs.jax_cuda("0.4.26"), '"jax[cuda12]==0.4.26"`'),
        (installs.tpu_extra("jax", "0.5.0"), '"jax[tpu]==0.5.0" -f https://'),
        (installs.tpu_extra("jax", "0.5.1"), '"jax[tpu]==0.5.1"`'),
        (installs.tpu_extra("torch_xla", "2.6.0+libtpu"), '"torch_xla[tpu]==2.6.0" -f https://'),
        (installs.tpu_extra("torch_xla", "2.8.0"), '"torch_xla[tpu]==2.8.0"`'),
    ],
)
def test_an_install_line_exists_for_its_version(fix, line):
    assert line in fix.text


def test_bitsandbytes_is_advised_where_it_runs():
    finding = Finding("x", "x", fixes=(installs.with_bitsandbytes("8 bits", optimizer=True), "SGD"))

    def first(**setup):
        return as_fix(fitted(finding, Setup(**setup)).fixes[0]).text

    assert first(system="windows", packages={"bitsandbytes": "0.49"}) == "8 bits"
    assert "`%pip install bitsandbytes`" in first(system="linux")
    assert first(system="macos") == "SGD"


@pytest.mark.parametrize(
    ("text", "system"),
    [
        (WINDOWS_FRAME, "windows"),
        ("File ~\\anaconda3\\Lib\\site-packages\\torch\\a.py:3, in f", "windows"),
        ('File "/Users/ada/train.py", line 3', "macos"),
        ('File "/mnt/c/Users/ada/train.py", line 3', None),
        ("File /usr/local/lib/python3.12/dist-packages/torch/a.py:3", "linux"),
        ('File "/home/ada/train.py", line 3\nNo such file: C:\\data\\a.csv', "linux"),
        (f'{WINDOWS_FRAME}File "/home/ada/train.py", line 3', None),
        ("see https://example.org/home/a.py", None),
    ],
)
def test_the_system_that_a_text_shows(text, system):
    assert system_of(text) == system


@pytest.mark.parametrize(
    "text",
    [
        WINDOWS_FRAME + FRAGMENTED,
        modern(2, 16, 9, 5, 1.5, "HIP"),
        reserved_era(2, 16, 9, 5, 1.5),
    ],
)
def test_expandable_segments_are_not_advised_where_there_are_none(text):
    fix = explain(text)[0].fixes[0]
    assert "max_split_size_mb:128" in fix and "expandable" not in fix


def test_more_allocated_than_the_card_has_is_a_spill():
    (found,) = explain(reserved_era(2, 8, 14, 5, 0))
    assert found.cause == "workload-fills-device" and "6.00 GiB" in found.title
    assert "Sysmem Fallback" in found.notes[0] and "ALLOC_CONF" not in str(found.fixes)


def test_a_small_refusal_in_a_windows_log_names_the_paging_file():
    small = (
        "MemoryError: Unable to allocate 3.81 MiB for an array with shape (1000, 1000) and data"
        " type float32"
    )
    large = small.replace("3.81 MiB", "37.3 GiB").replace("1000", "100000")
    assert "paging file" in explain(WINDOWS_FRAME + small)[0].fixes[0]
    for text in (small, WINDOWS_FRAME + large):
        assert "paging file" not in str(explain(text)[0].fixes)


def test_kaggles_tpu_addresses_are_removed_only_where_they_are_set():
    text = "RuntimeError: TPU initialization failed: Expected 4 worker addresses, got 1."
    on_kaggle = Setup(environment={"TPU_PROCESS_ADDRESSES": "local"})
    assert 'pop("TPU_PROCESS_ADDRESSES"' in fixes(text, on_kaggle)[0]
    assert "TPU_PROCESS_ADDRESSES" not in str(fixes(text, Setup()))


@pytest.mark.parametrize(
    ("path", "docker"), [("/content/a.py", False), ("/app/content/a.py", True)]
)
def test_a_hosted_machines_log_gets_no_advice_on_containers(path, docker):
    (found,) = explain(f'File "{path}", line 1\nERROR: Unexpected bus error encountered in worker.')
    assert ("Docker" in " ".join(found.fixes)) == docker
