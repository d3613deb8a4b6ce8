"""Real JupyterLab, in headless Chromium."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import nbformat
from playwright.sync_api import sync_playwright

from tests.support.kernel import wait_until

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "cell-toolbar-extension/plugin": {"showToolbar": False},
}


@contextlib.contextmanager
def chromium():
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, (shutil.which(name) for name in names if name)), None)
    with sync_playwright() as playwright:
        # With none on PATH, this is the one from `playwright install chromium`.
        yield playwright.chromium.launch(executable_path=path)


@contextlib.contextmanager
def jupyter_lab(browser, folder, env, **page_options):
    with lab_server(folder, env) as server, server.tab(browser, **page_options) as lab:
        yield lab


@contextlib.contextmanager
def lab_server(folder, env):
    home = Path(folder, ".jupyter")
    for name, values in _SETTINGS.items():
        path = home / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex()
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"),
        *("--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
    ]
    env = {**env, "JUPYTER_CONFIG_DIR": str(home), "JUPYTER_DATA_DIR": str(home / "data")}
    env["JUPYTER_RUNTIME_DIR"] = str(home / "runtime")
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        port = wait_until(lambda: _port(home / f"runtime/jpserver-{server.pid}.json"), 60)
        wait_until(lambda: _listening(port))
        yield Server(Path(folder), f"http://127.0.0.1:{port}", token)
    finally:
        server.terminate()
        server.wait(30)


def _port(server_file):
    with contextlib.suppress(OSError, ValueError):
        return json.loads(server_file.read_text())["port"]


def _listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Server(NamedTuple):
    folder: Path
    address: str
    token: str

    @contextlib.contextmanager
    def tab(self, browser, **page_options):
        """A page of its own. The kernels that it starts end with it."""
        page = browser.new_page(**{"viewport": {"width": 1200, "height": 1600}, **page_options})
        sessions, key = f"{self.address}/api/sessions", {"Authorization": f"token {self.token}"}
        try:
            yield Lab(page, *self)
        finally:
            page.goto("about:blank")
            for session in page.request.get(sessions, headers=key).json():
                page.request.delete(f"{sessions}/{session['id']}", headers=key)
            page.close()


class Lab:
    def __init__(self, page, folder, address, token):
        self.page, self.folder, self.address, self._token = page, folder, address, token
        self.requests = []
        page.set_default_timeout(60_000)
        page.on("request", lambda request: self.requests.append(request.url))

    def create(self, name, *sources):
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": spec})
        nbformat.write(notebook, self.folder / name)
        self.open(name)

    def open(self, name):
        self.page.goto(f"{self.address}/lab/tree/{name}?reset&token={self._token}")
        self.page.wait_for_function(
            """name => {
                const panel = window.jupyterapp?.shell.currentWidget;
                return panel?.context?.path === name
                    && panel.sessionContext.session?.kernel?.status === "idle";
            }""",
            arg=name,
        )
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def command(self, name, **arguments):
        code = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(code, [name, arguments])

    def start(self, index):
        """Run a cell without waiting for it."""
        self.page.evaluate(
            """index => {
                jupyterapp.shell.currentWidget.content.activeCellIndex = index;
                window.running = jupyterapp.commands.execute("notebook:run-cell").catch(() => {});
            }""",
            index,
        )

    def finish(self):
        assert self._settles("window.running", 120), "the cell did not end"

    def run(self, *indexes):
        for index in indexes:
            self.start(index)
            self.finish()

    def acknowledge_restart(self):
        self.page.get_by_role("button", name="Ok").click()
        # A request is lost if it is sent while the page reconnects to the new kernel.
        ask = "jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestKernelInfo()"
        wait_until(lambda: self._settles(ask, 3), 90)

    def _settles(self, promise, seconds):
        """Playwright's `evaluate` has no time-out of its own."""
        late = f"new Promise(resolve => setTimeout(resolve, {1000 * seconds}, false))"
        return self.page.evaluate(
            f"Promise.race([{promise}.then(() => true, () => false), {late}])"
        )

    def cell(self, index):
        return self.page.locator(".jp-NotebookPanel:visible .jp-Cell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-Cell-outputArea")

    def set_theme(self, theme):
        name = f"JupyterLab {theme.title()}"
        self.command("apputils:change-theme", theme=name)
        self.page.wait_for_selector(f"body[data-jp-theme-name='{name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
