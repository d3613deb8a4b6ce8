import gzip
import io
import json
import random
import re
import subprocess
import sys
import textwrap

import nbformat.v4 as nb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_magic import explain
from accel_magic.diagnose.engine import RULES
from accel_magic.diagnose.logs import explain_file
from accel_magic.diagnose.notebooks import UnreadableError
from accel_magic.diagnose.rule import Rank
from accel_magic.diagnose.text import in_pieces
from tests.support.kernel import ROOT
from tests.support.messages import CUDNN_ABORT, FULL_CARD, H100

LOG = f"Epoch 1/3 ━━━ naïve\n{CUDNN_ABORT}Aborted (core dumped)\n"


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "accel_magic", *map(str, arguments)],
        capture_output=True,
        cwd=ROOT,
        **{"input": b"", **options},
    )


def test_the_root_cause_comes_first_and_its_symptoms_not_at_all():
    (diagnosis,) = explain(LOG)
    assert diagnosis.code == "library-version-mismatch"
    assert explain("Aborted (core dumped)")[0].code == "process-died"


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "gbk"]
)
def test_encodings(encoding):
    saved = LOG.replace("\n", "\r\n").encode(encoding, errors="replace")
    assert explain_file(io.BytesIO(saved)) == explain(LOG)


def test_invalid_bytes_and_the_zeros_that_a_crash_leaves():
    saved = b"start \xff\xc3\x28\n" + LOG.encode() + b"\0" * 4096
    assert explain_file(io.BytesIO(saved)) == explain(LOG)


@pytest.mark.parametrize("width", range(40, 140, 7))
def test_a_message_wrapped_at_any_column(width):
    message = H100["torch-fragmented"]
    wrapped = "\n".join(message[n : n + width] for n in range(0, len(message), width))
    assert explain(wrapped) == explain(message)


@pytest.mark.parametrize("separator", ["\n", "\r", " "])
@pytest.mark.parametrize("offset", [-300, -100, -1, 0, 5000])
def test_a_message_that_straddles_two_pieces(separator, offset):
    filler = (f"step 7 loss 0.25{separator}" * 70_000)[: 2**20 + offset]
    saved = f"{filler}{separator}{FULL_CARD}{separator}{filler}".encode()
    assert explain_file(io.BytesIO(saved)) == explain(FULL_CARD)


@given(st.lists(st.text("ab\n", max_size=90), max_size=12))
def test_pieces_are_bounded_and_lose_nothing(chunks):
    whole = "".join(chunks)
    pieces = list(in_pieces(chunks, size=40, overlap=8))
    assert all(len(piece) <= 80 for piece in pieces)
    assert all(any(whole[n : n + 8] in piece for piece in pieces) for n in range(len(whole)))


def test_source_quoted_in_a_traceback_is_no_evidence():
    quoted = '"Cannot re-initialize CUDA in forked subprocess. To use CUDA with "'
    by_ipython = (
        f"File ~/torch/cuda/__init__.py:289, in _lazy_init()\n    284     {quoted}\n--> 289 go()"
    )
    by_python = f'  File "train.py", line 3, in <module>\n    check({quoted})'
    for traceback in (by_ipython, by_python):
        assert explain(f"{traceback}\nNameError: name 'go' is not defined") == []


@given(st.lists(st.sampled_from([s.anchor for r in RULES.values() for s in r.signs]) | st.text()))
def test_any_text_can_be_read(parts):
    assert all(diagnosis.title and diagnosis.fixes for diagnosis in explain(" ".join(parts)))


@pytest.mark.parametrize(
    "content", [random.Random(1).randbytes(9000), gzip.compress(LOG.encode()), bytes(500)]
)
def test_binary_files(content):
    with pytest.raises(UnreadableError, match="binary"):
        explain_file(io.BytesIO(content))


