"""Which install lines exist, for which systems and versions.

The sources are each library's install guide, and the extras in its packages' metadata.
"""

from __future__ import annotations

from accel_magic.diagnose.findings import Advice, Fix, install
from accel_magic.diagnose.needs import LINUX, NOT_A_MAC, needing
from accel_magic.diagnose.setup.compatibility import numbers

_ON_LINUX = "on Linux or WSL 2, "
_UNDER_WSL = "cannot use an NVIDIA GPU on Windows itself: for that, run Jupyter under WSL 2"
NO_CUDA = "a Mac has no CUDA: leave out what asks for it"
_FIRST_JAX_WITH_CUDA12 = (0, 4, 23)
# Earlier releases ask for a libtpu that is only on Google's own pages.
_FIRST_WITH_LIBTPU_ON_PYPI = {"jax": (0, 5, 1), "torch_xla": (2, 7)}
_LIBTPU_PAGES = "".join(
    f" -f https://storage.googleapis.com/libtpu-{page}/index.html"
    for page in ("releases", "wheels")
)
_OLDEST_FOR_BITSANDBYTES = (6, 0)


def _run(commands: str) -> Fix:
    return install(f"run `{commands}`, and restart the kernel")


def _only_linux(fix: Fix, who: str) -> Fix:
    instead = {"windows": f"{who} {_UNDER_WSL}", "macos": NO_CUDA}
    return needing(fix, systems=LINUX, condition=_ON_LINUX, instead=instead)


def jax_cuda(version: str = "", first: str = "") -> Fix:
    """It keeps `version` where that has the extra. `first` is a command that must come before."""
    keeps = numbers(version) >= _FIRST_JAX_WITH_CUDA12
    wanted = f'"jax[cuda12]=={version}"' if keeps else '-U "jax[cuda12]"'
    return _only_linux(_run(f"{first}%pip install {wanted}"), "JAX")


def tensorflow_cuda(version: str = "", first: str = "") -> Fix:
    release = numbers(version)
    if release[:2] == (2, 16):  # it does not find the libraries that its extra brings
        wanted = '--force-reinstall "tensorflow[and-cuda]==2.17.1"'
    elif release[:3] == (2, 15, 0):  # its extra asks for a TensorRT that PyPI lacks
        wanted = '--force-reinstall "tensorflow[and-cuda]==2.15.1"'
    elif release >= (2, 15):
        wanted = f'--force-reinstall "tensorflow[and-cuda]=={version}"'
    else:
        wanted = '-U "tensorflow[and-cuda]"'
    return _only_linux(_run(f"{first}%pip install {wanted}"), "TensorFlow after 2.10")


def tpu_extra(package: str = "jax", version: str = "") -> Fix:
    """For "jax" or "torch_xla"."""
    version = version.partition("+")[0]
    wanted = f'"{package}[tpu]=={version}"' if version else f'-U "{package}[tpu]"'
    if version and numbers(version) < _FIRST_WITH_LIBTPU_ON_PYPI[package]:
        wanted += _LIBTPU_PAGES
    return needing(_run(f"%pip install {wanted}"), systems=LINUX)


def with_bitsandbytes(advice: Advice, *, optimizer: bool = False) -> Fix:
    """It has wheels for every system, but its 8-bit optimizers do not run on Apple's GPUs."""
    return needing(
        advice,
        systems=NOT_A_MAC if optimizer else None,
        package="bitsandbytes",
        capability=_OLDEST_FOR_BITSANDBYTES,
    )


def with_tensorflow_on_tpu(advice: Advice) -> Fix:
    """Kaggle's TPU image has `tensorflow-cpu`, which has no code for a TPU."""
    return needing(advice, not_beside="tensorflow-cpu")


TENSORFLOW_CUDA, JAX_TPU = tensorflow_cuda(), tpu_extra()
JAX_CUDA = needing(jax_cuda(), not_beside="jax-cuda13-plugin")  # the two plug-ins clash
JAX_CUDA_IF_A_GPU = JAX_CUDA._replace(text=f"with an NVIDIA GPU, {JAX_CUDA.text}")
BITSANDBYTES = needing(_run("%pip install -U bitsandbytes"), capability=_OLDEST_FOR_BITSANDBYTES)
