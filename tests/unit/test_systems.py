"""Memory and deaths in the words of Windows, WSL and macOS."""

import json
from pathlib import Path

import pytest

from accel_magic.blackbox import archive
from accel_magic.devices.resident import OwnMemory
from accel_magic.diagnose.death import explain_death
from accel_magic.diagnose.findings import Finding
from accel_magic.diagnose.memory.host import room_left, with_other_limit
from accel_magic.diagnose.memory.pressure import explain_pressure
from accel_magic.model.death import Death
from accel_magic.model.machine import Machine
from accel_magic.model.readings import HOST, DeviceStatus, HostDetails
from accel_magic.model.snapshot import RamPressure
from accel_magic.model.units import GIB
from accel_magic.monitor import levels

RAM = 16 * GIB
ROOMY = Machine("windows", RAM, commit_bytes=10 * GIB, commit_limit_bytes=40 * GIB)
FULL = Machine("windows", RAM, commit_bytes=int(19.5 * GIB), commit_limit_bytes=20 * GIB)
WSL, MAC = Machine("wsl", RAM, set_by_wsl=True), Machine("macos", RAM)


def words(found):
    return " ".join([found.title, *found.findings, *found.fixes])


def died(machine, used=8 * GIB, total=RAM, **end):
    levels = {"used_bytes": used, "total_bytes": total}
    return explain_death(Death(0, True, source="f()", machine=machine, **levels, **end))


@pytest.mark.parametrize(
    ("machine", "end", "code", "said"),
    [
        (ROOMY, {"exit_status": 0xC00000FD}, "process-died", "stack overflow"),
        (ROOMY, {"exit_status": 0xC0000409}, "process-died", "0xC0000409"),
        (ROOMY, {"exit_status": 0xC0000135}, "process-died", "exited with status 0xC0000135"),
        (ROOMY, {"exit_status": 0xC000013A}, "process-died", "console closed"),
        (ROOMY, {"exit_status": 0xC000001D}, "unsupported-cpu", ""),
        (ROOMY, {"exit_status": 0xC0000017}, "host-oom", "0xC0000017"),
        (ROOMY, {"exit_status": 2}, "process-died", "exited with status 2"),
        (ROOMY, {"exit_status": 1, "used": RAM}, "process-died", "force-restarted"),
        (FULL, {"exit_status": 1}, "process-died", "force-restarted"),
        (FULL, {"exit_status": 0xC0000005}, "host-oom", "a page file of 4"),
        (MAC, {"signal": "SIGKILL", "oom_killed": True}, "host-oom", "macOS gave"),
        (MAC, {"signal": "SIGKILL", "used": RAM}, "host-oom", "macOS did not"),
        (MAC, {"signal": "SIGKILL"}, "process-died", "force-restarted"),
        (MAC, {"signal": "SIGBUS"}, "process-died", "bus error"),
    ],
)
def test_a_death_is_told_in_its_systems_words(machine, end, code, said):
    found = died(machine, **end)
    assert found.code == code and said in words(found)
    assert not any(word in words(found) for word in ("Linux", "OOM", "/dev/shm", "host_limit"))


def test_wsls_limit_is_named_only_where_it_is_the_limit():
    end = {"signal": "SIGKILL", "oom_killed": True}
    assert ".wslconfig" in words(died(WSL, RAM, **end))
    assert "WSL" not in words(died(WSL, 4 * GIB, 4 * GIB, **end))
    assert "WSL" not in words(died(WSL._replace(set_by_wsl=False), RAM, **end))


@pytest.mark.parametrize(
    ("machine", "said", "unsaid"),
    [
        (ROOMY, ["goes to disk", "guard on"], ["killed", "page file"]),
        (FULL, ["will refuse", "enlarge the page file"], ["killed", "guard on"]),
        (FULL._replace(ram_bytes=20 * GIB), ["no page file"], []),
        (WSL, ["killed", ".wslconfig", "guard on"], ["page file"]),
        (MAC._replace(swapped_bytes=GIB), ["swapping"], ["killed", "guard on"]),
    ],
)
def test_pressure(machine, said, unsaid):
    pressure = RamPressure(15 * GIB, RAM, 14 * GIB, machine=machine)
    text = words(explain_pressure(pressure, None, None))
    assert [word for word in said + unsaid if word in text] == said


def host(machine):
    return DeviceStatus(HOST, "", RAM, 8 * GIB, host=HostDetails("machine", 4, machine=machine))


@pytest.mark.parametrize(
    ("machine", "requested", "last_fix"),
    [
        (FULL, GIB, "page file"),
        (ROOMY, 31 * GIB, "page file"),
        (ROOMY, GIB, "three"),
        (FULL, 900 * GIB, "three"),
        (WSL, 10 * GIB, ".wslconfig"),
        (MAC, 10 * GIB, "three"),
    ],
)
def test_a_refusal_names_the_limit_that_could_be_raised(machine, requested, last_fix):
    fixes = ("one", "two", "three")
    finding = Finding("host-oom", "", facts={"requested_bytes": requested}, fixes=fixes)
    assert last_fix in with_other_limit(finding, host(machine)).fixes[2]


def test_the_room_is_the_less_of_free_ram_and_of_commit():
    assert room_left(host(FULL), GIB)[:2] == (20 * GIB, GIB // 2)
    assert room_left(host(ROOMY), GIB)[:2] == (RAM, 8 * GIB)


@pytest.mark.parametrize(
    ("status", "fatal", "signal", "line"),
    [
        (1, "", None, None),
        (3, "Fatal Python error: Aborted", "SIGABRT", 2),
        (0xC00000FD, "Windows fatal exception: stack overflow", None, 2),
    ],
)
def test_a_fault_that_windows_handled_is_not_the_death(tmp_path, status, fatal, signal, line):
    def dump(title, number):
        frames = f'  File "a.py", line {number} in <module>\n  File "b.py", line 9 in run_code'
        return f"{title}\n\nCurrent thread 0x1 (most recent call first):\n{frames}\n"

    source = next((Path(__file__).parents[1] / "fixtures/black-box-1").rglob("record.json"))
    record = json.loads(source.read_text())
    record |= {"machine": ROOMY._asdict(), "death": {"exit_status": status}}
    record["cell"] = {"source": "f()\ng()"}
    (tmp_path / "record.json").write_text(json.dumps(record))
    stack = dump("Windows fatal exception: access violation", 1) + (fatal and dump(fatal, 2))
    (tmp_path / "stack").write_text(stack, newline="\r\n")
    death = archive.read(tmp_path)
    assert (death.machine, death.signal, death.line and death.line[1]) == (ROOMY, signal, line)


def test_a_new_record_is_exact_only_in_a_complete_count():
    for complete in (True, False):
        before, after = OwnMemory(1, 1, None, complete), OwnMemory(2, 9, None, complete)
        assert levels.own_usage(before, after).memory[2:4] == (9, complete)
