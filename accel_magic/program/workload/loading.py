"""The weights that were being loaded."""

from __future__ import annotations

import os
import pathlib
import sys

from accel_magic.diagnose.setup.compatibility import numbers
from accel_magic.frameworks.kinds import stored
from accel_magic.model.workload import Weights, Workload
from accel_magic.program.workload import models
from accel_magic.program.workload.failed_frames import FailedFrames

_FIRST_WITH_DTYPE = (4, 56)  # of transformers


def read(failed: FailedFrames, workload: Workload, weights: Weights) -> Workload:
    if weights.loader == "torch.load":
        variables = next(failed.library("torch.serialization", "load"), {})
        file = variables.get("f")
        size = os.path.getsize(file) if isinstance(file, str | pathlib.Path) else None
        mapped, can_map = variables.get("mmap") is True, "mmap" in variables or not variables
        weights = weights._replace(bytes=size, mapped=mapped, can_map=can_map)
        return workload._replace(weights=weights)
    if weights.loader == "constructor":
        return workload
    calls = list(failed.library("", "_apply" if weights.loader == "to" else "from_pretrained"))
    candidates = (variables.get(name) for variables in calls for name in ("self", "model"))
    module = next(filter(models.is_module, candidates), None)
    model = None if module is None else models.read_model(failed, module)
    package = stored(sys.modules.get("transformers"))  # a lazy module keeps its values apart
    version = numbers((package.get("_objects") or package).get("__version__"))
    return workload._replace(
        model=model,
        weights=weights._replace(
            bytes=model and model.bytes,
            dtype=model and model.dtype,
            quantized=any(variables.get("hf_quantizer") is not None for variables in calls),
            dtype_keyword="dtype" if version >= _FIRST_WITH_DTYPE else "torch_dtype",
        ),
    )
