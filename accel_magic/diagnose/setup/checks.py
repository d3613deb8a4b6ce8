"""`%accel doctor`: troubles that the set-up shows before any code has run."""

from __future__ import annotations

from collections.abc import Iterator

from accel_magic.diagnose.findings import Finding, known
from accel_magic.diagnose.memory.pools import GREEDY
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.setup import copies, installs, remedies
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.diagnose.setup.compatibility import (
    cudnn_serves,
    driver_runs,
    has_code_for,
    numbers,
)
from accel_magic.diagnose.setup.fitting import fitted
from accel_magic.diagnose.setup.remedies import NAMES
from accel_magic.model.setup import Installed, Setup
from accel_magic.model.units import MIB, format_bytes

_SMALL_SHM_BYTES = 256 * MIB


def check(setup: Setup) -> list[Finding]:
    """Errors first. A machine with no accelerator at all is healthy."""
    absent = why_no_gpu(setup)
    found = [absent] if absent and absent.cause != "no-gpu" else []
    for build in setup.installed.values() if setup.visible else ():
        # One broken link explains the rest.
        found += list(_check_build(setup, build))[:1]
    found += [*_tpu(setup), *_preallocation(setup), *_shared_memory(setup)]
    found = [fitted(finding, setup) for finding in found]
    return sorted(found, key=lambda diagnosis: diagnosis.severity != "error")


def why_unfit(setup: Setup, build: Installed) -> str | None:
    """What it is, if it is no build for this vendor's cards."""
    if build.gpu_build is False:
        return "a CPU-only build"
    return None if build.runtime in (None, setup.driver.runtime) else f"a {build.runtime} build"


def _check_build(setup: Setup, build: Installed) -> Iterator[Finding]:
    name = f"{NAMES[build.name]} {build.version}".strip()
    install = remedies.install_gpu_build(setup, build.name)
    generic = [f"install a build of {NAMES[build.name]} that supports this driver and card"]
    has_its_own = any(card.supported for card in setup.cards_for(build.runtime))
    if has_its_own and build.runtime != setup.driver.runtime:
        return
    if unfit := why_unfit(setup, build):
        # Beside a GPU build of another framework, such a build is often just someone's dependency.
        spare = build.name not in setup.imported and any(
            b.gpu_build and not why_unfit(setup, b) for b in setup.installed.values()
        )
        yield Finding(
            "cpu-only-build",
            f"{name} is {unfit}, so it cannot use the {setup.visible[0].name}",
            severity="warning" if spare else "error",
            facts={"framework": build.name},
            fixes=(*remedies.fresh_start(setup), *(install or generic)),
        )
        return
    if not driver_runs(setup.driver.cuda_version, build.cuda_version):
        yield Finding(
            "driver-too-old",
            f"{name} is built for CUDA {build.cuda_version}, which this driver cannot run",
            facts=known(
                framework=build.name,
                loaded_version=setup.driver.cuda_version,
                expected_version=build.cuda_version,
            ),
            findings=(f"Driver {setup.driver.version} is for CUDA {setup.driver.cuda_version}.",),
            fixes=(*(install or generic), *(remedies.fresh_start(setup) or ["update the driver"])),
        )
    for card in setup.visible if build.architectures else ():
        if card.capability and not has_code_for(build.architectures, card.capability):
            capability = ".".join(map(str, card.capability))
            other_card = (
                remedies.choose_accelerator(setup, "a T4 GPU") if card.capability < (7, 5) else []
            )
            yield Finding(
                "unsupported-architecture",
                f"{name} has no code for the {card.name}",
                facts={"framework": build.name},
                findings=(
                    f"The card's compute capability is {capability}, and the build has"
                    f" {', '.join(build.architectures)}.",
                ),
                fixes=(*other_card, *(install if install and build.name == "torch" else generic)),
            )
    yield from _cudnn(setup, build, name)


def _cudnn(setup: Setup, build: Installed, name: str) -> Iterator[Finding]:
    needed = build.cudnn_version
    if needed is None or "libcudnn" not in setup.libraries:
        return
    found = setup.libraries["libcudnn"]
    probed = setup.torch_probe.cudnn_loaded if setup.torch_probe and build.name == "torch" else None
    chosen = copies.winner(found, probed or needed)
    if build.name == "torch" and (
        probed is None or not (chosen and cudnn_serves(chosen.version, probed))
    ):
        chosen = None  # its own report is the only evidence: some builds link cuDNN statically
    reachable = next((copy for copy in found if copy.route), None)
    shown = chosen or (None if build.name == "torch" else reachable)
    loaded = probed or (shown.version if shown else None)
    if (build.name == "torch" or shown) and cudnn_serves(loaded, needed):
        return
    right = copies.fitting(found, shown, needed)
    fixes = copies.path_fix(shown, right) or remedies.install_library(setup, "libcudnn", needed)
    have = f"the one that it would load is {loaded}" if loaded else "none can be found"
    yield Finding(
        "library-version-mismatch" if loaded else "library-missing",
        f"{name} needs cuDNN {needed}, and {have}",
        facts=known(
            framework=build.name, library="cudnn", loaded_version=loaded, expected_version=needed
        ),
        findings=tuple(copies.describe(found, shown)),
        fixes=(*(fixes or [f"install cuDNN {numbers(needed)[0]}"]), *remedies.fresh_start(setup)),
    )


def _tpu(setup: Setup) -> Iterator[Finding]:
    has_library = any(name.startswith("libtpu") for name in setup.packages)
    if setup.tpu_chips and not has_library and not setup.environment.get("TPU_LIBRARY_PATH"):
        extra, package = (
            ("torch_xla", "torch-xla") if "torch-xla" in setup.packages else ("jax", "jax")
        )
        yield Finding(
            "library-missing",
            "this machine has a TPU, but `libtpu`, which drives it, is not installed",
            facts={"library": "libtpu"},
            fixes=(installs.tpu_extra(extra, setup.packages.get(package, "")),),
        )


def _preallocation(setup: Setup) -> Iterator[Finding]:
    environment = {name: value.lower() for name, value in setup.environment.items()}
    tamed = {
        "tensorflow": environment.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true",
        "jax": environment.get("XLA_PYTHON_CLIENT_PREALLOCATE") in ("false", "0")
        or environment.get("XLA_PYTHON_CLIENT_ALLOCATOR") == "platform",
    }
    # Hosted images install everything, so there only what is imported counts.
    greedy = [
        name
        for name, is_tamed in tamed.items()
        if not is_tamed and name in setup.installed and setup.installed[name].gpu_build
        if name in setup.imported or setup.platform == "other"
    ]
    if setup.visible and len(greedy) == 2:
        yield Finding(
            "device-oom",
            "TensorFlow and JAX each take most of the GPU, so together they will not fit",
            cause="preallocated",
            severity="warning",
            findings=("This matters only where one program uses both, as with `tf.data` and JAX.",),
            fixes=tuple(f"set `{GREEDY[name].setting}` before the imports" for name in greedy),
        )


def _shared_memory(setup: Setup) -> Iterator[Finding]:
    size = setup.shm_total_bytes
    if size is not None and size < _SMALL_SHM_BYTES and "torch" in setup.installed:
        yield Finding(
            "shared-memory-full",
            f"`/dev/shm` has only {format_bytes(size)} for the batches of loader workers",
            severity="warning",
            facts={"total_bytes": size},
            fixes=(
                own_machine("start the container with more, such as `docker run --shm-size=8g`"),
                "or give `DataLoader` `num_workers=0`",
            ),
        )
