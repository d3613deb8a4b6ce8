"""Operations on tables and sparse matrices whose result is far larger than their input."""

from __future__ import annotations

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.workloads.plan import Plan
from accel_magic.model.changes import (
    FEWER_DIGITS,
    Change,
    KeepSparse,
    Keyword,
    SparseEncoder,
    UsersChoice,
)
from accel_magic.model.units import format_bytes
from accel_magic.model.workload import Table

_SPARSE_DUMMIES = Keyword(
    ("get_dummies",), "sparse", "True", "The values are the same, in sparse columns."
)
_READING_COPIES = 3.1  # pandas joins the pieces that it has parsed, and copies the result


def plan(shortage: Shortage, table: Table) -> Plan | None:
    match table.operation:
        case "merge":
            return _merge(shortage, table)
        case "get_dummies":
            return _dummies(shortage, table)
        case "read_csv":
            return _read_csv(shortage, table)
        case "encoder":
            fix = "give the encoder `sparse_output=True`, which stores one value a row and column"
            return _plan(
                f"one-hot columns do not fit {shortage.place} as a dense array",
                [fix],
                change=SparseEncoder(),
            )
        case "pivot":
            keys = f"`groupby({list(table.columns)})`" if table.columns else "`groupby` both keys"
            fixes = [
                f"keep the table long, with a row for each pair: {keys}",
                "if you need a matrix, build a `scipy.sparse.csr_matrix` from the keys' codes",
            ]
            return _plan(f"a column for each key does not fit {shortage.place}", fixes)
    name = f"`{table.names[0]}`" if table.names and table.names[0] else "the matrix"
    now = f", in {format_bytes(table.stored_bytes)}" if table.stored_bytes else ""
    fixes = [
        f"keep {name} sparse{now}, with no `toarray` or `todense`: most of scikit-learn and XGBoost"
        " take it as it is",
        "where it must be dense, convert a slice of rows at a time",
    ]
    return _plan(
        f"{name} does not fit {shortage.place} as a dense array", fixes, change=KeepSparse()
    )


def _plan(
    title: str, fixes: list[str], findings: list[str] | None = None, change: Change | None = None
) -> Plan:
    """`change` belongs to the first fix. A choice that is the user's holds for them all."""
    rest = change if isinstance(change, UsersChoice) else None
    typed = [Fix(FixKind.SMALLER_REQUEST, text, change=rest) for text in fixes]
    typed[0] = typed[0]._replace(change=change)
    return Plan(title, typed, findings or (), overrules=True)


def _merge(shortage: Shortage, table: Table) -> Plan | None:
    if len(table.rows) < 3:
        fix = "check for keys that repeat in both tables: `drop_duplicates` or aggregate one first"
        return _plan(f"the merged table does not fit {shortage.place}", [fix])
    (left_rows, right_rows, rows), keys = table.rows, list(table.columns)
    left, right = (name or side for name, side in zip(table.names, ("left", "right"), strict=True))
    if rows <= left_rows + right_rows or not keys:
        fix = f"select only the columns that you need from `{left}` and `{right}` before merging"
        return _plan(f"a merged table of {rows:,} rows does not fit {shortage.place}", [fix])
    key = repr(keys[0] if len(keys) == 1 else keys)
    return _plan(
        f"this merge makes {rows:,} rows, since its keys repeat in both tables",
        [
            f"aggregate one side first, as in `{right}.groupby({key},"
            f" as_index=False).mean(numeric_only=True)`: the merge then has at most"
            f" one row for each of `{left}`'s {left_rows:,}",
            f"if its repeats are mistakes, use `{right}.drop_duplicates({key})`",
            "if the rows belong together by more columns than that, merge on all of them",
        ],
        [
            f"Each of `{left}`'s {left_rows:,} rows is paired with every one of `{right}`'s"
            f" {right_rows:,} that has the same key."
        ],
        UsersChoice("only you know which of the repeated rows to keep, or how to combine them"),
    )


def _dummies(shortage: Shortage, table: Table) -> Plan:
    fixes = ["pass `sparse=True` to `get_dummies`, which stores one value a row and column"]
    findings = []
    for column, count in table.columns.items():
        findings.append(f"`{column}` has {count:,} different values, and each becomes a column.")
        fixes.append(f'for a tree model, use `{column}` as `.astype("category")` instead')
    return _plan(
        f"one-hot columns do not fit {shortage.place} as a dense table",
        fixes,
        findings,
        _SPARSE_DUMMIES,
    )


def _room_to_read(shortage: Shortage) -> int | None:
    """The parser's pieces have been freed by now, but still count as in use."""
    if shortage.room is None or shortage.free is None:
        return None
    made = sum(h.bytes for h in shortage.holders if h.kind == "variable" and h.cell is None)
    added = shortage.evidence.added_bytes.get(shortage.device) or 0
    return max(shortage.room, shortage.free + added - made)


def _read_csv(shortage: Shortage, table: Table) -> Plan:
    some_columns = "read only the columns that you need, with `usecols=[...]`"
    in_pieces = "read it in pieces, with `chunksize=100_000`, and keep what you need of each"
    title = f"the table in this file does not fit {shortage.place}"
    if not (table.numeric and table.rows):
        narrower = 'give numeric columns `dtype="float32"`, and repeated text `"category"`'
        return _plan(title, [some_columns, narrower, in_pieces])
    (decimals, columns), rows, room = table.numeric, table.rows[0], _room_to_read(shortage)
    size, narrow = 8 * rows * columns, 8 * rows * columns - 4 * rows * decimals
    finding = (
        f"It has about {rows:,} rows of {columns:,} columns: at least {format_bytes(size)}, and"
        " up to three times that while it is read."
    )
    if room is not None and _READING_COPIES * narrow > room:
        most = int(columns * room / (_READING_COPIES * size))
        some_columns += f": there is room for about {most:,} of the {columns:,}" * bool(most)
        choice = UsersChoice("only you know which columns or rows you can do without")
        return _plan(title, [some_columns, in_pieces][:: 1 if most else -1], [finding], choice)
    how = '`dtype="float32"`'
    if decimals < columns:
        how = '`dtype={name: "float32", ...}` for ' + f"its {decimals:,} columns of decimals"
    narrower = f"pass {how}, which makes that {format_bytes(narrow)}"
    some = table.decimals and f'dict.fromkeys({list(table.decimals)}, "float32")'
    value = '"float32"' if decimals == columns else some
    change = Keyword(("read_csv", "read_table"), "dtype", value, FEWER_DIGITS) if value else None
    return _plan(title, [*[narrower] * bool(decimals), some_columns, in_pieces], [finding], change)
