import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from accel_magic.devices.process_tree import Weight, apportion
from accel_magic.devices.roles import Identity, classify, rank_given, short_command
from accel_magic.diagnose.children.copies import roles_told
from accel_magic.model.children import Child, count
from accel_magic.model.ranks import RankEnd
from accel_magic.model.units import MIB
from accel_magic.monitor.children import with_command_code, with_ranks, with_roles, without_shells
from accel_magic.render.children import cell_rows
from accel_magic.watcher.children import MOST_APART, fold
from accel_magic.watcher.ending import Ending, of_zombie
from accel_magic.watcher.followed import Descent
from accel_magic.watcher.memory_limit import childrens_lead_s
from accel_magic.watcher.stopping import Suspect, blame


@pytest.mark.parametrize(
    ("line", "short"),
    [
        ("/opt/bin/python3.11 -u -W ignore /home/me/train.py --key SECRET", "python3.11 train.py"),
        ("python -m torch.distributed.run SECRET", "python -m torch.distributed.run"),
        ("python -c SECRET", "python"),
        ("python -cSECRET", "python"),
        ("python - SECRET", "python"),
        ("/bin/bash -lc SECRET", "bash"),
        ("node --eval SECRET", "node"),
        ("curl -H SECRET https://me:SECRET@example.org", "curl"),
        (r"C:\Python\python.exe C:\work\train.py SECRET", "python train.py"),
    ],
)
def test_a_command_keeps_no_argument(line, short):
    assert short_command(line.split()) == short


def test_roles():
    def role(line, forked=False, threads=()):
        found = classify(line.split(), forked, set(threads))
        return "helper" if found.helper else "supervisor" if found.supervisor else found.role

    server = "python -c from multiprocessing.forkserver import main"
    assert (role(server), role(server, forked=True)) == ("helper", None)
    assert role("python -c from multiprocessing.resource_tracker import main") == "helper"
    assert (
        role("python -c spawn_main() --multiprocessing-fork", threads=["pt_data_worker"])
        == "loader"
    )
    assert role("python -m ipykernel_launcher", True, ["pt_gloo_runloop"]) == "rank"
    assert role("python /bin/dask worker") == role("python -m dask scheduler") == "supervisor"
    assert role("python dask_worker_test.py") == "program"
    assert rank_given({"RANK": "5", "LOCAL_RANK": "1"}, {}) == 5
    assert rank_given({"RANK": "0"}, {"RANK": "0"}) is None


def test_a_fork_is_charged_with_its_own_pages_and_not_its_siblings():
    assert apportion(600, [Weight(600, 850), Weight(0, 250), Weight(0, 250)]) == [600, 0, 0]
    assert apportion(900, [Weight(600, 750), Weight(0, 150)]) == [750, 150]  # the parent let go


def test_the_scripts_around_an_ended_process_go_with_it():
    def scripts(*paths, old="", serving=""):
        """A path leads from the kernel to a process. The first is the one that grew."""
        names = {name for path in paths for name in path.split("/")}
        made = {name: Mock(identity=Identity(name)) for name in names}
        suspects = []
        for path in paths:
            name, *above = path.split("/")[::-1]
            grown, ancestors = 100 * (path == paths[0]), [made[each] for each in above]
            suspects.append(Suspect(made[name], grown, name != old, name == serving, ancestors))
        return [script.identity.command for script in blame(suspects, 100).scripts]

    assert scripts("driver/sh/prep", "driver/sh/cat", "driver/sh", "driver", "other") == [
        "driver",
        "sh",
        "cat",
    ]
    assert scripts("driver/forkserver/worker", "driver") == ["driver"]
    assert scripts("worker/sh/prep", "worker/sh", "worker", old="worker") == ["sh"]
    assert scripts("sh/nanny/worker", "sh/nanny", "sh", serving="nanny") == []
    assert scripts("sh/prep", "sh/nanny/worker", "sh/nanny", "sh", serving="nanny") == ["sh"]


@pytest.mark.parametrize(
    ("levels", "code", "held"),
    [
        ({0: 322, 9: 151, 9.5: 153, 9.9: 19}, 1, 322),
        ({0: 900, 2: 322, 9.9: 19}, 1, 322),  # it ran on after the first fall
        ({0: 900, 9: 100, 9.5: 322, 9.9: 19}, 0, 322),
        ({0: 900, 9: 322, 9.9: 19}, -9, 322),  # a kill leaves no time to wind up
    ],
)
def test_what_a_child_held_last_is_from_before_it_began_to_end(levels, code, held):
    descent = Descent()
    for at, mebibytes in levels.items():
        descent.add(at, mebibytes * MIB)
    assert descent.before_end(10, Ending(code)) == held * MIB


