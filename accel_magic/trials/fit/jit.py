"""A `jax.jit` function, measured by its compiler's own plan. Nothing of it runs."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from accel_magic.frameworks import jax as jax_framework
from accel_magic.model.fit import Fit, Option
from accel_magic.model.readings import HOST
from accel_magic.program.workload.failed_frames import FailedFrames, OwnFrame
from accel_magic.program.workload.values import layout
from accel_magic.trials.fit.passes import quietly
from accel_magic.trials.fit.references import GoneError, Reference, refer_to, weakly
from accel_magic.trials.fit.room import ReadHost, free_in_ram
from accel_magic.trials.fit.slicing import bound_in, path_of, reads
from accel_magic.trials.fit.statements import calls_in
from accel_magic.trials.fit.step import UnmeasurableError

_USABLE = 0.88
_MOST_COMPILATIONS = 4


@dataclass
class JitStep:
    function: Reference
    arguments: dict[int | str, Reference]  # by place or keyword, with shapes in place of arrays
    batch: frozenset[int | str]
    batch_size: int
    device: str

    def variables(self) -> dict[str, Any]:
        try:
            return {"function": self.function(), **{f"{k}": v() for k, v in self.arguments.items()}}
        except GoneError:
            raise UnmeasurableError("its function was released with the error's frames") from None


def capture_jit(failed: FailedFrames) -> JitStep | None:
    """JAX runs ahead, so the error can come at a later line that waits for the result."""
    for frame in reversed(failed.own):
        nearby = calls_in(frame.loops[0] if frame.loops else frame.scope)
        waited_for = {name for node in frame.calls for name in reads(node)}
        assignments = (n for n in ast.walk(frame.scope) if isinstance(n, ast.Assign))
        earlier = [n.value for n in assignments if bound_in(n.targets) & waited_for]
        for call in (*frame.calls, *(call for call in reversed(nearby) if call in earlier)):
            function = frame.value(call.func)
            # Those of `jax.numpy` are jitted too.
            module = str(getattr(function, "__module__", ""))
            if type(function).__name__ == "PjitFunction" and not module.startswith("jax."):
                return _capture(frame, call, function)
    return None


def _capture(frame: OwnFrame, call: ast.Call, function: object) -> JitStep:
    jax = sys.modules["jax"]
    nodes: dict[int | str, ast.expr] = dict(enumerate(call.args))
    nodes |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    values = {key: _shapes(frame, node) for key, node in nodes.items()}
    # Weights have no leading axis in common. The batch comes after them, by custom.
    leading = {
        key: {leaf.shape[0] for leaf in jax.tree.leaves(value) if getattr(leaf, "shape", ())}
        for key, value in values.items()
        if not _is_key(value)
    }
    sizes = {key: min(found) for key, found in leading.items() if len(found) == 1}
    if not sizes:
        raise UnmeasurableError("no argument of the jitted function is a batch")
    size = list(sizes.values())[-1]
    results = [n for n in ast.walk(frame.scope) if isinstance(n, ast.Assign) and n.value is call]
    carried = bound_in(target for node in results for target in node.targets)
    batch = (key for key in sizes if sizes[key] == size and path_of(nodes[key]) not in carried)
    pools = jax_framework.pools()
    return JitStep(
        weakly(function),
        {key: refer_to(value) for key, value in values.items()},
        frozenset(batch),
        size,
        pools[0].device_id if pools else HOST,
    )


def _is_key(value: Any) -> bool:
    return getattr(value, "shape", None) == (2,) and str(value.dtype) == "uint32"


def _shapes(frame: OwnFrame, node: ast.expr) -> Any:
    jax, value = sys.modules["jax"], frame.value(node)
    match node:
        case ast.Subscript(whole, ast.Slice(lower, ast.expr() as upper, None)):
            array: Any = frame.value(whole)
            start, stop = frame.value(lower or ast.Constant(0)), frame.value(upper)
            if layout(array) and type(start) is int and type(stop) is int:
                rows = len(range(array.shape[0])[start:stop])
                return jax.ShapeDtypeStruct((rows, *array.shape[1:]), array.dtype)
    if value is None and not isinstance(node, ast.Constant):
        raise UnmeasurableError(f"the argument `{ast.unparse(node)}` is not in a variable")

    def shape_of(leaf: Any) -> Any:
        is_array = layout(leaf) or isinstance(leaf, jax.Array)
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if is_array else leaf

    return jax.tree.map(shape_of, value)


def measure_jit(
    step: JitStep, variables: dict[str, Any], host: ReadHost, progress: Callable[[str], None]
) -> Fit:
    pools = [pool for pool in jax_framework.pools() if pool.device_id == step.device]
    if pools and pools[0].total_bytes is None:
        raise UnmeasurableError(f"JAX does not say how much of {step.device} it may use")
    free = sum((pool.total_bytes or 0) - pool.allocated.current for pool in pools)
    free = free if pools else free_in_ram(host).bytes
    peaks: dict[int, int] = {}

    def plan(size: int) -> None:
        progress(f"Compiling your function for a batch of {size}...")
        peaks[size] = _planned_bytes(step, variables, size)

    plan(step.batch_size)
    usable, size = free * _USABLE, step.batch_size
    for _ in range(_MOST_COMPILATIONS - 1):
        # A line through the last two plans, or at first through the origin.
        (a, at_a), (b, at_b) = [(0, 0), *peaks.items()][-2:]
        slope = (at_b - at_a) / (b - a)
        size = max(1, int(b + (usable - at_b) / slope)) if slope > 0 else 1
        if size in peaks or 0.9 * usable <= at_b <= usable:
            break
        plan(size)
    largest = max((size for size, peak in peaks.items() if peak <= usable), default=0)
    if not largest and 1 not in peaks:
        raise UnmeasurableError("the compiler's plans do not shrink steadily with the batch")
    option = Option(None, largest, peaks[largest or 1])
    tried = tuple(sorted(peaks))
    return Fit(step.device, free, step.batch_size, (option,), largest, tried=tried, compiled=True)


def _planned_bytes(step: JitStep, variables: dict[str, Any], size: int) -> int:
    jax = sys.modules["jax"]

    def resized(leaf: Any) -> Any:
        if not getattr(leaf, "shape", ()):
            return leaf
        return jax.ShapeDtypeStruct((size, *leaf.shape[1:]), leaf.dtype)

    given = {key: variables[f"{key}"] for key in step.arguments}
    given |= {key: jax.tree.map(resized, given[key]) for key in step.batch}
    positional = [value for key, value in given.items() if isinstance(key, int)]
    keywords = {key: value for key, value in given.items() if isinstance(key, str)}
    try:
        with quietly():
            plan = variables["function"].lower(*positional, **keywords).compile().memory_analysis()
    except Exception as error:
        raise UnmeasurableError(
            f"for a batch of {size} it does not compile: `{type(error).__name__}`"
        ) from None
    if plan is None or not plan.output_size_in_bytes:
        raise UnmeasurableError("this release of JAX gives no plan of its memory")
    leaves = jax.tree.leaves([given[key] for key in step.batch])
    batch = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves if hasattr(leaf, "dtype"))
    # `peak_memory_in_bytes` leaves out the temporaries.
    planned = plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return int(planned + batch)
