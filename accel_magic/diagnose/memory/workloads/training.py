"""A training step, and the optimizer's."""

from __future__ import annotations

from collections.abc import Iterator

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.memory.general import NO_GRAD, SMALLER_BATCH
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.workloads.batches import (
    described,
    request_at,
    round_size,
    setting_of,
    smaller_size,
)
from accel_magic.diagnose.memory.workloads.plan import Plan
from accel_magic.diagnose.setup.installs import with_bitsandbytes
from accel_magic.model.changes import SmallerBatch, UsersChoice
from accel_magic.model.readings import HOST
from accel_magic.model.units import format_bytes
from accel_magic.model.workload import Batch, Library

_KEYWORDS: dict[Library, str] = {"transformers": "per_device_train_batch_size"}
_ACCUMULATION: dict[Library, str] = {
    "transformers": "`gradient_accumulation_steps={}`",
    "lightning": "`accumulate_grad_batches={}` on the `Trainer`",
    "keras": "`gradient_accumulation_steps={}` on the optimizer",
}
# With bfloat16, and with float16.
_MIXED: dict[Library, tuple[str, str]] = {
    "torch": (
        'run the forward pass under `torch.autocast("cuda", torch.bfloat16)`',
        'run the forward pass under `torch.autocast("cuda")`, with a `torch.amp.GradScaler`',
    ),
    "transformers": ("set `bf16=True`", "set `fp16=True`"),
    "lightning": (
        'give the `Trainer` `precision="bf16-mixed"`',
        'give the `Trainer` `precision="16-mixed"`',
    ),
    "keras": (
        'call `keras.mixed_precision.set_global_policy("mixed_bfloat16")`, then build the model',
        'call `keras.mixed_precision.set_global_policy("mixed_float16")`, then build the model',
    ),
}
_FIRST_WITH_FLOAT16, _FIRST_WITH_BFLOAT16 = (7, 0), (8, 0)  # NVIDIA's tensor cores
_HALF = ("float16", "bfloat16")
_SHORTEST_TEXT = 64  # tokens


def step_plan(shortage: Shortage) -> Plan:
    workload, batch = shortage.workload, shortage.workload.batch
    where = f"It failed in the {workload.phase} pass of {described(workload.model)}."
    findings = [where] if workload.model else []
    fixed = _still_to_come(shortage) if workload.training else 0
    if shortage.room is not None and fixed > 1.1 * shortage.room:
        title = f"training needs {format_bytes(fixed)} more {shortage.place}, whatever the batch"
        room = f"That is for gradients and optimizer state; {format_bytes(shortage.room)} is left."
        return Plan(title, _less_state(shortage), [*findings, room])
    if not workload.training:  # or it is not known
        fixes = [_smaller_batch(shortage, batch, 0)] if batch and batch.size > 1 else []
        fixes += [] if batch else [SMALLER_BATCH]
        return Plan(None, [*fixes, *[NO_GRAD] * (workload.keeps_graphs is not False)], findings)
    fixes = [_smaller_batch(shortage, batch, fixed)] if batch is None or batch.size > 1 else []
    fixes += _fewer_activations(shortage)
    at = f" at batch size {batch.size:,}" if batch else ""
    return Plan(f"a training step{at} does not fit {shortage.place}", fixes, findings)


def optimizer_plan(shortage: Shortage) -> Plan:
    optimizer = shortage.workload.optimizer
    notes = ["a step that fails leaves the optimizer half made: make a new one before any retry"]
    if optimizer is None or not optimizer.state_bytes:
        finding = "Its needs follow the number of trained weights, and nothing else."
        title = f"the optimizer's step does not fit {shortage.place}"
        return Plan(title, _less_state(shortage), [finding], notes)
    finding = (
        f"{optimizer.class_name} keeps {format_bytes(optimizer.state_bytes)} of state for"
        f" {format_bytes(optimizer.weights_bytes)} of trained weights."
    )
    title = f"{optimizer.class_name}'s state does not fit {shortage.place}"
    return Plan(title, _less_state(shortage), [finding], notes)


def _still_to_come(shortage: Shortage) -> int:
    """Gradients and state, which follow the model's size alone."""
    model, optimizer = shortage.workload.model, shortage.workload.optimizer
    state = optimizer.state_bytes or 0 if optimizer and not optimizer.has_state else 0
    return state + (model.gradients_missing_bytes if model else 0)


