"""What is printed when no TPU is found, or one will not start."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.needs import needing, sets
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.tpu_unreachable.common import AGAIN, ATTACH, LOCAL, OF_A_TPU
from accel_magic.diagnose.wordings import LEAD, raised

# JAX logs each back end that it tries, and a TPU that is held is `device-busy`.
_PROBING_OR_HELD = r"(?<!Error: )Unable to initialize backend|busy|already in use|not permitted"

_absent = partial(Sign, title="no TPU was found", fixes=(ATTACH, AGAIN))
_unnamed = partial(
    Sign,
    title="the code looked for a TPU's address, and this session has none",
    finding="Either no TPU is attached, or it is on this machine and so has no address.",
    fixes=(ATTACH, LOCAL),
)
_no_start = partial(
    Sign,
    title="the TPU could not be started",
    fixes=(ATTACH, AGAIN, "install the `libtpu` that goes with your framework's version"),
)

SIGNS = (
    Sign(
        " worker addresses, got 1",
        before=r"Expected \d{1,3}",
        rank=Rank.ROOT,
        title="the TPU was given one address for several processes",
        finding="Kaggle sets `TPU_PROCESS_ADDRESSES` for a single process.",
        fixes=(
            needing(
                "restart the kernel, and run"
                ' `import os; os.environ.pop("TPU_PROCESS_ADDRESSES", None)` before any import',
                removes="TPU_PROCESS_ADDRESSES",
            ),
            "or use the TPU from a single process",
        ),
        example="RuntimeError: TPU initialization failed: Invalid --slice_builder_worker_addresses"
        " specified. Expected 8 worker addresses, got 1.",
        source="libtpu under torch_xla 2.1 to 2.4, huggingface/transformers#28204",
    ),
    _unnamed(
        "provide a TPU Name",
        example="ValueError: Please provide a TPU Name to connect to.",
        source="TensorFlow, python/tpu/client/client.py",
    ),
    _unnamed(
        "KeyError: '",
        then=r"(?:COLAB_TPU_ADDR|TPU_NAME)'",
        example="KeyError: 'COLAB_TPU_ADDR'",
        source="Colab notebooks, public bug reports",
    ),
    _unnamed(
        "ERROR: Not connected to a TPU runtime",
        example="BaseException: ERROR: Not connected to a TPU runtime; please see",
        source="Colab's sample notebooks",
    ),
    Sign(
        "Could not lookup TPU metadata",
        fixes=("check the TPU's name, zone and project, and your access to them", LOCAL),
        example="ValueError: Could not lookup TPU metadata from name 'node-3'.",
        source="TensorFlow, python/tpu/client/client.py",
    ),
    _absent(
        "No TPUs with the specified names",
        example="ValueError: No TPUs with the specified names exist.",
        source="TensorFlow, tpu_cluster_resolver.py",
    ),
    _absent(
        "Cannot find any TPU cores",
        example="RuntimeError: Cannot find any TPU cores in the system (master address ).",
        source="TensorFlow, python/tpu/tpu_system_metadata.py",
    ),
    _absent(
        "No TPU devices were found",
        example="MisconfigurationException: No TPU devices were found.",
        source="Lightning, source and public bug reports",
    ),
    _absent(
        "can not run on your system",
        before=r"(?:TPU|XLA)Accelerator`? ",
        example="`XLAAccelerator` can not run on your system since the accelerator is not",
        source="Lightning, source and public bug reports",
    ),
    _absent(
        "Missing XLA configuration",
        title="torch_xla was not told where its device is",
        fixes=(
            ATTACH,
            sets(
                "with torch_xla 2, set `PJRT_DEVICE=TPU` before importing it", "PJRT_DEVICE", "TPU"
            ),
        ),
        example="RuntimeError: computation_client.cc:280 : Missing XLA configuration",
        source="torch_xla, public bug reports",
    ),
    _absent(
        "Unknown backend",
        before=r"RuntimeError: ",
        then=r":? '?tpu",
        example="RuntimeError: Unknown backend tpu. Available backends are ['cpu']",
        source="JAX, _src/xla_bridge.py",
    ),
    _no_start(
        "TPU initialization failed",
        unless=_PROBING_OR_HELD,
        example="RuntimeError: TPU initialization failed: No ba16c7433 device found.",
        source="libtpu, public bug reports",
    ),
    _no_start(
        "ackend 'tpu",
        before=r"RuntimeError: (?:Unable to initialize b|B)",
        unless=_PROBING_OR_HELD,
        rank=Rank.WEAK,
        example="RuntimeError: Unable to initialize backend 'tpu': INTERNAL",
        source="JAX, _src/xla_bridge.py",
    ),
    _no_start(
        "Requested backend tpu",
        unless=_PROBING_OR_HELD,
        example="RuntimeError: Requested backend tpu_driver, but it failed to initialize",
        source="JAX, public bug reports",
    ),
    _no_start(
        "Failed to get global TPU topology",
        example="RuntimeError: INTERNAL: Failed to get global TPU topology.",
        source="torch_xla, public bug reports",
    ),
    _no_start(
        "to support Op 'ConfigureDistributedTPU'",
        finding="This TensorFlow has no TPU code, or it is not connected to the TPU.",
        fixes=(ATTACH, "install TensorFlow's TPU build, or use Keras with JAX"),
        example="No OpKernel was registered to support Op 'ConfigureDistributedTPU'",
        source="TensorFlow, public bug reports",
    ),
    _no_start(
        "Fail to initialize TPU system",
        example="ValueError: Fail to initialize TPU system with master (grpc://tpu-a).",
        source="TensorFlow, python/tpu/tpu_system_metadata.py",
    ),
    _no_start(
        "The TPU system has not been initialized",
        example="xla_util.cc:72] The TPU system has not been initialized.",
        source="TensorFlow, its source",
    ),
    _no_start(
        "TPU backend initialization is taking more",
        rank=Rank.WARNING,
        title="the TPU is slow to start, and may be waiting for its other hosts",
        fixes=("on a TPU with several hosts, run the same program on all of them", AGAIN),
        example="TPU backend initialization is taking more than 60.0 seconds.",
        source="JAX, _src/xla_bridge.py",
        foresees="hang",
    ),
    *(
        Sign(
            anchor,
            near=r'TPU "',
            title="the TPU is not ready for use",
            fixes=("check its state in the Cloud console, and start or recreate it",),
            example=example,
            source="TensorFlow, python/tpu/client/client.py",
        )
        for anchor, example in (
            ("is not yet ready; state", 'TPU "node-3" is not yet ready; state: "STOPPED"'),
            (
                "Timed out waiting for TPU",
                'Timed out waiting for TPU "node-3" to become healthy',
            ),
        )
    ),
    _absent(
        "TPUs not found in the cluster",
        fixes=(ATTACH, "install TensorFlow's TPU build, or use Keras with JAX"),
        example="NotFoundError: TPUs not found in the cluster. Failed in initialization:",
        source="TensorFlow, its TPU initialization",
    ),
    _absent(
        "No TPU Platform available",
        before=r"Error: UNAVAILABLE: ",
        example="XlaRuntimeError: UNAVAILABLE: No TPU Platform available.",
        source="JAX, public bug reports",
    ),
    _absent(
        "PyTorch XLA not installed",
        before=r"Exception: ",
        title="Lightning cannot use a TPU through torch_xla",
        fixes=(ATTACH, "install the `torch_xla` of your PyTorch's version, and restart"),
        example="MisconfigurationException: PyTorch XLA not installed.",
        source="Lightning, public bug reports",
    ),
    _no_start(
        "Check failed: tpu_status.ok()",
        rank=Rank.WEAK,
        unless=_PROBING_OR_HELD,
        example="pjrt_computation_client.cc:121 : Check failed: tpu_status.ok()",
        source="torch_xla, public bug reports",
    ),
    _no_start(
        'method "RunStep" not implemented',
        near=OF_A_TPU,
        fixes=(
            sets(
                "on a TPU VM, set `PJRT_DEVICE=TPU` in place of the TPU's address",
                "PJRT_DEVICE",
                "TPU",
            ),
            ATTACH,
        ),
        example='xla_client: UNIMPLEMENTED: method "RunStep" not implemented',
        source="torch_xla, public bug reports",
    ),
    _no_start(
        "is neither a type of a primitive operation",
        before=r"_tpu_init_fn_\d+' ",
        finding="The notebook and the TPU may be running different versions of TensorFlow.",
        fixes=("use the version of TensorFlow that the TPU runs", AGAIN),
        example="NotFoundError: '__inference__tpu_init_fn_9' is neither a type of a primitive"
        " operation",
        source="TensorFlow, public bug reports",
    ),
    _absent(
        " device found",
        before=r"Error: NOT_FOUND: No (?:ba16c7433|jellyfish)",  # libtpu's names for its chips
        unless=_PROBING_OR_HELD,
        example="XlaRuntimeError: NOT_FOUND: No ba16c7433 device found.",
        source="libtpu, public bug reports",
    ),
    _absent(
        "No matching devices found for",
        then=r" '\S{0,100}device:TPU_SYSTEM",
        example="Invalid argument: No matching devices found for"
        " '/job:tpu_worker/replica:0/task:0/device:TPU_SYSTEM:0'",
        source="torch_xla, public bug reports",
    ),
    _no_start(
        "Check failed: default_device_target",
        rank=Rank.WEAK,
        example="xrt_computation_client.cc:260 : Check failed: default_device_target !="
        " options_.global_device_map.end()",
        source="torch_xla, public bug reports",
    ),
    *raised(
        rf"(?:No|{LEAD}\bno) TPUs?(?: devices?| cores?)?(?: (?:is|are|was|were))?"
        r" (?:found|detected|available)|TPU (?:device )?(?:is )?not (?:found|available)"
        rf"|{LEAD}(?i:(?:not|n't|unable to|failed to) (?:find|connect to) (?:an? |any |the )?)"
        r"TPUs?(?:[.,!:]| ?\Z| devices?| at\b)",
        "No TPU devices found",
        fixes=(ATTACH, AGAIN),
        unless=_PROBING_OR_HELD,
    ),
    _absent(
        "/instance/attributes/tpu-env",
        before=r"\b404 .{1,120}",
        example="HTTPError: 404 Client Error: Not Found for url: http://metadata.google.internal"
        "/computeMetadata/v1/instance/attributes/tpu-env",
        source="torch_xla, public bug reports",
    ),
    _unnamed(
        "setup_tpu() was required for older",
        rank=Rank.WEAK,
        finding="",
        fixes=("remove the call of `setup_tpu()`: JAX finds a TPU VM's chips by itself", ATTACH),
        example="RuntimeError: jax.tools.colab_tpu.setup_tpu() was required for older JAX versions",
        source="JAX, public bug reports",
    ),
    Sign(
        "JAX only supports TPU VMs, not the older",
        title="this code connects to a TPU in a way that JAX has dropped",
        fixes=("remove the call to `setup_tpu()`: JAX finds an attached TPU by itself", ATTACH),
        example="As of JAX 0.4.0, JAX only supports TPU VMs, not the older Colab TPUs.",
        source="JAX, tools/colab_tpu.py",
    ),
    Sign(
        "$PJRT_DEVICE is not set",
        title="torch_xla was not told which device to use",
        fixes=(
            sets(
                "restart the kernel, and set `PJRT_DEVICE=TPU` before importing `torch_xla`",
                "PJRT_DEVICE",
                "TPU",
            ),
            ATTACH,
        ),
        example="RuntimeError: $PJRT_DEVICE is not set.",
        source="torch_xla, csrc/runtime/runtime.cc",
    ),
)
