"""Evaluation and generation."""

from __future__ import annotations

from accel_magic.diagnose.findings import Fix, FixKind
from accel_magic.diagnose.memory.shortage import Shortage
from accel_magic.diagnose.memory.workloads.batches import (
    described,
    request_at,
    round_size,
    setting_of,
)
from accel_magic.diagnose.memory.workloads.plan import Plan
from accel_magic.model.changes import InPieces, NoGrad, SmallerBatch, UsersChoice
from accel_magic.model.holders import itemized
from accel_magic.model.readings import HOST
from accel_magic.model.units import format_bytes
from accel_magic.model.workload import Batch

_REDUCE_LOGITS = (
    "give the `Trainer` `preprocess_logits_for_metrics=lambda logits, labels:"
    " (logits[0] if isinstance(logits, tuple) else logits).argmax(-1)`, so that it keeps only the"
    " predictions, and leave `argmax` out of `compute_metrics`"
)


def evaluation_plan(shortage: Shortage) -> Plan:
    workload, batch = shortage.workload, shortage.workload.batch
    if _logits_pile_up(shortage):
        return _logits_plan(shortage)
    findings = [f"It failed while evaluating {described(workload.model)}."] * bool(workload.model)
    grad_off = "under `with torch.no_grad():`"
    if batch and batch.whole:
        whole = batch.whole[0].lstrip("*")
        title = f"all {batch.size:,} rows of `{whole}` at once do not fit {shortage.place}"
        return Plan(title, [_in_pieces(shortage, batch)], findings)
    if workload.keeps_graphs:
        kept = f": they hold {format_bytes(shortage.step_bytes)}" * (shortage.step_bytes > 2**20)
        if shortage.evidence.holders and shortage.evidence.holders.graphs_hidden:
            kept = ""
            findings.append("What the graphs hold could not be counted.")
        text = f"run the model {grad_off}, which keeps no graphs{kept}"
        fixes = [Fix(FixKind.NO_GRAD, text, change=NoGrad())]
        # Results that piled up show that one step fits.
        kept_in = (h for h in itemized(shortage.holders) if h.graphs)
        piled_up = any(h.length or h.name in workload.filled for h in kept_in)
        fixes += [] if piled_up else _smaller_batch(shortage, batch)
        title = f"an evaluation that keeps autograd graphs does not fit {shortage.place}"
        return Plan(title, fixes, findings, cures_growth=True)
    at = f" at batch size {batch.size:,}" if batch else ""
    title = f"an evaluation step{at} does not fit {shortage.place}"
    return Plan(title, _smaller_batch(shortage, batch), findings)


def _in_pieces(shortage: Shortage, batch: Batch) -> Fix:
    model, keeps_graphs = shortage.workload.model, bool(shortage.workload.keeps_graphs)
    under = ", under `with torch.no_grad():`" * keeps_graphs
    if model and model.mixes_rows:
        text = (
            f"pass fewer samples at a time{under}, with the model in `eval()` mode, and mind which"
            " axis its layers take for the batch"
        )
        choice = UsersChoice("this model's results depend on which rows are passed together")
        return Fix(FixKind.SMALLER_BATCH, text, change=choice)
    size = round_size(shortage, batch.size)
    named = bool(model and model.names_results)
    if named or batch.whole[1:] or batch.whole[0].startswith("*"):
        how = f"{size} rows of each input at a time, and join the results with `torch.cat`"
    else:
        call = f"{model.name if model and model.name else 'model'}(part)"
        how = f"`torch.cat([{call} for part in {batch.whole[0]}.split({size})])`"
    text = f"pass it in pieces{under}: {how}{request_at(shortage, batch.size, size)}"
    return Fix(FixKind.SMALLER_BATCH, text, change=InPieces(batch.whole, size, keeps_graphs, named))


def generation_plan(shortage: Shortage) -> Plan:
    batch, beams = shortage.workload.batch, shortage.workload.beams or 1
    title = f"this call of `generate` does not fit {shortage.place}"
    if batch is None:
        texts = ["pass fewer prompts at once", "lower `num_beams` or `max_new_tokens`"]
        return Plan(title, [Fix(FixKind.SMALLER_REQUEST, text) for text in texts])
    factors = [f"{batch.size:,} prompt{'s' * (batch.size > 1)}"]
    factors += [f"{beams} beams (`num_beams`)"] * (beams > 1)
    samples = (shortage.workload.sequences or 1) if beams == 1 else 1
    factors += [f"{samples} sequences (`num_return_sequences`)"] * (samples > 1)
    factors += [f"up to {batch.tokens:,} tokens"] if batch.tokens else []
    texts = []
    if batch.size > 1:
        size = round_size(shortage, batch.size)
        how = f", as in `for part in {batch.whole[0]}.split({size})`" if batch.whole else ""
        texts.append(f"generate for {size} at a time{how}{request_at(shortage, batch.size, size)}")
    if beams > 1:
        texts.append(f"set `num_beams=1`, which needs 1/{beams} as much, and may give other text")
    if samples > 1:
        texts.append(f"lower `num_return_sequences` from {samples}, and call it more often")
    texts.append("shorten the prompts, or lower `max_new_tokens`")
    finding = f"Its memory grows with {' x '.join(factors)}."
    return Plan(title, [Fix(FixKind.SMALLER_REQUEST, text) for text in texts], [finding])


def _logits_pile_up(shortage: Shortage) -> bool:
    """Joining them needs room for two copies."""
    logits, room = shortage.workload.logits_bytes, shortage.room
    return logits is not None and (logits == 0 or room is None or 2 * logits > room)


def _logits_plan(shortage: Shortage) -> Plan:
    logits = shortage.workload.logits_bytes
    in_all = f": {format_bytes(logits)} for the whole set" if logits else ""
    fixes = [Fix(FixKind.OTHER, _REDUCE_LOGITS)]
    if shortage.device != HOST:
        fixes.append(Fix(FixKind.OTHER, "set `eval_accumulation_steps=8`, which moves them to RAM"))
    fixes.append(Fix(FixKind.OTHER, "if the loss is all you need, set `prediction_loss_only=True`"))
    title = f"the logits that the `Trainer` collects do not fit {shortage.place}"
    finding = f"It keeps every sample's logits until the evaluation ends{in_all}."
    return Plan(title, fixes, [finding], cures_growth=True)


def _smaller_batch(shortage: Shortage, batch: Batch | None) -> list[Fix]:
    by_trainer = shortage.workload.library == "transformers"
    keyword = "per_device_eval_batch_size" if by_trainer else "batch_size"
    if batch is None:
        return [Fix(FixKind.SMALLER_BATCH, f"halve `{keyword}` for the evaluation")]
    if batch.size == 1:
        text = "each step has one sample already: use smaller inputs, or a smaller model"
        return [Fix(FixKind.SMALLER_REQUEST, text)]
    size = round_size(shortage, batch.size)
    text = setting_of(batch, size, shortage.workload.library, keyword) + request_at(
        shortage, batch.size, size
    )
    change = SmallerBatch(batch, size, shortage.workload.library, keyword, training=False)
    return [Fix(FixKind.SMALLER_BATCH, text, change=change)]
