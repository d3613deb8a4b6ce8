"""A real kernel, with its black box, on a small tmpfs."""

import json
import subprocess

import pytest

from tests.support.kernel import wait_until

MIB = 1 << 20
SAVE = """\
for epoch in range({epochs}):
    with open({name}, "wb") as file:
        file.write(bytes(3 << 20))
    time.sleep({pause})
"""


@pytest.fixture
def small(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)


def test_a_disk_that_fills_is_foretold_and_explained_and_the_fix_works(small, start_kernel):
    kernel = start_kernel(ACCEL_MAGIC_STATE_DIR=str(small / "state")).load()
    kernel.run(f"import os, time; os.chdir({str(small)!r})")
    cell = kernel.execute(SAVE.format(epochs=9, name='f"model_{epoch}.pt"', pause=1.2))
    warning, error = cell.diagnoses
    assert (warning["code"], warning["severity"]) == ("disk-full", "warning")
    assert error["title"] == f"the disk at `{small}` is full"
    assert f"7 checkpoints, `{small}/model_*.pt`" in cell.words
    assert f"`{small}/model_6.pt` is half-written" in cell.words
    assert {"path": str(small), "total_bytes": 20 * MIB, "free_bytes": 0} in kernel.status()[
        "disks"
    ]
    (record,) = small.glob("state/*/record.json")
    wait_until(lambda: json.loads(record.read_text())["cell"] is None)  # it is kept current

    name = error["fixes"][0].split("`")[1]
    again = kernel.run(SAVE.format(epochs=9, name=repr(name), pause=0))
    assert (again.codes, again.stderr) == ([], "")
