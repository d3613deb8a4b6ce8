"""The one line for workers that cannot be sampled."""

from __future__ import annotations

import contextlib
import json
import shlex
from collections.abc import Sequence
from importlib import metadata

from accel_magic.cluster import plugins
from accel_magic.cluster.record import Unwatched


def how_to_install(workers: Sequence[Unwatched], version: str, client: str) -> str:
    """For workers that have the same trouble."""
    first, others = workers[0], len({id(w.worker) for w in workers}) - 1
    who = f"Worker {first.worker.name} on {first.worker.host}"
    who += f" and {others:,} more are" if others else " is"
    if first.trouble == plugins.FAILED:
        return f"{who} not watched, as the sampler did not start: {first.detail}"
    target, where = _requirement(version)
    install = f"run `{shlex.quote(first.python or 'python')} -m pip install {target}` {where}"
    again = f"`%accel attach {client}` again"
    if first.trouble == plugins.MISSING:
        return f"{who} not watched, for lack of accel_magic: {install}, then {again}."
    # Its nanny has imported the other version, and `client.restart()` keeps the nanny.
    return (
        f"{who} not watched, with accel_magic {first.detail} against {version} here:"
        f" {install}, then stop and start `dask worker`."
    )


def _requirement(version: str) -> tuple[str, str]:
    """What pip takes to install it from where the kernel's came, and where to run that."""
    with contextlib.suppress(metadata.PackageNotFoundError, ValueError, KeyError):
        recorded = metadata.distribution("accel-magic").read_text("direct_url.json")
        if recorded is None:
            return f"accel-magic=={version}", "there"
        origin = json.loads(recorded)
        if not origin["url"].startswith("file:"):
            vcs = origin.get("vcs_info")
            url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
            return shlex.quote(url), "there"
    return ".", "there, in a clone of its repository"
