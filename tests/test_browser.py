"""Real JupyterLab in headless Chromium. These fail, and do not skip, where there is no browser."""

import re
import shutil

import nbconvert
import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.cards import Cards
from tests.support.kernel import environment, wait_until
from tests.support.lab import chromium, lab_server
from tests.support.markup import Markup

pytestmark = [pytest.mark.slow, pytest.mark.end_to_end]
expect.set_options(timeout=30_000)

SET_UP = """\
%load_ext accel_magic
import accel_magic, time
from tests.support.cards import *
cards = Cards()
while len(accel_magic.status()["devices"]) <= cards.count(): time.sleep(0.05)"""
UNTIL_TOLD = f"""\
size = 0
while not os.path.exists("stop"):
    size += 50 * MIB; cards.hold(size); time.sleep(0.3); a_{"very_" * 12}long_name = 1"""
HOLDING_THE_GIL = """\
import ctypes
ctypes.PyDLL(None).system(b"while [ -e stop ]; do sleep 0.1; done")"""
FITS = "view => view.scrollWidth <= view.clientWidth"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory, nvml_library):
    folder = tmp_path_factory.mktemp("lab")
    cards = Cards(folder / "nvml.script")
    with lab_server(folder, environment(folder, **cards.environment(nvml_library))) as server:
        yield server


@pytest.fixture
def cards(server):
    cards = Cards(server.folder / "nvml.script")
    cards.install({})
    return cards


@pytest.fixture
def lab(browser, server, cards):
    (server.folder / "stop").unlink(missing_ok=True)
    with server.tab(browser) as lab:
        yield lab
        (server.folder / "stop").touch()
    assert [url for url in lab.requests if not url.startswith((lab.address, "data:"))] == []


def test_the_view_moves_and_its_controls_work_while_a_cell_is_busy(lab):
    lab.create("live.ipynb", SET_UP, "%accel watch", UNTIL_TOLD, HOLDING_THE_GIL)
    lab.run(0, 1)
    view = lab.output(1)
    close, charts = view.get_by_role("button", name="Close"), view.locator(".accel-chart")
    lab.start(2)
    expect(view.get_by_text("In [3] running for")).to_be_visible()
    expect(view.get_by_text("A picture of the run")).to_be_hidden()
    expect(close).to_be_disabled()
    seen = set()
    wait_until(lambda: seen.add(view.locator("svg").first.inner_html()) or len(seen) >= 4)

    view.get_by_text("whole run").click()
    expect(charts.nth(2)).to_be_visible()
    expect(charts.nth(0)).to_be_hidden()
    box = charts.nth(2).bounding_box()
    lab.page.mouse.move(box["x"] + box["width"] - 68, box["y"] + 40)
    lab.page.wait_for_function(
        r"""() => {
            const slice = document.querySelector(".accel-tips i:hover");
            const tip = slice && getComputedStyle(slice, "::after").content;
            return /\d\d:\d\d:\d\d, In \[3\].*gpu0: kernel .*RAM: /.test(tip);
        }"""
    )
    expect(view.get_by_text("In [3] running for")).to_be_visible()

    (lab.folder / "stop").touch()
    lab.finish()
    lab.start(3)
    stopped = view.get_by_text("Updates stopped at")
    expect(stopped).to_be_visible()
    (lab.folder / "stop").unlink()
    lab.finish()
    expect(stopped).to_be_hidden()
    close.click()
    expect(view.locator(".accel-live")).to_have_count(0)
    expect(view.get_by_text("you closed it")).to_be_visible()


def test_a_reloaded_page_has_a_picture_until_the_cell_ends_and_so_has_a_saved_notebook(lab):
    lab.create("reloaded.ipynb", SET_UP, "%accel watch", UNTIL_TOLD)
    lab.run(0, 1)
    lab.start(2)
    view = lab.output(1)
    expect(view).to_contain_text("In [3] had run for")
    lab.command("docmanager:save")
    lab.page.reload()
    expect(view.get_by_text("In [3] had run for")).to_be_visible(timeout=90_000)
    expect(view.get_by_text("Loading widget")).to_be_hidden()
    (lab.folder / "stop").touch()
    expect(view.get_by_text("Idle", exact=True)).to_be_visible()
    expect(view.get_by_text("A picture of the run")).to_be_hidden()

    shutil.copy(lab.folder / "reloaded.ipynb", lab.folder / "reopened.ipynb")
    lab.open("reopened.ipynb")
    expect(view).to_contain_text("model not found")
    expect(view.get_by_text("model not found")).to_be_hidden()
    expect(view.get_by_alt_text("gpu0: memory")).to_be_visible()


