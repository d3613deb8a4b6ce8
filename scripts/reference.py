"""Writes the files that are made from the rules: `make docs`."""

import json
from pathlib import Path

from accel_magic import explain
from accel_magic.diagnose.catalogue import FILE as ANCHORS
from accel_magic.diagnose.engine import RULES
from accel_magic.diagnose.findings import word

PAGE = Path(__file__).parents[1] / "docs/errors.md"
SNAPSHOT = Path(__file__).parents[1] / "tests/fixtures/explanations.txt"
INTRODUCTION = """\
# Error catalogue

<!-- Written by `make docs` from accel_magic/diagnose/rules. Edit those, not this page. -->

An explanation starts with one of these codes, and `%accel explain CODE` shows its page.
[Explanations](explanations.md) says where errors are looked for, and which one is shown.
"""


def _known(sign):
    # "Known message" is how the rules tell this page from a log, should a cell print it.
    example = " ".join(sign.example.split())
    return f"- Known message ({sign.source}): ``` {example} ```\n"


def catalogue():
    index = "".join(f"| [{code}](#{code}) | {rule.page.title} |\n" for code, rule in RULES.items())
    parts = [INTRODUCTION, f"| Code | Trouble |\n|---|---|\n{index}"]
    for code, (page, signs, *_) in RULES.items():
        parts += [
            f"## {code}\n\n{page.title[0].upper()}{page.title[1:]}.\n",
            *(f"{paragraph}\n" for paragraph in page.findings),
            "What usually helps:\n\n" + "".join(f"- {fix}\n" for fix in word(page).fixes),
        ]
        if signs:
            summary = f"<details><summary>{len(signs)} messages</summary>\n"
            parts += [summary, "".join(map(_known, signs)), "</details>\n"]
    return "\n".join(parts)


def anchors():
    by_code = {code: sorted({sign.anchor for sign in rule.signs}) for code, rule in RULES.items()}
    return json.dumps(by_code, indent=0) + "\n"


def snapshot():
    """What each sign's example is told, so that a change of wording shows in a diff."""
    lines = []
    for sign in (sign for rule in RULES.values() for sign in rule.signs):
        found = explain(sign.example)[0]
        lines += [f"{found.code} ({found.cause}) <- {sign.anchor!r}", f"  {found.title}"]
        lines += [f"  {found.facts}"] * bool(found.facts) + [f"  - {fix}" for fix in found.fixes]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    SNAPSHOT.write_text(snapshot(), encoding="utf-8")
    ANCHORS.write_text(anchors(), encoding="utf-8")
    PAGE.write_text(catalogue(), encoding="utf-8")
