"""Runs tests/windows with Windows' own CPython under Wine: `make test-windows`.

Arguments go to pytest, but for `--fetch`, which only fills the cache. That takes CPython from
conda-forge and the wheels from PyPI, and needs neither Wine nor the development environment.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache/windows"
PYTHON = CACHE / "python"
VERSION = "3.12"
TIMEOUT_S = 900
PIP = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
# Without the first, a crash would start a debugger, which waits for a click.
REGISTRY = r"""REGEDIT4

[HKEY_LOCAL_MACHINE\Software\Microsoft\Windows NT\CurrentVersion\AeDebug]
"Debugger"=""

[HKEY_CURRENT_USER\Software\Wine]
"Version"="win10"
"""


def fetch():
    """Fill the cache anew with CPython and the wheels."""
    print(f"Fetching Python {VERSION} for Windows into {CACHE}", flush=True)
    shutil.rmtree(CACHE, ignore_errors=True)
    CACHE.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        subprocess.run([*PIP, "--target", work, "py-rattler>=0.30,<0.31"], check=True)
        sys.path.insert(0, work)
        asyncio.run(install_python(Path(work, "downloads")))
    (PYTHON / "DLLs/_wmi.pyd").unlink()  # it calls a function that Wine 8 lacks
    target = ["--target", PYTHON / "Lib/site-packages", "--platform", "win_amd64"]
    target += ["--python-version", VERSION, "--only-binary=:all:"]
    wanted = ROOT / "tests/windows/requirements.txt"
    subprocess.run([*PIP, *target, "--requirement", wanted], check=True)


async def install_python(downloads):
    import rattler

    gateway = rattler.Gateway(cache_dir=downloads)
    packages = await rattler.solve(
        ["conda-forge"], [f"python={VERSION}"], gateway, platforms=["win-64", "noarch"]
    )
    await rattler.install(
        packages, PYTHON, downloads, platform=rattler.Subdir("win-64"), show_progress=False
    )


def wine_environment():
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("PYTHON")},
        "WINEPREFIX": str(CACHE / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",  # no downloads, and no menus
        "WINEPATH": f"Z:{PYTHON / 'Library/bin'}",
        "DISPLAY": "",
        "LANG": "C.UTF-8",
        "PYTHONIOENCODING": "utf-8",
        "PY_COLORS": str(int(sys.stdout.isatty())),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def wine(*command):
    """Run a Windows program, and give its exit status."""
    # Python under Wine needs pipes for its standard streams, which `cat` then passes on.
    passing_on = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    with passing_on.stdin as output:
        return subprocess.run(
            ["wine", *command],
            cwd=ROOT,
            env=wine_environment(),
            input=b"",
            stdout=output,
            stderr=output,
            timeout=TIMEOUT_S,
        ).returncode


def wineserver(option):
    """Start or end the server of our own prefix, and with it every program there."""
    null = subprocess.DEVNULL
    subprocess.run(["wineserver", option], env=wine_environment(), stdout=null, stderr=null)


def main(arguments):
    if arguments == ["--fetch"]:
        return fetch()
    if not shutil.which("wine"):
        sys.exit("These tests need Wine: on Debian, the packages wine and wine64")
    (CACHE / "settings.reg").write_text(REGISTRY)
    pytest = ["-m", "pytest", "-p", "pytest_timeout", "-p", "no:cacheprovider", "-v"]
    pytest += ["--confcutdir=tests/windows", "-o", "testpaths=tests/windows", *arguments]
    (CACHE / "wine").mkdir(exist_ok=True)
    wineserver("--persistent")
    try:
        status = wine("reg", "import", f"Z:{CACHE / 'settings.reg'}")
        return status or wine(PYTHON / "python.exe", *pytest)
    finally:
        wineserver("--kill")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
