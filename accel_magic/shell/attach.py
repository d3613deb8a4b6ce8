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
    name, client = _client(extension.shell.user_ns, name)
    from accel_magic.cluster.attachment import Cluster  # distributed

    earlier = monitor.cluster
    other = earlier and not earlier.stopped and earlier.client() is not client
    monitor.detach()
    cluster = monitor.cluster = Cluster(client, name)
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
        hosts = {worker.host for worker in workers}
        count = "1 worker" if len(workers) == 1 else f"{len(workers):,} workers"
        place = hosts.pop() if len(hosts) == 1 else f"{len(hosts):,} hosts"
        said = f"Attached to `{name}`: {count} on {place}, and any that join later."
    else:
        said = f"Attached to `{name}`. It has no worker yet; those that join will be watched."
    say(f"{said} `{earlier.name}` is no longer watched." if earlier and other else said)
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


def _client(namespace: Mapping[str, object], name: str | None) -> tuple[str, Any]:
    if "distributed" not in sys.modules and importlib.util.find_spec("distributed") is None:
        raise UsageError(
            "`%accel attach` needs Dask's `distributed`: run `%pip install distributed`."
        )
    clients: dict[str, Any] = {each: namespace[each] for each in client_names(namespace)}
    running = [each for each, client in clients.items() if client.status == "running"]
    hint = (
        f"Try `%accel attach {running[0]}`."
        if running
        else "Make one first, as in `client = distributed.Client(cluster)`."
    )
    if name is None:
        if len({id(clients[each]) for each in running}) != 1:
            raise UsageError(f"Name the variable that holds your Dask client. {hint}")
        name = running[0]
    if name not in namespace:
        raise UsageError(f"{name!r} is not the name of a variable. {hint}")
    client: Any = namespace[name]
    if not client_names({"client": client}):
        kind = type(client)
        if issubclass(kind, getattr(sys.modules.get("distributed.deploy"), "Cluster", ())):
            made = f"Run `client = {name}.get_client()`, then `%accel attach client`."
            hint = hint if running else made
        raise UsageError(f"`{name}` is a {kind.__name__}, not a Dask client. {hint}")
    if client.asynchronous:
        raise UsageError(
            f"`{name}` is an asynchronous client, which hears nothing while a cell runs. Attach an"
            " ordinary `distributed.Client` to the same scheduler."
        )
    if client.status == "connecting":
        raise UsageError(f"`{name}` has lost its scheduler, and is trying to reconnect.")
    if client.status != "running":
        raise UsageError(f"`{name}` is closed. {hint}")
    if not hasattr(client, "register_plugin"):
        raise UsageError("`%accel attach` needs `distributed` 2023.9.2 or later.")
    return name, client
