"""library-version-mismatch: a library was loaded in a version that its user was not built for."""

from __future__ import annotations

from accel_magic.diagnose.findings import Finding, install
from accel_magic.diagnose.rule import Rule
from accel_magic.diagnose.rules.library_version_mismatch import (
    checks,
    extensions,
    interfaces,
    nvidia,
)
from accel_magic.diagnose.rules.library_version_mismatch.common import DOCTOR, SHADOWED
from accel_magic.diagnose.rules.library_version_mismatch.resolve import resolve

RULE = Rule(
    page=Finding(
        code="library-version-mismatch",
        title="two GPU libraries are of versions that do not go together",
        findings=(
            "A framework is built against particular versions of CUDA and cuDNN, and an extension"
            " against one version of its framework. For cuDNN the major version must be the same,"
            " and the minor one at least as new.",
            "A machine often has several copies: pip's `nvidia-*` packages, conda's and the"
            " system's."
            " The first one found is used, and a process keeps it, so the library path and even the"
            " order of imports can decide.",
            "Upgrading one package alone is the other usual cause. Failed checks and aborts"
            " later in"
            " the same log follow from this.",
        ),
        fixes=(
            install(
                "reinstall the framework and its extensions in one command, and restart the kernel"
            ),
            SHADOWED,
            DOCTOR,
        ),
    ),
    signs=(*nvidia.SIGNS, *extensions.SIGNS, *checks.SIGNS, *interfaces.SIGNS),
    near_misses=(
        "RuntimeError: this no longer requires CUDA 11.8 or later",
        "Note: this kernel requires CUDA 12.1 or later",
        "ValueError: Version tag does not match the release",
        "Failed to load image Python extension: Symbol not found: __ZN2at4_ops4ones4callE",
        "ImportError: dlopen(_C.so, 2): Symbol not found: _PySlice_Unpack",
        'OSError: [WinError 127] Error loading "geos_c.dll" or one of its dependencies.',
        "Pin the wheel to avoid a cuDNN version mismatch on the cluster",
        "does not match the version torch was compiled with 12.1 but since the APIs are compatible",
        "Loaded cuDNN version 8902",
        "ModuleNotFoundError: No module named 'triton'",
        "ModuleNotFoundError: No module named 'tritonclient.http'",
        "ModuleNotFoundError: No module named 'triton.language'; 'triton' is not a package",
        "ImportError: cannot import name 'Dataloader' from 'torch.utils.data'",
        "AttributeError: module 'triton.language' has no attribute 'lod'. Did you mean: 'load'?",
        "AttributeError: module 'torch' has no attribute 'tensr'",
        "NotFoundError: Op type not registered 'CaseFoldUTF8' in binary running on laptop.",
        "ImportError: /env/lib/libssl.so.3: undefined symbol: EVP_md2",
        "unable to load libtensorflow_io_plugins.so: undefined symbol: _ZN3tsl6StatusC1Ev",
    ),
    resolve=resolve,
)
