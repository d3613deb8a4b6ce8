"""input-bound: the device waits for batches."""

from __future__ import annotations

import collections
from collections.abc import Callable

from accel_magic.diagnose.findings import Finding, known
from accel_magic.diagnose.speed.idle import FEWEST_FOR_A_SHARE, LOW_PCT, SOME_PCT, about
from accel_magic.diagnose.workers import FORK, can_fork
from accel_magic.model.diagnosis import Location
from accel_magic.model.readings import Status
from accel_magic.model.setup import Setup
from accel_magic.model.speed import Feeder, Pace

_MOSTLY = 0.6
_FEWEST_SAMPLES = 4
_PREPARE = "do the slow part once beforehand, such as decoding and resizing, and save the result"


def input_bound(pace: Pace, machine: Callable[[], tuple[Status, Setup]]) -> Finding | None:
    fed = (sample.feeder for sample in pace.samples if sample.doing == "input")
    seen = collections.Counter(filter(None, fed))
    feeder = seen.most_common(1)[0][0] if seen else pace.timed_feeder
    busiest = pace.busiest
    utilization = busiest.utilization_pct if busiest else None
    if feeder is None or (utilization or 0) >= LOW_PCT:
        return None
    split = pace.split
    if split and split.input_s is not None and feeder.kind != "function":
        if feeder.workers and feeder.kind == "DataLoader" and split.seconds < 1:
            return None  # that is its workers starting
        share = split.input_s / split.seconds
        # Input that is fetched ahead holds nothing up, unless it is busy nearly all the time.
        busy = split.input_s / ((split.seconds - (split.compile_s or 0)) or 1)
        if not (busy >= 0.8 if split.in_background else share >= 0.5):
            return None
        finding = f"Input took {share:.0%} of this cell's time."
    else:
        working = (utilization or 0) >= SOME_PCT or bool(busiest and busiest.allocating)
        training = working or (pace.runs_a_model and feeder.kind != "function")
        mostly = len(pace.samples) >= _FEWEST_SAMPLES and pace.share("input") >= _MOSTLY
        if not (mostly and training and utilization is not None):
            return None
        finding = _shares(pace, feeder, seen[feeder])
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


def _shares(pace: Pace, feeder: Feeder, count: int) -> str:
    if len(pace.samples) < FEWEST_FOR_A_SHARE:
        return "The cell is mostly found in its input code."
    whole, own = about(pace.share("input")), about(count / len(pace.samples))
    # Only these are sure to be sampled at their line, and not while others fetch for them.
    part = f", and this line {own}" * (feeder.kind == "function" and own != whole)
    return f"Input takes {whole} of the cell's time{part}."


def _name(feeder: Feeder) -> str:
    named = feeder.name and not feeder.name.startswith("<")
    if feeder.kind == "tf.data":
        return "the `tf.data` iterator" + (f" and `{feeder.name}`" if named else "")
    if feeder.kind == "function":
        return f"your function `{feeder.name}`" if named else "the loop to prepare each batch"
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
    if feeder.kind == "function":
        return [*fixes, *_function_fixes(feeder, wanted, setup)]
    if feeder.kind == "tf.data" and feeder.has is not None:
        return [*fixes, *_tf_data_fixes(feeder.has, cores), _PREPARE]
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


def _function_fixes(feeder: Feeder, wanted: int, setup: Setup) -> list[str]:
    what = f"the call of `{feeder.name}`" if feeder.name else "the lines that prepare a batch"
    once = (
        f"if the batches fit in RAM, move {what} before the loop, and keep the results in a list;"
        " anything random, such as augmentation, must stay in the loop"
    )
    if wanted == 1:
        return [once, _PREPARE]
    if feeder.framework != "torch":
        ahead = f"submit {what} to a `ThreadPoolExecutor({wanted})`, {wanted} batches ahead"
        return [once, f"or {ahead}, and take each `.result()` in turn"]
    options = f"batch_size=None, num_workers={wanted}" + f", {FORK}" * can_fork(setup)
    in_file = setup.start_method != "fork" and not can_fork(setup)
    return [
        f"move {what} into the `__getitem__` of a `Dataset` whose `__len__` is the number of"
        f" batches{', in a `.py` file with all that it uses' * in_file}, and loop over"
        f" `DataLoader(dataset, {options})`; moving a batch to the device must stay in the loop",
        f"or, {once}",
    ]


def _tf_data_fixes(has: frozenset[str], cores: int) -> list[str]:
    parallel, fixes = "`num_parallel_calls=tf.data.AUTOTUNE`", []
    if cores > 1 and "serial map" in has:
        fixes.append(f"give each `map` {parallel}")
    elif cores > 1 and "generator" in has:
        fixes.append(
            "a generator makes one item at a time: have it yield only paths or indices, and load"
            f" them in a `map` with {parallel}, through `tf.numpy_function` and then"
            " `tf.ensure_shape` if that needs Python"
        )
    if "prefetch" not in has and (fixes or "tuning" not in has):
        fixes = [", and ".join([*fixes, "end the data set with `.prefetch(tf.data.AUTOTUNE)`"])]
    if "cache" not in has:
        fixes.append(_cache_fix(has))
    return fixes


def _cache_fix(has: frozenset[str]) -> str:
    """A cache replays the first epoch, with its order and its random draws."""
    if "random map" in has:
        fix = (
            "load and resize in a `map` with nothing random in it, add `.cache()` after that, and"
            " do the random steps in a later `map`"
        )
    else:
        fix = "add `.cache()` after the slow part, and before any random augmentation"
    order = "; shuffle again after the cache, which keeps one order" * ("early shuffle" in has)
    return f"if the data fits in RAM, {fix}{order}. Any `repeat` must come after the cache"
