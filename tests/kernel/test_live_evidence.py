"""What the live kernel adds to a message."""

import os
import subprocess

import pytest

from tests.support.cards import MISMATCH, NOT_LOADED
from tests.support.installs import Site
from tests.support.messages import CUDNN_9, H100

pytestmark = pytest.mark.slow

NO_GPU = f"raise RuntimeError({H100['torch-hidden']!r})"


@pytest.mark.one_stack
def test_a_real_device_mismatch_names_the_variables(kernel):
    kernel.run("""
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2))
        self.offset = torch.ones(2)  # no buffer, so `to` leaves it behind
    @property
    def trap(self):
        raise SystemExit("the user's code ran")
    def forward(self, x):
        return self.weight * x + self.offset if x.ndim else self.trap
model, batch, unrelated = Net().to("meta"), {"x": torch.ones(2, device="meta")}, torch.ones(1)
""")
    (diagnosis,) = kernel.execute("result = model(batch['x'])").diagnoses
    assert diagnosis["code"] == "device-mismatch"
    assert diagnosis["facts"]["variables"] == {
        "self.weight": "meta",
        "x": "meta",
        "self.offset": "cpu",
        "model": "meta",
        "batch['x']": "meta",
    }


@pytest.mark.one_stack
def test_a_model_that_device_map_has_spread_is_not_moved(kernel):
    kernel.run("""
import torch
model = torch.nn.Sequential(torch.nn.PReLU(), torch.nn.LayerNorm(2, device="meta"))
model.hf_device_map, x = {"0": "cpu", "1": "disk"}, torch.ones(2)
""")
    (diagnosis,) = kernel.execute("model(x) + torch.ones(2, device='meta')").diagnoses
    assert diagnosis["facts"]["variables"]["model"] == "cpu and meta"
    assert "model.to(" not in " ".join(diagnosis["fixes"])


@pytest.mark.parametrize(
    ("installed", "fail", "variables", "expected", "fix"),
    [
        ([{}], {}, {"CUDA_VISIBLE_DEVICES": "1"}, ("no-device", "hidden"), "CUDA_VISIBLE_DEVICES"),
        ([], {"Init": NOT_LOADED}, {}, ("no-device", "no-driver"), "install NVIDIA's driver"),
        ([], {"Init": MISMATCH}, {}, ("driver-library-mismatch", None), "reboot"),
        ([], {}, {"COLAB_RELEASE_TAG": "x"}, ("no-device", "no-gpu"), "Change runtime type"),
        (
            [],
            {},
            {"COLAB_RELEASE_TAG": "x", "KAGGLE_KERNEL_RUN_TYPE": "Interactive"},
            ("no-device", "no-gpu"),
            "Settings > Accelerator",
        ),
        ([{}], {}, {}, ("no-device", None), "%accel doctor"),
    ],
)
@pytest.mark.one_stack
def test_which_cause_of_no_device_applies(with_cards, installed, fail, variables, expected, fix):
    (diagnosis,) = with_cards(*installed, fail=fail, **variables).execute(NO_GPU).diagnoses
    assert (diagnosis["code"], diagnosis["cause"]) == expected
    assert fix in " ".join(diagnosis["fixes"])


@pytest.mark.one_stack
def test_a_real_cpu_build_gets_a_pip_line_for_this_driver(with_cards):
    kernel = with_cards({})
    kernel.run("import torch")
    if kernel.evaluate("torch.backends.cuda.is_built()"):
        pytest.skip("needs a CPU build of PyTorch")
    (diagnosis,) = kernel.execute("torch.ones(1).cuda()").diagnoses
    version = kernel.evaluate("torch.__version__").partition("+")[0]
    assert diagnosis["code"] == "cpu-only-build"
    assert f"%pip install --force-reinstall torch=={version} " in diagnosis["fixes"][0]
    assert "whl/cu126" in diagnosis["fixes"][0]


def test_which_copy_of_a_library_is_loaded_and_why(start_kernel, kernel_environment, tmp_path):
    site, old = Site(tmp_path), tmp_path / "old-cuda"
    from_pip = site.cudnn("9.5.1.17")
    old.mkdir()
    subprocess.run(
        ["cc", "-shared", "-xc", os.devnull, "-o", old / "libcudnn.so.9.1.0"], check=True
    )
    (old / "libcudnn.so.9").symlink_to("libcudnn.so.9.1.0")
    kernel = start_kernel(
        PYTHONPATH=f"{site.folder}:{kernel_environment['PYTHONPATH']}",
        LD_LIBRARY_PATH=f"{old}:{kernel_environment['LD_LIBRARY_PATH']}",
    ).load()
    cell = kernel.execute(
        f"import ctypes; ctypes.CDLL('libcudnn.so.9'); raise OSError({CUDNN_9!r})"
    )
    assert (
        f"Loaded: `{old}/libcudnn.so.9.1.0` (9.1.0), found through `LD_LIBRARY_PATH`" in cell.words
    )
    assert f"Also here: `{from_pip}` (9.5.1.17, pip's nvidia-cudnn-cu12)" in cell.words
    assert cell.diagnoses[0]["fixes"][0].startswith(f"take `{old}` out of `LD_LIBRARY_PATH`")

    missing = kernel.execute("ctypes.CDLL('libcudnn.so.7')")
    assert missing.diagnoses[0]["code"] == "library-missing"
    assert f"Here: `{from_pip}`" in missing.words


def test_another_librarys_request_is_held_against_the_card(with_cards):
    kernel = with_cards({})
    kernel.run("cards.hold(9 * GIB); time.sleep(0.05)")
    too_large = kernel.execute(f"raise RuntimeError({H100['jax-oom']!r})")
    assert too_large.diagnoses[0]["cause"] == "request-exceeds-device"
    assert "restart" not in too_large.text
    fits = kernel.execute(f"raise RuntimeError({H100['jax-full']!r})")
    assert fits.diagnoses[0]["cause"] is None
    assert "9.00 GiB In [4] cards.hold" in fits.words


def test_the_doctors_quick_checks_import_no_framework(with_cards, kernel_environment, tmp_path):
    site = Site(tmp_path)
    site.tensorflow(cudnn="9")
    site.cudnn("8.9.7.29")
    kernel = with_cards({}, PYTHONPATH=f"{site.folder}:{kernel_environment['PYTHONPATH']}")
    cell = kernel.execute("raise SystemError('GPU device not found')")
    assert "Set-up check: TensorFlow 2.19.0 needs cuDNN 9" in cell.words
    assert "nvidia-cudnn-cu12>=9" in cell.diagnoses[0]["fixes"][0]
    assert not kernel.evaluate("{'torch', 'tensorflow', 'jax'} & set(os.sys.modules) or None")
