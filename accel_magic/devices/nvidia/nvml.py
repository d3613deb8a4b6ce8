"""NVIDIA cards through NVML. Only the watcher imports this: any call here can hang."""

from __future__ import annotations

import time
from collections import deque
from typing import Any, NamedTuple

import pynvml

from accel_magic.devices.attribution import Attribution, KernelShare
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import POWER_BRAKE, Card, DeviceStatus, Driver, DriverState, Sample

_NOT_SUPPORTED, _NO_PERMISSION, _FUNCTION_NOT_FOUND, _GPU_IS_LOST = 3, 4, 13, 15
_REASONS = {
    _NOT_SUPPORTED: "the driver does not report it for this card",
    _NO_PERMISSION: "no permission to read it",
    _FUNCTION_NOT_FOUND: "this driver is too old to report it",
    _GPU_IS_LOST: "the card was lost by its driver",
}
_START_UP_FAILURES: dict[int | None, tuple[DriverState, str]] = {
    9: ("not-loaded", "the NVIDIA driver is installed but not loaded"),
    12: ("absent", "no NVIDIA driver is installed (its NVML library was not found)"),
    18: ("mismatch", "driver/library version mismatch: the driver was updated, and needs a reboot"),
}
# Bits of the clock event reasons. The software power cap, 0x4, is ordinary at full load.
_THROTTLES = {
    0x60: "it is too hot",
    0x80: POWER_BRAKE,
    0x08: "it is too hot, or short of power",
}
_SLOWDOWN_INTERVAL_S = 0.45
_NONSENSE = "the driver gave an impossible value"
_UNIFIED = "this GPU has no memory of its own: it shares host RAM"


class _Answer(NamedTuple):
    value: Any = None
    reason: str | None = None
    code: int | None = None


def _ask(function: str, *arguments: object, **keywords: object) -> _Answer:
    """The one gateway to NVML."""
    call = getattr(pynvml, function, None)
    if call is None:
        return _Answer(None, "nvidia-ml-py is too old to read it", _FUNCTION_NOT_FOUND)
    try:
        value = call(*arguments, **keywords)
    except Exception as error:  # NVMLLibraryMismatchError is no NVMLError
        code = getattr(error, "value", _FUNCTION_NOT_FOUND)
        return _Answer(None, _REASONS.get(code) or f"the driver reported: {error}", code)
    return _Answer(value.decode(errors="replace") if isinstance(value, bytes) else value)


def discover(kernel_pid: int) -> tuple[Driver, list[NvidiaCard]]:
    """Start NVML, for good: shutting it down under another thread's call can crash."""
    started = _ask("nvmlInit")
    if started.reason:
        state, reason = _START_UP_FAILURES.get(started.code, ("unknown", started.reason))
        return Driver(problem=reason, state=state), []
    attribution = Attribution(kernel_pid)
    count = _ask("nvmlDeviceGetCount")
    sources: list[NvidiaCard] = []
    problem = count.reason or (None if count.value else "the NVIDIA driver finds no card")
    usable = 0
    for index in range(count.value or 0):
        handle = _ask("nvmlDeviceGetHandleByIndex", index)
        if handle.reason:
            # CUDA skips such a card too, so it takes no number.
            problem = f"the driver's card {index} cannot be opened: {handle.reason}"
            continue
        sources += [NvidiaCard(*found, attribution) for found in _cards_on(handle.value, usable)]
        usable += 1
    cuda = _ask("nvmlSystemGetCudaDriverVersion").value
    driver = Driver(
        cards=tuple(source.card for source in sources),
        version=_ask("nvmlSystemGetDriverVersion").value,
        cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        problem=problem,
        state="running",
    )
    return driver, sources


def _cards_on(handle: object, index: int) -> list[tuple[Card, object, object]]:
    """A board's MIG instances if it has any, else the board: (card, its handle, the board's)."""
    uuid = _ask("nvmlDeviceGetUUID", handle).value or f"GPU-unknown-{index}"
    name = _ask("nvmlDeviceGetName", handle).value or "NVIDIA GPU"
    capability = _ask("nvmlDeviceGetCudaComputeCapability", handle).value
    mode = _ask("nvmlDeviceGetMigMode", handle).value
    slots = _ask("nvmlDeviceGetMaxMigDeviceCount", handle).value if mode and mode[0] else 0
    instances = []
    for slot in range(slots or 0):
        instance = _ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot).value
        if instance is None:
            continue
        path = "/".join(
            str(_ask(f"nvmlDeviceGet{part}InstanceId", instance).value)
            for part in ("Gpu", "Compute")
        )
        card = Card(
            uuid=_ask("nvmlDeviceGetUUID", instance).value or f"MIG-{uuid}/{path}",
            name=_ask("nvmlDeviceGetName", instance).value or f"{name} MIG",
            board=index,
            parent_uuid=uuid,
            mig_path=path,
            capability=capability,
        )
        instances.append((card, instance, handle))
    return instances or [(Card(uuid, name, index, capability=capability), handle, handle)]


