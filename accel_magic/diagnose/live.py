"""Sharpens a diagnosis made from text with what the live kernel knows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from accel_magic.diagnose.findings import Advice, Finding, as_fix
from accel_magic.diagnose.setup import copies, remedies
from accel_magic.diagnose.setup.absence import why_no_gpu
from accel_magic.diagnose.setup.compatibility import cudnn_serves, numbers
from accel_magic.model.diagnosis import Evidence, Placement
from accel_magic.model.setup import Setup

_REMEDY = re.compile(r"install\b|LD_LIBRARY_PATH")
_NOT_NVIDIA = re.compile(r"\b(?:TPU|MPS|XPU|HIP|ROCm|AMD|OpenCL|MTIA|Apple|Intel|Mac\b)", re.I)
_Sharpener = Callable[[Finding, Evidence, Setup], Finding]


def sharpen(diagnosis: Finding, evidence: Evidence) -> Finding:
    sharpener = _SHARPENERS.get(diagnosis.code)
    if sharpener is None or evidence.setup is None:
        return diagnosis
    return sharpener(diagnosis, evidence, evidence.setup)


def is_expected(diagnosis: Finding, setup: Setup) -> bool:
    """On a machine with no accelerator, a framework's remark that it found none is not news."""
    remark = diagnosis.code in ("no-device", "cpu-only-build", "library-missing")
    none_here = not (setup.driver.cards or setup.nvidia_on_bus or setup.tpu_chips)
    return remark and diagnosis.severity == "warning" and none_here


def _led_by(diagnosis: Finding, fixes: Iterable[Advice], findings: Iterable[str] = ()) -> Finding:
    """Ours go first. General advice on installs and paths gives way to one for the case at hand."""
    ours = list(fixes)
    installs = any(_REMEDY.search(as_fix(fix).text) for fix in ours)
    general = [
        fix for fix in diagnosis.fixes if not (installs and _REMEDY.search(as_fix(fix).text))
    ]
    return replace(
        diagnosis,
        findings=(*diagnosis.findings, *findings),
        fixes=(*ours, *general),
    )


def _device_mismatch(diagnosis: Finding, evidence: Evidence, setup: Setup) -> Finding:
    placements = evidence.failure.placements
    if not placements:
        return diagnosis
    finding = ", ".join(f"`{p.name}` is on {p.device}" for p in placements) + "."
    diagnosis = replace(
        diagnosis, facts={**diagnosis.facts, "variables": {p.name: p.device for p in placements}}
    )
    # Data goes to the model, unless the model is the one that was left on the CPU.
    placed = sorted((p for p in placements if p.device != "cpu"), key=lambda p: p.kind != "model")
    strays = [p for p in placements if placed and p.device != placed[0].device]
    # A caller may know the same tensor by another name.
    moves = [_move(p, placed[0].device) for p in strays[:2] if p.depth == strays[0].depth]
    return _led_by(diagnosis, [" and ".join(moves)] if moves else [], [finding])


def _move(stray: Placement, device: str) -> str:
    moved = f'{stray.name}.to("{device}")'
    if stray.kind == "parameter":  # a moved copy would no longer be trained
        return f'create `{stray.name}` with `device="{device}"`'
    if stray.kind == "model":
        return f"run `{moved}`"
    return f"use `{moved}`" if stray.name.endswith("]") else f"run `{stray.name} = {moved}` first"


def _no_device(diagnosis: Finding, evidence: Evidence, setup: Setup) -> Finding:
    if _NOT_NVIDIA.search(diagnosis.title):
        wants_tpu = "TPU" in diagnosis.title and not setup.tpu_chips
        return _led_by(diagnosis, remedies.choose_accelerator(setup, "a TPU") if wants_tpu else [])
    if absent := why_no_gpu(setup, diagnosis.facts.get("framework")):
        return replace(absent, severity=diagnosis.severity, location=diagnosis.location)
    if not setup.visible:
        return diagnosis
    return replace(
        diagnosis,
        findings=(*diagnosis.findings, f"The driver does show a usable {setup.visible[0].name}."),
        fixes=(
            "run `%accel doctor`, which checks the installed builds against this card",
            "restart the kernel: CUDA looks for cards only once, and `CUDA_VISIBLE_DEVICES` may"
            " have been different then",
        ),
    )


