"""cpu-only-build: the installed build of a library has no code for the accelerator."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding, install
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.cpu_only_build import frameworks, packages
from accel_magic.diagnose.rules.cpu_only_build.common import CHECK
from accel_magic.diagnose.rules.cpu_only_build.resolve import resolve

RULE = Rule(
    page=Finding(
        code="cpu-only-build",
        title="the installed build of this library cannot use a GPU",
        findings=(
            "Most libraries come in several builds under one name, and only some hold GPU"
            " code. With"
            " a CPU build, no driver, toolkit or setting makes the GPU usable.",
            "Plain `pip install` gives the CPU build of JAX and ONNX Runtime, and of PyTorch on"
            " Windows. Installing another package can also replace a GPU build without saying so.",
            "CUDA needs an NVIDIA card. On a Mac, or on a machine with no such card, change the"
            " code's device instead.",
        ),
        fixes=(
            CHECK,
            install("uninstall the library, install its GPU build, and restart the kernel"),
            "without a GPU, ask the library for the CPU",
        ),
    ),
    signs=(*frameworks.SIGNS, *packages.SIGNS),
    near_misses=(
        "RuntimeError: This engine was not built for GPU Tesla T4",
        "RuntimeError: Tried to instantiate dummy base class StreamReader",
        "RuntimeError: MPI was not built with CUDA-aware transports",
        "ImportError: Python was built without SSL support",
        "WARNING: GPU is not enabled. Training will be slow.",
        "Skip this test if the package is not compiled with GPU support.",
        "Unable to initialize backend 'rocm': module 'jaxlib.xla_extension' has no attribute"
        " 'GpuAllocatorConfig'",
        "Your CPU supports instructions that this TensorFlow binary was not compiled to use: AVX2",
        "ValueError: Unknown backend qt7",
    ),
    resolve=resolve,
)
