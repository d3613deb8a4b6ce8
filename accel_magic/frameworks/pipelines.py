"""Reads how a `tf.data` set or a transformers pipeline was put together."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable

from accel_magic.frameworks.feeders import first_line
from accel_magic.frameworks.kinds import name_of, stored
from accel_magic.model.speed import Feeder

_MOST_STAGES = 100
_STAGES = {"PrefetchDataset": "prefetch", "CacheDataset": "cache"}


def tf_data_feeder(dataset: object, is_library: Callable[[types.CodeType], bool]) -> Feeder:
    """It is named after the user's `map` function, if there is only one that could be slow."""
    has, serial, parallel = set(), [], []
    if is_tuned := _is_tuned(dataset):
        has.add("tuning")
    for _ in range(_MOST_STAGES):
        kind, state = name_of(type(dataset)).lstrip("_"), stored(dataset)
        function = stored(state.get("_map_func")).get("_func")
        function = function.__func__ if type(function) is types.MethodType else function
        code = function.__code__ if type(function) is types.FunctionType else None
        if kind in _STAGES:
            has.add(_STAGES[kind])
        elif code and code.co_name == "flat_map_fn" and is_library(code):
            has.add("generator")
        elif kind == "MapDataset" and not (code and is_library(code)):
            if not (is_tuned and _is_stateless(state.get("_map_func"))):
                has.add("serial map")
            serial.append(code)
        elif kind == "ParallelMapDataset":
            parallel.append(code if code and not is_library(code) else None)
        elif "Shuffle" in kind and (serial or parallel):  # stages come last to first
            has.add("early shuffle")
        if code and not is_library(code) and any("random" in n.lower() for n in code.co_names):
            has.add("random map")
        if (dataset := state.get("_input_dataset")) is None:
            break
    maps = serial + parallel
    only = maps[0] if len(maps) == 1 and "generator" not in has else None
    name, line = (only.co_name, first_line(only)) if only else (None, None)
    if line and name == "<lambda>":
        line = line._replace(function=None)
    return Feeder("tf.data", name, line, framework="tensorflow", has=frozenset(has))


def _is_tuned(dataset: object) -> bool:
    """By default TensorFlow prefetches, and runs each `map` that has no state in parallel."""
    groups = stored(stored(dataset).get("_options_attr")).get("_options") or {}
    options = {k: v for g in groups.values() for k, v in stored(g).get("_options", {}).items()}
    switches = ("enabled", "apply_default_optimizations", "map_parallelization", "inject_prefetch")
    return bool(groups) and all(options.get(name) is not False for name in switches)


def _is_stateless(wrapper: object) -> bool:
    """Random draws and calls to Python count as state."""
    traced = stored(stored(wrapper).get("_function")).get("_inference_function")
    return stored(getattr(traced, "_call_options", None)).get("is_stateful") is False


def in_transformers_pipeline(module: str, function: str) -> bool:
    running = module in ("transformers.pipelines.base", "transformers.pipelines.pt_utils")
    return running and function in ("run_single", "__next__")


def unbatched_feeder(owners: Iterable[object]) -> Feeder | None:
    """From the `self` of a running pipeline's frames. None if it works in batches."""
    pipeline, has = None, set()
    for owner in owners:
        state = stored(owner)
        if "loader_batch_size" in state:
            if any(stored(o).get("loader_batch_size") for o in (owner, state.get("loader"))):
                return None
            has.add("list")
            infer = state.get("infer")
            pipeline = infer.__self__ if type(infer) is types.MethodType else pipeline
        elif "call_count" in state:
            pipeline = owner
    state = stored(pipeline)
    if not state:
        return None
    if type(size := state.get("_batch_size")) is int and size > 1 and "list" not in has:
        has.add("batch size")
    tokenizer = stored(state.get("tokenizer"))
    tokens = tokenizer.get("_special_tokens_map") or {"pad_token": tokenizer.get("_pad_token")}
    if tokenizer and tokens.get("pad_token") is None:
        has.add("no padding")
    generates = name_of(type(pipeline)) == "TextGenerationPipeline"
    if generates and tokenizer.get("padding_side") == "right":
        has.add("right padding")
    return Feeder("pipeline", framework="torch", has=frozenset(has))
