"""Pillow's images, matplotlib's figures, scikit-learn's trees and XGBoost's matrices.

Each keeps its data in C, where only its dimensions tell the size.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from accel_magic.frameworks.kinds import (
    OPAQUE,
    Block,
    Contents,
    Kind,
    lineage,
    name_of,
    stand_in_address,
    stored,
)
from accel_magic.model.readings import HOST

_PIXEL_BYTES = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16L": 2, "I;16B": 2, "I;16N": 2}  # else 4
# Measured. A figure has thousands of small objects, which would take too long to follow.
_ARTIST_BYTES = 4_000
_TICK_BYTES = 15_000
_AXES_BYTES = 30_000
_RASTERIZER_BYTES = 400_000  # at least: it grows with the longest line drawn
_DRAWN_FROM = ("ndarray", "Path", "Artist", "list")


def _in_c(owner: object, size: int, role: str) -> list[Block]:
    return [Block(stand_in_address(owner), HOST, size, role)]


def _image(image: object) -> Contents:
    state = stored(image)
    pixels = state.get("_im", state.get("im"))  # None until the file is decoded
    if name_of(type(pixels)) != "ImagingCore" or state.get("map") is not None:
        return Contents()
    width, height = pixels.size  # type: ignore[union-attr]
    row_bytes = width * _PIXEL_BYTES.get(pixels.mode, 4) + 8  # type: ignore[union-attr]
    return Contents(_in_c(pixels, height * row_bytes, "images"))


class OpenFigures(list[object]):
    """The figures that pyplot keeps until they are closed."""


def _pyplots_registry() -> Any:
    return stored(sys.modules.get("matplotlib._pylab_helpers")).get("Gcf")


def open_figures() -> OpenFigures:
    managers = list(getattr(_pyplots_registry(), "figs", {}).values())
    return OpenFigures(stored(stored(each).get("canvas")).get("figure") for each in managers)


def close_figures() -> None:
    _pyplots_registry().destroy_all()


def _figures(figures: OpenFigures) -> Contents:
    return Contents((), figures[:], len(figures))


def _artist(artist: object, size: int = _ARTIST_BYTES) -> Contents:
    """Its data, its parts, and the figure that it keeps alive."""
    children = [
        value
        for value in stored(artist).copy().values()
        if any(name_of(base) in _DRAWN_FROM for base in lineage(type(value)))
    ]
    return Contents(_in_c(artist, size, "figures"), children)


def _figure(figure: object) -> Contents:
    renderer = stored(stored(figure).get("canvas")).get("renderer")
    contents = _artist(figure)
    return contents._replace(children=[renderer, *contents.children])


def _axis(axis: object) -> Contents:
    ticks = sum(len(stored(axis).get(name, ())) for name in ("majorTicks", "minorTicks"))
    return Contents(_in_c(axis, ticks * _TICK_BYTES, "figures"))


def _renderer(renderer: object) -> Contents:
    state = stored(renderer)
    size = 4 * int(state["width"]) * int(state["height"]) + _RASTERIZER_BYTES
    return Contents(_in_c(renderer, size, "figures"))


def _tree(tree: object) -> Contents:
    module = sys.modules["sklearn.tree._tree"]
    nodes, outputs, classes = (
        getattr(module.Tree, name).__get__(tree)
        for name in ("capacity", "n_outputs", "max_n_classes")
    )
    size = nodes * (module.NODE_DTYPE.itemsize + 8 * outputs * classes)
    return Contents(_in_c(tree, size, "trees"))


def _dimensions(matrix: object) -> list[int]:
    """Rows, columns, and values that are not missing."""
    library, handle = sys.modules["xgboost.core"]._LIB, stored(matrix)["handle"]
    counts = {name: ctypes.c_uint64() for name in ("Row", "Col", "NonMissing")}
    if type(handle) is ctypes.c_void_p and handle.value:
        for name, count in counts.items():
            library[f"XGDMatrixNum{name}"](handle, ctypes.byref(count))
    return [count.value for count in counts.values()]


def _matrix(matrix: object) -> Contents:
    rows, _, values = _dimensions(matrix)
    # A value takes 8 bytes, and 10 once it has been trained on. A row has an offset and a label.
    return Contents(_in_c(matrix, 9 * values + 12 * rows, "matrices"))


def _quantile_matrix(matrix: object) -> Contents:
    rows, columns, values = _dimensions(matrix)
    # A value is its bin's number: within its column, and by rows as well as by columns.
    narrow = 1 if (stored(matrix)["max_bin"] or 0) <= 256 else 2
    width = narrow + (4 if values < rows * columns else narrow)  # with gaps, among all the bins
    return Contents(_in_c(matrix, width * values + 12 * rows, "matrices"))


FIGURES = Kind("open figures", "figures", _figures, library="matplotlib")
KINDS = {
    "PIL.Image": Kind("image", "object", _image),
    "accel_magic.OpenFigures": FIGURES,
    "matplotlib.Artist": Kind("artist", "object", _artist),
    "matplotlib.Axis": Kind("axis", "object", _axis),
    "matplotlib._AxesBase": Kind("Axes", "object", lambda axes: _artist(axes, _AXES_BYTES)),
    "matplotlib.Figure": Kind("figure", "object", _figure),
    "matplotlib.RendererAgg": Kind("renderer", "object", _renderer),
    "sklearn.Tree": Kind("tree", "object", _tree),
    "xgboost.DMatrix": Kind("DMatrix", "object", _matrix),
    "xgboost.QuantileDMatrix": Kind("QuantileDMatrix", "object", _quantile_matrix),
    "xgboost.ExtMemQuantileDMatrix": OPAQUE,  # on disk
    "xgboost._ProxyDMatrix": OPAQUE,
}
