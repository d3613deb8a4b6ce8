"""How a framework's file describes its objects to the count of holders.

Readers go through the library's own classes, never through the object's: a subclass of the
user's may override any attribute.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from accel_magic.model.holders import Form, Layout

MOST_SAMPLED = 20_000  # items of one container
GRAPHS = "autograd graphs"


class Block(NamedTuple):
    """One stretch of memory. Whatever shares it gives the same `address`."""

    address: int
    device: str
    bytes: int
    role: str  # a plural noun
    borrowed: bool = False  # it may lie inside another block, or in a mapped file


class Contents(NamedTuple):
    blocks: Sequence[Block] = ()
    children: Sequence[object] = ()
    population: int = 0  # how many children there are, where `children` is a sample
    unsized: bool = False  # it may hold much more, in C


class Kind(NamedTuple):
    noun: str
    form: Form
    contents: Callable[[Any], Contents] | None = None  # by default, whatever it refers to
    layout: Callable[[Any], Layout] | None = None
    # In place of `contents`, while another thread may be changing the object without the GIL.
    safe_contents: Callable[[Any], Contents] | None = None
    library: str | None = None  # its top-level package
    locks: bool = False  # it cannot be read at all while its library may be at work
    wraps_users_data: bool = False  # what it holds is of any library, so it has none
    caveat: str | None = None  # a sentence on what its size leaves out or overstates
    hides_graphs: bool = False  # the tensors that it saved for a backward pass cannot be read


# Machinery whose references lead everywhere, and to none of the user's data.
OPAQUE = Kind("object", "object", lambda _: Contents())
UNSIZED = Kind("object", "object", lambda _: Contents(unsized=True))


def stand_in_address(owner: object, part: int = 0) -> int:
    """For memory whose address is unknown. Negative, so that no borrowed block lies inside it."""
    return -id(owner) * 256 - part


def stride(length: int) -> int:
    """Odd, so that it does not fall in step with pairs."""
    return -(-length // MOST_SAMPLED) | 1


def lineage(kind: type) -> tuple[type, ...]:
    return type.__dict__["__mro__"].__get__(kind)  # type: ignore[no-any-return]


def namespace_of(kind: type) -> Any:
    return type.__dict__["__dict__"].__get__(kind)


def name_of(kind: type) -> str:
    return str(type.__dict__["__name__"].__get__(kind))


def stored(owner: object) -> dict[str, Any]:
    """An object's attributes as they are stored, so that no property or `__getattr__` runs."""
    for base in lineage(type(owner)):
        descriptor = namespace_of(base).get("__dict__")
        if name_of(type(descriptor)) in ("getset_descriptor", "member_descriptor"):
            with contextlib.suppress(AttributeError, TypeError):
                state = descriptor.__get__(owner)
                return state if type(state) is dict else {}
    return {}
