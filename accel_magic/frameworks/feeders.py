"""Recognises the frameworks' input pipelines, and times them under `%%accel`."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from accel_magic.frameworks.kinds import lineage, name_of, namespace_of, stored
from accel_magic.model.speed import Feeder
from accel_magic.model.timeline import Line

_LOADERS = "torch.utils.data.dataloader"
_TF_ITERATORS = "tensorflow.python.data.ops.iterator_ops"
_KERAS = "keras.src.trainers.data_adapters"


def loader_feeder(iterator: object) -> Feeder:
    state = stored(iterator)
    name, line = _item_method(state.get("_dataset"))
    return Feeder("DataLoader", name, line, state.get("_num_workers"), "torch")


def keras_feeder(adapter: object) -> Feeder:
    dataset = stored(adapter).get("py_dataset")
    name, line = _item_method(dataset)
    return Feeder("dataset", name, line, stored(dataset).get("_workers", 1), "keras")


def dataset_of(owner: object) -> object:
    return next((stored(owner)[n] for n in ("_dataset", "py_dataset") if n in stored(owner)), None)


def _item_method(dataset: object) -> tuple[str | None, Line | None]:
    """Its line has the code's file name for a place, and no source yet."""
    while name_of(type(dataset)) == "Subset":
        dataset = stored(dataset).get("dataset")
    for base in lineage(type(dataset)):
        for name in ("__getitem__", "__iter__"):
            method = namespace_of(base).get(name)
            if type(method) is types.FunctionType:
                return f"{name_of(type(dataset))}.{name}", first_line(method.__code__)
    return None, None


def first_line(code: types.CodeType) -> Line:
    return Line(code.co_filename, code.co_firstlineno, "", code.co_name)


class InputTimer:
    """Wraps the calls that hand over a batch, in the frameworks that are imported, until `stop`."""

    def __init__(self) -> None:
        self.feeder: Feeder | None = None
        self._thread = threading.get_ident()
        self._since: dict[int, float] = {}  # by thread, for the calls that are under way
        self._waited_s = self._background_s = 0.0
        self._replaced: dict[tuple[type, str], tuple[Any, Any]] = {}
        self._stopped = False

    @property
    def in_background(self) -> bool:
        """Whether it was mostly fetched on another thread, while the cell's own went on."""
        return self._background_s > self._waited_s

    @property
    def seconds(self) -> float | None:
        if self.feeder is None:
            return None
        return self._waited_s + (self._background_s if self.in_background else 0)

    def attach(self) -> None:
        generators, datasets = f"{_KERAS}.generator_data_adapter", f"{_KERAS}.py_dataset_adapter"
        for module, owner, name, wrap in (
            (_LOADERS, "_BaseDataLoaderIter", "__next__", self._timing(loader_feeder)),
            (_LOADERS, "DataLoader", "__iter__", self._timing(lambda _: None)),
            (_TF_ITERATORS, "OwnedIterator", "__next__", self._timing(_eager_feeder)),
            (_TF_ITERATORS, "OwnedIterator", "get_next", self._timing(_eager_feeder)),
            (generators, "GeneratorDataAdapter", "__init__", self._timing_generator),
            (datasets, "PyDatasetAdapter", "_get_iterator", self._timing_items),
            (datasets, "PyDatasetAdapter", "get_tf_dataset", self._timing_first_items),
        ):
            kind = getattr(sys.modules.get(module), owner, None)
            if self._stopped or not isinstance(kind, type) or (kind, name) in self._replaced:
                continue
            if original := vars(kind).get(name):
                wrapper: Any = functools.wraps(original)(wrap(original))
                wrapper.autograph_info__ = None  # so that AutoGraph leaves it as it is
                self._replaced[kind, name] = original, wrapper
                setattr(kind, name, wrapper)

    def stop(self) -> None:
        self._stopped = True
        for thread in list(self._since):
            self._count(thread)
        for (kind, name), (original, wrapper) in self._replaced.items():
            if vars(kind).get(name) is wrapper:
                setattr(kind, name, original)

    def _timed(self, call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        thread = threading.get_ident()
        if self._stopped or thread in self._since:
            return call()
        self._since[thread] = time.perf_counter()
        try:
            return call()
        finally:
            self._count(thread)

    def _count(self, thread: int) -> None:
        now = time.perf_counter()
        seconds = now - self._since.pop(thread, now)
        if thread == self._thread:
            self._waited_s += seconds
        else:
            self._background_s += seconds

    def _timing(self, identify: Callable[[Any], Feeder | None]) -> Callable[[Any], Any]:
        def wrap(original: Any) -> Any:
            def timed(owner: Any, *arguments: Any, **keywords: Any) -> Any:
                __tracebackhide__ = True
                self.feeder = self.feeder or identify(owner)
                return self._timed(functools.partial(original, owner, *arguments, **keywords))

            return timed

        return wrap

    def _each(self, items: Iterator[Any]) -> Iterator[Any]:
        """Not a generator, whose variable would keep a batch alive while the next is made."""
        return map(self._timed, itertools.repeat(functools.partial(next, items)))

    def _timing_generator(self, original: Any) -> Any:
        def timed(adapter: Any, generator: Any, *arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            code = generator.gi_code if type(generator) is types.GeneratorType else None
            name, line = (code.co_name, first_line(code)) if code else (None, None)
            self.feeder = self.feeder or Feeder("generator", name, line, framework="keras")
            return original(adapter, self._each(generator), *arguments, **keywords)

        return timed

    def _timing_items(self, original: Any) -> Any:
        def timed(adapter: Any, *arguments: Any, **keywords: Any) -> Any:
            self.feeder = self.feeder or keras_feeder(adapter)
            return self._each(original(adapter, *arguments, **keywords))

        return timed

    def _timing_first_items(self, original: Any) -> Any:
        """Keras reads a few batches for their shapes, amid work that is not input."""

        def timed(adapter: Any, *arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            dataset = adapter.py_dataset
            adapter.py_dataset = _TimedItems(dataset, self._timed)
            try:
                return original(adapter, *arguments, **keywords)
            finally:
                adapter.py_dataset = dataset

        return timed


class _TimedItems:
    def __init__(self, dataset: Any, timed: Callable[[Callable[[], Any]], Any]) -> None:
        self._dataset, self._timed = dataset, timed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._timed(lambda: self._dataset[index])


def _eager_feeder(_iterator: object) -> Feeder | None:
    """Inside a `tf.function` the call only builds a graph."""
    eager = sys.modules["tensorflow"].executing_eagerly()
    return Feeder("tf.data", framework="tensorflow") if eager else None
