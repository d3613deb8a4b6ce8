"""Device memory and utilization for every notebook cell, and explanations when it runs out.

In IPython or Jupyter: `%load_ext accel_magic`. Only the names in `__all__` are public.
"""

# The watcher process imports this file too, so everything is imported on first use.
from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accel_magic.model.diagnosis import Diagnosis
    from accel_magic.render.data import History

__all__ = ["Diagnosis", "explain", "history", "status"]
__version__ = "0.1.0"


def status() -> dict[str, Any]:
    """The devices as they are now, as `%accel status --json` gives them. Needs no shell."""
    from accel_magic.monitor.monitor import Monitor
    from accel_magic.render.data import status_json

    monitor = Monitor.loaded or Monitor({})
    return status_json(monitor.status())


def history() -> History:
    """The finished cells, as `%accel history --json` gives them, with a `to_dataframe()`."""
    from accel_magic.monitor.monitor import Monitor
    from accel_magic.render.data import History, cell_json

    if Monitor.loaded is None:
        raise RuntimeError("There is no history until `%load_ext accel_magic` has run.")
    return History(map(cell_json, Monitor.loaded.history()))


def explain(error_or_text: BaseException | str) -> list[Diagnosis]:
    """Explain an exception, or the text of one, from that alone. Best first; empty if unknown."""
    from accel_magic.diagnose.engine import diagnose
    from accel_magic.model.diagnosis import Evidence, Failure
    from accel_magic.program.failures import failures_of

    if isinstance(error_or_text, str):
        return diagnose([Evidence(Failure(error_or_text))])
    if isinstance(error_or_text, BaseException):
        return diagnose(map(Evidence, failures_of(error_or_text)))
    raise TypeError(f"explain() takes an exception or a str, not {type(error_or_text).__name__}")


def load_ipython_extension(shell: object) -> None:
    from accel_magic.gc_pause import no_collections

    with no_collections():  # one over the kernel's whole heap would double the time to load
        from accel_magic.shell import extension

    extension.load(shell)


def unload_ipython_extension(shell: object) -> None:
    from accel_magic.shell import extension

    extension.unload(shell)


def __getattr__(name: str) -> object:
    if name == "Diagnosis":
        from accel_magic.model.diagnosis import Diagnosis

        return Diagnosis
    raise AttributeError(f"module 'accel_magic' has no attribute {name!r}")
