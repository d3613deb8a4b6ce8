"""Which value is the stray one, and whether the model may be moved at all."""

from __future__ import annotations

import re
from dataclasses import replace

from accel_magic.diagnose.findings import Advice, Finding, Fix, FixKind, has, without
from accel_magic.diagnose.rule import Match
from accel_magic.diagnose.rules.device_mismatch.common import MOVE_NEW
from accel_magic.model.changes import Move
from accel_magic.model.diagnosis import Evidence, Failure, Placement

_MOST_MOVES = 4
_HOOKS = re.compile(r"accelerate[/\\]hooks\.py")  # they carry a sharded model's inputs about
_TO_THE_OTHER = Fix(
    FixKind.MOVE, "move one tensor to the other's device, as in `labels.to(logits.device)`"
)
_TO_THE_FIRST_LAYER = Fix(FixKind.MOVE, "move the inputs with `inputs = inputs.to(model.device)`")
_ONE_CARD = 'if the model fits on one card, load it with `device_map={"": 0}`'
_WHOLE_BLOCKS = (
    "if it failed inside the model, keep each block on one card: name its class in"
    " `no_split_module_classes` of `infer_auto_device_map`"
)
_IS_SHARDED = "The model was placed layer by layer, so it must not be moved as a whole."


def resolve(match: Match, evidence: Evidence) -> Finding:
    finding = _for_several_devices(match.finding, evidence.failure)
    placements = evidence.failure.placements
    if not placements:
        return finding
    models = ("sharded", "model") if _is_sharded(evidence.failure) else ()
    moves = _moves([p for p in placements if p.kind not in models])
    devices: dict[str, str] = {}
    for placement in placements:
        devices.setdefault(placement.name, placement.device)
    return replace(
        finding,
        facts={**finding.facts, "variables": devices},
        findings=(
            *finding.findings,
            ", ".join(f"`{name}` is on {device}" for name, device in devices.items()) + ".",
        ),
        fixes=(*moves, *without(finding.fixes, FixKind.MOVE)) if moves else finding.fixes,
    )


def _for_several_devices(finding: Finding, failure: Failure) -> Finding:
    """Moving a model that lies on several devices fails, or fills the first."""
    if not has(finding.fixes, FixKind.MOVE):
        return finding
    devices = finding.facts.get("devices")
    two_cards = isinstance(devices, list) and all(":" in device for device in devices)
    if _is_sharded(failure):
        fixes: tuple[Advice, ...] = (
            (_ONE_CARD, _TO_THE_OTHER, _WHOLE_BLOCKS)
            if two_cards
            else (_TO_THE_FIRST_LAYER, _TO_THE_OTHER, *without(finding.fixes, FixKind.MOVE))
        )
        return replace(finding, findings=(*finding.findings, _IS_SHARDED), fixes=fixes)
    if two_cards:
        if_sharded = 'if `device_map` split a model that fits on one card, pass `{"": 0}` for it'
        return replace(finding, fixes=(_TO_THE_OTHER, if_sharded, MOVE_NEW))
    return finding


def _is_sharded(failure: Failure) -> bool:
    return (
        any(p.kind == "sharded" for p in failure.placements)
        or any(call.module == "accelerate.hooks" for call in failure.calls)
        or bool(_HOOKS.search(failure.text))
    )


def _moves(placements: list[Placement]) -> list[Fix]:
    # Data goes to the model, unless the model is the one that was left on the CPU.
    placed = sorted((p for p in placements if p.device != "cpu"), key=lambda p: p.kind != "model")
    strays = [p for p in placements if placed and p.device != placed[0].device]
    # A caller may know the same tensor by another name.
    if not strays:
        return []
    # The line that calls the model is a better place than one inside it.
    calling = [
        p.depth for p in strays if any(m.depth == p.depth and m.kind == "model" for m in placements)
    ]
    depth, device = max(calling, default=strays[0].depth), placed[0].device
    strays = [p for p in strays if p.depth == depth][:_MOST_MOVES]
    change = Move(device, {p.name: p.kind == "model" for p in strays}, depth)
    text = " and ".join(_move(p, device) for p in strays)
    can_write = all(p.kind != "parameter" for p in strays)
    return [Fix(FixKind.MOVE, text, change=change if can_write else None)]


def _move(stray: Placement, device: str) -> str:
    moved = f'{stray.name}.to("{device}")'
    if stray.kind == "parameter":  # a moved copy would no longer be trained
        return f'create `{stray.name}` with `device="{device}"`'
    if stray.kind == "model":
        return f"run `{moved}`"
    return f"use `{moved}`" if stray.name.endswith("]") else f"run `{stray.name} = {moved}` first"
