"""A real Dask scheduler and `dask worker` processes, on 127.0.0.1 unless told otherwise."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.kernel import ROOT, wait_until

_HIDE_PACKAGE = """
import os, sys
here = os.path.dirname(__file__)
sys.path[:] = [p for p in sys.path if p == here or not os.path.isdir(f"{p}/accel_magic")]
"""
# Dask's own sampling is most of what an idle cluster costs.
_QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__DIAGNOSTICS__NVML": "False",
}


class DaskCluster:
    """Give it the kernels' environment, and its workers see their stand-in cards.

    A task can then script one: `Cards().hold(GIB)`. The scheduler lacks accel_magic.
    """

    def __init__(self, folder, env, *, host="127.0.0.1", prefix=(), **variables):
        self.folder = Path(folder, "dask")
        self.folder.mkdir()
        self._env = {**env, **_QUIET, "DASK_TEMPORARY_DIRECTORY": str(self.folder), **variables}
        self.processes = {}
        self.bare = self.folder / "bare"  # all that a process without the package has on its path
        self.bare.mkdir()
        (self.bare / "sitecustomize.py").write_text(_HIDE_PACKAGE)
        found = self.folder / "scheduler.json"
        options = [*_on(host), "--port", "0", "--scheduler-file", found]
        self._start("scheduler", [*prefix, *_dask("scheduler"), *options], package=False)

        def address():
            with contextlib.suppress(OSError, ValueError):
                return json.loads(found.read_text())["address"]

        try:
            self.address = wait_until(address, 90)
        except BaseException:
            self.close()
            raise

    def add_worker(
        self,
        name,
        *options,
        limit="1GiB",
        cards="",
        package=True,
        host="127.0.0.1",
        prefix=(),
        **variables,
    ):
        """`cards` is its CUDA_VISIBLE_DEVICES. It does not wait for the worker to join."""
        command = [*prefix, *_dask("worker"), self.address, *_on(host), "--name", name]
        command += ["--nthreads", "1", "--memory-limit", limit, *options]
        return self._start(name, command, package=package, CUDA_VISIBLE_DEVICES=cards, **variables)

    def connect(self, kernel, workers, name="client"):
        """Gives a kernel a client, once that many workers have joined."""
        kernel.run(
            f"import distributed\n{name} = distributed.Client({self.address!r}, timeout=60)\n"
            f"{workers} and {name}.wait_for_workers({workers}, timeout=100)"
        )

    def install_package(self):
        """For the processes that were started without it."""
        (self.bare / "accel_magic").symlink_to(ROOT / "accel_magic")

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def close(self):
        for process in self.processes.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def _start(self, name, command, *, package, **variables):
        env = {**self._env, **variables} | ({} if package else {"PYTHONPATH": str(self.bare)})
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.processes[name]


def _dask(program):
    return [sys.executable, "-m", f"distributed.cli.dask_{program}"]


def _on(host):
    return ["--host", host, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def local_cluster(workers, **options):
    """The source of a `LocalCluster`, whose nannies live in the kernel."""
    options = {
        "n_workers": workers,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        **options,
    }
    return f"distributed.LocalCluster(**{options!r})"
