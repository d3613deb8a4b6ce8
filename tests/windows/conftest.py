"""Fixtures for tests that run on Windows' own Python: `make test-windows`."""

import sys
import venv

import pytest

from tests.support.kernel import Kernel, environment, wait_until

collect_ignore_glob = [] if sys.platform == "win32" else ["test_*.py"]


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """A venv's, which only launches the real one."""
    if sys.platform != "win32":
        pytest.skip("it needs Windows: run `make test-windows`")
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, system_site_packages=True)
    return folder / "Scripts/python.exe"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel")


@pytest.fixture(scope="module")
def kernel(folder, python):
    """One for each file, since they are slow to start under Wine. Its stderr is `kernel.log`."""
    with (folder / "kernel.log").open("ab") as log:
        kernel = Kernel(folder, environment(folder), python, log)
        wait_until(kernel.load().is_watched, 60)
        yield kernel
        kernel.close()
