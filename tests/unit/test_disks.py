"""Full disks: the search for what filled one, the advice, and the warning."""

import os
import shutil
import threading
import time

import pytest

from accel_magic import explain
from accel_magic.devices import disks as reading
from accel_magic.devices.process_tree import ProcessTree
from accel_magic.devices.writers import open_for_writing, written_bytes
from accel_magic.devices.written import File, Search, grouped
from accel_magic.diagnose.disks import checkpoint_limit
from accel_magic.diagnose.engine import diagnose
from accel_magic.model.diagnosis import Evidence, Failure
from accel_magic.model.disks import Disk, Place, Survey
from accel_magic.model.snapshot import Snapshot
from accel_magic.model.units import GIB, MIB
from accel_magic.monitor.watches.disk import FillingWatch
from accel_magic.probes.places import places
from accel_magic.program.targets import read_targets
from accel_magic.render.redaction import redact_diagnosis
from accel_magic.watcher import protocol
from accel_magic.watcher.disk_watch import DiskWatch
from accel_magic.watcher.filling import Trend
from tests.support.kernel import wait_until

ENOSPC = "OSError: [Errno 28] No space left on device"
HERE, HUB = Place("working folder", "/w"), Place("model cache", "/w/hf", "HF_HOME")
FULL = Disk("/w", 20 * GIB, 0, places=(HERE, HUB, Place("temporary files", "/w/t")))
ROOMY = Disk("/", 500 * GIB, 400 * GIB, places=(Place("home", "/home/ada"),))


def survey(sizes, disk=FULL, others=(ROOMY,), **more):
    files = [File(path, int(gib * GIB), at) for at, (path, gib) in enumerate(sizes.items())]
    return Survey((disk, *others), disk, grouped(files, disk), **more)


def told(found, text=ENOSPC, limit=None):
    return diagnose([Evidence(Failure(text), disks=found, checkpoint_limit=limit)])[0]


def trainers(count, optimizer=2):
    parts = {"model.safetensors": 1, "optimizer.pt": optimizer, "trainer_state.json": 1e-6}
    return {f"/w/out/checkpoint-{n}/{p}": size for n in range(count) for p, size in parts.items()}


@pytest.mark.parametrize(
    "text",
    [
        "SafetensorError: I/O error: No space left on device (os error 28)",
        "SafetensorError: Error while serializing: IoError(Os { code: 28, kind: StorageFull,"
        ' message: "No space left on device" })',
        "OSError: Error writing bytes to file. Detail: [errno 28] No space left on device",
        "RuntimeError: Can't write data (errno = 28, error message = 'No space left on device')",
        "RuntimeError: Can't write data (errno = 122, error message = 'Disk quota exceeded')",
        "RuntimeError: write(): fd 3 failed with No space left on device",
        "ResourceExhaustedError: /w/c-1_temp/part-0; No space left on device [Op:SaveV2]",
        "ERROR: Could not install packages due to an OSError: [Errno 28] No space left on device",
        "Cannot write to 'train.zip' (No space left on device).",
        "OSError: [Errno 69] Disc quota exceeded",
    ],
)
def test_each_librarys_message(text):
    assert [d.code for d in explain(text)] == ["disk-full"]


def test_shared_memory_is_no_disk():
    assert [d.code for d in explain(f"{ENOSPC}: '/dev/shm/a'")] == ["shared-memory-full"]
    lock = Failure(ENOSPC, files=("a.py", "/usr/lib/python3.11/multiprocessing/synchronize.py"))
    assert diagnose([Evidence(lock)]) == []


@pytest.mark.parametrize(
    ("sizes", "first_fix"),
    [
        ({f"/w/model_{n}.pt": 4 for n in range(5)}, "Use `/w/model_0.pt`, the oldest"),
        ({f"/w/epoch={n}-step={n}.ckpt": 4 for n in range(5)}, "`save_top_k=1`"),
        ({f"/w/model_fold{n}.pt": 4 for n in range(5)}, "write under `/home/ada`"),
        ({f"/w/features/{n}.pt": 4 for n in range(5)}, "write under `/home/ada`"),
        ({"/w/hf/hub/a": 19, "/w/b.csv": 1}, "os.environ['HF_HOME'] = '/home/ada/hf_home'"),
        ({"/w/t/tmp8x/a": 19}, "tempfile.tempdir = '/home/ada'"),
        ({"/w/t/mine/a": 19}, "write under `/home/ada`"),
        (trainers(6), "`optimizer.pt` from each checkpoint before `/w/out/checkpoint-5`"),
        (trainers(6, optimizer=0), "move `/w/out/checkpoint-0` to another disk"),
        (trainers(2) | {"/w/out/checkpoint-2/a": 1}, "half-written `/w/out/checkpoint-2`"),
        (trainers(2), "`save_total_limit=1`"),
    ],
)
def test_the_first_fix_suits_what_was_written(sizes, first_fix):
    found = told(survey(sizes))
    assert found.title == "the disk at `/w` is full" and first_fix in found.fixes[0]
    assert "ada" not in str(redact_diagnosis(found).fixes)


def test_no_fix_is_one_that_is_in_force_or_names_a_disk_without_room():
    others = [ROOMY._replace(in_ram=True), ROOMY._replace(read_only=True)]
    found = told(survey(trainers(2), others=[*others, ROOMY._replace(free_bytes=GIB)]), limit=1)
    assert found.fixes == ("move files that you want to keep to another disk or machine",)
    assert checkpoint_limit(["A(save_total_limit=3)", "# save_total_limit=1"]) == 3
    assert checkpoint_limit(["A(save_total_limit=3)", "A(save_total_limit=None)"]) is None


