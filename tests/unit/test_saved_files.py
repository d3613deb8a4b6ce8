import io
import json

import pytest

from accel_magic import explain
from accel_magic.cli import main
from accel_magic.diagnose import logs
from accel_magic.diagnose.logs import explain_file
from accel_magic.diagnose.notebooks import MOST_CELLS, UnreadableError
from tests.support.messages import CUDNN_ABORT, FULL_CARD

TRACEBACK = 'Traceback (most recent call last):\n  File "C:\\Users\\me\\a.py", line 3\n    go()\n'
PLAIN = {
    "killed": "epoch 1 ━━\nKilled\n",
    "memory error": f"{TRACEBACK}MemoryError\n",
    "card": f"{TRACEBACK}{FULL_CARD}\n",
    "abort": CUDNN_ABORT,
}


def writes(text, size=None):
    parts = [text[n : n + size] for n in range(0, len(text), size)] if size else None
    return [
        {"stream_name": "stderr", "time": 6.5 + n, "data": part}
        for n, part in enumerate(parts or text.splitlines(keepends=True))
    ]


def compact(records):
    return [json.dumps(record, separators=(",", ":")) for record in records]


def by_line(record):
    return lambda text: "".join(f"{json.dumps(record(line))}\n" for line in text.splitlines())


WRAPPERS = {
    "Kaggle": lambda text: "[" + "\n,".join(compact(writes(text))) + "\n]",
    "Kaggle, saved on Windows": lambda text: "[" + "\r\n,".join(compact(writes(text))) + "\r\n]",
    "Kaggle, cut off": lambda text: "Log:\n[" + "\n,".join(compact(writes(text))) + '\n,{"str',
    "on one line": lambda text: json.dumps(writes(text)),
    "indented": lambda text: json.dumps(writes(text), indent=2, ensure_ascii=False),
    "written in parts": lambda text: "\n".join(compact(writes(text, 5))),
    "Docker": by_line(lambda line: {"log": f"{line}\n", "stream": "stderr", "time": "12:00Z"}),
    "nested": by_line(lambda line: {"textPayload": line, "severity": "E", "job": {"a": 1, "b": 2}}),
    "a logger's": lambda text: json.dumps({"level": "ERROR", "message": "no", "exc_info": text}),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", PLAIN)
def test_a_log_in_json_gives_what_its_text_gives(name, wrapper):
    wrapped = WRAPPERS[wrapper](PLAIN[name])
    assert explain_file(io.BytesIO(wrapped.encode())) == explain(wrapped) == explain(PLAIN[name])
    assert explain(wrapped)


@pytest.mark.parametrize("wrapper", ["Kaggle", "on one line"])
def test_a_record_is_found_across_the_pieces_of_a_large_log(wrapper):
    steps = "step 7\n" * (2**20 // 55)
    saved = WRAPPERS[wrapper](steps + PLAIN["card"] + steps).encode()
    assert explain_file(io.BytesIO(saved)) == explain(PLAIN["card"])


def test_rows_of_data_are_no_log():
    assert explain('{"id": 1, "message": "Killed"}\n{"data": "Killed", "label": 0}\n') == []


def error(**changes):
    whole = {"output_type": "error", "ename": "RuntimeError", "evalue": FULL_CARD, "traceback": []}
    return {"cell_type": "code", "execution_count": 4, "outputs": [whole | changes]}


def explained(cells):
    found = explain_file(io.BytesIO(json.dumps({"cells": cells}).encode()), is_notebook=True)
    return [(d.code, d.facts["cell"], d.facts["execution_count"]) for d in found]


@pytest.mark.parametrize(
    "odd",
    [
        None,
        {"outputs": None},
        {"outputs": [None, 3, {}, {"output_type": "stream", "text": None}]},
        {"outputs": [{"output_type": "stream", "text": ["a", None, 1]}]},
        {"outputs": [{"output_type": "error"}]},
    ],
)
def test_an_invalid_cell_hides_no_other(odd):
    assert explained([odd, error()]) == [("device-oom", 2, 4)]


@pytest.mark.parametrize("changes", [{"traceback": None}, {"traceback": [None]}, {"ename": None}])
def test_what_is_valid_of_an_error_is_read(changes):
    assert explained([error(**changes) | {"execution_count": [1]}]) == [("device-oom", 1, None)]


def test_only_cells_with_output_count_toward_the_limit():
    quiet = [{"cell_type": "code", "outputs": []}] * 100_000
    assert explained([*quiet, error()]) == [("device-oom", 100_001, 4)]
    with pytest.raises(UnreadableError, match="10,000 of its cells"):
        explained([error()] * (MOST_CELLS + 1))


def test_a_huge_notebook_is_refused_in_a_line(tmp_path, capsys):
    with (tmp_path / "a.ipynb").open("wb") as file:
        file.write(json.dumps({"cells": [error()] * 1000}).encode())
        file.truncate(500 * 10**6)
    assert main(["explain", str(tmp_path / "a.ipynb")]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1) and "over 256 MiB" in printed.err


def test_the_limit_holds_for_a_pipe_and_not_for_a_log(monkeypatch):
    monkeypatch.setattr(logs, "LARGEST_NOTEBOOK_BYTES", 2**19)
    with pytest.raises(UnreadableError, match="limit for a notebook"):
        explained([error(evalue="x" * 2**20)])
    assert explain_file(io.BytesIO(b"step\n" * 2**18 + FULL_CARD.encode())) == explain(FULL_CARD)
