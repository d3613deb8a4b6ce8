"""Steps that a library runs: the transformers Trainer and `generate`, Lightning, and Keras."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.model.workload import Batch, Feed, Library, Workload
from accel_magic.program.workload import models
from accel_magic.program.workload.batches import batch_size_of, feed_of, tokens_of
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.loops import with_model
from accel_magic.program.workload.settings import find_setting, setting_from, setting_in
from accel_magic.program.workload.values import arrays_in, attribute, is_a, layout

_TRAINER_DEFAULT_BATCH, _KERAS_DEFAULT_BATCH = 8, 32
_BATCH_SIZE = re.compile(r"_?(?:batch_?(?:size)?|bsz?)", re.I)
_KERAS_CALLS = ("fit", "predict", "evaluate")


def _latest(failed: FailedFrames, package: str, name: str) -> Any:
    """The innermost variable of that name in the package's calls."""
    values = [variables[name] for variables in failed.library(package) if name in variables]
    return values[-1] if values else None


def _read_transformers(failed: FailedFrames, workload: Workload) -> Workload:
    owners = (variables.get("self") for variables in failed.library("transformers.trainer"))
    trainer = stored(next(owner for owner in owners if is_a(owner, "transformers.Trainer")))
    arguments = stored(trainer["args"])
    workload = with_model(failed, workload, trainer["model"], trainer.get("optimizer"))
    evaluates = workload.phase == "evaluation"
    keyword = f"per_device_{'eval' if evaluates else 'train'}_batch_size"
    usual = arguments[keyword]
    _, got = next(arrays_in(_latest(failed, "transformers.trainer", "inputs")), (None, None))
    batch = Batch(
        min(usual, got.shape[0]) if got else usual,
        setting := find_setting(failed, keyword, usual),
        1 if evaluates else arguments["gradient_accumulation_steps"],
        tokens_of(got),
        is_default=setting is None and usual == _TRAINER_DEFAULT_BATCH,
    )
    return workload._replace(
        batch=batch,
        mixed_precision=bool(arguments.get("fp16") or arguments.get("bf16")),
        logits_bytes=_collected_logits(failed, workload, trainer) if evaluates else None,
    )


def _collected_logits(
    failed: FailedFrames, workload: Workload, trainer: dict[str, Any]
) -> int | None:
    loop = next(failed.library("transformers.trainer", "evaluation_loop"), {})
    if trainer.get("preprocess_logits_for_metrics") is not None:
        return None
    kept = attribute(loop.get("all_preds"), "tensors")
    samples = _length(
        attribute(loop.get("dataloader"), "base_dataloader") or loop.get("dataloader")
    )
    for _, logits in arrays_in([loop.get("logits"), kept]):
        return math.prod(logits.shape[1:]) * (logits.item_bytes or 0) * (samples or 0)
    return workload.logits_bytes


def _length(loader: object) -> int | None:
    dataset = stored(loader).get("dataset")
    if type(dataset) is list:
        return len(dataset)
    rows = attribute(dataset, "_data", "table") if is_a(dataset, "datasets.Dataset") else None
    return getattr(rows, "num_rows", None)


def _read_lightning(failed: FailedFrames, workload: Workload) -> Workload:
    owners = [variables.get("self") for variables in failed.library("lightning")]
    names = ("lightning.Trainer", "pytorch_lightning.Trainer")
    trainer = next(owner for owner in owners if any(is_a(owner, name) for name in names))
    strategy = attribute(trainer, "_accelerator_connector", "strategy")
    optimizer = next(iter(attribute(strategy, "_optimizers") or ()), None)
    workload = with_model(failed, workload, attribute(strategy, "_lightning_module"), optimizer)
    precision = str(attribute(trainer, "_accelerator_connector", "_precision_flag"))
    workload = workload._replace(mixed_precision="16" in precision)
    _, got = next(arrays_in(_latest(failed, "lightning", "batch")), (None, None))
    if got is None:
        return workload
    accumulation = attribute(trainer, "accumulate_grad_batches") or 1
    given = attribute(trainer, "fit_loop", "_data_source", "instance")
    loader = given if workload.training and is_a(given, "torch.DataLoader") else None
    usual = batch_size_of(loader) or got.shape[0]
    setting = find_setting(
        failed, "batch_size", usual, failed.name_of(loader) if loader is not None else None
    )
    feed = None if loader is None else feed_of(failed, loader)
    batch = Batch(min(usual, got.shape[0]), setting, accumulation, tokens_of(got), loader=feed)
    by_hand = attribute(strategy, "_lightning_module", "_automatic_optimization") is False
    return workload._replace(batch=batch._replace(can_accumulate=not by_hand))


