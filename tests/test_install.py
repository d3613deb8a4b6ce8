"""The package as a user gets it: in an environment of its own, far from this checkout."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

from tests.support.cards import GIB
from tests.support.kernel import COLAB_PINS, ROOT, Kernel, environment, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.end_to_end]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def pip(python, *arguments):
    run(sys.executable, "-m", "pip", "--quiet", "--python", python, *arguments)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder)
    pip(folder / "bin/python", "install", "--no-compile", "ipykernel")
    return folder / "bin/python"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "accel_magic", folder / "accel_magic")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Add all"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(sys.executable, "-m", "build", repository)  # by way of the sdist
    return next(repository.glob("dist/*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package(source, python, repository, wheel, tmp_path, cards, nvml_library):
    pip(python, "uninstall", "--yes", "accel-magic")
    pip(python, "install", wheel if source == "wheel" else f"git+{repository.as_uri()}")
    cards.install({"used": GIB})
    env = environment(tmp_path, PYTHONPATH="", **cards.environment(nvml_library))
    kernel = Kernel(tmp_path, env, python, as_shipped=True)
    try:
        assert "Tesla T4" in kernel.load().run("%accel status").html
        typed = "(__import__('importlib.resources').resources.files('accel_magic') / 'py.typed')"
        assert kernel.evaluate(f"{typed}.is_file() and 'site-packages' in str({typed})")
        assert "kept +100 MiB" in kernel.run("kept = b'x' * (100 << 20)").html
        assert "host-oom" in kernel.execute("bytearray(2**60)").html
        assert "host-oom" in kernel.run("%accel history").html
    finally:
        kernel.close()
    explained = run(python.with_name("accel-magic"), "explain", input="MemoryError", env=env)
    assert explained.startswith("host-oom: ")
    plain = "import accel_magic as a; print([d['used_bytes'] for d in a.status()['devices'][1:]])"
    wait_until(lambda: run(python, "-c", plain, env=env, cwd=tmp_path) == f"[{GIB}]\n")


def test_installing_beside_colabs_pins_upgrades_nothing(wheel, tmp_path):
    env = {**environment(tmp_path), "PYTHONPATH": str(COLAB_PINS)}
    command = ("install", "--quiet", "--dry-run", "--report=-", wheel)
    report = json.loads(run(sys.executable, "-m", "pip", *command, env=env))
    assert {item["metadata"]["name"] for item in report["install"]} <= {"accel-magic"}
