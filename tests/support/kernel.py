"""A real kernel, driven as a front end would."""

import contextlib
import json
import os
import queue
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.front_end import on_screen

ROOT = Path(__file__).parents[2]
COLAB_PINS = Path(sys.prefix, "colab-pins")  # `make setup` installs them here
_WITHOUT_DEBUGGER = (
    "import runpy, sys; sys.modules['debugpy'] = None; "
    "runpy.run_module('ipykernel_launcher', run_name='__main__', alter_sys=True)"
)
_INHERITED_BUT_UNWANTED = (
    "PYTEST_CURRENT_TEST",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "JPY_SESSION_NAME",
    "SHELL",  # which runs a `!command`
)


def environment(folder, stack="newest", **extra):
    found = {k: v for k, v in os.environ.items() if k not in _INHERITED_BUT_UNWANTED}
    paths = [str(ROOT), os.environ.get("PYTHONPATH")]
    if stack == "colab":
        assert COLAB_PINS.is_dir(), "Colab's pins are not installed: run `make setup`"
        paths.insert(0, str(COLAB_PINS))
    found["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    found["ACCEL_MAGIC_STATE_DIR"] = str(Path(folder, "state"))
    return {**found, "IPYTHONDIR": str(Path(folder, "ipython")), **extra}


def wait_until(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _same_file(one, other):
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False


@dataclass
class Cell:
    reply: dict
    messages: list

    def of_type(self, *kinds):
        return [m["content"] for m in self.messages if m["msg_type"] in kinds]

    def stream(self, name):
        return "".join(c["text"] for c in self.of_type("stream") if c["name"] == name)

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def displays(self):
        return [content for kind, content in self.outputs if kind == "display_data"]

    @property
    def outputs(self):
        return on_screen((m["msg_type"], m["content"]) for m in self.messages)

    @property
    def codes(self):
        return [diagnosis["code"] for diagnosis in self.diagnoses]

    @property
    def text(self):
        return "\n".join(display["data"]["text/plain"] for display in self.displays)

    @property
    def words(self):
        """The displayed text without its line wrapping."""
        return " ".join(self.text.split())

    @property
    def html(self):
        return "\n".join(display["data"].get("text/html", "") for display in self.displays)

    @property
    def diagnoses(self):
        ours = [display["metadata"].get("accel_magic", {}) for display in self.displays]
        return [diagnosis for metadata in ours for diagnosis in metadata.get("diagnoses", [])]

    @property
    def footers(self):
        texts = (display["data"]["text/plain"] for display in self.displays)
        return [text for text in texts if re.match(r"[\d.]+ (ms|s|min).* \| RAM peak", text)]


def outcome(cell):
    """All that the user's code gave."""
    results = [result["data"] for result in cell.of_type("execute_result")]
    stderr = re.sub(r"(?s)\S*/popen_fork.py.*?os.fork\(\)\n", "", cell.stderr)  # has a PID
    return cell.reply["status"], cell.reply.get("ename"), cell.stdout, stderr, results


class Kernel:
    def __init__(self, folder, env, python=sys.executable, log=None, *, as_shipped=False):
        """Unless `as_shipped`, it starts sooner, and cannot lose a TCP port to another test."""
        self._sockets = tempfile.TemporaryDirectory()  # a socket's path must be short
        if as_shipped:
            self.manager, launch = KernelManager(), ["-m", "ipykernel_launcher"]
        elif sys.platform == "win32":  # it has no sockets with a path
            self.manager, launch = KernelManager(), ["-c", _WITHOUT_DEBUGGER]
        else:
            self.manager = KernelManager(transport="ipc", ip=f"{self._sockets.name}/kernel")
            launch = ["-c", _WITHOUT_DEBUGGER]
        argv = [str(python), *launch, "-f", "{connection_file}"]
        if str(COLAB_PINS) in env.get("PYTHONPATH", ""):
            argv.append("--IPKernelApp.capture_fd_output=False")  # as Colab sets it
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        self.manager.start_kernel(env=env, cwd=str(folder), stderr=log)
        self._connect()

    def restart(self, now=True):
        self.client.stop_channels()
        self.manager.restart_kernel(now=now)
        self._connect()
        return self

    def die(self, code):
        """Run a cell that the kernel does not survive, and wait until its watcher has left."""
        watchers = self.watchers()
        self.client.execute(code)
        wait_until(lambda: all(map(gone, [self.process, *watchers])), 60)

    def _connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)
        self.process = psutil.Process(self.manager.provisioner.pid)
        if sys.platform == "win32":  # that may be a venv's launcher
            self.process = psutil.Process(self.evaluate("__import__('os').getpid()"))

    def execute(self, code, metadata=None, **options):
        content = {"code": code, "silent": False, "stop_on_error": False, **options}
        message = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(message)
        request = message["header"]["msg_id"]
        deadline, messages = time.monotonic() + 120, []
        while not messages or messages[-1]["content"].get("execution_state") != "idle":
            messages.append(self._answer(self.client.iopub_channel, request, deadline))
        return Cell(self._answer(self.client.shell_channel, request, deadline)["content"], messages)

    def _answer(self, channel, request, deadline):
        while True:
            try:
                message = channel.get_msg(timeout=1)
            except queue.Empty:
                assert not gone(self.process), "the kernel died"
                assert time.monotonic() < deadline, "gave up waiting"
                continue
            if message["parent_header"].get("msg_id") == request:
                return message

    def run(self, code):
        cell = self.execute(code)
        assert cell.ok, (cell.reply.get("ename"), cell.reply.get("evalue"))
        assert "accel_magic switched off" not in cell.stderr, cell.stderr
        return cell

    def evaluate(self, expression):
        """The value of an expression, read without running a cell."""
        wrapped = f"__import__('json').dumps({expression})"
        cell = self.execute("", silent=True, user_expressions={"value": wrapped})
        result = cell.reply["user_expressions"]["value"]
        assert result["status"] == "ok", result["evalue"]
        return json.loads(eval(result["data"]["text/plain"]))

    def load(self):
        """Load the extension, and wait until its watcher has read every device."""
        self.run("%load_ext accel_magic")
        self.status()
        return self

    def status(self):
        return json.loads(self.run("%accel status --json").stdout)

    def is_watched(self):
        return "did not answer" not in str(self.status()["notes"])

    def devices(self):
        return {device["id"]: device for device in self.status()["devices"]}

    def history(self):
        return json.loads(self.run("%accel history --json").stdout)

    def who(self):
        """The holders on the host, by name."""
        rows = json.loads(self.run("%accel who --json").stdout)
        return {row["name"]: row for row in rows if row["device"] == "host"}

    def resident(self):
        return self.process.memory_info().rss

    def measure(self, code):
        """Run a cell, and give its figures by device."""
        self.run(code)
        return self.history()[-1]["devices"]

    def watchers(self):
        """They are no children of the kernel's, and have its PID among their arguments."""
        return self._helpers("accel_magic.watcher", str(self.process.pid))

    def relays(self):
        """The processes that pass its stderr on, where ipykernel does not capture that."""
        found = self._helpers("accel_magic.blackbox.stderr_files", "-c")
        stderr = f"/proc/{self.process.pid}/fd/2"
        return [p for p in found if _same_file(f"/proc/{p.pid}/fd/0", stderr)]

    def _helpers(self, module, argument):
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if argument in (words := process.info["cmdline"] or ()) and module in " ".join(words)
        ]

    def complete(self, code):
        return self.client.complete(code, reply=True, timeout=60)["content"]["matches"]

    def close(self):
        with contextlib.suppress(psutil.Error):
            for watcher in self.watchers():
                watcher.kill()  # or it would write a post-mortem
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._sockets.cleanup()
