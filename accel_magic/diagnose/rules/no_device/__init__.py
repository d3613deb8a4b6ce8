"""no-device: the code asked for a GPU, and the library can see none."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.no_device import drivers, frameworks, general, hosts
from accel_magic.diagnose.rules.no_device.drivers import ATTACH, DOCTOR, HIDDEN
from accel_magic.diagnose.rules.no_device.resolve import resolve

RULE = Rule(
    page=Finding(
        code="no-device",
        title="the code asked for a GPU, but none is visible",
        findings=(
            "Either the machine has no GPU or this process cannot see it. Hosted notebooks start"
            " without one unless you choose it, and so do containers and most cluster jobs.",
            "`CUDA_VISIBLE_DEVICES` hides every card when it is empty, `-1`, or the number"
            " of a card"
            " that is not there. Copied code often sets it to `1`, while the only card is"
            " `0`. It is"
            " read once, so a change needs a restart.",
            "If `nvidia-smi` lists a card and nothing hides it, the library is likely a CPU build.",
        ),
        fixes=(DOCTOR, ATTACH, HIDDEN),
    ),
    signs=(*drivers.SIGNS, *frameworks.SIGNS, *hosts.SIGNS, *general.SIGNS),
    near_misses=(
        "modprobe: ERROR: could not insert 'nvidia_peermem': Invalid argument",
        "modprobe: FATAL: Module nvidia is in use.",
        "ValueError: bad shape\nThis notebook requires a GPU.",
        "NameError: name 'net' is not defined\nRunning with no GPU.",
        "Test Error: 0.27\nTraining requires a GPU.",
        "ERROR: No GPU detected. Continuing on CPU.",
        "ERROR: CUDA is not available, switching to CPU",
        "Error: GPU not available, will use CPU",
        "Error: CUDA not available. Fallback to CPU.",
        "ValueError: this step does not require a GPU.",
        "RuntimeError: Could not find GPU for process 4100",
        "ValueError: cannot find GPU with index 3",
        "ValueError: No GPU is available with this name: big",
        "Exception: Quota exceeded, you have 0 GPUs in this region",
        "CPU vs CUDA error = 100",
        'cuda driver library init failure: 100\nmsg="inference compute" id=0 library=rocm',
        "ValueError: bad shape\nNo GPU found",
        "ERROR: No GPU found, falling back to CPU",
        "RuntimeError: No GPU kernel found for this layer",
        "ValueError: Pass --cpu if no GPU is available",
        "TypeError: this function requires a GPU tensor",
        "KeyError: 'no GPU found'",
        "No devices were found matching the filter",
        "GPU count is: 0",
        "Check failed: param_.n_gpus != 0 Must have at least one device",
        "CUDA is not available, using the CPU",
        "Falls back to NumPy if no CUDA-capable device is present.",
        "GPU available: False, used: False\nTPU available: False, using: 0 TPU cores",
        "Could not find cuda drivers on your machine, GPU will not be used.",
        "failed call to cuInit: UNKNOWN ERROR (303)",
        "OSError: [Errno 19] No such device",
    ),
    resolve=resolve,
)
