"""Keras, which has models and input pipelines, and leaves the computing to a framework."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from types import CodeType

from accel_magic.frameworks.framework import FrameSigns
from accel_magic.frameworks.kinds import Kind
from accel_magic.model.speed import Feeder


def backend() -> str:
    """The package that it computes with."""
    return getattr(sys.modules.get("keras.src.backend.config"), "_BACKEND", "tensorflow")


def _starts_predict(modules: Sequence[str], functions: Sequence[str]) -> bool:
    """Whether `predict` is making the `tf.data` set or the iterator for its input."""
    predicting = False
    for module, function in zip(modules, functions, strict=True):
        predicting |= function == "predict" and module.startswith(("keras.", "tf_keras."))
        if predicting and function == "__init__" and module.startswith("tensorflow.python.data."):
            return True
    return False


def _feeder(module: str, code: CodeType) -> Feeder | None:
    if module.endswith(".py_dataset_adapter") and code.co_name.endswith("_generator"):
        return Feeder("dataset", framework="keras")
    if module.endswith(".generator_data_adapter") and code.co_flags & inspect.CO_GENERATOR:
        return Feeder("generator", framework="keras")
    return None


FRAMES = FrameSigns(
    builds_pipeline=_starts_predict, feeder=_feeder, not_computing=("keras.src.saving",)
)
KINDS = {
    "keras.Layer": Kind("model", "model"),
    "keras.BaseOptimizer": Kind("optimizer", "optimizer"),
    "keras._BaseOptimizer": Kind("optimizer", "optimizer"),
    "tf_keras.Layer": Kind("model", "model"),
}
