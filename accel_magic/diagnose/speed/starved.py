"""input-bound: the device waits for batches."""

from __future__ import annotations

import collections
from collections.abc import Callable

from accel_magic.diagnose.findings import Finding, known
from accel_magic.diagnose.workers import FORK, can_fork
from accel_magic.model.diagnosis import Location
from accel_magic.model.readings import Status
from accel_magic.model.setup import Setup
from accel_magic.model.speed import Feeder, Pace

_SOME_PCT, _LOW_PCT = 5, 45
_MOSTLY = 0.6
_FEWEST_SAMPLES = 4
_PREPARE = "do the slow part once beforehand, such as decoding and resizing, and save the result"


def input_bound(pace: Pace, machine: Callable[[], tuple[Status, Setup]]) -> Finding | None:
    seen = collections.Counter(sample.feeder for sample in pace.samples if sample.feeder)
    feeder = seen.most_common(1)[0][0] if seen else pace.timed_feeder
    used = [device for device in pace.devices if device.holds_memory]
    busiest = max(used, key=lambda device: device.utilization_pct or 0, default=None)
    utilization = busiest.utilization_pct if busiest else None
    if feeder is None or (utilization or 0) >= _LOW_PCT:
        return None
    split = pace.split
    if split and split.input_s is not None:
        if feeder.workers and feeder.kind == "DataLoader" and split.seconds < 1:
            return None  # that is its workers starting
        share = split.input_s / split.seconds
        # Input that is fetched ahead holds nothing up, unless it is busy nearly all the time.
        busy = split.input_s / ((split.seconds - (split.compile_s or 0)) or 1)
        if not (busy >= 0.8 if split.in_background else share >= 0.5):
            return None
        finding = f"Input took {share:.0%} of this cell's time."
    else:
        training = pace.runs_a_model or (utilization or 0) >= _SOME_PCT
        mostly = len(pace.samples) >= _FEWEST_SAMPLES and pace.share("input") >= _MOSTLY
        if not (mostly and training and utilization is not None):
            return None
        finding = "The cell is mostly found in its input code."
        finding += " `%%accel` measures how much." * bool(feeder.framework and not split)
    status, setup = machine()
    host = status.devices[0].host
    cores = max(1, int(host.cores)) if host else 1
    findings = [finding, *_workers(feeder, cores)]
    if busiest and utilization is not None:
        findings.insert(0, f"{busiest.id} is busy {utilization:.0f}% of the time.")
    if feeder.mount:
        findings.append(f"Its files are on `{feeder.mount}`, a Drive or network mount.")
    return Finding(
        "input-bound",
        f"{busiest.id if busiest else 'the training step'} is waiting for {_name(feeder)}",
        severity="warning",
        facts=known(
            source=feeder.kind,
            function=feeder.name,
            num_workers=feeder.workers,
            cores=cores,
            mount=feeder.mount,
            utilization_pct=utilization if utilization is None else round(utilization, 1),
        ),
        location=Location(*feeder.line) if feeder.line and not _is_in_memory(feeder) else None,
        findings=tuple(findings),
        fixes=tuple(_fixes(feeder, cores, setup)),
    )


def _name(feeder: Feeder) -> str:
    if feeder.kind == "tf.data":
        return "the `tf.data` iterator"
    if feeder.kind == "DataLoader":
        return "the `DataLoader`" + (f" and `{feeder.name}`" if feeder.name else "")
    what = "your generator" if feeder.kind == "generator" else "your data set's"
    return f"{what} `{feeder.name}`" if feeder.name else "its input"


def _workers(feeder: Feeder, cores: int) -> list[str]:
    if feeder.workers is None:
        return []
    allowed = "1 core" if cores == 1 else f"{cores} cores"
    argument = "num_workers" if feeder.kind == "DataLoader" else "workers"
    return [f"It has {argument}={feeder.workers}, and this kernel may use {allowed}."]


def _is_in_memory(feeder: Feeder) -> bool:
    return feeder.name == "TensorDataset.__getitem__"


def _more_workers(feeder: Feeder, wanted: int, setup: Setup) -> str:
    """Workers that start afresh die on anything that a cell defined."""
    setting = f"give the `DataLoader` `num_workers={wanted}"
    if feeder.workers or setup.start_method == "fork":  # those that it has did start
        return f"{setting}`, to prepare batches in parallel"
    if can_fork(setup):
        return f"{setting}, {FORK}`, to prepare batches in parallel"
    owner, _, method = (feeder.name or "").partition(".")
    in_cell = method and feeder.line and not feeder.line.place.endswith(".py")
    what = f"`{owner}`, and any transform" if in_cell else "any data set, transform"
    return (
        f"workers here cannot see what a cell defines: put {what} or collate function of your own"
        " (no lambda) in a `.py` file, as `%%writefile` does, and import from there; then"
        f" {setting}, persistent_workers=True`"
    )


def _fixes(feeder: Feeder, cores: int, setup: Setup) -> list[str]:
    if _is_in_memory(feeder):
        return [
            "the loader fetches rows one at a time: index the tensors yourself, as in"
            " `for rows in torch.randperm(len(X)).split(batch_size): x = X[rows]`"
        ]
    fixes = []
    if feeder.mount:
        fixes.append("copy the data to the local disk first, as one archive, and unpack it there")
    workers, wanted = feeder.workers, min(cores, 8)
    if feeder.kind == "DataLoader" and workers is not None and workers < wanted:
        fixes.append(_more_workers(feeder, wanted, setup))
    elif feeder.kind == "dataset" and workers is not None and workers < wanted:
        fixes.append(f"call `super().__init__(workers={wanted})` in the data set's `__init__`")
    elif feeder.kind == "tf.data":
        fixes.append(
            "give `map` `num_parallel_calls=tf.data.AUTOTUNE`, and end with"
            " `.prefetch(tf.data.AUTOTUNE)`; add `.cache()` if the data fits in RAM"
        )
    elif workers is None and cores > 1:
        parallel = (
            "a `keras.utils.PyDataset` with `workers`"
            if feeder.framework == "keras"
            else "a loader with workers"
            + ", whose data set is imported from a `.py` file" * (setup.start_method != "fork")
        )
        fixes.append(f"it runs on one core: turn it into {parallel}")
    return [*fixes, _PREPARE, "move augmentation onto the accelerator, a batch at a time"]
