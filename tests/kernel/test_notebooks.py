import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.kernel import ROOT

NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=[] if path.stem == "tour" else [pytest.mark.heavy])
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.slow
@pytest.mark.end_to_end
@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_runs_and_only_its_marked_cells_are_explained(
    path, kernel_environment, tmp_path
):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=120).execute(env=kernel_environment, cwd=tmp_path)
    for cell in notebook.cells:
        outputs = cell.get("outputs", [])
        explained = any("accel_magic" in output.get("metadata", {}) for output in outputs)
        if cell.source != "%accel doctor":  # what it finds depends on this machine
            assert explained == bool(
                {"raises-exception", "explained"} & set(cell.metadata.get("tags", []))
            ), cell.source
        assert not [output for output in outputs if output.get("name") == "stderr"], cell.source
    if path.stem == "tour":
        (fix,) = [cell for cell in notebook.cells if cell.source == "%accel fix"]
        assert "+ BATCH_SIZE = " in fix.outputs[0].data["text/plain"]
    if path.stem == "dask":
        check_that_workers_are_drawn({cell.id: cell for cell in notebook.cells})
    if path.stem == "out-of-memory":
        check_that_the_first_fix_is_what_runs_next(notebook.cells)


def check_that_workers_are_drawn(cells):
    def shown(name):
        outputs = cells[name].outputs
        return "\n".join(output.get("data", {}).get("text/plain", "") for output in outputs)

    assert "2 workers on" in shown("status") and "of 500 MiB" in shown("status")
    # What they kept comes with later reports, so it is there only if the footer was redrawn.
    kept = re.findall(r"^worker \d on .*of 500 MiB, kept \+?([\d.]+) MiB", shown("job"), re.M)
    assert len(kept) == 2
    for name in ("killed", "history"):
        assert re.search(r"worker \d on .* died", shown(name))


def check_that_the_first_fix_is_what_runs_next(cells):
    failed = next(n for n, cell in enumerate(cells) if "raises-exception" in str(cell.metadata))
    ours = (output.get("metadata", {}).get("accel_magic") for output in cells[failed].outputs)
    (found,) = next(filter(None, ours))["diagnoses"]
    later = [line for cell in cells[failed + 1 :] for line in cell.source.splitlines()]
    steps = re.findall("`(.*?)`", found["fixes"][0])
    assert len(steps) == 2 and [line for line in later if line in steps] == steps
