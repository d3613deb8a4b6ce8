"""illegal-access: a GPU kernel crashed, and took the CUDA context with it."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import own_machine, sets
from accel_magic.diagnose.rule import Rank, Rule, Sign
from accel_magic.diagnose.wordings import NOT_PROSE, by_number

_CUDA = "CUDA, driver_types.h, cuda.h and the runtime's error texts"
_METAL = "Metal, public bug reports about MLX"
_ROCM = "ROCm, public bug reports"

_crash = partial(
    Sign,
    finding=(
        "This is the GPU's segmentation fault. It is reported late, so the line in the traceback"
        " may not be the one at fault."
    ),
    breaks_context=True,
)
_instruction = partial(
    _crash,
    title="a GPU kernel ran an instruction that the card refused",
    fixes=(
        "upgrade the framework, and reinstall compiled extensions so that they fit this card",
        "if it strikes at random in code that used to work, try another card or machine",
    ),
)
_unspecified = partial(
    _crash,
    title="a GPU kernel crashed, and CUDA does not say why",
    finding=(
        "At the same step each time, it is likely a bad index or a bug in a library. At random,"
        " it may be the driver or an unstable card."
    ),
)
_timeout = partial(
    _crash,
    title="a GPU kernel ran for too long, and the system stopped it",
    finding="A card that also drives a screen allows each kernel only a few seconds.",
    fixes=(
        "use a smaller batch or input, so that each step is shorter",
        "use a card with no screen attached, or raise `TdrDelay` on Windows",
    ),
)
_outside = partial(
    _crash,
    title="something outside this process ended its work on the GPU",
    finding="The cause is in the service or device that the error names, not in this cell.",
    fixes=("if it happens again, tell whoever runs the machine",),
)


def _spellings(kind: partial[Sign], text: str, runtime: str, driver: str) -> tuple[Sign, ...]:
    """One error as its text, and as the runtime's and the driver's names for it."""
    return (
        kind(
            text,
            f"RuntimeError: CUDA error: {text}",
            _CUDA,
            before=NOT_PROSE,
            near=_ON_A_GPU if text in _ALSO_ON_CPUS else "",
        ),
        kind(f"cudaError{runtime}", f"CUDARuntimeError: cudaError{runtime}", _CUDA, then=r"(?!\w)"),
        kind(
            f"CUDA_ERROR_{driver}", f"CUDADriverError: CUDA_ERROR_{driver}", _CUDA, then=r"(?!\w)"
        ),
    )


_ON_A_GPU = r"CUDA|[Cc]uda|HIP|GPU|\.cu\b|access was encountered|out and was terminated"
_ALSO_ON_CPUS = {
    "an illegal memory access",
    "the launch timed out",
    "misaligned address",
    "hardware stack error",
    "invalid program counter",
}

RULE = Rule(
    page=Finding(
        code="illegal-access",
        title="a GPU kernel touched memory that is not its own",
        findings=(
            "Code on the GPU read or wrote outside its arrays, or crashed in a like way. The usual"
            " causes are an index out of range, a tensor on another device passed to a compiled"
            " extension, a tensor of more than two billion values, and a bug in a library.",
            "The GPU works behind Python, so the error appears at some later line. With"
            " `CUDA_LAUNCH_BLOCKING=1` set before the framework is imported, it appears at the"
            " right one. For a kernel of your own, `compute-sanitizer` names the access.",
            "Afterwards the process cannot use the GPU again until it is restarted. A crash that"
            " moves about from run to run, in code that works elsewhere, can be the card itself.",
        ),
        fixes=(
            sets(
                'set `os.environ["CUDA_LAUNCH_BLOCKING"] = "1"` before any import to find the real'
                " line, then check its indices and the device of each input",
                "CUDA_LAUNCH_BLOCKING",
                "1",
            ),
            "try a smaller batch, then a newer release of the library that the line calls",
        ),
    ),
    signs=(
        *_spellings(_crash, "an illegal memory access", "IllegalAddress", "ILLEGAL_ADDRESS"),
        *_spellings(_crash, "misaligned address", "MisalignedAddress", "MISALIGNED_ADDRESS"),
        *_spellings(_crash, "hardware stack error", "HardwareStackError", "HARDWARE_STACK_ERROR"),
        *_spellings(
            _crash,
            "operation not supported on global/shared address space",
            "InvalidAddressSpace",
            "INVALID_ADDRESS_SPACE",
        ),
        *_spellings(
            _instruction,
            "an illegal instruction was encountered",
            "IllegalInstruction",
            "ILLEGAL_INSTRUCTION",
        ),
        *_spellings(_instruction, "invalid program counter", "InvalidPc", "INVALID_PC"),
        *_spellings(_unspecified, "unspecified launch failure", "LaunchFailure", "LAUNCH_FAILED"),
        *_spellings(
            _unspecified,
            "tensor memory not completely freed",
            "TensorMemoryLeak",
            "TENSOR_MEMORY_LEAK",
        ),
        *_spellings(_timeout, "the launch timed out", "LaunchTimeout", "LAUNCH_TIMEOUT"),
        *_spellings(
            _outside,
            "the MPS client has been terminated",
            "MpsClientTerminated",
            "MPS_CLIENT_TERMINATED",
        ),
        *_spellings(
            _outside, "in external entity outside of CUDA", "ExternalDevice", "EXTERNAL_DEVICE"
        ),
        _crash(
            "cuda runtime error (",
            "RuntimeError: cuda runtime error (77)",
            "PyTorch, public bug reports",
            then=r"(?:77|700)\)",
        ),
        _crash("hipErrorIllegalAddress", "HIP error: hipErrorIllegalAddress", _ROCM),
        _timeout(
            "hipErrorLaunchTimeOut", "HIP error: hipErrorLaunchTimeOut", "HIP, its list of errors"
        ),
        _crash(
            "Memory access fault by GPU",
            (
                "Memory access fault by GPU node-3 (Agent handle: 0x55d0) on address 0x7f10."
                " Reason: Page not present or supervisor privilege."
            ),
            _ROCM,
            breaks_context=False,
            fixes=(
                (
                    "check that this ROCm release supports the card, and that any"
                    " `HSA_OVERRIDE_GFX_VERSION` fits it"
                ),
                "run one batch on the CPU, to rule out an index that is out of range",
            ),
        ),
        _crash(
            "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION",
            "aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION",
            _ROCM,
            breaks_context=False,
        ),
        _unspecified(
            "HSA_STATUS_ERROR_EXCEPTION",
            "aborting with error : HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation resulted in",
            _ROCM,
            breaks_context=False,
            rank=Rank.WEAK,
            title="a GPU kernel crashed, and ROCm does not say why",
        ),
        _unspecified(
            "Unexpected Event status: 1",
            "F gpu_event_mgr.cc:221] Unexpected Event status: 1",
            "TensorFlow, public bug reports",
            rank=Rank.SYMPTOM,
            breaks_context=False,
        ),
        Sign(
            "NVRM: Xid",
            "NVRM: Xid (PCI:0000:17:00): 31, pid=2210, name=python",
            "NVIDIA driver, public bug reports",
            then=r" \([^)]{1,30}\): (?P<xid>13|31|43)\b",
            rank=Rank.WEAK,
            finding=(
                "The driver logged Xid {xid}, which usually comes from a program's own fault"
                " and seldom from the card."
            ),
        ),
        Sign(
            "page fault (src_id:",
            "amdgpu 0000:17:00.0: amdgpu: [gfxhub] page fault (src_id:0 ring:40 vmid:2 pasid:771)",
            "Linux's amdgpu driver, its source and public bug reports",
            before=r"\[(?:gfx|mm)hub\d*\] (?:[\w-]+ )?",
            rank=Rank.WEAK,
            finding="AMD's driver logged a bad address, and names the process at fault beside it.",
            fixes=(
                own_machine(
                    "check that this ROCm release supports the card, and update the driver"
                ),
                "run one batch on the CPU, to rule out an index that is out of range",
            ),
        ),
        _crash(
            "= Invalid __",
            "========= Invalid __global__ write of size 8 bytes",
            "compute-sanitizer, public bug reports",
            then=r"\w+__ (?:read|write) of size",
            breaks_context=False,
            finding="The sanitizer's next lines name the kernel, the thread and the address.",
            fixes=("check that kernel's indices against the sizes of its arrays",),
        ),
        _timeout(
            "kIOGPUCommandBufferCallbackError",
            "[METAL] Command buffer execution failed: Caused GPU Timeout Error"
            " (00000002:kIOGPUCommandBufferCallbackErrorTimeout)",
            _METAL,
            then="Timeout|ImpactingInteractivity",
            breaks_context=False,
            finding="macOS limits how long one piece of work may hold the GPU.",
            fixes=("use a smaller batch or a shorter input, so that each step is shorter",),
        ),
        _crash(
            "kIOGPUCommandBufferCallbackErrorPageFault",
            "[METAL] Command buffer execution failed: Caused GPU Address Fault Error"
            " (0000000b:kIOGPUCommandBufferCallbackErrorPageFault)",
            _METAL,
            breaks_context=False,
            fixes=(
                "try a smaller input, then a newer release of the framework",
                "run one batch on the CPU, to rule out an index that is out of range",
            ),
        ),
        *by_number(_crash, 700, 714, 716, 717),
        *by_number(_unspecified, 719),
        _crash(
            "CUDA Exception: Warp ",
            "CUDA Exception: Warp Out-of-range Address",
            "cuda-gdb, public reports",
            then="Illegal|Out-of-range|MMU Fault|Invalid",
            breaks_context=False,
            finding="The debugger's next lines name the kernel and the instruction.",
            fixes=("check that kernel's indices against the sizes of its arrays",),
        ),
    ),
    near_misses=(
        "Max CUDA error: 700.25",
        "CUDA error 700 means that an address was bad",
        "CUDA error 7000 is not a real one",
        "A note about CUDA error 700",
        "docs: what to do about an illegal memory access",
        "On a GPU, the `unspecified launch failure` error has many causes.",
        "For debugging consider passing CUDA_LAUNCH_BLOCKING=1",
        "main.c:12:5: runtime error: load of misaligned address 0x6020 for type 'int'",
        "WARNING: An illegal reflective access operation has occurred",
    ),
)
