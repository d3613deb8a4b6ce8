"""What can be known of the rules without importing them, which takes a tenth of a second.

`make docs` writes catalogue.json from the rules, and a test holds it to them.
"""

from __future__ import annotations

import functools
import itertools
import json
from pathlib import Path

from accel_magic.diagnose import text
from accel_magic.diagnose.index import Index
from accel_magic.diagnose.text import squeeze

FILE = Path(__file__).with_suffix(".json")
_SHORT = 2000  # characters


@functools.cache
def _anchors_by_code() -> dict[str, list[str]]:
    return dict(json.loads(FILE.read_bytes()))


@functools.cache
def _anchors() -> dict[str, bytes]:
    anchors = itertools.chain.from_iterable(_anchors_by_code().values())
    return {anchor: squeeze(anchor) for anchor in anchors}


@functools.cache
def _index() -> Index:
    return Index(_anchors())


def codes() -> list[str]:
    return list(_anchors_by_code())


def may_match(printed: str) -> bool:
    """False if the text holds no message's anchor, as is the case for nearly all output."""
    if len(printed) <= _SHORT:  # the index is not worth building
        squeezed = b" ".join(map(squeeze, text.cleaned(printed)))
        return any(anchor in squeezed for anchor in _anchors().values())
    for reading in text.readings(printed, _index().known_words):
        squeezed = squeeze(reading)
        if any(_anchors()[anchor] in squeezed for anchor in _index().possible_in(reading)):
            return True
    return False
