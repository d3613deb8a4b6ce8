import contextlib
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from accel_magic.blackbox import archive, layout
from accel_magic.diagnose.death import explain_death
from accel_magic.model.death import Death
from accel_magic.render.death import death_view

FORMAT_1 = Path(__file__).parents[1] / "fixtures/black-box-1"
RECORD = json.loads((FORMAT_1 / "record.json").read_text())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(4, len(value))):
            yield from paths(value[key], (*path, key))


def test_a_box_of_format_1_opens_whole():
    death = archive.read(FORMAT_1)
    assert (death.signal, death.execution_count, death.line.line_number) == ("SIGABRT", 5, 3)
    assert (death.holders[0].name, death.holders[0].layout.shape) == ("volume", (40, 1024, 1024))
    assert max(filter(None, death.timeline.lanes[0].trace.kernel_bytes)) > 320 * 2**20
    assert explain_death(death).code == "library-version-mismatch"


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(paths(RECORD))[1:]), VALUES, st.sampled_from(["SIGKILL", "SIGABRT"]))
def test_a_damaged_record_is_shown_or_refused_and_nothing_else(tmp_path, path, value, signal):
    record = json.loads(json.dumps(RECORD))
    record["death"]["signal"] = signal
    parent = record
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    (tmp_path / "record.json").write_text(json.dumps(record))
    with contextlib.suppress(archive.UnreadableRecordError):
        if death := archive.read(tmp_path):
            view = death_view(death, explain_death(death))
            assert view.text().startswith(("host-oom", "process-died")) and view.html()


def test_pruning_goes_by_age_and_count_and_spares_other_files(tmp_path):
    (tmp_path / "thesis").mkdir()
    os.utime(tmp_path / "thesis", (0, 0))
    now = time.time()

    def add(number, age_s):
        folder = shutil.copytree(FORMAT_1, tmp_path / f"{'a' * 12}-{'b' * 12}-{number:08}")
        for path in (folder / "record.json", folder):
            os.utime(path, (now - age_s,) * 2)

    add(99, 15 * 24 * 3600)
    archive.prune(str(tmp_path))
    assert layout.folders(str(tmp_path)) == []
    for number in range(25):
        add(number, 100 + number)
    archive.prune(str(tmp_path))
    assert [int(folder.name[-8:]) for folder in layout.folders(str(tmp_path))] == list(range(20))
    assert (tmp_path / "thesis").exists()


def test_a_torn_record_is_refused(tmp_path):
    (tmp_path / "record.json").write_bytes(b'{"format": 1, "un\xff')
    with pytest.raises(archive.UnreadableRecordError):
        archive.read(tmp_path)


def test_a_lower_limit_is_inferred_only_from_a_reading():
    death = Death(0, True, "SIGKILL", oom_killed=True, total_bytes=2**34)
    assert "lower limit" not in str(explain_death(death).findings)
    assert "lower limit" in str(explain_death(death._replace(used_bytes=2**30)).findings)
