"""Where a missing library comes from: the driver, another folder, or a package."""

from __future__ import annotations

from dataclasses import replace

from accel_magic.diagnose.findings import Finding, FixKind, doctor, has, install
from accel_magic.diagnose.needs import own_machine
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.setup import copies, remedies
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.diagnose.setup.compatibility import numbers
from accel_magic.diagnose.setup.wheels import wheel_of
from accel_magic.model.diagnosis import Evidence
from accel_magic.model.setup import Setup

_OF_THE_DRIVER = ("libcuda.", "nvcuda.", "libnvidia-")


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding, setup = match.finding, evidence.setup
    file, stem = str(finding.facts.get("library")), copies.stem_of(finding.facts)
    if file.startswith(_OF_THE_DRIVER):
        finding = _of_the_driver(finding)
    if setup is None:
        return _with_its_package(finding, file, Setup())
    if stem == "libcuda" and (absent := why_no_gpu(setup)):
        return remedies.led_by(finding, absent.fixes, absent.findings)
    right, seen = None, []
    if stem is not None and stem in setup.libraries:
        found = setup.libraries[stem]
        right = copies.fitting(found, None, file.partition(".so.")[2])
        seen = copies.describe(found, None) or [f"No copy of `{stem}` is in the usual places here."]
    if right:
        fixes = [*copies.path_fix(None, right), *remedies.fresh_start(setup)]
        return remedies.led_by(finding, fixes, seen)
    finding = remedies.led_by(finding, remedies.fresh_start(setup), seen)
    return _with_its_package(finding, file, setup)


def _of_the_driver(finding: Finding) -> Finding:
    """No package supplies these files, so the usual fixes would mislead."""
    return replace(
        finding,
        findings=("This file comes with the NVIDIA driver, and not with any Python package.",),
        fixes=(
            doctor("run `%accel doctor`, to see whether this machine has a GPU and a driver"),
            own_machine(
                "if it has, add the driver's folder (`/usr/lib/wsl/lib` in WSL) to the library path"
            ),
            "if not, switch to a machine with a GPU, or install the package's CPU build",
        ),
    )


def _with_its_package(finding: Finding, file: str, setup: Setup) -> Finding:
    in_use = {n for build in setup.installed.values() for n in numbers(build.cuda_version)[:1]}
    wheel = wheel_of(file, in_use)
    if wheel is None:
        return finding
    if not has(finding.fixes, FixKind.REINSTALL):  # the framework has its own way to get them all
        which = f"For CUDA {wheel.cuda}, it" if wheel.is_guess else "It"
        return remedies.led_by(finding, [], [f"{which} comes in pip's `{wheel.name}`."])
    if wheel.versions:
        arguments = f'"{wheel.name}{wheel.versions}"'
    elif wheel.name in setup.packages:  # pip would answer that it is there already
        arguments = f"--force-reinstall --no-deps {wheel.name}=={setup.packages[wheel.name]}"
    else:
        arguments = wheel.name
    condition = f"with CUDA {wheel.cuda}, " if wheel.is_guess else ""
    # Windows does not search pip's folders for a DLL.
    then = (
        "add its folder to `PATH`, and restart Jupyter" if file.endswith(".dll") else "and restart"
    )
    fix = install(f"{condition}run `%pip install {arguments}`, which has this file, {then}")
    # A package that was built for another CUDA than the frameworks here is better replaced.
    place = 1 if in_use and wheel.cuda not in in_use else 0
    return replace(finding, fixes=(*finding.fixes[:place], fix, *finding.fixes[place:]))