def _smaller_batch(shortage: Shortage, batch: Batch | None, reserved: int) -> Fix:
    library, training = shortage.workload.library, shortage.workload.training
    keyword, accumulation = _KEYWORDS.get(library, "batch_size"), _ACCUMULATION.get(library)
    if batch is None:
        twice = accumulation and accumulation.replace("={}", "")
        same = f"double {twice}" if twice else "accumulate gradients over two batches"
        text = f"halve `{keyword}`, and {same} to keep the update the same"
        return Fix(FixKind.SMALLER_BATCH, text)
    accumulation = accumulation if batch.can_accumulate else None
    if batch.whole:
        size = round_size(shortage, batch.size)
        whole = batch.whole[0]
        pieces = f"{size} rows of `{whole[2:]}`" if whole[0] == "*" else f"`{whole}.split({size})`"
        text = f"loop over {pieces}, and any labels likewise, in place of all {batch.size:,} rows"
        choice = UsersChoice("only you know whether to update after each piece, or after all")
        return Fix(
            FixKind.SMALLER_BATCH, text + request_at(shortage, batch.size, size), change=choice
        )
    size = smaller_size(shortage, batch.size, reserved)
    steps, figure = round(batch.size / size), request_at(shortage, batch.size, size)
    same = f"the same {size * steps * batch.accumulation:,} samples for each update"
    if training and library in ("transformers", "lightning") and accumulation:
        also = f", and {accumulation.format(steps * batch.accumulation)}"
        text = f"{setting_of(batch, size, library, keyword, also)}; that keeps {same}"
    else:
        text = setting_of(batch, size, library, keyword) + figure
        if training and accumulation:
            text += f"; for {same}, set {accumulation.format(steps * batch.accumulation)}"
        elif training:
            text += (
                f"; to keep the update the same, divide the loss by {steps}, and call `step()` and"
                f" `zero_grad()` only once in {steps} batches"
            )
    workload, optimizer = shortage.workload, shortage.workload.optimizer
    half_made = optimizer.name if optimizer and workload.phase == "backward" else None
    change = SmallerBatch(batch, size, library, keyword, training is not False, half_made)
    return Fix(FixKind.SMALLER_BATCH, text, change=change)


def _fewer_activations(shortage: Shortage) -> Iterator[Fix]:
    """Only what is not on already, and what the device has."""
    workload, model, batch = shortage.workload, shortage.workload.model, shortage.workload.batch
    capability = shortage.capability
    is_half = model is not None and model.dtype in _HALF
    on_card = shortage.device.kind == "gpu" and (capability or (9, 0)) >= _FIRST_WITH_FLOAT16
    if on_card and not (workload.mixed_precision or is_half):
        has_bfloat16 = (capability or (0, 0)) >= _FIRST_WITH_BFLOAT16
        unsure = "if it is not on yet, " if workload.mixed_precision is None else ""
        how = _MIXED[workload.library][not has_bfloat16]
        yield Fix(FixKind.NARROWER_DTYPE, f"{unsure}{how}: activations take about half as much")
    if model and model.can_checkpoint:
        how = f"call `{model.name or 'model'}.gradient_checkpointing_enable()`"
        how = "set `gradient_checkpointing=True`" if workload.library == "transformers" else how
        yield Fix(
            FixKind.OTHER, f"{how}: it keeps one layer's activations, and runs a third slower"
        )
    elif model is None and workload.library == "transformers":
        yield Fix(FixKind.OTHER, "if it is not on yet, set `gradient_checkpointing=True`")
    if batch and batch.tokens and batch.tokens > _SHORTEST_TEXT:
        text = f"truncate the inputs from {batch.tokens:,} tokens to {batch.tokens // 2:,}"
        yield Fix(FixKind.SMALLER_REQUEST, f"{text}, which halves the activations or better")
    elif batch and batch.size == 1:
        text = "each step has one sample already: use smaller inputs, such as crops or patches"
        yield Fix(FixKind.SMALLER_REQUEST, text)
    if batch and batch.size == 1:
        yield from _fewer_trained(shortage)


def _less_state(shortage: Shortage) -> list[Fix]:
    optimizer, library = shortage.workload.optimizer, shortage.workload.library
    state = optimizer.state_bytes if optimizer else None
    fixes = []
    if state != 0:
        # The failed step's part of the state goes with the optimizer.
        room = shortage.room and shortage.room + sum(
            h.bytes for h in shortage.holders if h.form == "optimizer"
        )
        fits = state is None or room is None or state // 4 < room
        quarter = f", whose state takes {format_bytes(state // 4)}" if state else ""
        saved = f", which saves {format_bytes(state)}" if state else ""
        name = f"`{optimizer.name}`" if optimizer and optimizer.name else "the optimizer"
        if library == "transformers":
            small, none = 'set `optim="adamw_bnb_8bit"`', 'set `optim="adafactor"`'
            none += ", and make the `Trainer` anew: it keeps almost no state"
        else:
            small = f"make {name} anew as `bitsandbytes.optim.AdamW8bit`"
            none = f"make {name} anew as `torch.optim.SGD` without momentum: it keeps no state"
        is_adam = optimizer is None or "Adam" in optimizer.class_name
        if shortage.device != HOST and fits and is_adam:
            fixes.append(
                with_bitsandbytes(Fix(FixKind.SMALLER_MODEL, small + quarter), optimizer=True)
            )
        fixes.append(Fix(FixKind.SMALLER_MODEL, none + saved))
    return [*fixes, *_fewer_trained(shortage)]


def _fewer_trained(shortage: Shortage) -> Iterator[Fix]:
    model = shortage.workload.model
    if model and model.has_adapters:
        yield Fix(FixKind.SMALLER_MODEL, "load the base model in 4 bits, or choose a smaller one")
        return
    now = f" than {format_bytes(model.trained_bytes)}" if model else ""
    text = f"train fewer weights{now}: freeze layers with `requires_grad_(False)`, or use LoRA"
    yield Fix(FixKind.SMALLER_MODEL, text)
