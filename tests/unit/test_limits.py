import os

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_magic.devices.cgroup import Cgroup
from accel_magic.devices.host import Host
from accel_magic.diagnose.memory.pressure import explain_pressure
from accel_magic.model.snapshot import RamPressure
from accel_magic.model.units import format_bytes, format_seconds, parse_size
from tests.support.cards import GIB, MIB

V1_NO_LIMIT = 9223372036854771712


MOUNTS = [
    ("/", "", "cgroup2 cgroup2 rw"),
    ("/", "/memory", "cgroup cgroup rw,memory"),
    ("/", "/cpu", "cgroup cgroup rw,cpu,cpuacct"),
]


def group(folder, membership, files, mounts=MOUNTS):
    table = "\n".join(
        f"36 27 0:32 {root} {folder}{point} rw shared:9 - {system}"
        for root, point, system in mounts
    )
    for name, content in {"membership": membership, "mountinfo": table, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")
    return Cgroup(str(folder / "membership"), str(folder / "mountinfo"))


def limit_of(cgroup, setting=None):
    host = Host(os.getpid(), cgroup)
    host.limit_setting = setting
    status = host.describe()
    return status.host.limit_source, status.total_bytes, status.used_bytes


def test_v2_takes_the_tightest_ancestor_and_its_own_working_set(tmp_path):
    files = {
        "job/memory.max": GIB,
        "job/memory.current": 900 * MIB,
        "job/memory.stat": f"anon 5\ninactive_file {300 * MIB}",
        "job/step/memory.max": "max",
        "job/step/memory.current": MIB,
    }
    assert limit_of(group(tmp_path, "0::/job/step", files)) == ("cgroup", GIB, 600 * MIB)


def test_v1_on_a_hybrid_host_with_a_limit_above_what_it_can_see(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": V1_NO_LIMIT,
        "memory/memory.usage_in_bytes": 500 * MIB,
        "memory/memory.stat": f"inactive_file 1\nhierarchical_memory_limit {GIB}\n"
        f"total_inactive_file {100 * MIB}",
    }
    cgroup = group(tmp_path, "4:memory:/docker/not-mounted-here\n0::/", files)
    assert limit_of(cgroup) == ("cgroup", GIB, 400 * MIB)


@pytest.mark.parametrize(
    ("path", "root", "point"),
    [
        ("/../../jupyter-children", "/../../jupyter-children", "/colab/jupyter-children"),
        ("/../../jupyter-children", "/../..", "/colab"),
        ("/docker/abc", "/docker/abc", r"/colab/jupyter\055children"),
    ],
)
def test_the_group_is_found_where_it_is_mounted(tmp_path, path, root, point):
    files = {
        "sys/memory.max": "max",
        "sys/memory.events": "oom_kill 0",
        "colab/jupyter-children/memory.max": GIB,
        "colab/jupyter-children/memory.current": 300 * MIB,
        "colab/jupyter-children/memory.events": "oom 4\noom_kill 2",
    }
    other = "/" if ".." in path else "/docker/other"
    mounts = [(other, "/sys", "cgroup2 cgroup ro"), (root, point, "cgroup2 cgroup ro")]
    cgroup = group(tmp_path, f"0::{path}", files, mounts)
    assert limit_of(cgroup) == ("cgroup", GIB, 300 * MIB)
    assert cgroup.oom_kills() == 2


def test_the_limit_of_a_group_that_we_are_outside_is_not_ours(tmp_path):
    assert group(tmp_path, "0::/../other", {"memory.max": GIB}).memory_limit() is None


@pytest.mark.parametrize(
    ("high", "expected"),
    [(GIB, (GIB, True)), (2 * GIB, (2 * GIB, False)), ("max", (2 * GIB, False))],
)
def test_a_level_that_throttles_is_the_limit_where_it_comes_first(tmp_path, high, expected):
    files = {"memory.max": 2 * GIB, "job/memory.high": high}
    ram = Host(os.getpid(), group(tmp_path, "0::/job", files)).describe()
    pressure = RamPressure(GIB, ram.total_bytes, GIB, machine=ram.host.machine)
    assert (ram.total_bytes, "crawl" in explain_pressure(pressure, None, None).title) == expected


def stat(**mebibytes):
    return "\n".join(f"{name} {size * MIB}" for name, size in mebibytes.items())


def test_v2_counts_shared_memory_but_no_file_cache_or_reclaimable_slab(tmp_path):
    sizes = stat(
        anon=100,
        file=850,
        shmem=50,
        inactive_file=200,
        active_file=600,
        slab_reclaimable=40,
        slab_unreclaimable=10,
        slab=50,
    )
    files = {"memory.max": GIB, "memory.current": 1000 * MIB, "memory.stat": sizes}
    assert limit_of(group(tmp_path, "0::/", files)) == ("cgroup", GIB, 160 * MIB)


def test_v1_counts_shared_memory_but_no_file_cache_of_any_descendant(tmp_path):
    sizes = stat(
        inactive_file=1,
        active_file=2,
        total_cache=850,
        total_rss=150,
        total_shmem=50,
        total_inactive_file=200,
        total_active_file=600,
    )
    files = {
        "memory/memory.limit_in_bytes": GIB,
        "memory/memory.usage_in_bytes": 1000 * MIB,
        "memory/memory.stat": sizes,
    }
    assert limit_of(group(tmp_path, "4:memory:/", files)) == ("cgroup", GIB, 200 * MIB)


def test_cache_that_grew_between_the_two_reads_leaves_no_negative_usage(tmp_path):
    sizes = stat(inactive_file=60, active_file=60)
    files = {"memory.max": GIB, "memory.current": 100 * MIB, "memory.stat": sizes}
    assert limit_of(group(tmp_path, "0::/", files)) == ("cgroup", GIB, 0)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "max"}),
        ("4:memory:/", {"memory/memory.limit_in_bytes": V1_NO_LIMIT}),
        ("", {}),
    ],
)
def test_without_a_limit_the_machine_applies(tmp_path, membership, files):
    source, total, used = limit_of(group(tmp_path, membership, files))
    assert (source, total) == ("machine", psutil.virtual_memory().total)
    assert 0 < used < total


