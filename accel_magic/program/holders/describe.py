"""Says what a holder is, in a few words."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from accel_magic.frameworks.kinds import GRAPHS, Kind, name_of
from accel_magic.model.holders import Form, Layout
from accel_magic.model.units import format_bytes, shorten
from accel_magic.program.holders.walk import PLAIN, Readers, builtin_base
from accel_magic.program.pauses import if_readable

_ITEMS_LOOKED_AT = 5


class Description(NamedTuple):
    what: str
    form: Form
    layout: Layout | None = None
    length: int | None = None
    scalars: bool = False
    library: str | None = None
    item_layout: Layout | None = None


def layout_of(value: object, kind: Kind | None) -> Layout | None:
    with if_readable():
        if kind and kind.layout:
            return kind.layout(value)
    return None


def describe(
    value: object, readers: Readers, roles: Mapping[str, float], *, graphs: bool
) -> Description:
    """`roles` has the bytes that it holds of each sort."""
    kind = readers.of(value)[1]
    name = shorten(name_of(type(value)), 40)
    if kind and kind.form in ("array", "table"):
        extra = ", with its autograd graph" if graphs else ""
        extra += ", with its gradient" if "gradients" in roles else ""
        return Description(
            kind.noun + extra, kind.form, layout_of(value, kind), library=kind.library
        )
    if kind and kind.form == "optimizer":
        return Description(f"{name}: optimizer state", "optimizer")
    if kind and kind.form == "model":
        names = {"parameters": "parameters", "gradients": "gradients", "tensors": "buffers"}
        names |= {"variables": "variables", "arrays": "arrays", GRAPHS: GRAPHS}
        parts = [f"{format_bytes(int(roles[r]))} {n}" for r, n in names.items() if roles.get(r)]
        return Description(f"{name}: {', '.join(parts) or 'model'}", "model")
    if kind and kind.form == "figures":
        length = builtin_base(value).__len__(value)
        what = f"{length:,} open figure{'s' * (length != 1)}, kept until `plt.close`"
        return Description(what, "figures", length=length, library=kind.library)
    if base := builtin_base(value):
        return _container(value, base, name, readers, graphs)
    if kind and kind.contents:  # an image does not "hold images"
        return Description(name, "object", library=kind.library)
    held = sorted((role for role in roles if role != PLAIN), key=lambda role: -roles[role])
    return Description(f"{name}, holding {' and '.join(held[:2])}" if held else name, "object")


def _container(value: object, base: type, name: str, readers: Readers, graphs: bool) -> Description:
    length = base.__len__(value)  # type: ignore[attr-defined]
    values = dict.values(value) if base is dict else base.__iter__(value)  # type: ignore[arg-type,attr-defined]
    items = list(itertools.islice(values, _ITEMS_LOOKED_AT))
    kinds = [readers.of(item)[1] for item in items]
    nouns = {kind.noun if kind else "item" for kind in kinds}
    noun = nouns.pop() if len(nouns) == 1 else "item"
    plural = "" if length == 1 or noun.endswith("s") else "s"
    layouts = [layout_of(item, kind) for item, kind in zip(items, kinds, strict=True)]
    alike = len({layout.dtype if layout else None for layout in layouts}) == 1
    first = layouts[0] if alike and layouts[0] and layouts[0].dtype else None
    what = f"{name} of {length:,} {f'{first.dtype} ' if first else ''}{noun}{plural}"
    what += f", with their {GRAPHS}" if graphs else ""
    scalars = bool(items) and all(layout and set(layout.shape) <= {1} for layout in layouts)
    library = next((kind.library for kind in kinds if kind), None)
    return Description(what, "container", None, length, scalars, library, first)
