"""On stand-ins for macOS's calls, whose footprint is twice the resident memory."""

import pytest

from accel_magic.model.units import GIB, MIB
from tests.support import mac

pytestmark = pytest.mark.heavy
SWAPPING = """
import time
from tests.support.mac import script
for step in range({steps}):
    script(swap=(5 << 30) + step * ({rise} << 20), level={level}); time.sleep(0.15)
"""


@pytest.fixture
def kernel(start_kernel, tmp_path):
    mac.build_library(tmp_path)
    mac.script(tmp_path, swap=5 * GIB)
    kernel = start_kernel()
    kernel.run("from tests.support import mac; mac.in_kernel()")
    return kernel.load()


def test_memory_is_the_footprint_and_the_guard_goes_by_it(kernel):
    host = kernel.measure("import time; time.sleep(0.3); kept = b'x' * (150 << 20)")["host"]
    assert host["delta_bytes"] == pytest.approx(300 * MIB, rel=0.1)
    assert kernel.devices()["host"]["kernel_bytes"] == pytest.approx(2 * kernel.resident(), rel=0.1)
    assert sum(row["bytes"] for row in kernel.who().values()) > 1.8 * kernel.resident()
    kernel.run(f"%accel guard {2 * kernel.resident() // MIB + 300}MiB")
    fill = "blocks = []\nfor _ in range(100): blocks.append(b'x' * (8 << 20)); time.sleep(0.02)"
    assert kernel.execute(f"import time; {fill}").reply["ename"] == "StoppedByGuard"
    assert not kernel.evaluate("'accel_magic.devices.macos' in __import__('sys').modules")


def test_swapping_is_pressure_and_a_kill_for_memory_is_known(kernel, tmp_path):
    assert kernel.run(SWAPPING.format(rise=0, level=2, steps=6)).codes == []
    assert kernel.run(SWAPPING.format(rise=300, level=1, steps=8)).codes == []
    mac.script(tmp_path, swap=5 * GIB)
    cell = kernel.run(SWAPPING.format(rise=300, level=2, steps=25))
    assert cell.codes == ["memory-pressure"]
    assert "is swapping" in cell.words and "killed" not in cell.words

    mac.script(tmp_path, exit_data=9 | mac.NOTE_EXIT_MEMORY)
    kernel.die("import os; os.kill(os.getpid(), 9)")
    cell = kernel.restart().run("%load_ext accel_magic")
    (found,) = cell.diagnoses
    assert found["code"] == "host-oom"
    assert (found["facts"]["signal"], found["facts"]["likely"]) == ("SIGKILL", False)
    assert "macOS gave memory as its reason" in cell.words and "Linux" not in cell.words
