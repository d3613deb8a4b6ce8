import contextlib

from tests.support.kernel import gone, wait_until


def records(folder):
    with contextlib.suppress(OSError):  # one is being replaced
        return "".join(path.read_text() for path in folder.glob("state/*/record.json"))
    return ""


def post_mortem(kernel):
    (found,) = kernel.restart().run("%load_ext accel_magic").diagnoses
    wait_until(kernel.is_watched, 60)
    return found


def test_a_crash_has_its_status_and_its_line_and_reaches_the_log(kernel, folder):
    # ctypes turns the first fault into an exception, but faulthandler has dumped it by then.
    assert kernel.execute("import ctypes\nctypes.string_at(0)").reply["ename"] == "OSError"
    watchers = kernel.watchers()
    waits = "while not os.path.exists('go'): time.sleep(0.05)"
    kernel.client.execute(f"import faulthandler, os, time\n{waits}\nfaulthandler._read_null()")
    wait_until(lambda: "_read_null" in records(folder), 60)
    (folder / "go").touch()
    wait_until(lambda: all(map(gone, [kernel.process, *watchers])), 60)
    wait_until(lambda: b"an access violation" in (folder / "kernel.log").read_bytes(), 60)
    found = post_mortem(kernel)
    assert (found["facts"]["exit_status"], found["facts"]["line"]) == (0xC0000005, 3)
    assert "access violation" in found["title"]


def test_a_forced_stop_is_no_crash(kernel, folder):
    watchers = kernel.watchers()
    kernel.client.execute("import time; time.sleep(600)")
    wait_until(lambda: "sleep(600)" in records(folder), 60)
    kernel.process.kill()
    wait_until(lambda: all(map(gone, watchers)), 60)
    assert "force-restarted" in post_mortem(kernel)["title"]
