import csv
import json
import re
import subprocess
import sys

import mistune
import pytest

from tests.support.cards import GIB
from tests.support.markup import Markup
from tests.support.messages import modern

pytestmark = pytest.mark.heavy

HOSTILE = "``` <script>f()</script> | [a](b) <img src=x onerror=f()>"


@pytest.fixture
def kernel(with_cards, tmp_path):
    """A kernel whose cells, files and neighbour all have something private in them."""
    command = [sys.executable, "-c", "input()", f"<script>secret {HOSTILE}"]
    with subprocess.Popen(
        ["python", *command[1:]], executable=command[0], stdin=subprocess.PIPE
    ) as other:
        kernel = with_cards({"processes": {other.pid: 14 * GIB}})
        kernel.run(f"secret = b'x' * (99 << 20) # {HOSTILE}\ncards.hold(GIB // 2); time.sleep(0.1)")
        (tmp_path / "secret_folder").mkdir()
        (tmp_path / "secret_folder/load.py").write_text("def secret(): bytearray(2**60)\nsecret()")
        kernel.execute("%run secret_folder/load.py")
        message = modern(1, 15, 0.2, 0, 0.3).replace("GPU 1", "GPU 0")
        failed = kernel.execute(f"'{HOSTILE} secret'; raise RuntimeError({message!r})")
        assert "secret" in failed.diagnoses[0]["evidence"][-1]
        yield kernel
        other.kill()


def test_the_html_report_is_whole_inert_and_private(kernel, tmp_path):
    assert "accel-report.html" in kernel.run("%accel report").text
    html = (tmp_path / "accel-report.html").read_text(encoding="utf-8")
    page = Markup(html)
    assert page.is_inert() and "url(" not in html
    assert "secret" not in html and "secret" not in "".join(page.images())
    for part in ("Tesla T4", "550.54.15", "Python 3.", "+512 MiB", "host-oom:", "device-oom:"):
        assert part in page.text
    assert "load.py, line 1" in page.text
    assert re.search(r"Written \d{4}-\d\d-\d\d \d\d:\d\d [+-]\d{4}", page.text)
    assert "gpu0: memory and util over time" in [image["alt"] for image in page.all("img")]

    assert "--force" in kernel.execute("%accel report --source").stderr
    assert (tmp_path / "accel-report.html").read_text(encoding="utf-8") == html
    kernel.run("%accel off")
    kernel.run("%accel report --source --force")
    page = Markup((tmp_path / "accel-report.html").read_text(encoding="utf-8"))
    assert page.is_inert()
    assert f"secret = b'x' * (99 << 20) # {HOSTILE} cards.hold" in page.text
    assert "No timeline" not in page.text


def test_the_markdown_report(kernel, tmp_path):
    cell = kernel.run("%accel report --markdown")
    assert cell.displays == [] and not list(tmp_path.glob("*.html"))
    assert "device-oom:" in cell.stdout and "secret" not in cell.stdout
    assert "Written 2" in cell.stdout
    kernel.run("%accel report post.md --markdown --source")
    render = mistune.create_markdown(escape=False, plugins=["table"])
    page = Markup(render((tmp_path / "post.md").read_text(encoding="utf-8")))
    assert {tag for tag, _ in page.tags} == {"p", "strong", "pre", "code"}
    assert HOSTILE in page.text


def test_an_export_says_that_it_has_the_source_or_leaves_it_out(kernel, tmp_path):
    assert "with your code; `--no-source`" in kernel.run("%accel history --export all.csv").text
    assert "secret" in (tmp_path / "all.csv").read_text(encoding="utf-8")
    for name in ("a.csv", "a.json"):
        assert "without your code" in kernel.run(f"%accel history --export {name} --no-source").text
        assert "secret" not in (tmp_path / name).read_text(encoding="utf-8")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert {row["source"] for row in csv.DictReader(file)} == {""}
    cells = json.loads(kernel.run("%accel history --json --no-source").stdout)
    assert {cell["source"] for cell in cells} == {None}
    table = kernel.run("%accel history --no-source")
    assert "device-oom" in table.text and "secret" not in table.text + table.html


def test_a_report_has_an_error_from_before_loading(start_kernel):
    kernel = start_kernel()
    kernel.execute("bytearray(2**60)")
    cell = kernel.run("%load_ext accel_magic\n%accel report --markdown")
    assert "host-oom:" in cell.stdout


def test_a_report_leaves_out_the_folders_that_an_error_names(start_kernel):
    kernel = start_kernel().load()
    message = "File system scheme '[local]' not implemented (file: '/home/ada/my secret/a.tfrec')"
    assert "secret" in kernel.execute(f"raise RuntimeError({message!r})").text
    report = kernel.run("%accel report --markdown").stdout
    assert ".../a.tfrec" in report and "secret" not in report and "/dev/shm" in report
