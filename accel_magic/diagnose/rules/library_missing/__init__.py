"""library-missing: one of the accelerator's shared libraries or tools could not be found."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.library_missing import general, packages
from accel_magic.diagnose.rules.library_missing.resolve import resolve
from accel_magic.diagnose.rules.library_missing.signs import DOCTOR, PATH, REINSTALL, SIGNS

RULE = Rule(
    page=Finding(
        code="library-missing",
        title="a library that the GPU needs could not be loaded",
        findings=(
            "Frameworks load NVIDIA's libraries by their exact file names. The number in a name is"
            " a major version, so a package built for CUDA 11 cannot use the files of CUDA 12.",
            "So the file is absent, or of another major version, or in a folder that is not"
            " searched. The library path is `LD_LIBRARY_PATH` on Linux and `PATH` on Windows. Linux"
            " reads it when a process starts, so setting it in a cell does not help that kernel.",
            "Linking another version under the missing name tends to turn this error into a crash.",
        ),
        fixes=(REINSTALL, PATH, DOCTOR),
    ),
    signs=(*SIGNS, *packages.SIGNS, *general.SIGNS),
    near_misses=(
        'Could not load "libsndfile.so": no such file',
        "AttributeError: 'NoneType' object has no attribute 'cuda'",
        "IndexError: list index out of range\nCould not find cuda toolkit",
        "UserWarning: CUDA libdevice not found at /opt/cuda; using Triton's bundled libdevice",
        "Failed to find nvcc. Building without CUDA.",
        "RuntimeError: Unable to find a valid cuDNN handle name",
        "OSError: Cannot find libsndfile.so.1",
        "No CUDA runtime is found, using CUDA_HOME='/opt/cuda'",
        "fatal error: Python.h: No such file or directory",
        "dynamic library (mklml.dll) that Paddle depends on is not configured correctly.",
        "Failed to import CuPy. Using NumPy instead.",
        "OSError: sndfile library not found",
        "ImportError: libGL.so.1: cannot open shared object file: No such file or directory",
        "ImportError: libcurl.so.4: cannot open shared object file: No such file or directory",
        "Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open"
        " shared object file\nCannot dlopen some TensorRT libraries.",
        "Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot"
        " open shared object file\nIgnore above cudart dlerror if you do not have a GPU set up",
        "Could not load dynamic library 'nvcuda.dll'; dlerror: nvcuda.dll not found",
        "Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
        "Unable to initialize backend 'tpu': libtpu.so: cannot open shared object file",
    ),
    resolve=resolve,
)