def _wrong_build(diagnosis: Finding, evidence: Evidence, setup: Setup) -> Finding:
    framework = diagnosis.facts.get("framework")
    build = setup.installed.get(str(framework))
    findings = []
    if build:
        kind = f"for CUDA {build.cuda_version}" if build.cuda_version else ""
        kind = "CPU-only" if build.gpu_build is False else kind
        findings.append(
            " ".join(filter(None, ("Installed:", build.name, build.version, kind))) + "."
        )
    if _NOT_NVIDIA.search(diagnosis.title):
        return _led_by(diagnosis, [], findings)
    absent = why_no_gpu(setup, framework)
    if absent and absent.cause == "no-gpu" and diagnosis.code == "cpu-only-build":
        findings.append("No NVIDIA GPU was found here, so a CUDA build alone would not help.")
        return replace(diagnosis, findings=(*diagnosis.findings, *findings), fixes=absent.fixes)
    card = setup.visible[0] if setup.visible else None
    if card:
        findings.append(f"GPU: {card.name}, with a driver for CUDA {setup.driver.cuda_version}.")
    fixes = remedies.install_gpu_build(setup, framework)
    if diagnosis.code == "unsupported-architecture":
        old = card and card.capability and card.capability < (7, 5)
        fixes = fixes if framework == "torch" else []
        fixes = [*(remedies.choose_accelerator(setup, "a T4 GPU") if old else []), *fixes]
    else:
        fixes += remedies.fresh_start(setup)
    return _led_by(diagnosis, fixes, findings)


def _library(diagnosis: Finding, evidence: Evidence, setup: Setup) -> Finding:
    stem, facts = copies.stem_of(diagnosis.facts), diagnosis.facts
    if stem == "libcuda" and (absent := why_no_gpu(setup)):
        return _led_by(diagnosis, absent.fixes, absent.findings)  # it comes with the driver
    if stem is None or stem not in setup.libraries:
        return _led_by(diagnosis, remedies.fresh_start(setup))
    found = setup.libraries[stem]
    missing = diagnosis.code == "library-missing"
    needed = (
        str(facts.get("library")).partition(".so.")[2] if missing else facts.get("expected_version")
    )
    chosen = None if missing else copies.winner(found, facts.get("loaded_version") or needed)
    if (
        chosen
        and not chosen.loaded
        and not cudnn_serves(chosen.version, str(facts.get("loaded_version")))
    ):
        chosen = None  # not the one that the message is about
    fitting = (
        c for c in found if c != chosen and c.version and cudnn_serves(c.version, str(needed))
    )
    right = next(fitting, None) if numbers(str(needed)) else None
    fixes = copies.path_fix(chosen, right) or remedies.install_library(setup, stem, needed)
    nowhere = [f"No copy of `{stem}` is in the usual places here."] if missing else []
    findings = copies.describe(found, chosen) or nowhere
    return _led_by(diagnosis, [*fixes, *remedies.fresh_start(setup)], findings)


def _tpu_unreachable(diagnosis: Finding, evidence: Evidence, setup: Setup) -> Finding:
    return _led_by(
        diagnosis, [] if setup.tpu_chips else remedies.choose_accelerator(setup, "a TPU")
    )


def _bad_device_index(diagnosis: Finding, evidence: Evidence, setup: Setup) -> Finding:
    names = ", ".join(f"`cuda:{number}`" for number in range(len(setup.visible)))
    return _led_by(diagnosis, [], [f"This kernel can use {names}."] if names else [])


_SHARPENERS: dict[str, _Sharpener] = {
    "bad-device-index": _bad_device_index,
    "cpu-only-build": _wrong_build,
    "device-mismatch": _device_mismatch,
    "driver-too-old": _wrong_build,
    "library-missing": _library,
    "library-version-mismatch": _library,
    "no-device": _no_device,
    "tpu-unreachable": _tpu_unreachable,
    "unsupported-architecture": _wrong_build,
}
