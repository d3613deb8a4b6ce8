"""device-unused: a framework computes on the CPU beside an idle accelerator."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence

from accel_magic.diagnose.findings import Advice, Finding
from accel_magic.diagnose.setup import remedies
from accel_magic.diagnose.setup.checks import check, why_unfit
from accel_magic.diagnose.setup.fitting import fitted
from accel_magic.diagnose.setup.installs import tpu_extra
from accel_magic.model.readings import Build, DeviceStatus, Status
from accel_magic.model.setup import Setup
from accel_magic.model.speed import DevicePace, Pace

_IDLE_PCT = 1.5
_FEWEST_SAMPLES = 4
_LEAST_CORES = 0.25
_RESTING_CORES = 0.05  # more than a waiting kernel uses, with our own threads
_BLOCKING = ("driver-too-old", "library-missing", "library-version-mismatch")
_PLACE = {
    ("torch", "GPU"): 'move the model and every batch: `model.to("cuda")` and `x = x.to("cuda")`',
    ("tensorflow", "GPU"): 'remove `tf.device("/CPU:0")`, and any `set_visible_devices` call',
    ("jax", "GPU"): "remove `jax.default_device` or `device_put` calls that choose the CPU",
    ("torch", "TPU"): "move the model and every batch to `torch_xla.device()`",
    ("tensorflow", "TPU"): "connect to the TPU, and build and compile the model inside"
    " `with tf.distribute.TPUStrategy(resolver).scope():`",
    ("jax", "TPU"): "remove `jax.default_device` or `device_put` calls that choose the CPU",
}
_WITHOUT_TENSORFLOW = (
    'with Keras 3, restart the kernel, and set `os.environ["KERAS_BACKEND"] = "jax"` before'
    " `import keras`: JAX can use the TPU",
    "or choose a GPU for this notebook",
)


def _idle(device: DevicePace) -> bool:
    if device.utilization_pct is None:
        return device.memory_known and not device.holds_memory and not device.allocating
    return device.utilization_pct < _IDLE_PCT and not device.allocating


def device_unused(pace: Pace, machine: Callable[[], tuple[Status, Setup]]) -> Finding | None:
    computing = collections.Counter(g.framework for g in pace.samples if g.doing == "compute")
    if not computing and pace.runs_a_model:
        computing.update(g.framework for g in pace.samples if g.feeder and g.feeder.framework)
    ours = [device for device in pace.devices if device.holds_memory or not device.memory_known]
    # Off the device altogether, slow input is the lesser trouble.
    share = pace.share("compute") + (0 if ours else pace.share("input"))
    # On a crowded machine, a thread that never rests still gets only a part of a core.
    least_cores = max(_LEAST_CORES / max(1, pace.crowding), _RESTING_CORES)
    busy = pace.cores_busy >= least_cores or pace.share("input") > 0.5
    if not computing or len(pace.samples) < _FEWEST_SAMPLES or share < 0.5 or not busy:
        return None
    if not all(map(_idle, ours)) or (pace.devices and not any(map(_idle, pace.devices))):
        return None
    status, setup = machine()
    idle = {device.id for device in pace.devices if _idle(device)}
    hidden = [] if pace.devices else [d for d in status.hidden if not d.utilization_pct]
    name = computing.most_common(1)[0][0]
    build = next((build for build in status.frameworks if build.name == name), None)
    if build is None:
        return None
    unused = [d for d in status.devices if d.id in idle] or hidden
    device = next((d for d in unused if _could_serve(d, build, setup)), None)
    if device is None:
        return None
    cause, finding, fixes = _cause(build, device, bool(hidden), setup)
    in_pipeline = sum(sample.in_pipeline for sample in pace.samples) > computing[name] / 2
    if cause == "not-placed" and in_pipeline and device.id.kind != "tpu":
        fixes = [_place_pipeline(device), *fixes[1:]]
    found = Finding(
        "device-unused",
        f"{remedies.NAMES[build.name]} is computing on the CPU, while {_named(device)} sits idle",
        cause=cause,
        severity="warning",
        facts={"framework": build.name, "device": device.id},
        findings=(finding, *_also_starved(pace)),
        fixes=tuple(fixes),
    )
    return fitted(found, setup)


def _place_pipeline(device: DeviceStatus) -> str:
    """Moving its model would leave its inputs on the CPU."""
    place = '"mps"' if device.id.kind == "mps" else device.id.index
    return (
        f"make the pipeline again, with `device={place}` in its `pipeline(...)` call in place of"
        " any other `device` or `device_map`"
    )


def _could_serve(device: DeviceStatus, build: Build, setup: Setup) -> bool:
    if device.id.kind == "mps":
        return build.accelerator == "MPS"
    return device.id.kind == "tpu" or any(card.uuid == device.uuid for card in setup.driver.cards)


def _also_starved(pace: Pace) -> list[str]:
    split = pace.split
    if not (split and split.input_s and split.input_s > split.seconds / 2) or split.in_background:
        return []
    share = split.input_s / split.seconds
    return [f"Input took {share:.0%} of this cell, and the device will not speed that part up."]


def _named(device: DeviceStatus) -> str:
    return f"the {device.name}" + (f" ({device.id})" if device.id.index is not None else "")


def _cause(
    build: Build, device: DeviceStatus, hidden: bool, setup: Setup
) -> tuple[str, str, Sequence[Advice]]:
    name = remedies.NAMES[build.name]
    kind = "TPU" if device.id.kind == "tpu" else "GPU"
    environment = setup.environment
    if device.id.kind == "mps":
        fix = _PLACE["torch", "GPU"].replace('"cuda"', '"mps"') + "; it takes no float64"
        return "not-placed", "Nothing that this cell computes with is on the GPU.", [fix]
    if hidden:
        chosen = setup.selection or {setup.driver.selectors[-1]: ""}
        setting = " ".join(f"{variable}={value!r}" for variable, value in chosen.items())
        names = " and ".join(f"`{variable}`" for variable in chosen)
        fixes: list[Advice] = [f"remove what sets {names}, and restart the kernel"]
        fixes += [f"this {name} is a CPU-only build too: see `%accel doctor`"] * (
            build.gpu_build is False
        )
        return "hidden", f"`{setting}` hides every card.", fixes
    to_cpu = [
        f"`{n}`" for n in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME") if environment.get(n) == "cpu"
    ]
    if build.name == "jax" and to_cpu:
        return (
            "hidden",
            "JAX was told to use only the CPU.",
            [f"unset {' and '.join(to_cpu)}, and restart the kernel"],
        )
    if kind == "TPU" and build.name == "jax" and build.accelerator != "TPU":
        return (
            "cpu-only-build",
            "This JAX has no `libtpu`.",
            [tpu_extra("jax", build.version or "")],
        )
    if kind == "TPU" and build.name == "tensorflow" and "tensorflow-cpu" in setup.packages:
        return "cpu-only-build", "`tensorflow-cpu` has no code for a TPU.", _WITHOUT_TENSORFLOW
    installed = setup.installed.get(build.name)
    unfit = (
        "a CPU-only build"
        if build.gpu_build is False
        else installed and installed.gpu_build and why_unfit(setup, installed)
    )
    if kind == "GPU" and unfit:
        fixes = [*remedies.install_gpu_build(setup, build.name)] or [
            f"install a GPU build of {name}"
        ]
        finding = f"{name} {build.version} is {unfit}."
        return "cpu-only-build", finding, [*fixes, *remedies.fresh_start(setup)]
    if device.state == "owned":
        pid = f" (pid {device.processes[0].pid})" if device.processes else ""
        fix = "shut down the notebook or job that holds it, and restart the kernel"
        return "not-visible-to-framework", f"Another process{pid} holds the TPU.", [fix]
    broken = [
        d for d in check(setup) if d.code in _BLOCKING and d.facts.get("framework") == build.name
    ]
    # TensorFlow lists a TPU only once the user's code has connected to it.
    found_none = build.started_on == () and (kind, build.name) != ("TPU", "tensorflow")
    if found_none or (broken and not build.started_on):
        finding = f"{name} found no {kind}, " + (
            f"since {broken[0].title}." if broken else "likely since a library did not load."
        )
        fixes = list(broken[0].fixes if broken else remedies.install_gpu_build(setup, build.name))
        return "not-visible-to-framework", finding, [*fixes[:2], "run `%accel doctor`"]
    finding = f"Nothing that this cell computes with is on the {kind}."
    number = device.id.index
    fixes = [
        _PLACE[build.name, kind].replace('"cuda"', '"cuda"' if number == 0 else f'"cuda:{number}"')
    ]
    if build.name == "torch" and kind == "GPU" and build.started_on is None:
        fixes.append("if `torch.cuda.is_available()` is False, run `%accel doctor`")
    return "not-placed", finding, fixes
