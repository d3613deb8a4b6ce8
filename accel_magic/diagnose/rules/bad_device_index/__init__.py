"""bad-device-index: the code asked for a device number that this process does not have."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Match, Rank, Rule, Sign
from accel_magic.diagnose.rules.bad_device_index import counts
from accel_magic.diagnose.rules.bad_device_index.common import LIST
from accel_magic.diagnose.setup import remedies
from accel_magic.model.diagnosis import Evidence

_TORCH = "PyTorch, public bug reports"
_TF = "TensorFlow, public bug reports"
_CUDA = "CUDA, driver_types.h and cuda.h"
# While CUDA is starting, the same error means that it found no usable card at all.
_STARTING = r"cuInit|cudaGetDeviceCount"
_BUSY = (
    "PrimaryCtxRetain: CUDA_ERROR"  # the card was found, and would not give this process a context
)

_ordinal = partial(
    Sign,
    finding="Devices are numbered from 0, so a machine with one GPU has only `cuda:0`.",
    unless=f"{_STARTING}|{_BUSY}",
)
_tensorflow = partial(Sign, fixes=("use a device from `tf.config.list_logical_devices()`", LIST))


def _resolve(match: Match, evidence: Evidence) -> Finding:
    cards = evidence.setup.visible if evidence.setup else ()
    names = ", ".join(f"`cuda:{number}`" for number in range(len(cards)))
    chosen = evidence.setup.selection if evidence.setup else {}
    why = "".join(f", with `{name}` set to `{value!r}`" for name, value in chosen.items())
    return remedies.led_by(match.finding, [], [f"This kernel can use {names}{why}."] * bool(names))


RULE = Rule(
    page=Finding(
        code="bad-device-index",
        title="the code asked for a device number that this process does not have",
        findings=(
            "Devices are numbered from 0. Code written for a larger machine often names `cuda:1`,"
            " or starts more processes than there are cards.",
            "`CUDA_VISIBLE_DEVICES` renumbers the cards that it shows: with the value `3`, that"
            " card is `cuda:0`. It is read once, when CUDA starts, so changing it later in a"
            " notebook has no effect or leaves the counts at odds.",
        ),
        fixes=(
            "use device 0, and start no more processes than there are GPUs",
            (
                "if you set `CUDA_VISIBLE_DEVICES`, count its cards from 0, and set it before"
                " any import"
            ),
            LIST,
        ),
    ),
    signs=(
        _ordinal(
            "invalid device ordinal",
            "RuntimeError: CUDA error: invalid device ordinal",
            "PyTorch 2.11, on an H100",
        ),
        _ordinal(
            "cudaErrorInvalidDevice",
            "CUDARuntimeError: cudaErrorInvalidDevice",
            _CUDA,
            then=r"(?!\w)",
        ),
        _ordinal(
            "CUDA_ERROR_INVALID_DEVICE",
            "[101] Call to cuDeviceGet results in CUDA_ERROR_INVALID_DEVICE",
            _CUDA,
            then=r"(?!\w)",
            rank=Rank.WEAK,
        ),
        _ordinal(
            "AssertionError: Invalid device id",
            "AssertionError: Invalid device id",
            "PyTorch, cuda/__init__.py",
        ),
        Sign(
            "device >= 0 && device < num_gpus",
            "RuntimeError: device >= 0 && device < num_gpus INTERNAL ASSERT FAILED",
            _TORCH,
            finding=(
                "PyTorch counted more cards than CUDA then gave it, likely because"
                " `CUDA_VISIBLE_DEVICES` changed in between."
            ),
            fixes=(
                "restart the kernel, and set `CUDA_VISIBLE_DEVICES` before importing `torch`",
                LIST,
            ),
        ),
        Sign(
            "device is out of range, device is ",
            "RuntimeError: device is out of range, device is 2",
            "PyTorch, its XPU source",
        ),
        Sign(
            "Invalid device ordinal value",
            "InvalidArgumentError: Invalid device ordinal value (3). Valid range is [0, 1].",
            "TensorFlow, its library's strings",
            then=r"(?: \((?P<_asked>\d+)\)\. Valid range is \[0, (?P<_last>\d+)\])?",
            finding="The code asked for device {_asked}, but the last one is {_last}.",
            fixes=(
                (
                    "choose cards with `CUDA_VISIBLE_DEVICES` before importing TensorFlow, and"
                    " not with `visible_device_list`"
                ),
                LIST,
            ),
        ),
        _tensorflow(
            "'visible_device_list' listed an invalid",
            "InvalidArgumentError: 'visible_device_list' listed an invalid Device id '2'",
            "TensorFlow, its library's strings",
        ),
        _tensorflow(
            " unknown device",
            "RuntimeError: /job:localhost/replica:0/task:0/device:GPU:3 unknown device.",
            _TF,
            before=r"device:[A-Z_]+:[1-9]\d*",
        ),
        _tensorflow(
            "was explicitly assigned to ",
            (
                "InvalidArgumentError: node dense was explicitly assigned to /device:GPU:2 but"
                " available devices are [ /job:localhost/device:CPU:0,"
                " /job:localhost/device:GPU:0 ]."
            ),
            _TF,
            then=r"\S*GPU:[1-9]\d* but available devices are [^\]]*device:GPU:0",
            rank=Rank.ROOT,
        ),
        _tensorflow(
            "Could not satisfy device specification '",
            (
                "Could not satisfy device specification '/device:GPU:2'."
                " enable_soft_placement=0. Supported device types [GPU, CPU]. All available"
                " devices [/device:GPU:0]."
            ),
            _TF,
            then=(
                r"[^']*GPU:[1-9]\d*'.{0,60}types \[[^\]]*\bGPU[^\]]*\]\. All available devices"
                r" \[[^\]]*device:GPU:0"
            ),
        ),
        _tensorflow(
            "because no devices matching that specification",
            (
                "Could not satisfy explicit device specification '/device:GPU:2' because no"
                " devices matching that specification are registered in this process; available"
                " devices: /job:localhost/gpu:0"
            ),
            "TensorFlow, its placer",
            before=r"(?:GPU|gpu):[1-9]\d*' ",
            then=r".{0,300}(?:/gpu|device:GPU):0",
            rank=Rank.ROOT,
        ),
        Sign(
            "failed: Invalid GPU device ",
            "Error: 'device_ < getNumDevices()' failed: Invalid GPU device 3",
            "Faiss, public bug reports",
            then="[1-9]",
        ),
        Sign(
            "Invalid GPU Id: ",
            "Invalid GPU Id: 3, Valid device id should be less than device_count: 2",
            "MXNet, public bug reports",
            then=r"[1-9]\d*, Valid device id",
        ),
        Sign(
            "Device id must be less than GPU count",
            "Device id must be less than GPU count, but received id is: 3. GPU count is: 2.",
            "PaddlePaddle, its source",
            then=r", but received id is: \d+\. GPU count is: [1-9]",
            finding="Devices are numbered from 0, so a machine with one GPU has only `gpu:0`.",
        ),
        Sign(
            "Invalid CUDAPlace(",
            "Invalid CUDAPlace(3), must inside [0, 2), because GPU number on your machine is 2",
            "PaddlePaddle, its source",
            then=r"\d+\), (?:device id )?must inside \[0, [1-9]",
        ),
        Sign(
            "invalid value for main_gpu: ",
            "invalid value for main_gpu: 3 (available devices: 2)",
            "llama.cpp, its source",
            then=r"\d+ \(available devices: [1-9]",
            fixes=("pass `main_gpu=0`", LIST),
        ),
        Sign(
            " is not recognized, available devices are integers",
            "ValueError: Device 3 is not recognized, available devices are integers(for GPU/XPU)",
            "Accelerate, its source",
            before=r"Device [1-9]\d*",
            fixes=("name only devices that exist in `max_memory` and `device_map`", LIST),
        ),
        _ordinal(
            ": Invalid device id",
            "Could not load the model on the GPU: Invalid device id",
            "PyTorch, as programs that catch its error print it",
            near=r"torch|CUDA|cuda|GPU",
            rank=Rank.WEAK,
        ),
        Sign(
            "' specified on host '",
            "ValueError: No slot '3' specified on host 'localhost'",
            "DeepSpeed, public bug reports",
            before=r"No slot '(?P<_slot>\d+)",
            title="the launcher was told to use GPU {_slot}, which it does not see",
            fixes=(
                "choose cards with `--include localhost:0`, and leave `CUDA_VISIBLE_DEVICES` unset",
                LIST,
            ),
        ),
        Sign(
            "is out of range. Please use a device index less",
            "ValueError: device_id cuda:3 is out of range. Please use a device index less than",
            "PyTorch, distributed/distributed_c10d.py",
        ),
        Sign(
            "device_id must be in range [0, ",
            "Exception: Invalid device_id argument supplied 3. device_id must be in range [0, 2).",
            "torch-directml, public bug reports",
            then="[1-9]",
        ),
        Sign(
            "IndexError: tuple index out of range",
            'File "torch/cuda/random.py", line 70, in cb\nIndexError: tuple index out of range',
            _TORCH,
            before=r'cuda.random\.py", line \d+, in cb [~^ ]*(?:default_generator = \S+ [~^ ]*)?',
            title="random state was set for more GPUs than this process has",
            fixes=(
                "when resuming on fewer GPUs, restore only that many of the saved random states",
                "if you set `CUDA_VISIBLE_DEVICES`, set it before any import",
            ),
        ),
        Sign(
            "Device index must ",
            "RuntimeError: Device index must not be negative",
            _TORCH,
            before="Error: ?",
            then="not be negative|be non-negative",
            title="the code asked for a negative device number, which often stands for the CPU",
            fixes=('pass `"cpu"` in place of -1, and use `x.device` in place of `x.get_device()`',),
        ),
        Sign(
            "nvidia-container-cli: device error: ",
            "nvidia-container-cli: device error: 3: unknown device",
            "NVIDIA Container Toolkit, public reports",
            then=r"(?P<_asked>[1-9]\d*): unknown device",
            title="the container asked for GPU {_asked}, which its host does not have",
            fixes=("name only cards that `nvidia-smi -L` lists on the host, or pass `--gpus all`",),
        ),
        *counts.SIGNS,
    ),
    near_misses=(
        "IndexError: tuple index out of range",
        "MQTT connection refused: Invalid device id",
        "OSError: [Errno -9996] Invalid device id",
        "usb 1-2: unknown device.",
        "You specified 9 workers, but your machine only has 4 cores",
    ),
    resolve=_resolve,
)
