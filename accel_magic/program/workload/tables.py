"""The operands of a failed operation on tables or sparse matrices."""

from __future__ import annotations

import csv
import os
import pathlib
import re

from accel_magic.frameworks.kinds import stored
from accel_magic.model.holders import EXACT_IN_FLOAT32
from accel_magic.model.workload import Table
from accel_magic.program.workload.failed_frames import FailedFrames
from accel_magic.program.workload.models import bytes_of
from accel_magic.program.workload.values import layout

_SAMPLE_BYTES = 2**16
_WHOLE_OR_MISSING = re.compile(r"[-+]?\d*|(?i:nan?|null|n/a)")
_DECIMAL = re.compile(r"[-+]?(?:\d*\.\d+|\d+\.?(?=[eE]))(?:[eE][-+]?\d+)?")


def read(failed: FailedFrames, table: Table, error: BaseException) -> Table:
    match table.operation:
        case "merge":
            return _merge(failed, table, error)
        case "get_dummies":
            calls = list(failed.library("pandas.core.reshape", "_get_dummies_1d"))
            # Not its `prefix`, which need not be a column's name.
            if calls and type(name := stored(calls[-1].get("data")).get("_name")) is str:
                return table._replace(columns={name: calls[-1]["number_of_cols"]})
        case "toarray":
            matrix = next(failed.library("scipy.sparse", "toarray", "todense"))["self"]
            size = bytes_of(stored(matrix).values())
            return table._replace(names=(failed.name_of(matrix),), stored_bytes=size)
        case "pivot":
            given = (k for call in failed.own[-1].calls for k in call.keywords)
            keys = (failed.own[-1].value(k.value) for k in given if k.arg in ("index", "columns"))
            return table._replace(columns={key: 0 for key in keys if type(key) is str})
        case "read_csv":
            return _file(failed, table)
    return table


def _merge(failed: FailedFrames, table: Table, error: BaseException) -> Table:
    """The result's length is that of the array which NumPy refused."""
    merge = stored(next(failed.library("pandas.core.reshape.merge", "get_result"))["self"])
    sides = [merge["orig_left"], merge["orig_right"]]
    lengths = [found.shape[0] for found in map(layout, sides) if found]
    keys = [key for key in merge["right_on"] or () if type(key) is str]
    return table._replace(
        names=tuple(map(failed.name_of, sides)),
        rows=(*lengths, max(stored(error)["shape"])),
        columns=dict.fromkeys(keys, 0),
    )


def _file(failed: FailedFrames, table: Table) -> Table:
    """Its size in rows and columns, from its first lines."""
    variables = next(failed.library("pandas.io.parsers", "_read"))
    path, options = variables["filepath_or_buffer"], variables["kwds"]
    given = any(options.get(name) is not None for name in ("dtype", "usecols", "nrows"))
    if given or not isinstance(path, str | pathlib.Path) or not os.path.isfile(path):
        return table
    with open(path, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    header, *lines = sample.decode("utf-8-sig", errors="replace").splitlines()[:-1] or [""]
    if b"\0" in sample or not lines:  # compressed
        return table
    names, *rows = csv.reader([header, *lines], delimiter=options.get("delimiter") or ",")
    columns = zip(names, zip(*rows, strict=False), strict=False)
    decimals = tuple(name for name, values in columns if _are_decimals(values))
    count = os.path.getsize(path) * len(lines) // sum(len(line) + 1 for line in lines)
    return table._replace(
        rows=(int(float(f"{count:.2g}")),),
        numeric=(len(decimals), len(rows[0])),
        decimals=decimals
        if options.get("header") in (0, "infer") and not options.get("names")
        else (),
    )


def _are_decimals(values: tuple[str, ...]) -> bool:
    texts = (value for value in values if not _WHOLE_OR_MISSING.fullmatch(value))
    matches = list(map(_DECIMAL.fullmatch, texts))
    return bool(matches) and all(m and abs(float(m[0])) < EXACT_IN_FLOAT32 for m in matches)
