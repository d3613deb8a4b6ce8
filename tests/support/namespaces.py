"""Two machines of the test's own: network namespaces that are joined only to each other."""

import contextlib
import subprocess
import sys

import pytest

NEAR, FAR = "192.0.2.1", "192.0.2.2"
_HOLD = ["sh", "-c", "echo; exec cat"]


@contextlib.contextmanager
def _namespace(*command):
    """Gives the words that run a command in it."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, *_HOLD], **pipes) as holder:
        if not holder.stdout.readline():
            raise OSError(holder.stderr.read().decode())
        yield holder.pid, ["nsenter", "-t", str(holder.pid), "-U", "-n", "--preserve-credentials"]


@contextlib.contextmanager
def two_machines():
    """Gives the words that run a command on each. It skips the test where they are not allowed."""
    with contextlib.ExitStack() as stack:
        try:
            _, near = stack.enter_context(_namespace("unshare", "-Urn"))
            pid, far = stack.enter_context(_namespace(*near, "unshare", "-n"))
            cable = f"ip link add wire type veth peer name wire netns {pid}"
            subprocess.run([*near, *cable.split()], check=True, capture_output=True)
            for inside, address in ((near, NEAR), (far, FAR)):
                up = (
                    f"ip link set lo up && ip addr add {address}/30 dev wire && ip link set wire up"
                )
                subprocess.run([*inside, "sh", "-c", up], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"no network namespaces here: {error}")
        yield near, far


def allowed(inside, *words):
    """Those words, if a command can run behind them, and else none."""
    works = subprocess.run([*inside, *words, "true"], capture_output=True).returncode == 0
    return list(words) if works else []


def named(host):
    rename = f"import os, socket, sys; socket.sethostname({host!r}); "
    run = "os.execvp(sys.argv[1], sys.argv[1:])"
    return ["unshare", "--uts", sys.executable, "-S", "-c", rename + run]
