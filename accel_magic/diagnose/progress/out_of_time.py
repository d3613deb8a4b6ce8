"""The words for a run that will end after its deadline."""

from __future__ import annotations

import time

from accel_magic.diagnose.findings import Finding, known, word
from accel_magic.diagnose.progress.pace import Estimate
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.progress import Deadline, Run
from accel_magic.model.units import format_seconds, format_whole_seconds

_SPARE = 0.9  # of the time left, for a new start
_SAVING = {
    "keras": 'save checkpoints: add `keras.callbacks.BackupAndRestore("checkpoints",'
    " save_freq={steps})` to the `callbacks` of `fit`, which then resumes from the last one",
    "transformers": 'save checkpoints: set `save_strategy="steps", save_steps={steps},'
    " save_total_limit=2` in the training arguments, and resume with"
    " `train(resume_from_checkpoint=True)`",
    "lightning": "save checkpoints: give the `Trainer` `enable_checkpointing=True` and the"
    ' callback `ModelCheckpoint("checkpoints", every_n_train_steps={steps}, save_last=True)`, and'
    ' resume with `fit(..., ckpt_path="checkpoints/last.ckpt")`',
}
_KEPT = {
    "colab": "Colab erases its disk when the session ends, so save to a mounted Google Drive.",
    "kaggle": "Kaggle keeps only what is under `/kaggle/working`.",
}


def explain_overrun(
    estimate: Estimate, run: Run, deadline: Deadline, now: float, unix_time: float
) -> Diagnosis:
    """`now` and `unix_time` are one moment, on the cell's clock and on the wall's."""
    needed_s, left_s = estimate.ends_at - now, deadline.unix_time - unix_time
    at_least = "" if estimate.whole else " or later"
    findings = [
        f"It will end at about {_clock(unix_time + needed_s)}{at_least}. The deadline is at"
        f" {_clock(deadline.unix_time)}, {_origin(deadline)}",
    ]
    fitting = None
    if estimate.epochs and estimate.epoch_s:
        epochs = estimate.epochs * estimate.folds
        fitting = max(0, int(epochs - (needed_s - left_s) / estimate.epoch_s))
        over = f" in {estimate.folds} folds" * (estimate.folds > 1)
        findings.append(
            f"An epoch takes about {format_seconds(estimate.epoch_s)}, so"
            f" {fitting or 'none'} of the {epochs}{over} will be done by then."
        )
    else:
        findings.append(
            f"A step takes about {format_seconds(estimate.step_s)}, so"
            f" {int(left_s / estimate.step_s):,} more fit."
        )
    findings += ["It has a rule for stopping early, which may end it sooner."] * run.may_stop_early
    if run.saves and fitting == 0:
        findings.append("So a checkpoint that waits for an epoch's end will come too late.")
    findings += [_KEPT[deadline.source]] if deadline.source in _KEPT else []
    fixes = [] if run.saves else [_saving(estimate, run, left_s)]
    if anew := estimate.epoch_s and int(_SPARE * left_s / estimate.epoch_s / estimate.folds):
        scope = " in each fold" if estimate.folds > 1 else " in all" * run.repeats
        fixes.append(f"stop it, and train for at most {anew} epoch{'s' * (anew > 1)}{scope}")
    fixes.append("to see what makes it slow, stop it and run a short part under `%%accel`")
    return word(
        Finding(
            "out-of-time",
            f"at this pace the cell needs {format_whole_seconds(needed_s)} more, and"
            f" {format_whole_seconds(left_s)} {'may be' if deadline.assumed_hours else 'is'} left",
            severity="warning",
            facts=known(
                seconds_needed=round(needed_s),
                seconds_left=round(left_s),
                deadline_source=deadline.source,
                assumed=bool(deadline.assumed_hours),
                epochs=estimate.epochs and estimate.epochs * estimate.folds,
                epochs_that_fit=fitting,
            ),
            findings=tuple(findings),
            fixes=tuple(fixes),
        )
    )


def _clock(unix_time: float) -> str:
    return time.strftime("%H:%M %Z on %Y-%m-%d", time.localtime(min(unix_time, 2**33)))


def _origin(deadline: Deadline) -> str:
    if deadline.assumed_hours:
        return (
            f"assumed from {deadline.source.title()}'s usual {deadline.assumed_hours} hours. If"
            " yours differs, set `Accel.deadline`."
        )
    return "when the Slurm job ends." if deadline.source == "slurm" else "by `Accel.deadline`."


def _saving(estimate: Estimate, run: Run, left_s: float) -> str:
    if run.trainer:
        # By steps, since even the first epoch may not end in time.
        steps = max(1, int(min(1800, left_s / 4) / estimate.step_s))
        often = (
            '"epoch"' if run.trainer == "keras" and estimate.step_s == estimate.epoch_s else None
        )
        rounded = int(float(f"{steps:.1g}"))
        return _SAVING[run.trainer].format(steps=often or rounded)
    unless = "unless it does already, " if run.saves is None else ""
    if estimate.epochs:
        return (
            f"{unless}save checkpoints inside the loop (the model, the optimizer's state and the"
            " epoch), and start the next session from the last one"
        )
    return f"{unless}save checkpoints or results as it goes, so that the next session can resume"
