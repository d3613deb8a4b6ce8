"""Reads a running training's epochs, checkpoints and precision. Only in a look."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from accel_magic.frameworks.kinds import stored
from accel_magic.frameworks.objects import ancestry
from accel_magic.model.progress import Run
from accel_magic.program.frames import Frames, local_variables
from accel_magic.program.own_loop import (
    PRECISIONS,
    enclosed,
    read_own_loop,
    running_loops,
    trained_precision,
)
from accel_magic.program.stacks import is_library, module_of


def read_run(frames: Frames, timed_body: str = "") -> Run:
    """`timed_body` is the text that a `%%time` among these frames runs."""
    own = [frame for frame in frames if not is_library(frame.f_code)]
    loops = running_loops(own, timed_body)
    trainers = _trainers_run(frames)
    return enclosed(trainers, loops) if trainers else read_own_loop(loops)


def _trainers_run(frames: Frames) -> Run | None:
    for frame in frames:
        module, function = module_of(frame.f_code), frame.f_code.co_name
        if (module, function) == ("transformers.trainer", "train"):
            return _transformers(local_variables(frame)["self"])
        if module.endswith(".loops.fit_loop") and function == "run":
            return _lightning(local_variables(frame)["self"])
        if module.startswith(("keras.", "tf_keras.")) and function == "fit":
            return _keras(local_variables(frame))
    return None


def _at(owner: object, *names: str) -> Any:
    for name in names:
        owner = stored(owner).get(name)
    return owner


def _has(callbacks: object, *parts: str) -> bool:
    listed = callbacks if type(callbacks) is list else []
    return any(part in name for c in listed for name in ancestry(type(c)) for part in parts)


def _transformers(trainer: object) -> Run:
    arguments = stored(_at(trainer, "args"))
    precision = trained_precision(_at(trainer, "model"))
    if precision != "float16" and (arguments.get("fp16") or arguments.get("bf16")):
        precision = "mixed_float16" if arguments.get("fp16") else "bfloat16"
    logs = reversed(_at(trainer, "state", "log_history") or ())
    norm = next((log.get("grad_norm") for log in logs if "loss" in log), None)
    return Run(
        "transformers",
        epochs=_at(trainer, "state", "num_train_epochs"),
        steps=_at(trainer, "state", "max_steps"),
        saves=arguments.get("save_strategy") != "no",
        may_stop_early=_has(_at(trainer, "callback_handler", "callbacks"), "EarlyStopping"),
        precision=precision,
        clips_gradients=bool(arguments.get("max_grad_norm")),
        nan_shown_as_zero=type(norm) is float and not math.isfinite(norm),
    )


def _lightning(loop: object) -> Run:
    trainer = _at(loop, "trainer")
    callbacks = _at(trainer, "callbacks")
    timers = [c for c in callbacks or () if _has([c], "Timer")]
    return Run(
        "lightning",
        _at(loop, "epoch_progress", "current", "processed"),
        _lightnings_epochs(loop),
        saves=_has(callbacks, "Checkpoint"),
        longest_s=next((_at(timer, "_duration") for timer in timers), None),
        may_stop_early=_has(callbacks, "EarlyStopping"),
        precision=PRECISIONS.get(_at(trainer, "_accelerator_connector", "_precision_flag")),
        clips_gradients=bool(_at(trainer, "gradient_clip_val")),
    )


def _lightnings_epochs(loop: object) -> int | None:
    """The whole epochs within `max_epochs` and `max_steps`, each of which is -1 for no limit."""
    epochs, steps = _at(loop, "max_epochs"), _at(loop, "epoch_loop", "max_steps")
    limits = [epochs] if type(epochs) is int and epochs > 0 else []
    if type(steps) is int and steps > 0:
        batches, trainer = _at(loop, "max_batches"), _at(loop, "trainer")
        optimizers = _at(trainer, "_accelerator_connector", "strategy", "_optimizers")
        if type(batches) is not int or not (batches and optimizers):
            return None
        accumulated = _at(trainer, "accumulate_grad_batches") or 1
        limits.append(steps * accumulated // (batches * len(optimizers)))
    return min(limits, default=None) or None


def _keras(variables: Mapping[str, object]) -> Run:
    model, callbacks = variables.get("self"), _at(variables.get("callbacks"), "callbacks")
    optimizer = _at(model, "optimizer")
    settings = stored(_at(optimizer, "inner_optimizer")) or stored(optimizer)
    return Run(
        "keras",
        saves=_has(callbacks, "Checkpoint", "BackupAndRestore"),
        may_stop_early=_has(callbacks, "EarlyStopping"),
        precision=PRECISIONS.get(_at(model, "_dtype_policy", "_name")),
        clips_gradients=any(settings.get(n) for n in ("clipnorm", "clipvalue", "global_clipnorm")),
    )
