"""Fixtures for tests that run as root in a disposable guest: `make test-guest`.

A test there may mount what it likes. `tmp_path` is on a real disk.
"""

import shlex
import sys
from pathlib import Path

import pytest

from scripts.guest import MARK
from tests.support.kernel import Kernel, environment, wait_until

_BOOT_OPTIONS = Path("/proc/cmdline")
IN_GUEST = _BOOT_OPTIONS.exists() and MARK in _BOOT_OPTIONS.read_text().split()
collect_ignore_glob = [] if IN_GUEST else ["test_*.py"]


class Group:
    """A real cgroup v2 with a memory limit."""

    limit = 512 << 20

    def __init__(self, name):
        self.path = Path("/sys/fs/cgroup", name)
        self.path.mkdir()
        (self.path / "memory.max").write_text(str(self.limit))

    def usage(self):
        return int((self.path / "memory.current").read_text())

    def stat(self):
        return self._counts("memory.stat")

    def events(self):
        return self._counts("memory.events")

    def wait_until_empty(self):
        wait_until(lambda: not self._counts("cgroup.events")["populated"], 120)

    def remove(self):
        (self.path / "cgroup.kill").write_text("1")
        self.wait_until_empty()
        self.path.rmdir()

    def _counts(self, name):
        lines = (self.path / name).read_text().splitlines()
        return {key: int(value) for key, value in map(str.split, lines)}


@pytest.fixture(autouse=True, scope="session")
def _only_in_the_guest():
    """A file that is named on the command line is collected anywhere."""
    if not IN_GUEST:
        pytest.skip("it changes cgroups and fills memory: run `make test-guest`")


@pytest.fixture
def group(tmp_path):
    group = Group(tmp_path.name)
    yield group
    group.remove()


@pytest.fixture
def start_kernel(tmp_path, group):
    """Start a kernel in `group`, where it also restarts. The test itself stays outside."""
    python, kernels = tmp_path / "python", []
    join = f"echo $$ > {group.path}/cgroup.procs"
    python.write_text(f'#!/bin/sh\n{join} && exec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)

    def start(log=None, **variables):
        kernels.append(Kernel(tmp_path, environment(tmp_path, **variables), python, log))
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(start_kernel):
    """A loaded kernel in `group`, with `time` and `np` imported."""
    kernel = start_kernel()
    kernel.run("import time\nimport numpy as np")
    return kernel.load()
