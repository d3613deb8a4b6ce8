"""hardware-fault: the card, its memory or its links failed."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding, doctor
from accel_magic.diagnose.needs import needing, own_machine
from accel_magic.diagnose.rule import Rank, Rule, Sign
from accel_magic.diagnose.wordings import RAISED

_CUDA = "CUDA, driver_types.h, cuda.h and the runtime's error texts"
_DRIVER = "NVIDIA driver, public bug reports"
_AMDGPU = "Linux's amdgpu driver, public bug reports"
_MOVE = needing(
    "on a hosted machine, end the session and start another; on your own, reboot",
    hosted="end the session and start another, which brings another machine",
)
_REPORT = "if it happens again, send this message to whoever runs the machine"

_fault = partial(Sign, rank=Rank.ROOT)
_memory = partial(
    _fault,
    title="the GPU's memory returned data that could not be repaired",
    finding="This is a fault of the card, and not of your code.",
)
_link = partial(_fault, title="a link between GPUs failed")
_peer = partial(
    Sign,
    breaks_context=True,
    title="an access to another GPU's memory failed",
    finding=(
        "Either a link or card is faulty, or the worker that owned the memory had already stopped."
    ),
    fixes=("look for an earlier error in the other workers' output", _REPORT),
)
_lost = partial(
    _fault,
    title="the driver has lost contact with the GPU",
    finding=(
        "Under load, this usually comes from power, heat or a loose card. Restarting Python"
        " does not bring it back."
    ),
)
_hung = partial(
    Sign,
    rank=Rank.WEAK,
    title="the GPU stopped responding",
    finding="The cause may be the driver, a kernel that ran for too long, or the card.",
    fixes=(
        "restart the kernel, and try a smaller batch",
        own_machine("update the GPU's driver"),
        _MOVE,
    ),
)
_xid = partial(
    _fault,
    "NVRM: Xid",
    source=_DRIVER,
    finding="The driver logged Xid {xid}, which NVIDIA's list of Xid errors describes.",
)
_ADDRESS = r" \([^)]{1,30}\): "
_FATAL = r"(?!, \w+ Nonfatal)"  # a link that recovered by itself

RULE = Rule(
    page=Finding(
        code="hardware-fault",
        title="the GPU or its driver has failed",
        findings=(
            "The card reported damaged memory or a broken link, or stopped answering. Changing"
            " your code is unlikely to help, and the card usually needs a reset or a reboot.",
            "On Linux, `dmesg` shows the driver's record of the fault, with a number called an"
            " Xid. A single fault can be chance. If it returns on the same card, check its power"
            " and cooling, or have it replaced.",
        ),
        fixes=(_MOVE, "resume from a checkpoint saved before the fault", _REPORT),
    ),
    signs=(
        _memory(
            "uncorrectable ECC error encountered",
            "RuntimeError: CUDA error: uncorrectable ECC error encountered",
            _CUDA,
        ),
        _memory("cudaErrorECCUncorrectable", "CUDARuntimeError: cudaErrorECCUncorrectable", _CUDA),
        _memory(
            "CUDA_ERROR_ECC_UNCORRECTABLE", "CUDADriverError: CUDA_ERROR_ECC_UNCORRECTABLE", _CUDA
        ),
        _link(
            "uncorrectable NVLink error",
            "CUDA error: uncorrectable NVLink error detected during the execution",
            _CUDA,
        ),
        _link(
            "cudaErrorNvlinkUncorrectable", "CUDARuntimeError: cudaErrorNvlinkUncorrectable", _CUDA
        ),
        _link(
            "CUDA_ERROR_NVLINK_UNCORRECTABLE",
            "CUDADriverError: CUDA_ERROR_NVLINK_UNCORRECTABLE",
            _CUDA,
        ),
        _peer(
            "Invalid access of peer GPU memory",
            "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
            _CUDA,
        ),
        _peer("cudaErrorContained", "CUDARuntimeError: cudaErrorContained", _CUDA),
        _peer("CUDA_ERROR_CONTAINED", "CUDADriverError: CUDA_ERROR_CONTAINED", _CUDA),
        _lost(
            "fallen off the bus",
            "NVRM: GPU 0000:17:00.0: GPU has fallen off the bus.",
            _DRIVER,
            near="NVRM|GPU",
        ),
        _lost(
            "GPU is lost",
            "GPU is lost. Reboot the system to recover this GPU",
            _DRIVER,
            near=r"Reboot the system|NVML|nvml|nvidia-smi|device handle|GPU is lost[\])]",
        ),
        _lost(
            "GPU_IS_LOST",
            "failed to get the temperature: ERROR_GPU_IS_LOST",
            "NVML, public bug reports",
        ),
        _lost("NVMLError_GpuIsLost", "pynvml.NVMLError_GpuIsLost", "pynvml, its list of errors"),
        _lost(
            "Unable to determine the device handle for GPU",
            "Unable to determine the device handle for GPU 0000:65:00.0: Unknown Error",
            _DRIVER,
        ),
        *(
            Sign(
                f"{words} unknown error",
                f"RuntimeError: {words} unknown error",
                source,
                rank=Rank.SYMPTOM,
                certain=False,
                title="CUDA failed without a reason, which may lie with the driver",
                finding="Sleep, an update of the driver and a fault in a kernel can all cause it.",
                fixes=(
                    "restart the kernel, and run the cells again",
                    doctor("if it comes back, run `%accel doctor`, which checks the driver"),
                ),
            )
            for words, source in (
                ("CUDA error:", "PyTorch 2.13, c10/cuda/CUDAException.cpp"),
                ("CUDA failed with error", "CTranslate2 4, src/cuda/utils.h"),
            )
        ),
        _fault("GPU requires reset", "pstate: [GPU requires reset]", _DRIVER),
        _fault(
            "RmInitAdapter failed",
            "NVRM: GPU 0000:17:00.0: RmInitAdapter failed! (0x26:0x56:1474)",
            _DRIVER,
            title="the driver could not start the GPU",
            rank=Rank.ERROR,
        ),
        _xid(
            "NVRM: Xid (PCI:0000:17:00): 48, pid=2210",
            then=_ADDRESS + r"(?P<xid>48|64|94|95|140)\b",
            title="the GPU's memory returned data that could not be repaired",
        ),
        _xid(
            "NVRM: Xid (PCI:0000:17:00): 74, pid=2210",
            then=_ADDRESS + r"(?P<xid>74|14[4-9]|150)\b" + _FATAL,
            title="a link between GPUs failed",
        ),
        _xid(
            "NVRM: Xid (PCI:0000:17:00): 79, pid=2210",
            then=_ADDRESS + r"(?P<xid>79)\b",
            title="the driver has lost contact with the GPU",
        ),
        _xid(
            "NVRM: Xid (PCI:0000:17:00): 120, pid=2210",
            then=_ADDRESS + r"(?P<xid>62|119|120|143)\b",
            title="the GPU's firmware stopped responding",
        ),
        # 13, 31 and 43 are a program's own faults; 45 alone is the clean-up after any killed one.
        _xid(
            "NVRM: Xid (PCI:0000:17:00): 109, pid=2210",
            then=_ADDRESS + r"(?!(?:13|31|43|45)\b)(?P<xid>\d+)\b" + _FATAL,
            rank=Rank.WEAK,
            title="the driver recorded a fault on the GPU",
        ),
        Sign(
            "caused by previous Xid ",
            "Ch 00000004 caused by previous Xid 74",
            _DRIVER,
            then=r"(?!(?:13|31|43)\b)(?P<xid>\d+)",
            finding="The driver ended this work because of an earlier fault, Xid {xid}.",
        ),
        _hung(
            "HW Exception by GPU",
            "HW Exception by GPU node-2 (Agent handle: 0x55d0) reason :GPU Hang",
            "ROCm, public bug reports",
        ),
        _hung(
            "UR_RESULT_ERROR_DEVICE_LOST",
            "RuntimeError: level_zero backend failed with error: 20 (UR_RESULT_ERROR_DEVICE_LOST)",
            "PyTorch on XPU, public bug reports",
        ),
        Sign(
            "Bad hardware status: 0x",
            "Error recorded from outfeed: Bad hardware status: 0x1",
            "TensorFlow on a TPU, public bug reports",
            rank=Rank.WEAK,
            title="the TPU reported a fault",
            fixes=("restart the TPU or ask for another, and resume from a checkpoint", _REPORT),
        ),
        _hung(
            "kIOGPUCommandBufferCallbackErrorHang",
            "Caused GPU Hang Error (00000003:kIOGPUCommandBufferCallbackErrorHang)",
            "Metal, public bug reports about MLX",
            fixes=(
                "restart the kernel, and try a smaller batch",
                "upgrade the framework and macOS",
            ),
        ),
        _hung(
            "The GPU device instance has been suspended",
            "RuntimeError: The GPU device instance has been suspended. Use GetDeviceRemovedReason"
            " to determine the appropriate action.",
            "DirectML, public bug reports",
            finding=(
                "Windows reset the GPU. A step that is too long or too large can cause that, as"
                " can the driver."
            ),
        ),
        _hung(
            "The GPU will not respond to more commands",
            "887A0006 The GPU will not respond to more commands",
            "DirectML, public bug reports",
        ),
        _hung(
            "DXGI_ERROR_DEVICE_",
            "Error: DXGI_ERROR_DEVICE_HUNG (0x887A0006)",
            "Direct3D, public bug reports",
            before=RAISED,
            then="HUNG|REMOVED",
        ),
        _hung(
            "vk::DeviceLostError",
            "terminate called after throwing an instance of 'vk::DeviceLostError'",
            "llama.cpp on Vulkan, public bug reports",
            before="instance of '|of type ",
        ),
        _hung(
            " timeout, signaled seq=",
            "amdgpu: ring comp_1.0.1 timeout, signaled seq=410, emitted seq=412",
            _AMDGPU,
            before=r"ring \S+",
        ),
        _hung("GPU reset begin!", "amdgpu 0000:17:00.0: amdgpu: GPU reset begin!", _AMDGPU),
        _fault(
            "* GSP Timeout *",
            "NVRM: GPU1 _kgspLogRpcTimeout: ***** GSP Timeout *****",
            _DRIVER,
            title="the GPU's firmware stopped responding",
        ),
        Sign(
            "XidCriticalError: Xid=",
            "XidCriticalError: Xid=48 on Device=GPU-0a1b",
            "NVIDIA's Kubernetes plugin, public bug reports",
            then=r"(?!(?:13|31|43|45|68)\b)(?P<xid>\d+) on",
            title="the driver recorded a fault on the GPU",
            finding="The driver logged Xid {xid}, which NVIDIA's list of Xid errors describes.",
        ),
        _memory(
            "Remapped Rows",
            "Remapped Rows\nCorrectable Error : 0\nUncorrectable Error : 2\nPending : Yes",
            "nvidia-smi, public bug reports",
            then=r" Correctable Error : \d+ Uncorrectable Error : \d+ Pending : Yes",
            rank=Rank.WEAK,
            title="the GPU has damaged memory, and needs a reset to stop using it",
        ),
        Sign(
            "infoROM is corrupted at gpu",
            "WARNING: infoROM is corrupted at gpu 0000:17:00.0",
            "nvidia-smi, public reports",
            rank=Rank.WARNING,
            title="the GPU's record of its own settings and faults is damaged",
            finding="The card often goes on working.",
            fixes=("tell whoever runs the machine",),
            foresees="error",
        ),
        Sign(
            "Core halted unexpectedly",
            "INTERNAL: Core halted unexpectedly: No error message available",
            "JAX and TensorFlow on a TPU, public bug reports",
            then=":",
            rank=Rank.WEAK,
            title="a TPU core stopped in the middle of a program",
            finding=(
                "The cause may be the chip, its runtime, or workers that ran different programs."
            ),
            fixes=(
                "restart the kernel, and upgrade the framework together with `libtpu`",
                "on several hosts, check that all of them run the same steps",
                "if it happens again, ask for another TPU",
            ),
        ),
        Sign(
            "[NV_ERR_RESET_REQUIRED]",
            "NVRM: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)",
            _DRIVER,
            rank=Rank.ROOT,
            title="the driver cannot use the GPU until it is reset",
        ),
        _fault(
            "rpcSendMessage failed with status 0x0000000f",  # NV_ERR_GPU_IS_LOST
            "NVRM: GPU1 _issueRpcAndWait: rpcSendMessage failed with status 0x0000000f for fn 76",
            "NVIDIA's driver, public bug reports",
            title="the driver has lost contact with the GPU",
        ),
    ),
    near_misses=(
        "XidCriticalError: Xid=68 on Device=GPU-0a1b",
        "Remapped Rows\nCorrectable Error : 0\nUncorrectable Error : 0\nPending : No",
        "We now catch DXGI_ERROR_DEVICE_HUNG and vk::DeviceLostError.",
        "NVRM: Xid (PCI:0000:17:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 02",
        "Save often, as work still on the GPU is lost when the session ends.",
        "| GPU  Name   Persistence-M | Bus-Id   Disp.A | Volatile Uncorr. ECC |",
        "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15",
        "NVRM: Xid (PCI:0000:17:00): 45, pid=2210, name=python, Ch 00000008",
    ),
)