class NvidiaCard:
    busy_interval_s = 0.1
    idle_interval_s = 0.5  # the last idle reading is the next cell's starting level
    utilization_lag_s = 0.5  # an H100's reading trails its load by 0.4 s

    def __init__(self, card: Card, handle: object, board: object, attribution: Attribution):
        self.card = card
        self.key = card.uuid
        self._handle = handle
        self._board = board
        self._attribution = attribution
        self._is_ours: dict[int, bool] = {}
        self._slowdowns: deque[int] = deque(maxlen=7)
        self._slowdown_read_at = 0.0

    def sample(self, busy: bool) -> Sample:
        memory = self._memory()
        used = memory.value.used if memory.value else None
        share = self._share(self._processes(memory), used)
        return Sample(
            used_bytes=used,
            kernel_bytes=share.bytes,
            utilization_pct=self._utilization().value,
            kernel_unlisted=share.unlisted,
            problem=None if memory.reason == _UNIFIED else memory.reason,
            total_bytes=memory.value.total if memory.value else None,
            throttle=self._throttle(),
            by_pid=share.by_pid,
        )

    def describe(self) -> DeviceStatus:
        memory = self._memory()
        used = memory.value.used if memory.value else None
        processes = self._processes(memory)
        share = self._share(processes, used)
        utilization = self._utilization()
        temperature = _ask("nvmlDeviceGetTemperature", self._board, 0)
        if temperature.code == _FUNCTION_NOT_FOUND:
            temperature = _ask("nvmlDeviceGetTemperatureV", self._board, 0)
        power = _ask("nvmlDeviceGetPowerUsage", self._board)
        power_limit = _ask("nvmlDeviceGetEnforcedPowerLimit", self._board).value
        reasons = {
            "used_bytes": memory.reason,
            "kernel_bytes": share.reason,
            "utilization_pct": utilization.reason,
            "temperature_c": temperature.reason,
            "power_w": power.reason,
        }
        return DeviceStatus(
            id=DeviceId("gpu", label=self.key),
            name=self.card.name,
            uuid=self.key,
            total_bytes=memory.value.total if memory.value else None,
            used_bytes=used,
            kernel_bytes=share.bytes,
            utilization_pct=utilization.value,
            processes=self._attribution.others(processes.value or {}, self._ours()),
            temperature_c=temperature.value,
            power_w=None if power.value is None else power.value / 1000,
            power_limit_w=power_limit / 1000 if power_limit else None,
            throttle=self._throttle(),
            unified=memory.reason == _UNIFIED,
            unknown={name: reason for name, reason in reasons.items() if reason},
        )

    def _throttle(self) -> str | None:
        """A reason that has held for half of the last few seconds."""
        if time.monotonic() - self._slowdown_read_at >= _SLOWDOWN_INTERVAL_S:
            self._slowdown_read_at = time.monotonic()
            mask = _ask("nvmlDeviceGetCurrentClocksEventReasons", self._board)
            if mask.code == _FUNCTION_NOT_FOUND:
                mask = _ask("nvmlDeviceGetCurrentClocksThrottleReasons", self._board)
            self._slowdowns.append(mask.value or 0)
        for bits, reason in _THROTTLES.items():
            if 2 * sum(bool(mask & bits) for mask in self._slowdowns) > len(self._slowdowns):
                return reason
        return None

    def _memory(self) -> _Answer:
        # v2 leaves out what the driver reserves, as nvidia-smi does. It fails on WSL.
        version = getattr(pynvml, "nvmlMemory_v2", None)
        memory = _ask("nvmlDeviceGetMemoryInfo", self._handle, version=version)
        if memory.reason:
            memory = _ask("nvmlDeviceGetMemoryInfo", self._handle)
        if memory.code == _NOT_SUPPORTED or (memory.value and memory.value.total == 0):
            return _Answer(reason=_UNIFIED)
        if memory.value and memory.value.used > memory.value.total:
            return _Answer(reason=_NONSENSE)
        return memory

    def _utilization(self) -> _Answer:
        rates = _ask("nvmlDeviceGetUtilizationRates", self._handle)
        if rates.reason:
            return rates
        return _Answer(rates.value.gpu) if rates.value.gpu <= 100 else _Answer(reason=_NONSENSE)

    def _processes(self, memory: _Answer) -> _Answer:
        """Bytes by PID."""
        answer = _ask("nvmlDeviceGetComputeRunningProcesses", self._handle)
        if answer.code == _FUNCTION_NOT_FOUND:
            answer = _ask("nvmlDeviceGetComputeRunningProcesses_v2", self._handle)
        if answer.reason:
            return answer
        listed = {process.pid: process.usedGpuMemory for process in answer.value}
        most = memory.value.total if memory.value else 2**48
        # Some 535 drivers changed the struct's layout, which shows as garbage here.
        if any(not 0 < pid < 2**31 or (size or 0) > most for pid, size in listed.items()):
            return _Answer(reason=_NONSENSE)
        return _Answer(listed)

    def _share(self, processes: _Answer, used: int | None) -> KernelShare:
        if processes.reason:
            return KernelShare(None, reason=processes.reason)
        known = self._is_ours
        self._is_ours = {
            pid: known[pid] if pid in known else self._attribution.is_ours(pid)
            for pid in processes.value
        }
        return self._attribution.share(processes.value, self._ours(), used)

    def _ours(self) -> set[int]:
        return {pid for pid, ours in self._is_ours.items() if ours}