def test_a_notebook_is_explained_cell_by_cell(tmp_path):
    error = nb.new_output("error", ename="RuntimeError", evalue=FULL_CARD, traceback=[])
    cells = [
        nb.new_markdown_cell(H100["torch-assert"]),
        nb.new_code_cell("train()", execution_count=7, outputs=[error]),
        nb.new_code_cell(f"# {FULL_CARD}"),
        nb.new_code_cell("!sh run", outputs=[nb.new_output("stream", text=LOG)]),
    ]
    saved = nb.writes(nb.new_notebook(cells=cells)).encode()
    found = json.loads(command("explain", "--json", input=saved).stdout)
    assert [(d["code"], d["facts"]["cell"]) for d in found] == [
        ("device-oom", 2),
        ("library-version-mismatch", 4),
    ]
    (tmp_path / "a.ipynb").write_bytes(saved)
    assert command("explain", tmp_path / "a.ipynb").stdout.startswith(b"== cell 2, In [7] ==")


@pytest.mark.parametrize("name", ["missing.log", "model.bin", "torn.ipynb", "."])
def test_a_file_that_cannot_be_read_gets_one_line(tmp_path, name):
    (tmp_path / "model.bin").write_bytes(random.Random(1).randbytes(9000))
    (tmp_path / "torn.ipynb").write_text('{"cells": [{"outputs": ')
    done = command("explain", tmp_path / name)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)
    assert done.stderr.startswith(b"accel-magic: cannot read ")


def test_the_other_files_are_still_explained(tmp_path):
    (tmp_path / "a.log").write_text(FULL_CARD)
    done = command("explain", "--json", tmp_path / "missing.log", tmp_path / "a.log")
    assert done.returncode == 2
    assert json.loads(done.stdout)[0]["facts"]["file"] == str(tmp_path / "a.log")


def test_the_command_line():
    quiet = command("explain", input=b"all is well\n")
    assert (quiet.returncode, quiet.stdout[:8]) == (0, b"No error")
    assert json.loads(command("status", "--json").stdout)["devices"][0]["id"] == "host"
    assert b"Host RAM" in command("status").stdout
    assert command().returncode == command("stats").returncode == 2


@pytest.mark.parametrize("prefix", ["[rank0]: ", " 3: ", "2024-01-01 12:00:00,123 - INFO - "])
def test_prefixes_added_before_or_after_wrapping(prefix):
    message = H100["torch-fragmented"]
    cut = [(prefix + message)[n : n + 80] for n in range(0, len(prefix + message), 80)]
    by_word = [prefix + line for line in textwrap.wrap(message, 60)]
    for lines in (cut, [*cut, "x" * 150], by_word):
        assert explain("\n".join(lines)) == explain(message)


@pytest.mark.slow
def test_a_message_is_found_at_any_offset_among_the_catalogues_own_words():
    signs = [sign for rule in RULES.values() for sign in rule.signs]
    words = sorted({word for sign in signs[::4] for word in re.findall("[A-Za-z]+", sign.anchor)})
    filler = "".join(f"word_{word}_\n" for word in words if not explain(f"word_{word}_"))
    padding = filler * (70_000 // len(filler) + 1)
    assert not explain(padding * 2)
    clear = [sign for sign in signs if sign.rank > Rank.SYMPTOM and len(sign.anchor) > 14]
    clear = [sign for sign in clear if not sign.unless]  # which the words around may set off
    for offset, sign in enumerate(clear[:: len(clear) // 24]):
        found = explain(f"{'é' * (offset % 3)}{'x' * offset}\n{padding}{sign.example}\n{padding}")
        assert explain(sign.example)[0].code in [d.code for d in found], sign.example


@pytest.mark.parametrize("filler", ["step 7 loss 0.25 on cuda:0\n", "QUJD" * 19 + "\n"])
def test_every_message_is_found_deep_in_a_large_log(filler):
    padding = filler * (70_000 // len(filler))
    for sign in [sign for rule in RULES.values() for sign in rule.signs][::11]:
        found = explain(f"{padding}{sign.example}\n{padding}")
        assert found[0].code == explain(sign.example)[0].code, sign.example


def test_harmless_repeats_do_not_hide_a_later_message_in_a_large_log():
    harmless = ("step 7\n" * 3000 + "Process finished with exit code 0\n") * 20
    (found,) = explain(f"{harmless}Process finished with exit code 137\n" + "step 8\n" * 9000)
    assert found.code == "host-oom"


def test_nor_do_a_few_more_after_it():
    harmless = "Process finished with exit code 0\n"
    (found,) = explain(f"{harmless * 30}Process finished with exit code 137\n{harmless * 5}")
    assert found.code == "host-oom"
