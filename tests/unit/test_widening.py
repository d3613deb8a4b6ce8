"""What a line makes, worked out from its source, against what NumPy really makes."""

import itertools

import numpy as np
import pytest

from accel_magic.diagnose.memory.widening import widening_on
from accel_magic.model.holders import Layout

EXPRESSIONS = [
    "a / 255",
    "a * 2",
    "a * 0.5",
    "(a - a.min()) / (a.max() - a.min())",
    "(a - a.mean()) / a.std()",
    "a.astype(float)",
    "a.astype(np.float32) / 255",
    "a / np.float32(255)",
]


def arrays_and_layouts(dtype):
    a = np.arange(1, 25, dtype=dtype).reshape(2, 3, 4)
    return {"a": a, "np": np}, {"a": Layout(a.shape, dtype, a.itemsize)}


@pytest.mark.parametrize(
    ("dtype", "expression"),
    [*itertools.product(["uint8", "int16", "int32", "float32"], EXPRESSIONS)],
)
def test_a_widening_is_found_where_numpy_makes_one(dtype, expression):
    variables, layouts = arrays_and_layouts(dtype)
    made, found = eval(expression, variables), widening_on(f"b = {expression}", layouts)
    assert (found and found.bytes) == (made.nbytes if made.dtype == np.float64 else None)


@pytest.mark.parametrize("target", ["a", "b"])
@pytest.mark.parametrize("expression", EXPRESSIONS[:1] + EXPRESSIONS[2:5])
def test_the_line_in_float32_gives_the_same_values(target, expression):
    variables, layouts = arrays_and_layouts("uint8")
    expected = eval(expression, variables)
    exec(widening_on(f"{target} = {expression}", layouts).in_place, variables)
    assert variables[target].dtype == np.float32
    np.testing.assert_allclose(variables[target], expected, atol=1e-6)
