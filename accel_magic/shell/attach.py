"""`%accel attach` and `%accel detach`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError

if TYPE_CHECKING:
    from accel_magic.shell.extension import Extension


def client_names(namespace: Mapping[str, object]) -> list[str]:
    """The variables that hold a Dask client. No code of the user's is run to find them."""
    client = getattr(sys.modules.get("distributed"), "Client", ())
    return [n for n, v in list(namespace.items()) if n[:1] != "_" and issubclass(type(v), client)]


def attach(extension: Extension, name: str | None) -> None:
    monitor, say = extension.monitor, extension.output.say
    if not monitor.watching:
        raise UsageError("accel_magic is off. Run `%accel on` first.")
    namespace = extension.shell.user_ns
    if name is None and len(running := _running(namespace)) == 1:
        name = running[0]
    if (refusal := _refusal(namespace, name)) or name is None:
        raise UsageError(refusal)
    from accel_magic.cluster.attachment import Cluster  # distributed

    earlier = monitor.cluster
    other = earlier and not earlier.stopped and earlier.client() is not namespace[name]
    monitor.detach()
    cluster = monitor.cluster = Cluster(namespace[name], name)
    if monitor.running:
        cluster.begin_cell(monitor.running.started)
    cluster.attach()
    if cluster.stopped:
        monitor.detach()
        raise UsageError(cluster.problem())
    workers = cluster.status()
    if not cluster.started:
        said = f"{cluster.problem()} Its workers will be watched when it does."
    elif workers:
        # Until a worker has answered, its host goes by an address, and would count twice.
        hosts = {w.host for w in workers if w.devices} or {w.host for w in workers}
        count = "1 worker" if len(workers) == 1 else f"{len(workers):,} workers"
        place = hosts.pop() if len(hosts) == 1 else f"{len(hosts):,} hosts"
        said = f"Attached to `{name}`: {count} on {place}, and any that join later."
    else:
        said = f"Attached to `{name}`. It has no worker yet; those that join will be watched."
    if earlier and other:
        said += " The earlier client" if earlier.name == name else f" `{earlier.name}`"
        said += " is no longer watched."
    say(said)
    for line in cluster.news():
        say(line)


def detach(extension: Extension) -> None:
    cluster = extension.monitor.cluster
    if cluster is None:
        extension.output.say("No cluster is attached.")
    elif extension.monitor.detach():
        extension.output.say(f"Detached from `{cluster.name}`. The history is kept.")
    else:
        extension.output.say(
            f"Detached from `{cluster.name}`. Its scheduler has not answered, and will stop the"
            " samplers when it can."
        )


def _running(namespace: Mapping[str, Any]) -> list[str]:
    """A name for each client that is connected."""
    names = [name for name in client_names(namespace) if namespace[name].status == "running"]
    return list({id(namespace[name]): name for name in reversed(names)}.values())[::-1]


def _refusal(namespace: Mapping[str, Any], name: str | None) -> str | None:
    """Not raised here, where the error's traceback would keep the user's client alive."""
    if "distributed" not in sys.modules and importlib.util.find_spec("distributed") is None:
        return "`%accel attach` needs Dask's `distributed`: run `%pip install distributed`."
    running = _running(namespace)
    hint = "Make one first, as in `client = distributed.Client(cluster)`."
    hint = f"Try `%accel attach {running[0]}`." if running else hint
    if name is None:
        return f"Name the variable that holds your Dask client. {hint}"
    if name not in namespace:
        return f"{name!r} is not the name of a variable. {hint}"
    client = namespace[name]
    if not client_names({"client": client}):
        kind = type(client)
        if issubclass(kind, getattr(sys.modules.get("distributed.deploy"), "Cluster", ())):
            own = [each for each in running if namespace[each].cluster is client]
            free = "client" if "client" not in namespace else f"{name}_client"
            hint = f"Run `{free} = {name}.get_client()`, then `%accel attach {free}`."
            hint = f"Try `%accel attach {own[0]}`." if own else hint
        return f"`{name}` is of type {kind.__name__}, not a Dask client. {hint}"
    if client.status in ("closing", "closed"):
        return f"`{name}` is closed. {hint}"
    if client.asynchronous:
        return (
            f"`{name}` is an asynchronous client, which hears nothing while a cell runs. Attach an"
            " ordinary `distributed.Client` to the same scheduler."
        )
    if client.status != "running":
        return f"`{name}` has lost its scheduler, and is trying to reconnect."
    if not hasattr(client, "register_plugin"):
        return "`%accel attach` needs `distributed` 2023.9.2 or later."
    return None
