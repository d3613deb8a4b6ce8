"""PyTorch's build, and its allocators once the user's code has started them."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

from accel_magic.frameworks import torch_objects
from accel_magic.frameworks.framework import Counters, FrameSigns, Framework
from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.torch_compiles import TorchCompiles
from accel_magic.model.device_id import DeviceId, Kind
from accel_magic.model.diagnosis import Placement
from accel_magic.model.readings import Allocator, Counter
from accel_magic.model.speed import Feeder

_MOST_MODULES_SEARCHED = 50
_COLLECTIVES = ("torch.distributed.distributed_c10d:", "torch.distributed.utils:_verify_param")
_COMPILERS = frozenset(("torch._dynamo.convert_frame", "torch._inductor.compile_fx"))


def accelerator(torch: Any, packages: Mapping[str, str]) -> str | None:
    if getattr(torch.version, "hip", None):
        return f"ROCm {torch.version.hip}"
    if torch.version.cuda:
        return f"CUDA {torch.version.cuda}"
    if getattr(torch.version, "xpu", None):
        return "XPU"
    return "MPS" if _has_mps(torch) else None


def _has_mps(torch: Any) -> bool:
    flags = stored(getattr(torch, "_C", None))
    return flags.get("_has_mps", flags.get("has_mps")) is True  # renamed in 2.1


class _Identity(NamedTuple):
    name: str
    uuid: str | None
    total_bytes: int


class TorchAllocators(Counters):
    """Reads counters only: nothing here starts a backend, makes a context or resets a peak."""

    def __init__(self) -> None:
        self._identities: dict[str, list[_Identity]] = {}
        self._mps_started = False
        self._uncounted: set[str] = set()

    def read(self) -> list[Allocator]:
        torch = sys.modules.get("torch")
        if torch is None:
            return []
        return [*self._caching("cuda", "gpu"), *self._caching("xpu", "xpu"), *self._mps(torch)]

    def _caching(self, name: str, prefix: Kind) -> list[Allocator]:
        backend: Any = sys.modules.get(f"torch.{name}")
        started = getattr(backend, "is_initialized", None)
        # `is True`, because a mock answers everything with something truthy.
        if started is None or started() is not True:
            return []
        if not hasattr(backend, "memory_stats_as_nested_dict"):  # XPU, before 2.5
            self._uncounted.add(name.upper())
            return []
        if name not in self._identities:
            self._identities[name] = [_identify(backend, i) for i in range(backend.device_count())]
        allocators = []
        for index, identity in enumerate(self._identities[name]):
            stats = backend.memory_stats_as_nested_dict(index)
            if stats:
                allocated, reserved = (
                    _counter(stats[f"{kind}_bytes"]["all"]) for kind in ("allocated", "reserved")
                )
                allocators.append(
                    Allocator(
                        "torch",
                        DeviceId(prefix, index),
                        identity.name,
                        identity.uuid,
                        allocated,
                        reserved,
                        identity.total_bytes,
                        caching=True,
                    )
                )
        return allocators

    def unseen(self) -> list[str]:
        return [
            f"This PyTorch gives no figures for its {name} memory, so that is not shown."
            for name in sorted(self._uncounted)
        ]

    def discover(self, namespace: Mapping[str, object]) -> None:
        """MPS has no is_initialized(), and a reading would start it. A tensor on it is proof."""
        torch = sys.modules.get("torch")
        if _has_mps(torch):
            self._mps_started = self._mps_started or any(
                _is_on_mps(torch, value) for value in list(namespace.values())
            )

    def _mps(self, torch: Any) -> list[Allocator]:
        if not self._mps_started:
            return []
        if "torch.mps" not in sys.modules:  # before 2.1, `import torch` leaves it out
            self._uncounted.add("MPS")
            return []
        self._uncounted.discard("MPS")
        allocated = Counter(torch.mps.current_allocated_memory(), None, None)
        reserved = Counter(torch.mps.driver_allocated_memory(), None, None)
        most = getattr(torch.mps, "recommended_max_memory", lambda: None)()
        return [
            Allocator(
                "torch",
                DeviceId("mps", 0),
                "Apple GPU",
                None,
                allocated,
                reserved,
                most,
                caching=True,
            )
        ]


def started_on() -> tuple[str, ...] | None:
    cuda: Any = sys.modules.get("torch.cuda")
    started = cuda is not None and cuda.is_initialized() is True
    return tuple(f"gpu{index}" for index in range(cuda.device_count())) if started else None


def empty_cache(allocator: Allocator) -> None:
    backend = {"gpu": "cuda", "xpu": "xpu", "mps": "mps"}[allocator.device_id.kind]
    sys.modules[f"torch.{backend}"].empty_cache()


def gradients_off() -> bool:
    """Whether they are off for the whole kernel, by `torch.set_grad_enabled(False)`."""
    enabled = getattr(sys.modules.get("torch"), "is_grad_enabled", None)
    return enabled is not None and enabled() is False


def _counter(gauge: Mapping[str, int]) -> Counter:
    # The cudaMallocAsync backend keeps no running total, and reports it as 0.
    total = gauge["allocated"] if gauge["allocated"] or not gauge["peak"] else None
    return Counter(gauge["current"], gauge["peak"], total)


def _identify(backend: Any, index: int) -> _Identity:
    properties = backend.get_device_properties(index)
    uuid = getattr(properties, "uuid", None)
    return _Identity(properties.name, str(uuid) if uuid else None, properties.total_memory)


def placement(name: str, value: object, depth: int) -> Placement | None:
    """Where a tensor or a model is. A model that is partly on a GPU counts as on the CPU."""
    torch: Any = sys.modules.get("torch")
    if not isinstance(getattr(torch, "Tensor", None), type):
        return None
    devices = {str(tensor.device) for tensor in _tensors_of(torch, value)}
    if not devices:
        return None
    if issubclass(type(value), torch.nn.Module):
        # What `device_map` has offloaded is on `meta`, so that two devices show here too.
        mapped = "hf_device_map" in stored(value) and len(devices) > 1
        if mapped or len(devices - {"cpu", "meta"}) > 1:
            return Placement(name, " and ".join(sorted(devices)), "sharded", depth)
        return Placement(name, min(devices), "model", depth)
    return Placement(
        name, min(devices), "tensor" if type(value) is torch.Tensor else "parameter", depth
    )


def _is_on_mps(torch: Any, value: object) -> bool:
    return any(tensor.is_mps for tensor in _tensors_of(torch, value))


def _tensors_of(torch: Any, value: object) -> Iterator[Any]:
    """Looks at exact types and plain dicts only, so that none of the user's code runs."""
    pending = [value]
    for _ in range(_MOST_MODULES_SEARCHED):
        if not pending:
            break
        item: Any = pending.pop()
        if type(item) in (torch.Tensor, torch.nn.Parameter):
            yield item
        elif issubclass(type(item), torch.nn.Module):
            state = stored(item)
            pending += [*state.get("_modules", {}).values(), *state.get("_parameters", {}).values()]


