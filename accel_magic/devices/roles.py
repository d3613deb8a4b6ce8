"""What a descendant of the kernel is, by what it shows of itself."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

import psutil

from accel_magic.devices.procfs import names_in, read_text
from accel_magic.model.children import Role

_HELPERS = ("resource_tracker import", "torch_shm_manager", "multiprocessing.forkserver import")
_DASK = re.compile(r"\b(?:dask[ _-](?:cuda[ _-])?(?:scheduler|worker|spec))\b")
_LOADER_THREAD = "pt_data_worker"
_RANK_THREADS = ("pt_gloo_runloop", "pt_nccl_watchdg")
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "LOCAL_RANK")
_SHELLS = ("sh", "bash", "dash", "zsh")
_INTERPRETER = re.compile(rf"python[\d.]*w?|{'|'.join(_SHELLS)}|Rscript|node|julia", re.I)
_NAME = re.compile(r"\w[\w.+-]{0,39}")
_CODE_FOLLOWS = re.compile(r"-[A-Za-z]*[ceps]|-c.*|--eval.*|--print.*", re.S)
_TAKE_A_VALUE = ("-W", "-X", "-o")


class Identity(NamedTuple):
    command: str
    role: Role | None = None
    rank: int | None = None
    helper: bool = False  # it keeps books for the others, and does no cell's work
    supervisor: bool = False  # a cluster's scheduler or nanny
    shell: bool = False  # it runs a command line or a cell, and no script of its own


def identify(process: psutil.Process, forked: bool, kernel_pid: int) -> Identity:
    words = process.cmdline() or [process.name()]
    tasks = f"/proc/{process.pid}/task"
    threads = {read_text(f"{tasks}/{task}/comm").strip() for task in names_in(tasks)}
    found = classify(words, forked, threads)
    # A fork shows its parent's variables, and the kernel does not show those that a cell set.
    if not forked and found.role in ("program", "rank") and process.ppid() != kernel_pid:
        with contextlib.suppress(psutil.Error, OSError):
            rank = rank_given(process.environ(), psutil.Process(process.ppid()).environ())
            return found if rank is None else found._replace(role="rank", rank=rank)
    return found


def classify(words: Sequence[str], forked: bool, threads: set[str]) -> Identity:
    line, program = " ".join(words), _name(words[0])
    command = short_command(words)
    found = Identity(command, "program", shell=command in _SHELLS)
    if forked and program.lower().startswith("python"):
        found = Identity(f"{program} (fork)")
    elif any(mark in line for mark in _HELPERS):
        return found._replace(helper=True)
    elif "loky.backend.popen_loky" in line:
        return Identity(f"{program} (joblib)", "pool")
    elif "--multiprocessing-fork" in words:
        found = Identity(f"{program} (spawn)")
    elif _DASK.search(line):
        return found._replace(supervisor=True)
    if _LOADER_THREAD in threads:
        return found._replace(role="loader")
    return found if threads.isdisjoint(_RANK_THREADS) else found._replace(role="rank")


def rank_given(own: Mapping[str, str], parents: Mapping[str, str]) -> int | None:
    """The rank that a launcher set. One that was merely inherited is not this process's."""
    if all(own.get(name) == parents.get(name) for name in (*_RANK_VARIABLES, "LOCAL_WORLD_SIZE")):
        return None
    return next((int(own[n]) for n in _RANK_VARIABLES if own.get(n, "").isdecimal()), None)


def short_command(words: Sequence[str]) -> str:
    """The program and what it runs. Any other argument may be a secret, so none is kept."""
    program = _name(words[0])
    if _INTERPRETER.fullmatch(program):
        for before, word in itertools.pairwise(words):
            if before == "-m":
                return f"{program} -m {_name(word)}"
            if word == "-" or _CODE_FOLLOWS.fullmatch(word):
                break
            if not word.startswith("-") and before not in _TAKE_A_VALUE:
                return f"{program} {_name(word)}"
    return program


def _name(path: str) -> str:
    found = _NAME.search(PureWindowsPath(path).name)  # which splits at either kind of slash
    return found[0].removesuffix(".exe") if found else "?"
