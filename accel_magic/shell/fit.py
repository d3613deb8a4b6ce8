"""`%accel fit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from accel_magic.log import log_error
from accel_magic.model.fit import Fit
from accel_magic.model.readings import DeviceStatus
from accel_magic.monitor.release import release
from accel_magic.program.frames import local_variables
from accel_magic.program.holders.roots import frames_of, linked
from accel_magic.render.fit import fit_json, fit_view
from accel_magic.render.message import message_view
from accel_magic.render.view import View
from accel_magic.shell import namespace
from accel_magic.shell.free import drop_traceback
from accel_magic.shell.output import warn

if TYPE_CHECKING:
    from accel_magic.shell.extension import Extension

_NOTHING = "Nothing to measure: no step has run out of memory, or run under `%%accel memory`."
_FITS_NOW = (
    "The batch that failed fits now, so something else took the memory: longer samples, or"
    " results that were kept from step to step."
)


def fit(extension: Extension, *, as_json: bool) -> None:
    output, remarks = extension.output, list[str]()
    # In a terminal, and between watched cells, a line cannot be replaced.
    in_place = not as_json and extension.monitor.watching and hasattr(extension.shell, "kernel")

    def show(view: View) -> None:
        output.post_view("fit", view, "") if in_place else output.show(view)

    def progress(text: str) -> None:
        if not as_json:
            show(message_view(text))

    try:
        found = _measure(extension, progress, remarks)
    except KeyboardInterrupt:
        found = None  # its frames hold a trial's tensors
    if found is None:
        progress("Interrupted. Your model and variables are as they were.")
        raise KeyboardInterrupt
    if isinstance(found, str):
        if as_json:
            output.print_json(None)
            warn(found)
        else:
            show(message_view(" ".join([found, *remarks])))
        return
    extension.errors.retries.fitted = found
    if as_json:
        output.print_json(fit_json(found))
    else:
        fixable = extension.errors.retries.uses_fit() and extension.errors.retries.has_one()
        show(fit_view(found, released=bool(remarks), fixable=fixable))


def _make_room(extension: Extension) -> list[str]:
    """Releases the last error's frames, and says so unless that had been done."""
    frames = frames_of(linked(namespace.stored_errors(extension.shell)))
    had_variables, remarks = any(map(local_variables, frames)), list[str]()
    release(extension.monitor, lambda: remarks.extend(drop_traceback(extension.shell)))
    return remarks if had_variables else []


def _measure(
    extension: Extension, progress: Callable[[str], None], remarks: list[str]
) -> Fit | str:
    """The result, or the line that says why there is none."""
    from accel_magic.trials.fit.jit import JitStep, measure_jit
    from accel_magic.trials.fit.search import measure
    from accel_magic.trials.fit.step import UnmeasurableError

    steps, monitor = extension.steps, extension.monitor

    def host() -> DeviceStatus:
        return monitor.status().devices[0]

    extension.errors.give_back_reserve()
    steps.remember_error()
    step, problem = steps.step, steps.problem
    if step is None and problem is None:
        return _NOTHING
    try:
        if step is None:
            raise UnmeasurableError(problem)
        variables = step.variables()  # which keeps a function's own model while we need it
        remarks += _make_room(extension)
        extension.errors.take_reserve()  # the next cell will not have that room either
        if isinstance(step, JitStep):
            found = measure_jit(step, variables, host, progress)
        else:
            found = measure(step, variables, host, progress)
    except UnmeasurableError as error:
        return f"This step cannot be measured: {error}."
    except Exception as error:
        log_error("measuring a step", error)
        return f"This step cannot be measured: trying raised `{type(error).__name__}`."
    fits_now = steps.failed and found.options[0].largest_batch >= found.batch_size
    notes = (*found.notes, *[_FITS_NOW] * fits_now)
    return found._replace(execution_count=steps.execution_count, notes=notes)