def test_children_that_have_reached_their_size_are_not_stopped_for_their_rate():
    climb = [n * 20 * MIB for n in range(20)]
    assert childrens_lead_s(climb) > 0
    assert childrens_lead_s([*climb, climb[-1] + 4096]) == 0


def child(pid, mebibytes=100, **fields):
    fields = {"role": "program", "ended_at": float(pid), "exit_status": 0} | fields
    return Child(pid, fields.pop("command", "ffmpeg"), {"host": mebibytes * MIB}, **fields)


def test_thousands_are_folded_and_none_that_matters_is_lost():
    kept = []
    for pid in range(1, 3001):
        odd = {7: {"exit_status": 1, "mebibytes": 1}, 1500: {"mebibytes": 900}}.get(pid, {})
        kept.append(child(pid, **odd))
        kept = fold(kept) if pid % 100 == 0 else kept
    assert len(kept) == MOST_APART + 1 and count(kept) == 3000
    assert [row.text for row in cell_rows(kept)] == [
        "program (pid 7), ffmpeg: peak RAM ~1.00 MiB; exit status 1",
        "2,999 programs, ffmpeg: peak RAM up to ~900 MiB each; exit status 0",
    ]


def test_rows_lead_with_the_first_failure_and_stay_few():
    ranks = [
        child(10 + n, role="rank", rank=n, exit_status=None, signal="SIGTERM") for n in (0, 1, 3)
    ]
    ranks.append(child(9, role="rank", rank=2, exit_status=None, signal="SIGKILL"))
    others = [child(20 + n, 50, command=f"tool{n}", exit_status=None) for n in range(9)]
    rows = cell_rows([*others, *ranks, child(99, 1, command="sh -c")])
    assert [row.title for row in rows[:2]] == ["rank 2", "ranks 0, 1, 3"]
    assert rows[-1].text == "6 other processes: peak RAM up to ~50.0 MiB each; ended, status n/a"


@pytest.mark.parametrize(
    ("code", "ending"), [(3, (3, None)), (-9, (None, "SIGKILL")), (-127, (255, None))]
)
def test_ipythons_code_goes_only_to_a_lone_command(code, ending):
    one, other = (child(pid, exit_status=None, parent_pid=os.getpid()) for pid in (1, 2))
    (found,) = with_command_code([one], code)
    assert (found.exit_status, found.signal) == ending
    assert with_command_code([one, other], code) == [one, other]


@pytest.mark.parametrize(
    ("status", "endings", "left"),
    [
        (0, [0, "SIGKILL"], [0, "SIGKILL"]),
        (3, [3], [3]),
        (137, ["SIGKILL"], ["SIGKILL"]),
        (137, [None], ["SIGKILL"]),
        (137, [None, None], [137, None, None]),
        (1, [None], [1, None]),  # as of `train; false`
        (127, [0], [127, 0]),
        (0, [], [0]),
    ],
)
def test_a_shell_is_listed_only_where_it_adds_something(status, endings, left):
    listed = [child(1, 1, shell=True, exit_status=status)]
    for pid, ending in enumerate(endings, 2):
        how = {"signal" if isinstance(ending, str) else "exit_status": ending}
        listed.append(child(pid, parent_pid=1, **{"exit_status": None} | how))
    assert [each.signal or each.exit_status for each in without_shells(listed)] == left


def test_a_launcher_numbers_its_forks_and_fills_in_their_endings():
    forks = [child(pid, role=None, exit_status=None) for pid in (1, 2)]
    rank, other = with_ranks(forks, [RankEnd(3, 1, signal="SIGKILL")])
    assert (rank.role, rank.rank, rank.signal, other) == ("rank", 3, "SIGKILL", forks[1])


def test_plain_workers_get_the_role_that_the_kernel_or_the_cell_shows():
    def roles(children, *known):
        return [each.role for each in with_roles(children, *known)]

    forks = [child(pid, size, role=None, ended_at=5.0) for pid, size in enumerate([90, 80, 1])]
    assert roles(forks, {0, 1}) == ["pool", "pool", None]
    assert roles(forks, {0}) == [None] * 3  # or the two would not be counted together
    told = roles_told(forks, "host", ["notebook_launcher(train, num_processes=2)"])
    assert roles(forks, (), told) == ["rank", "rank", None]


def test_a_zombie_shows_its_status_until_it_is_collected():
    with subprocess.Popen([sys.executable, "-S", "-c", "raise SystemExit(3)"]) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert of_zombie(process.pid) == Ending(3)
    assert of_zombie(process.pid) is None
