import pytest
from hypothesis import settings

from tests.support import sysfs as sysfs_support
from tests.support.cards import Cards, build_library
from tests.support.kernel import Kernel, environment, outcome

# A cell's end waits only briefly for a card's last reading, which other tests can hold up.
_BESIDE_CARDS = """import os, time
from tests.support.cards import *
cards = Cards()
import accel_magic.watcher.client
accel_magic.watcher.client._SETTLE_TIMEOUT_S *= 8"""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("heavy"):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.one_stack)
    items[:] = [i for i in items if not (i.get_closest_marker("one_stack") and "colab" in i.name)]


@pytest.fixture(params=["newest", pytest.param("colab", marks=pytest.mark.slow)])
def stack(request):
    return request.param


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def cards(tmp_path):
    """Stand-in cards, none at first, which also hide any real ones."""
    cards = Cards(tmp_path / "nvml.script")
    cards.install()
    return cards


@pytest.fixture
def kernel_environment(tmp_path, stack, cards, nvml_library):
    return environment(tmp_path, stack, **cards.environment(nvml_library))


@pytest.fixture
def start_kernel(tmp_path, kernel_environment):
    kernels = []

    def start(log=None, **variables):
        kernels.append(Kernel(tmp_path, {**kernel_environment, **variables}, log=log))
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(start_kernel):
    return start_kernel().load()


@pytest.fixture
def with_cards(start_kernel, cards):
    """Start a loaded kernel beside these cards. Its cells can script them through `cards`."""

    def start(*installed, fail=None, **variables):
        cards.install(*installed, fail=fail)
        kernel = start_kernel(**variables)
        kernel.run(_BESIDE_CARDS)
        return kernel.load()

    return start


@pytest.fixture(scope="session")
def sysfs_library(tmp_path_factory):
    return sysfs_support.build_library(tmp_path_factory.mktemp("sysfs"))


@pytest.fixture
def sysfs(tmp_path, sysfs_library):
    return sysfs_support.Sysfs(tmp_path / "sys", sysfs_library)


@pytest.fixture
def log(tmp_path):
    """A file for a kernel's original stderr, with a `text()`."""
    with (tmp_path / "kernel.log").open("ab") as file:
        file.text = lambda: (tmp_path / "kernel.log").read_text(errors="replace")
        yield file


@pytest.fixture
def same(start_kernel):
    """Runs a cell in a bare kernel and in a loaded one, which is `same.loaded`."""

    def same(code):
        cell = same.loaded.execute(code)
        assert outcome(cell) == outcome(same.bare.execute(code)), code
        return cell

    same.bare, same.loaded = start_kernel(), start_kernel().load()
    return same