def test_a_disk_with_room_is_not_called_full_nor_its_file_unusable():
    found = told(survey({"/w/a.pt": 1}, FULL._replace(free_bytes=9 * GIB), cut_short="/w/a.pt"))
    assert found.title == "a write failed, though `/w` has 9.00 GiB free now"
    assert "`/w/a.pt` is half-written" not in str(found.evidence)
    assert "not known to be full" in told(Survey((ROOMY,))).title


def test_inodes_quotas_and_kaggles_limit_are_told_apart():
    spacious = FULL._replace(free_bytes=9 * GIB)
    assert told(survey({}, spacious._replace(free_inodes=0))).cause == "inodes"
    quota = told(survey(trainers(3), spacious), "OSError: [Errno 122] Disk quota exceeded")
    assert quota.cause == "quota" and "To make room" in quota.fixes[0]
    root = ROOMY._replace(places=(*ROOMY.places, Place("temporary files", "/tmp")))
    kaggle = told(survey({}, FULL._replace(path="/kaggle/working"), [root]))
    assert "Kaggle limits" in str(kaggle.evidence)
    assert "`/tmp`" in kaggle.fixes[0] and "may be emptied" in kaggle.fixes[0]


def rates(frees, share=1.0):
    trend = Trend(0, frees[0] * MIB, 0)
    found = (
        trend.observe(at, free * MIB, int((frees[0] - free) * MIB * share))
        for at, free in enumerate(frees)
    )
    return [rate / MIB for rate in found if rate]


def test_only_a_cell_that_keeps_taking_room_is_filling_a_disk():
    assert rates([100, 100, 100, 85, 70, 55, 40]) == [15]
    assert rates([100, 85, 70, 55, 40], share=0.1) == []  # someone else
    assert rates([5] * 9) == []
    assert rates([100, 20, 20, 20, 20]) == []  # one download
    assert rates([100, 40, 100, 40, 100, 40, 100, 40]) == []  # one file, written again
    assert rates([1000, 950, 900, 850, 800]) == []


def test_the_warning_comes_once_and_not_for_checkpoints_that_are_limited():
    filling = survey(trainers(4), FULL._replace(free_bytes=8 * GIB), bytes_per_s=GIB / 60)
    watch = FillingWatch(list)
    warning = watch.observe(Snapshot(9, filling=filling))
    assert warning.facts["seconds_left"] == 480 and "save_total_limit=2" in warning.fixes[0]
    assert watch.observe(Snapshot(10, filling=filling._replace(bytes_per_s=GIB))) is None
    assert FillingWatch(list).observe(Snapshot(9, ended=True, filling=filling)) is None
    assert (
        FillingWatch(lambda: ["save_total_limit=4"]).observe(Snapshot(9, filling=filling)) is None
    )
    assert FillingWatch(lambda: ["save_total_limit=9"]).observe(Snapshot(9, filling=filling))


def test_a_hung_disk_is_unknown_and_is_asked_once(tmp_path, monkeypatch):
    released, asked = threading.Event(), []
    usage = shutil.disk_usage
    monkeypatch.setattr(
        shutil, "disk_usage", lambda p: asked.append(p) or (released.wait() and usage(p))
    )
    disks, there = reading.Disks(), [Place("working folder", str(tmp_path))]
    assert [disks.read(there, 0.01)[0].free_bytes for _ in range(3)] == [None] * 3
    wait_until(lambda: asked)
    assert len(asked) == 1
    released.set()
    assert disks.read(there, 60)[0].total_bytes == usage(tmp_path).total


def test_a_hung_search_ends_at_its_deadline(tmp_path, monkeypatch):
    released, scandir = threading.Event(), os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: released.wait() and scandir(path))
    search = Search(Disk("/", places=(Place("working folder", str(tmp_path)),)), 0)
    assert (search.files(0.01), search.complete) == ([], False)
    released.set()
    search.join()


def test_a_survey_finds_the_failed_file_and_its_siblings(tmp_path):
    for epoch in range(3):
        (path := tmp_path / f"epoch{epoch}.ckpt").write_bytes(b"x" * 5000)
    (tmp_path / "link").symlink_to("/usr")
    watch = DiskWatch(ProcessTree(os.getpid()), print)
    found = watch.answer(protocol.ReadDisks((), 60, (str(path),)))
    assert [(w.path, w.bytes) for w in found.written] == [(f"{tmp_path}/epoch*.ckpt", 15000)]
    assert (found.cut_short, found.complete) == (str(path), True)
    assert Search(found.disk, time.time() + 60).files(60) == []


def test_writes_are_counted_and_their_files_named(tmp_path):
    before = written_bytes(os.getpid())
    with (tmp_path / "out").open("wb") as out, open(__file__):
        out.write(bytes(MIB))
        names = open_for_writing(os.getpid())
    assert str(tmp_path / "out") in names and __file__ not in names
    assert written_bytes(os.getpid()) - before >= MIB


def test_the_failed_writes_path_is_read_from_the_error_or_its_line():
    assert read_targets(OSError(28, "", "from.zip", None, "to.zip"), "") == ("to.zip",)

    def save():
        with open("/dev/full", "wb", buffering=0) as out:
            out.write(b"x")

    with pytest.raises(OSError) as caught:
        save()
    assert read_targets(caught.value, "") == ("/dev/full",)


def test_a_cache_is_moved_by_the_variable_that_decides_it(monkeypatch):
    monkeypatch.setenv("HF_HOME", "/w/hf")
    monkeypatch.setenv("HF_HUB_CACHE", "/w/hf/hub")
    found = told(survey({"/w/hf/hub/a": 19}, FULL._replace(places=places())))
    assert "os.environ['HF_HUB_CACHE']" in found.fixes[0]