def test_the_setting_applies_only_when_it_is_the_tightest(tmp_path):
    cgroup = group(tmp_path, "0::/", {"memory.max": GIB, "memory.current": MIB})
    assert limit_of(cgroup, 512 * MIB)[:2] == ("setting", 512 * MIB)
    assert limit_of(cgroup, 2 * GIB)[:2] == ("cgroup", GIB)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a", {"cpu.max": "50000 100000", "a/cpu.max": "max 100000"}, 0.5),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 150000, "cpu/cpu.cfs_period_us": 100000}, 1.5),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None),
    ],
)
def test_cpu_quota(tmp_path, membership, files, cores):
    assert group(tmp_path, membership, files).cpu_quota() == cores


@pytest.mark.parametrize("text", ["12GiB", "12G", "12 gb", " 12.0 GiB ", "12288M", "12Gi"])
def test_sizes_as_people_type_them(text):
    assert parse_size(text) == 12 * GIB


@pytest.mark.parametrize("text", ["", "GiB", "-1G", "12 gigs", "1,5G", "1e3", "nan"])
def test_what_is_not_a_size(text):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(text)


@given(st.integers(0, 2**62))
def test_a_formatted_size_reads_back_to_three_digits(size):
    assert parse_size(format_bytes(size)) == pytest.approx(size, rel=0.005)


def test_durations():
    shown = [format_seconds(seconds) for seconds in (0.012, 0.9999, 59.99, 125, 9000)]
    assert shown == ["12 ms", "1.0 s", "1 min 0 s", "2 min 5 s", "2 h 30 min"]