def _read_keras(failed: FailedFrames, workload: Workload) -> Workload:
    """From the user's own call, since Keras takes its frames out of the traceback."""
    for frame, call in ((f, call) for f in reversed(failed.own) for call in f.calls):
        if not (isinstance(call.func, ast.Attribute) and call.func.attr in _KERAS_CALLS):
            continue
        model, given = frame.value(call.func.value), {k.arg: k.value for k in call.keywords}
        data = frame.value(given.get("x") or (call.args or [call])[0])
        position = 1 if call.func.attr == "predict" else 2
        argument = given.get("batch_size") or next(iter(call.args[position:]), None)
        _, rows = next(arrays_in(data), (None, None))
        if argument is not None and type(size := frame.value(argument)) is int:
            setting = setting_from(failed, argument, "batch_size", size)
        elif rows and argument is None:
            size, setting = _KERAS_DEFAULT_BATCH, None
        elif type(size := _tf_batch_size(data)) is int:
            setting = find_setting(failed, "batch_size", size, failed.name_of(data))
        elif sizes := [
            (n, v) for n, v in stored(data).items() if type(v) is int and _BATCH_SIZE.fullmatch(n)
        ]:
            field, size = sizes[0]
            setting = setting_in(failed, data, field, size) or find_setting(
                failed, "batch_size", size, failed.name_of(data)
            )
        else:
            return workload
        policy = str(attribute(model, "_dtype_policy", "_name"))
        accumulation = attribute(model, "optimizer", "gradient_accumulation_steps") or 1
        name = failed.top_level_name(data) if is_a(data, "tensorflow.DatasetV2") else None
        batch = Batch(
            min(size, rows.shape[0]) if rows else size,
            setting,
            accumulation,
            loader=Feed(name) if name else None,
            can_accumulate="gradient_accumulation_steps" in stored(attribute(model, "optimizer")),
            is_default=bool(rows) and argument is None,
        )
        return workload._replace(batch=batch, mixed_precision="16" in policy)
    return workload


def _tf_batch_size(dataset: object) -> int | None:
    while is_a(dataset, "tensorflow.DatasetV2"):
        if is_a(size := stored(dataset).get("_batch_size"), "tensorflow.EagerTensor"):
            return int(size)  # type: ignore[arg-type]
        dataset = stored(dataset).get("_input_dataset")
    return None


def read_generation(failed: FailedFrames, workload: Workload) -> Workload:
    variables = next(failed.library("transformers.generation", "generate"))
    config, prompts = variables["generation_config"], variables["inputs_tensor"]
    found = layout(prompts)
    if found is None:
        return workload
    return workload._replace(
        model=models.read_model(failed, variables["self"]),
        batch=Batch(
            found.shape[0],
            tokens=attribute(config, "max_length"),
            whole=tuple(filter(None, [failed.name_of(prompts)])),
        ),
        beams=attribute(config, "num_beams"),
        sequences=attribute(config, "num_return_sequences"),
    )


READERS: dict[Library, Callable[[FailedFrames, Workload], Workload]] = {
    "transformers": _read_transformers,
    "lightning": _read_lightning,
    "keras": _read_keras,
}