def _feeder(module: str, code: CodeType) -> Feeder | None:
    fetching = module == "torch.utils.data.dataloader" and code.co_name == "__next__"
    return Feeder("DataLoader", framework="torch") if fetching else None


FRAMEWORK = Framework(
    "torch",
    "PyTorch",
    accelerator,
    started_on,
    variables=("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"),
    counters=TorchAllocators,
    empty_cache=empty_cache,
    compile_log=TorchCompiles,
    kinds=torch_objects.KINDS,
    refine_kind=torch_objects.refine_kind,
    placement=placement,
    gradients_off=gradients_off,
    signs_its_errors=True,  # before 1.13, running out of memory was a RuntimeError
    computes_in=("torch", "torch_xla"),
    frames=FrameSigns(
        compiles=lambda modules, functions: not _COMPILERS.isdisjoint(modules),
        feeder=_feeder,
        in_model=lambda module, function: module == "torch.autograd" or function == "_call_impl",
        not_computing=("torch.serialization", "torch.hub"),
        waits_for={
            "torch.utils.data.dataloader:_try_get_data": "loader",
            "torch.multiprocessing.spawn:join": "ranks",
            "torch.distributed.distributed_c10d:init_process_group": "rendezvous",
            **dict.fromkeys(_COLLECTIVES, "collective"),
        },
        blocks_in=("torch.distributed.rendezvous:", *_COLLECTIVES),
        polls_in={
            "torch.distributed.elastic.agent.server.api:_invoke_run": (
                "ranks",
                ("_initialize_workers", "_restart_workers", "_stop_workers", "_exit_barrier"),
            ),
            # After an interrupt, ranks that are stuck get 30 s to end.
            "torch.distributed.elastic.agent.server.local_elastic_agent:_shutdown": ("ranks", ()),
            "torch.utils.file_baton:wait": ("build-lock", ()),
        },
    ),
    can_fit=True,
)
