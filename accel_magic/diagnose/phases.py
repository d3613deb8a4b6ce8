"""Tells a workload's library and phase from the calls that were under way, live or in a log."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accel_magic.diagnose.text import cleaned
from accel_magic.model.diagnosis import Call, Evidence
from accel_magic.model.workload import Library, Loader, Operation, Phase, Table, Weights, Workload

# Python's own tracebacks, IPython 8's and later, and IPython 7's.
_FRAME = re.compile(
    r'^ *(?:File "([^"\n]{1,500})", line \d+, in (\S+)'
    r"|File (\S{1,500}?):\d+, in (?:[\w<>]+\.)*(\w+)\("
    r"|(\S{1,500}\.py) in (\w+)\()",
    re.M,
)
_START = "Traceback (most recent call last)"
_ABOUT_MEMORY = re.compile(
    r"^\S*(?:Error|Exception)\b.*(?i:memory|allocat|OOM)|^\S*MemoryError", re.M
)
_LONGEST_TRACEBACK = 200_000
_LIBRARIES: dict[str, Library] = {
    "transformers.trainer": "transformers",
    "lightning": "lightning",
    "pytorch_lightning": "lightning",
    "keras": "keras",
    "tf_keras": "keras",
}
_LOADERS: dict[str, Loader] = {
    "from_pretrained": "from_pretrained",
    "_load_state_dict_into_meta_model": "from_pretrained",
    "restore_location": "torch.load",
    "load_file": "torch.load",
    "_apply": "to",
}
_OPERATIONS: dict[tuple[str, str], Operation] = {
    ("sklearn.preprocessing._encoders", "transform"): "encoder",
    ("pandas.core.reshape.encoding", "get_dummies"): "get_dummies",
    ("pandas.core.reshape.reshape", "get_dummies"): "get_dummies",
    ("pandas.core.reshape.merge", "get_result"): "merge",
    ("pandas.core.reshape.reshape", "unstack"): "pivot",
    ("pandas.io.parsers.readers", "_read"): "read_csv",
}
_EVALUATING = {
    "evaluation_loop",
    "prediction_step",
    "_evaluation_step",
    "_predict_step",
    "predict",
    "evaluate",
}
_TRAINING = {"training_step", "_inner_training_loop", "fit", "train_step"}
_BACKWARD = {"backward", "_engine_run_backward"}
_FORWARD = {"_call_impl", "forward"}
_COLLECTING = {"nested_concat", "torch_pad_and_concatenate", "numpy_pad_and_concatenate"}
# Keras takes its own frames out of a traceback, and leaves only the user's line.
_KERAS_CALL = re.compile(r"\.(fit|train_on_batch|predict|evaluate)\(")


def workload_of(evidence: Evidence) -> Workload:
    """What was read from the live frames, or else what the traceback's text allows."""
    failure = evidence.failure
    if evidence.workload:
        return evidence.workload
    text = last_traceback(failure.text)
    line = failure.location.source if failure.location else text
    workload = from_calls(failure.calls or _calls_in(text), line)
    return workload._replace(keeps_graphs=False) if failure.gradients_off else workload


def from_calls(calls: Sequence[Call], line: str) -> Workload:
    """`calls` are the libraries' own, the outermost first. `line` is the user's."""
    modules = (call.module for call in calls)
    known = (name for module in modules for key, name in _LIBRARIES.items() if _within(module, key))
    library: Library = next(known, "torch")
    functions = {call.function for call in calls}
    if library == "keras" and (called := _KERAS_CALL.findall(line)):
        functions.add("fit" if called[-1] == "train_on_batch" else called[-1])
    if operation := _operation(calls):
        return Workload("table", table=Table(operation))
    if loader := _loader(calls):
        return Workload("loading", library, weights=Weights(loader))
    phase = _phase(calls, functions, library)
    training = phase in ("backward", "optimizer") or (phase == "forward" and functions & _TRAINING)
    managed = phase == "generation" or (phase == "evaluation" and library != "torch")
    return Workload(
        phase,
        library,
        training=True if training else None,
        keeps_graphs=False if managed else None,
        logits_bytes=0 if functions & _COLLECTING else None,
    )


def _within(module: str, package: str) -> bool:
    return module == package or module.startswith(f"{package}.")


def _operation(calls: Sequence[Call]) -> Operation | None:
    for module, function in calls:
        if (module, function) in _OPERATIONS:
            return _OPERATIONS[module, function]
        if _within(module, "scipy.sparse") and function in ("toarray", "todense"):
            return "toarray"
    return None


def _loader(calls: Sequence[Call]) -> Loader | None:
    for module, function in calls:
        if module == "torch.serialization" and function == "load":
            return "torch.load"
        if _within(module, "torch.nn.modules") and function in ("__init__", "reset_parameters"):
            return "constructor"
        if function in _LOADERS and not _within(module, "pandas"):
            return _LOADERS[function]
    return None


def _phase(calls: Sequence[Call], functions: set[str], library: Library) -> Phase | None:
    in_model = bool(functions & (_FORWARD | _BACKWARD)) or library != "torch"
    if any(_within(module, "transformers.generation") for module, _ in calls):
        return "generation"
    if in_model and functions & _EVALUATING:
        return "evaluation"
    # The innermost decides: Lightning runs its whole step inside the optimizer's.
    for module, function in reversed(calls):
        if function in _BACKWARD:
            return "backward"
        if function in _FORWARD or function == "training_step":
            return "forward"
        if "optim" in module.split(".") or module == "transformers.optimization":
            return "optimizer"
    return "forward" if in_model and functions & _TRAINING else None


def last_traceback(text: str) -> str:
    """The one that ends in the first error about memory."""
    if _START not in text and 'File "' not in text:
        return ""
    text = cleaned(text)[1]
    ending = _ABOUT_MEMORY.search(text, max(0, text.find(_START)))
    end = ending.start() if ending else len(text)
    return text[max(0, end - _LONGEST_TRACEBACK) : end].rpartition(_START)[2]


def _calls_in(traceback: str) -> list[Call]:
    calls = []
    for match in _FRAME.finditer(traceback):
        path, function = filter(None, match.groups())
        _, installed, inside = path.replace("\\", "/").rpartition("-packages/")
        if installed:
            module = inside.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            calls.append(Call(module, function))
    return calls
