"""What is on a disk that is full or filling, and how to get room without losing work."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from accel_magic.diagnose.findings import Advice, Finding, Fix, FixKind, known, word
from accel_magic.model.diagnosis import Diagnosis
from accel_magic.model.disks import Disk, Place, Survey, Written
from accel_magic.model.units import MIB, format_bytes, format_whole_seconds

CODE = "disk-full"
_KAGGLES = "/kaggle/working"
_MOVE_AWAY = "move files that you want to keep to another disk or machine"


def checkpoint_limit(sources: Iterable[str]) -> int | None:
    """How many a Trainer keeps, as the cells last set it. 1 if that is no plain number."""
    pattern = r"(?m)^[^#\n]*\bsave_to(?:tal_limit|p_k)[\"']?\s*[=:]\s*(-?\w+)"
    found = [v for s in sources if "save_to" in s for v in re.findall(pattern, s)]
    if not found or found[-1] in ("None", "-1"):
        return None
    return (int(found[-1]) or None) if found[-1].isdecimal() else 1


def explain_filling(survey: Survey, limit: int | None) -> Diagnosis | None:
    """None where the checkpoints may be about to replace each other."""
    disk, rate, top = survey.disk, survey.bytes_per_s, _main(survey)
    if not (disk and rate and disk.free_bytes):
        return None
    if top and top.series:
        # The Trainer removes an old one only after it has written the next.
        most = (limit + 1) * top.series[-1][1] if limit and top.kind != "checkpoints" else None
        if len(top.series) < 3 or (most and most <= disk.free_bytes + top.bytes):
            return None
    seconds = disk.free_bytes / rate
    left = format_whole_seconds(max(seconds, 1))
    taken = (
        f"This cell has taken {format_bytes(survey.taken_bytes)} of it, at"
        f" {format_bytes(round(rate))} a second."
    )
    finding = Finding(
        CODE,
        f"at this rate the disk at `{disk.path}` will be full in about {left}",
        severity="warning",
        facts=facts(disk) | {"bytes_per_second": round(rate), "seconds_left": round(seconds)},
        findings=(taken, *findings(survey)),
        fixes=(*fixes(survey, limit),),
        notes=("if the cell will have written all that it has to by then, let it run",),
    )
    return word(finding)


def facts(disk: Disk) -> dict[str, object]:
    return known(
        mount=disk.path,
        total_bytes=disk.total_bytes,
        free_bytes=disk.free_bytes,
        free_inodes=disk.free_inodes,
    )


def findings(survey: Survey) -> Iterator[str]:
    disk = survey.disk
    if disk is None:
        return
    if disk.free_bytes is None:
        yield f"The disk at `{disk.path}` did not give its free space."
        return
    inodes = ", but no inodes: it can take no more files, however small" * disk.has_no_inodes
    yield f"`{disk.path}` has {_room(disk)} free{inodes}."
    if disk.path == _KAGGLES:
        yield f"Kaggle limits `{_KAGGLES}` to that size. Only what is there is kept as output."
    if shown := [written for written in survey.written if _counts(written, survey)]:
        listed = "; ".join(map(_described, shown))
        by = "this cell" if survey.bytes_per_s else "this kernel"
        yield f"New there since {by} began{'' if survey.complete else ', at least'}: {listed}."


def fixes(survey: Survey, limit: int | None, needed_bytes: int = 0) -> Iterator[Advice]:
    disk, top = survey.disk, _main(survey)
    if disk is None:
        return
    other = _elsewhere(survey, needed_bytes)
    place = top.place if top else _place_of_output(disk)
    if top and top.kind == "trainer":
        yield from _fewer_trainer_checkpoints(top, survey, limit)
    elif top and top.kind == "lightning":  # which never overwrites a file of the same name
        if limit != 1 and len(top.series) > 3:
            yield (
                "give `ModelCheckpoint` `save_top_k=1`, so that it keeps only one. To make room,"
                f" delete those that you don't need of `{top.path}`, from the oldest,"
                f" `{top.series[0][0]}`: it needs space for two"
            )
    elif top and len(top.series) > 1:
        yield (
            "if you need only the latest checkpoint, save each one under the same name, so that"
            f" it replaces the last. Use `{top.series[0][0]}`, the oldest: overwriting it needs"
            " no room"
        )
    elif place and place.use == "pip's cache":
        yield "run `%pip cache purge`, and install with `--no-cache-dir`; pip can download it again"
    if other:
        yield Fix(FixKind.OTHER, _written_elsewhere(place, *other), quotes=other[1].path)
    if place and place.use == "model cache":
        yield (
            f"delete the downloads in `{place.path}` that you no longer use; they are downloaded"
            " again when code asks for them"
        )
    elif disk.has_no_inodes:
        yield "write a few large files, such as archives or Parquet, in place of many small ones"
    yield _MOVE_AWAY


def _fewer_trainer_checkpoints(top: Written, survey: Survey, limit: int | None) -> Iterator[str]:
    *earlier, (latest, size) = top.series
    keep = 2 if len(top.series) >= 4 else 1  # one more is written before one is removed
    if not earlier or (limit and limit <= keep):
        return
    setting = (
        f"set `save_total_limit={keep}` in the Trainer's arguments, which then deletes all but"
        f" the latest {'checkpoint' if keep == 1 else 'two'} (first copy away any that you want)"
    )
    resume = "`train(resume_from_checkpoint=True)`"
    if survey.bytes_per_s:
        yield f"interrupt the cell between two saves, {setting}, and go on with {resume}"
        return
    unfinished, freed = top.unfinished or ("", 0)
    steps = (
        [f"delete the half-written `{unfinished}`, run `%accel free` to close it"]
        if unfinished
        else []
    )
    short = size * 1.02 - freed - ((survey.disk and survey.disk.free_bytes) or 0)
    if short > top.optimizer_bytes * len(earlier):
        steps.append(f"move `{earlier[0][0]}` to another disk or machine")
    elif short > 0:
        steps.append(
            f"delete `optimizer.pt` from each checkpoint before `{latest}`, which holds no weights"
        )
    room = f"To make room for the next one, {' and '.join(steps)}. " if steps else ""
    yield f"{setting}. {room}Then go on with {resume}"


def _written_elsewhere(place: Place | None, disk: Disk, there: Place) -> str:
    room = f"has {format_bytes(disk.free_bytes)} free"
    if there.use == "temporary files":
        room += ", but may be emptied when the session or the machine restarts"
    if place and place.variable:
        folder = f"{there.path.rstrip('/')}/{place.variable.lower()}"
        login = "; log in to the Hub again if you had" * (place.variable == "HF_HOME")
        return (
            f"restart the kernel, and run `import os; os.environ[{place.variable!r}] = {folder!r}`"
            f" before any other import. That disk {room}{login}"
        )
    if place and place.use == "temporary files":
        return (
            "run `import os, tempfile; os.environ['TMPDIR'] = tempfile.tempdir ="
            f" {there.path!r}`, which moves temporary files to a disk that {room}"
        )
    return f"write under `{there.path}` instead, which {room}"


def _elsewhere(survey: Survey, needed_bytes: int) -> tuple[Disk, Place] | None:
    """A folder on a disk with clearly more room. One that is kept comes before a temporary one."""
    free = (survey.disk and survey.disk.free_bytes) or 0
    wanted = max(2 * free, needed_bytes, 2 * sum(w.bytes for w in survey.written), 64 * MIB)
    no_inodes = survey.disk and survey.disk.has_no_inodes
    on_kaggle = any(disk.path == _KAGGLES for disk in survey.disks)  # its home is not kept either
    uses = ("working folder", *["home"] * (not on_kaggle), "temporary files")
    roomy = [
        disk
        for disk in survey.disks
        if not (survey.disk and disk.path == survey.disk.path)
        and not (disk.in_ram or disk.is_full or disk.read_only)
        and (disk.free_bytes or 0) > (64 * MIB if no_inodes else wanted)
    ]
    return next(((d, p) for use in uses for d in roomy for p in d.places if p.use == use), None)


def _place_of_output(disk: Disk) -> Place | None:
    """The cache or temporary folder that the failed write was going to."""
    output = next((place.path for place in disk.places if place.use == "output"), "")
    around = [place for place in disk.places if place.decides(output)]
    return max(around, key=lambda place: len(place.path), default=None)


def _main(survey: Survey) -> Written | None:
    return next((w for w in survey.written[:1] if _counts(w, survey)), None)


def _counts(written: Written, survey: Survey) -> bool:
    if survey.disk and survey.disk.has_no_inodes:
        return written.files >= 10
    return written.bytes >= max(MIB, survey.written[0].bytes / 10)


def _described(written: Written) -> str:
    size = format_bytes(written.bytes)
    if written.series:
        count = len(written.series) + bool(written.unfinished)
        return f"{size} in {count} checkpoint{'s' * (count > 1)}, `{written.path}`"
    if written.kind == "cache":
        return f"{size} in the cache `{written.path}`"
    files = f"{written.files:,} files in " if written.files > 1 else ""
    return f"{f'{size} in ' * bool(written.bytes)}{files}`{written.path}`"


def _room(disk: Disk) -> str:
    return f"{format_bytes(disk.free_bytes)} of {format_bytes(disk.total_bytes)}"
