"""cpu-fallback: from a warning, or as a verdict from `diagnose/speed`."""

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.needs import sets
from accel_magic.diagnose.rule import Rank, Rule, Sign

RULE = Rule(
    Finding(
        code="cpu-fallback",
        title="an operation runs on the CPU in the middle of each step",
        severity="warning",
        findings=(
            "torch_xla compiles a whole step for the device. For an operation that it cannot"
            " compile, it stops, copies the inputs to the CPU, runs it there and copies the"
            " result back, without a warning.",
        ),
        fixes=(
            "write that operation with others that torch_xla supports",
            "move it into the data loader, or run it only now and then",
        ),
    ),
    signs=(
        Sign(
            "will fall back to run on the CPU",
            "UserWarning: The operator 'aten::median.dim' is not currently supported on the MPS"
            " backend and will fall back to run on the CPU.",
            "PyTorch, public bug reports",
            before=r"The operator .(?P<_op>\w+::[\w.]+). is not currently supported on the \w+"
            r" backend and ",
            rank=Rank.WARNING,
            title="PyTorch runs `{_op}` on the CPU, since it has no code for it on this GPU",
            finding="The results are correct. It costs time only if it happens at every step.",
            fixes=("upgrade PyTorch, which adds operations with each release",),
        ),
        Sign(
            "Op fallback from XPU to CPU",
            "Warning: Aten Op fallback from XPU to CPU happends.",
            "PyTorch, public bug reports",
            rank=Rank.WARNING,
            title="PyTorch runs an operation on the CPU, since it has no code for it on this GPU",
            fixes=(
                sets(
                    "set `PYTORCH_DEBUG_XPU_FALLBACK=1` to see which",
                    "PYTORCH_DEBUG_XPU_FALLBACK",
                    "1",
                ),
                "upgrade PyTorch, which adds operations with each release",
            ),
        ),
        Sign(
            "Op(s) not lowered: ",
            "pt-xla-profiler: Op(s) not lowered: aten::unique_dim,",
            "torch_xla, its guide to troubleshooting",
            then=r"(?P<_op>aten::\w+)",
            rank=Rank.WARNING,
            title="torch_xla runs `{_op}` on the CPU, since it cannot compile it",
        ),
    ),
    near_misses=("Without a GPU, the model will fall back to run on the CPU.",),
)
