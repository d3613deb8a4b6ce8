"""What can be known of the rules without importing them, which takes a tenth of a second.

`make docs` writes catalogue.json from the rules, and a test holds it to them.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path

from accel_magic.diagnose import excerpts, text
from accel_magic.diagnose.index import Index

FILE = Path(__file__).with_suffix(".json")


@functools.cache
def _anchors_by_code() -> dict[str, list[str]]:
    return dict(json.loads(FILE.read_bytes()))


@functools.cache
def _index() -> Index:
    return Index(anchor for anchors in _anchors_by_code().values() for anchor in anchors)


def codes() -> list[str]:
    return list(_anchors_by_code())


def may_match(printed: str) -> bool:
    """False if the text holds no message's anchor, as is the case for nearly all output."""
    for reading in text.readings(printed, _index().known_words):
        if anchors := _index().possible_in(reading):
            squeezed = excerpts.squeeze(reading)
            if any(excerpts.squeeze(anchor) in squeezed for anchor in anchors):
                return True
    return False
