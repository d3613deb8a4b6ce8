"""The software and hardware that a kernel runs on."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from accel_magic.model.machine import System as System
from accel_magic.model.readings import Card, Driver

Platform = Literal["kaggle", "colab", "other"]
StartMethod = Literal["fork", "spawn", "forkserver"]


class Installed(NamedTuple):
    """A framework as installed, read without importing it."""

    name: str
    version: str
    gpu_build: bool | None
    cuda_version: str | None = None
    cudnn_version: str | None = None  # what it was built against
    architectures: tuple[str, ...] = ()  # such as "sm_75" and "compute_90"
    rocm: bool = False

    @property
    def runtime(self) -> str | None:
        return "ROCm" if self.rocm else "CUDA" if self.cuda_version else None


class LibraryCopy(NamedTuple):
    """One file of a shared library, and why the loader would or would not take it."""

    path: str
    origin: str  # such as "pip's nvidia-cudnn-cu12", "conda" or "system"
    version: str | None = None
    loaded: bool = False
    route: str | None = None  # how the loader finds it; None if it does not


class ProbeResult(NamedTuple):
    """PyTorch's own account of its build, or how asking for it failed."""

    architectures: tuple[str, ...] = ()
    cudnn_built: str | None = None
    cudnn_loaded: str | None = None
    failure: str | None = None
    inconclusive: bool = False
    stderr: str = ""


class Setup(NamedTuple):
    platform: Platform = "other"
    system: System | None = None
    start_method: StartMethod | None = None  # of multiprocessing's workers
    driver: Driver = Driver()
    visible: tuple[Card, ...] = ()
    environment: Mapping[str, str] = {}
    inherited: frozenset[str] = frozenset()  # those variables that the process started with
    installed: Mapping[str, Installed] = {}
    packages: Mapping[str, str] = {}  # versions of the accelerator packages, by name
    libraries: Mapping[str, tuple[LibraryCopy, ...]] = {}  # by stem, such as "libcudnn"
    imported: tuple[str, ...] = ()
    drivers: tuple[Driver, ...] = ()  # every vendor's; `driver` is that of the GPUs in use
    on_bus: Mapping[str, int] = {}  # how many devices are plugged in, by vendor
    shm_total_bytes: int | None = None
    torch_probe: ProbeResult | None = None

    @property
    def tpu_chips(self) -> int:
        return self.on_bus.get("google", 0)

    @property
    def selection(self) -> dict[str, str]:
        """The variables that choose among the GPUs, where they are set."""
        return {n: self.environment[n] for n in self.driver.selectors if n in self.environment}

    def cards_for(self, runtime: str | None) -> list[Card]:
        return [card for d in self.drivers if runtime and d.runtime == runtime for card in d.cards]
