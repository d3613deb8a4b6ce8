import ast
import importlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "accel_magic"
LAYERS = [
    {"__init__", "__main__"},
    {"shell", "cli"},
    {"monitor", "arguments"},
    {"trials", "cluster"},
    {"program"},
    {"diagnose", "render", "watcher", "frameworks", "probes"},
    {"blackbox", "devices"},
    {"model", "detached", "gc_pause", "log", "spelling", "ticker"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
ONLY_IN = {
    "IPython": "shell",
    "ipywidgets": "shell",
    "sidecar": "shell",
    "traitlets": "shell",
    "jinja2": "render",
    "pynvml": "devices",
    "distributed": "cluster",
}
NEVER = {"torch", "tensorflow", "jax", "torch_xla", "cupy", "mlx", "numpy"}


def imports_of(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "path", sorted(PACKAGE.rglob("*.py")), ids=lambda path: str(path.relative_to(PACKAGE))
)
def test_imports_point_only_down(path):
    part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for top, *rest in imports_of(ast.parse(path.read_text())):
        assert top not in NEVER
        assert ONLY_IN.get(top, part) == part
        if top == "accel_magic" and rest[0] != part:
            assert DEPTH[rest[0]] > DEPTH[part], f"{part} imports {rest[0]}"
            assert part not in ("diagnose", "render") or rest[0] == "model"


# What is too slow for `%load_ext`, too large for the watcher, or optional.
IMPORTED_ON_USE = {
    "accel_magic.diagnose.engine",  # these five bring the rules
    "accel_magic.diagnose.retry",
    "accel_magic.monitor.doctor",
    "accel_magic.monitor.explainer",
    "accel_magic.monitor.post_mortem",
    "accel_magic.shell.commands",  # these four bring the views that are drawn on request
    "accel_magic.render.death",
    "accel_magic.render.peak",
    "accel_magic.render.timeline",
    "accel_magic.render.worker_cells",  # these two only with a cluster
    "accel_magic.shell.late_footers",
    "accel_magic.cluster.attachment",  # distributed
    "accel_magic.trials",  # each imports what it drives
    "accel_magic.render.html",  # jinja2
    "accel_magic.shell.live",  # ipywidgets
    "accel_magic.devices.host",  # these two bring psutil
    "psutil",
    "accel_magic.blackbox.archive",
    "accel_magic.devices.nvidia.nvml",  # each vendor's readers
    "accel_magic.devices.amd.card",
    "accel_magic.devices.apple.registry",
    "accel_magic.devices.tpu.runtime",
    "plistlib",
    "google.protobuf",
    "grpc",
    "pandas",
    "sidecar",
}


def test_only_the_listed_modules_are_imported_inside_functions():
    found = {
        ".".join(name)
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"  # the watcher imports that one too
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef)
        for name in imports_of(node)
    }
    assert {name for name in found if not name.startswith(tuple(IMPORTED_ON_USE))} == set()


def test_only_one_module_reads_a_frames_variables():
    readers = {
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("f_locals", "catch_warnings")
    }
    assert readers == {"program/frames.py"}


def test_the_watches_import_nothing_that_reads_the_kernel():
    for path in PACKAGE.glob("monitor/watches/*.py"):
        for name in imports_of(ast.parse(path.read_text())):
            allowed = ("model", "diagnose", "monitor.watches", "watcher.series")
            assert name[0] != "accel_magic" or ".".join(name[1:]).startswith(allowed), path
            assert name[0] not in ("sys", "time", "threading", "os"), path


def test_the_benchmarks_import():
    """`make bench` is too long for CI, so a renamed function would otherwise go unnoticed."""
    names = [path.stem for path in (Path(__file__).parents[2] / "benchmarks").glob("[a-z]*.py")]
    assert "overhead" in names
    for name in names:
        importlib.import_module(f"benchmarks.{name}")