def test_docked_eight_cards_and_a_long_line_fit_in_both_themes(lab, cards):
    cards.install(*[{"name": "NVIDIA H100 80GB HBM3"}] * 8)
    lab.page.set_viewport_size({"width": 1200, "height": 900})
    lab.create("docked.ipynb", SET_UP, f"%accel watch --side\n{UNTIL_TOLD}")
    lab.run(0)
    lab.start(1)
    view = lab.page.locator(".accel-live")
    expect(view).to_contain_text("long_name")
    expect(lab.output(1).get_by_text("docked beside the notebook")).to_be_visible()
    expect(view.locator("svg:visible")).to_have_count(9)
    for part in (view.locator(".accel-status"), view.locator(".accel-chart").first):
        expect(part).to_be_in_viewport(ratio=0.99)
    expect(view.locator(".accel-now")).to_contain_text(re.compile("running for .* far gpu0"))
    assert view.bounding_box()["width"] <= 600 and view.evaluate(FITS)
    red = """() => {
        const gauges = document.querySelector(".accel-gauges .widget-html-content");
        return Number(getComputedStyle(gauges).color.match(/\\d+/)[0]);
    }"""
    assert lab.page.evaluate(red) < 60
    lab.set_theme("dark")
    assert lab.page.evaluate(red) > 200


def test_the_history_shows_a_cards_figures_on_a_small_screen(lab):
    lab.page.set_viewport_size({"width": 1020, "height": 1300})
    failing = "cards.hold(GIB); a_name_that_is_long = bytearray(2**60)"
    lab.create("history.ipynb", SET_UP, failing, "%accel history")
    lab.run(0, 1, 2)
    table = lab.output(2).locator("table")
    expect(table).to_contain_text("host-oom")
    expect(table).to_contain_text("gpu0")
    assert table.evaluate("table => table.offsetWidth <= table.parentNode.clientWidth")


def test_explanations_and_footers_survive_an_untrusted_reopening_and_nbconvert(lab):
    hostile = "bytearray(2**60)  # <img src=x onerror='window.broken = 1'> $a$"
    charted = "%%accel\ncards.hold(GIB); time.sleep(0.3)"
    lab.create(
        "saved.ipynb", SET_UP, "kept = b'x' * (99 << 20)", hostile, charted, "%accel history"
    )
    lab.run(0, 1, 2, 3, 4)

    def check():
        outputs = lab.output(2).locator(".jp-OutputArea-output")
        expect(outputs.nth(0)).to_contain_text("MemoryError")
        expect(outputs.nth(1)).to_contain_text("host-oom: ")
        expect(outputs.nth(1)).to_contain_text(hostile)
        expect(lab.output(1)).to_contain_text("kept +99.")
        for index in (1, 3, 4):
            image = lab.output(index).locator("img").first
            expect(image).to_be_visible()
            assert image.evaluate("image => image.decode().then(() => image.clientWidth)") >= 50
        assert lab.page.evaluate("window.broken") is None

    check()
    lab.command("docmanager:save")
    notebook = nbformat.read(lab.folder / "saved.ipynb", as_version=4)
    notebook.metadata["title"] = "a change that voids the signature"
    nbformat.write(notebook, lab.folder / "untrusted.ipynb")
    lab.open("untrusted.ipynb")
    assert not lab.page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(1).trusted")
    check()

    converted = Markup(nbconvert.HTMLExporter().from_notebook_node(notebook)[0])
    assert "kept +99." in converted.text
    assert sum("<polyline" in image for image in converted.images()) >= 5


def test_a_death_stops_the_view_and_is_explained_after_the_restart(lab):
    waits = "while not os.path.exists('stop'): time.sleep(0.05)"
    dying = f"volume = b'x' * (425 << 20)\n{waits}\nos.kill(os.getpid(), 9)"
    limited = f"{SET_UP}\n%config Accel.host_limit = '500MiB'"
    lab.create("death.ipynb", limited, dying, "%accel watch")
    lab.run(0, 2)
    stopped = lab.output(2).get_by_text(re.compile(r"Updates stopped at \d\d:\d\d:\d\d"))
    expect(stopped).to_have_count(1)
    expect(stopped).to_be_hidden()
    lab.start(1)
    expect(lab.output(1)).to_contain_text("memory-pressure")
    expect(lab.output(1)).to_contain_text("volume")
    (lab.folder / "stop").touch()
    lab.acknowledge_restart()
    expect(stopped).to_be_visible()
    expect(lab.output(2).get_by_text("running for")).to_be_hidden()
    lab.run(0)
    expect(lab.output(0)).to_contain_text("likely killed because RAM ran out")
    expect(lab.output(0)).to_contain_text("volume")
    expect(lab.output(0).locator("img").first).to_be_visible()
