"""Real kernels under a real cgroup limit, with Linux's own page cache and OOM killer.

A kernel takes half a minute to start under emulation, so related checks share one.
"""

import pytest

MIB = 1 << 20

# It slows near the limit, so that the watcher has many turns before the kill.
FILL = """\
batches = []
for number in range({count}):
    batches.append(np.ones(1 << 18))
    time.sleep(0.005 if number < {quick} else 0.05)
"""
READ = """\
def read(buffer=bytearray(1 << 20)):
    with open("data", "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
"""


def fill(group, share):
    """A cell that adds arrays of 2 MiB until anonymous memory is at that share of the limit."""
    held = group.stat()["anon"]
    count, quick = (int(part * group.limit - held) // (2 * MIB) for part in (share, 0.8))
    return FILL.format(count=count, quick=quick)


def facts(cell, code):
    """Those of the one diagnosis with that code. A long fill can get `memory-growth` as well."""
    assert cell.codes.count(code) == 1, cell.text
    return cell.diagnoses[cell.codes.index(code)]["facts"]


def test_an_oom_kill_is_certain_and_names_the_cell_and_the_holder(kernel, group):
    count = kernel.run("pass").reply["execution_count"] + 1
    kernel.die(fill(group, 1.5))
    group.wait_until_empty()
    assert group.events()["oom_kill"] == 1
    cell = kernel.restart().run("%load_ext accel_magic")
    found = facts(cell, "host-oom")
    assert found["likely"] is False
    assert (found["execution_count"], found["total_bytes"]) == (count, group.limit)
    assert f"In [{count}]" in cell.words and "`batches`: list of" in cell.words


def test_active_page_cache_is_no_pressure_and_does_not_trip_the_guard(kernel, group, tmp_path):
    kernel.run(READ + "%accel guard on")
    with (tmp_path / "data").open("wb") as file:  # its holes are cached like data
        file.truncate(int(0.93 * group.limit) - group.stat()["anon"])
    reading = kernel.run("for _ in range(3): read()")
    stat = group.stat()
    assert group.usage() - stat["inactive_file"] > 0.9 * group.limit
    assert stat["active_file"] > group.limit / 2

    healthy = kernel.execute("kept = []\nfor _ in range(6): kept.append(np.ones(1 << 20)); read()")
    assert (reading.codes, healthy.codes, healthy.ok) == ([], [], True)
    assert group.events()["max"] > 0, "Linux never had to drop cache to make room"
    assert group.events()["oom_kill"] == 0
    host = kernel.devices()["host"]
    assert host["total_bytes"] == group.limit
    assert host["used_bytes"] == pytest.approx(group.stat()["anon"], abs=16 * MIB)


def test_anonymous_memory_is_pressure_and_the_guard_comes_before_the_kill(kernel, group):
    cell = kernel.run(fill(group, 0.93))
    assert group.stat()["anon"] > 0.9 * group.limit
    assert facts(cell, "memory-pressure")["total_bytes"] == group.limit

    kernel.run("del batches; earlier = 42\n%accel guard on")
    cell = kernel.execute(fill(group, 1.5))
    assert cell.reply["ename"] == "StoppedByGuard"
    assert facts(cell, "host-oom")["stopped_by_guard"]
    assert kernel.evaluate("earlier") == 42
    assert kernel.evaluate("sum(batch.nbytes for batch in batches)") > group.limit / 2
    assert group.events()["oom_kill"] == 0
