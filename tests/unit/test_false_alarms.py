"""Text that speaks of a trouble which has not happened."""

import inspect
import json
import pydoc

import pytest

from accel_magic import explain
from accel_magic.diagnose.engine import RULES, diagnose
from accel_magic.diagnose.notebooks import explain_notebook
from accel_magic.diagnose.rule import Rank
from accel_magic.model.diagnosis import Evidence, Failure

ERRORS = [
    sign.example
    for rule in RULES.values()
    for sign in rule.signs[::6]
    if len(sign.example) < 200 and not any(mark in sign.example for mark in "`\n")
]
FORECASTS = [
    (rule.code, sign)
    for rule in RULES.values()
    for sign in rule.signs
    if sign.foresees in ("hang", "error")
]
FULL = "RuntimeError: CUDA error: out of memory"
FORK = (
    "popen_fork.py:66: RuntimeWarning: os.fork() was called. os.fork() is incompatible with"
    " multithreaded code, and JAX is multithreaded\n  self.pid = os.fork()\n"
)


def codes(found):
    return [diagnosis.code for diagnosis in found]


def printed(text, ending):
    return codes(diagnose([Evidence(Failure(text, origin="output", ending=ending))]))


@pytest.mark.parametrize(
    ("ending", "seconds", "told"),
    [
        ("finished", 2, False),
        ("finished", 60, True),
        ("finished", None, True),
        ("interrupted", 2, True),
    ],
)
def test_retracing_is_no_news_after_a_quick_cell(ending, seconds, told):
    text = "5 out of the last 5 calls to <function step> triggered tf.function retracing."
    failure = Failure(text, origin="output", ending=ending, seconds=seconds)
    assert codes(diagnose([Evidence(failure)])) == ["recompiling"] * told


def test_any_message_quoted_in_advice_is_no_error():
    for message in ERRORS:
        assert explain(f"If you get `{message}` errors, keep one copy.") == [], message


@pytest.mark.parametrize(
    "mention",
    [
        f'When you see "{FULL}. Tried to allocate", lower the batch size.',
        f"If you're seeing {FULL}, restart",
        f"Should you run into\t`{FULL[:20]}\n{FULL[20:]}`, restart",
        f"You may encounter {FULL} on small cards",
        f"Long prompts can cause {FULL}",
        f"To avoid {FULL}, use fewer frames",
        f"usage: train.py\n\noptions:\n  -h  show this help message\n  --lean  after {FULL}",
        f"for batch in data:\n    # {FULL} with 64\n    step(batch)",
        f'if full:\n    logger.error("{FULL}")',
    ],
)
def test_a_mention_is_no_error_and_hides_none(mention):
    assert explain(mention) == []
    for text in (f"{mention}\n{FULL}", f"{FULL}\n{mention}"):
        assert codes(explain(text)) == ["device-oom"]


def test_advice_ends_with_its_sentence():
    assert codes(explain(f"If you see this, report it. {FULL}")) == ["device-oom"]


def documented():
    """Takes a step.

    RuntimeError: CUDA error: out of memory
    """


def test_help_and_printed_source():
    assert explain(documented.__doc__)
    assert explain(inspect.getsource(documented)) == []
    assert explain(pydoc.render_doc(documented, "Help on %s:", renderer=pydoc.plaintext)) == []


def test_a_pools_traceback_in_triple_quotes_is_no_docstring():
    text = f'_RemoteTraceback:\n"""\nTraceback (most recent call last):\n{FULL}\n"""'
    assert codes(explain(text)) == ["device-oom"]


@pytest.mark.parametrize(("code", "sign"), FORECASTS, ids=[sign.anchor for _, sign in FORECASTS])
def test_a_forecast_counts_only_if_it_may_have_come_true(code, sign):
    assert sign.rank is Rank.WARNING
    assert printed(sign.example, "finished") == []
    assert printed(sign.example, "interrupted") == [code]
    assert printed(sign.example, "failed") == ([code] if sign.foresees == "error" else [])


def test_a_command_can_go_wrong_in_a_cell_that_finishes():
    assert printed(f"{FORK}^C\n", "finished") == ["fork-after-init"]
    assert printed(f"{FORK}Segmentation fault (core dumped)\n", "finished") == ["fork-after-init"]


def test_a_log_shows_by_its_progress_that_it_did_not_hang():
    assert explain(f"{FORK}Map: 100%|####| 40/40\n") == []
    for text in (f"{FORK}Map:   0%|    | 0/40\n", f"Map: 100%|####| 40/40\n{FORK}"):
        assert codes(explain(text)) == ["fork-after-init"]


def test_a_saved_cell_says_how_it_ended():
    stream = {"output_type": "stream", "text": FORK}
    errors = [[{"output_type": "error", "ename": n}] for n in ("KeyError", "KeyboardInterrupt")]
    cells = [{"outputs": [stream, *error]} for error in ([], *errors)]
    assert [d.facts["cell"] for d in explain_notebook(json.dumps({"cells": cells}))] == [3]
