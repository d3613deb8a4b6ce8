"""Every rule is whole, and every message is found however it was saved."""

import re
import textwrap

import pytest

from accel_magic import explain
from accel_magic.diagnose.engine import RULES
from accel_magic.diagnose.findings import word
from accel_magic.render.diagnosis import diagnosis_view, page_view

each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
NOISE = "Epoch 1/10\n 12/500 [=>....] - ETA: 3s - loss: 0.69\n"


def first(text):
    return [(d.code, d.cause, d.facts) for d in explain(text)[:1]]


@each_rule
def test_each_message_gives_its_code_first(rule):
    for sign in rule.signs:
        assert sign.source and sign.anchor in " ".join(sign.example.split()), sign.anchor
        found = explain(sign.example)
        assert [d.code for d in found[:1]] == [rule.code], sign.example
        assert 1 <= len(found[0].fixes) <= 3
        shown = diagnosis_view(found[0]).text()
        assert not re.search(r"\{\w+\}", shown) and shown.count("`") % 2 == 0, shown


@each_rule
def test_near_misses_give_nothing(rule):
    assert rule.near_misses or not rule.signs
    for text in rule.near_misses:
        assert explain(text) == [], text


@each_rule
@pytest.mark.slow
def test_our_own_words_give_nothing(rule):
    page = word(rule.page)
    assert explain(page_view(page).text()) == []
    assert explain("\n".join([*page.findings, *page.fixes])) == []
    for sign in rule.signs:
        diagnosis = explain(sign.example)[0]
        words = "\n".join([diagnosis.title, *diagnosis.evidence, *diagnosis.fixes])
        for text in (diagnosis_view(diagnosis, page).text(), repr(diagnosis), words):
            assert explain(text) == [], text


@each_rule
@pytest.mark.slow
def test_a_saved_log_reads_like_a_clean_one(rule):
    for sign in rule.signs:
        lines = sign.example.splitlines()
        variants = [
            NOISE + sign.example + "\n" + NOISE,
            "\ufeff" + "\r\n".join(lines) + "\r\n",
            " 40%|####   | 4/10\r" + "\n".join(f"\x1b[1;31m{line}\x1b[0m" for line in lines),
            *("\n".join(p + line for line in lines) for p in ("> ", "[rank3]: ", "[10:15:02] ")),
        ]
        if not sign.line:
            by_word = [
                part
                for line in lines
                for part in textwrap.wrap(line, 72, break_long_words=False, break_on_hyphens=False)
            ]
            by_column = [line[n : n + 80] for line in lines for n in range(0, len(line), 80)]
            variants += ["\n".join(f"> {part}" for part in by_word), "\n".join(by_column)]
        for text in variants:
            assert first(text) == first(sign.example), text


# The characters in each code's patterns of over 200. Lower a figure when you can; never raise one.
LONG_PATTERNS = {
    "collective-failure": 265,
    "cpu-only-build": 2007,
    "device-mismatch": 3017,
    "device-oom": 3174,
    "driver-too-old": 4990,
    "hardware-fault": 414,
    "host-oom": 3381,
    "library-missing": 19490,
    "library-version-mismatch": 2135,
    "no-device": 14253,
    "process-died": 5499,
    "tpu-unreachable": 3090,
    "unsupported-architecture": 6584,
    "unsupported-cpu": 3918,
    "unsupported-op": 972,
}


@each_rule
def test_no_pattern_is_added_to_the_long_ones_or_grows(rule):
    sizes = [len(p) for s in rule.signs for p in (s.then, s.before, s.near, s.unless, s.line)]
    assert sum(size for size in sizes if size > 200) <= LONG_PATTERNS.get(rule.code, 0)
