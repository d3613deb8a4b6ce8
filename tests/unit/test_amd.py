"""AMD's readers, on trees shaped like a real machine's."""

import shutil

import pytest

from accel_magic.devices.amd import Amd, card
from accel_magic.devices.numbering import Numbering
from accel_magic.devices.nvidia import Nvidia
from accel_magic.model.readings import Build, Card, Driver
from tests.support.amd import APU, GIB, KFD, MIB, SCREEN_ONLY, AmdCards

KERNEL, CHILD, OTHER = 4_194_001, 4_194_002, 4_194_003  # no real process has these


class Machine(AmdCards):
    def open(self, pid, number, target, fdinfo=""):
        self.write(f"proc/{pid}/fdinfo/{number}", f"pos:\t0\n{fdinfo}")
        (self.root / f"proc/{pid}/fd").mkdir(exist_ok=True)
        (self.root / f"proc/{pid}/fd/{number}").symlink_to(target)

    def discover(self):
        return card.discover(KERNEL, str(self.root))

    def first(self):
        return self.discover()[1][0]


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.open(KERNEL, 0, "/dev/null")
    return machine


def test_a_cards_figures(machine):
    machine.install({"used": GIB}).set(0, {"gpu_busy_percent": 73})
    machine.list_process(OTHER, GIB)
    gpu = machine.first().describe()
    assert (gpu.name, gpu.uuid) == ("Radeon RX 7900 XTX", "GPU-a0b1c2d3e4f50000")
    assert (gpu.total_bytes, gpu.used_bytes, gpu.kernel_bytes) == (24 * GIB, GIB, 0)
    assert (gpu.utilization_pct, gpu.temperature_c, gpu.power_w) == (73, 52, 31)
    assert (gpu.power_limit_w, gpu.unified, gpu.unknown) == (303, False, {})
    assert [process[:2] for process in gpu.processes] == [(OTHER, GIB)]


def test_cards_come_in_the_order_of_their_nodes_without_the_hidden(machine):
    machine.install(*[{"name": str(n)} for n in range(11)])
    (machine.root / "dev/dri/renderD128").unlink()
    (machine.root / f"{KFD}/topology/nodes/3/gpu_id").unlink()
    assert [int(found.name) for found in machine.discover()[0].cards] == [1, *range(3, 11)]


@pytest.mark.parametrize(
    ("cards", "state"), [([], "absent"), ([SCREEN_ONLY], "absent"), ([{}], "refused")]
)
def test_only_a_real_card_that_may_not_be_opened_is_a_trouble(machine, cards, state):
    (machine.install(*cards).root / "dev/kfd").unlink()
    driver, sources = machine.discover()
    assert (driver.state, sources) == (state, [])


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, [0, 1, 2]),
        ({"ROCR": "2,0"}, [2, 0]),
        ({"ROCR": ""}, []),
        ({"ROCR": "1,1,0"}, [1]),
        ({"ROCR": "0,7,1"}, [0]),
        ({"ROCR": "GPU-a2,0"}, [2, 0]),
        ({"ROCR": "GPU-a"}, []),
        ({"ROCR": "2,1", "HIP": "1"}, [1]),
        ({"ROCR": "2", "CUDA": "2"}, []),
        ({"HIP": "2", "CUDA": "0"}, [2]),
        ({"HIP": "-1"}, []),
    ],
)
def test_hips_numbers(machine, chosen, expected):
    cards = machine.install({}, {}, {}).discover()[0].cards
    variables = {f"{name}_VISIBLE_DEVICES": value for name, value in chosen.items()}
    assert [found.board for found in Amd().number(cards, variables, [])] == expected


def test_fdinfo_counts_each_client_of_the_kernel_and_its_children_once(machine):
    machine.install({}, {})
    newer = "drm-client-id:\t7\ndrm-total-vram:\t9000 MiB\ndrm-resident-vram:\t1024 MiB"
    older = "drm-client-id:\t8\ndrm-memory-vram:\t2048 KiB\ndrm-memory-gtt:\t999 KiB"
    machine.open(KERNEL, 3, "/dev/kfd")
    machine.open(KERNEL, 4, "/dev/dri/renderD128", newer)
    machine.write(f"proc/{KERNEL}/task/9/children", CHILD)
    machine.open(CHILD, 4, "/dev/dri/renderD128", newer)
    machine.open(CHILD, 5, "/dev/dri/renderD128", older)
    machine.open(CHILD, 6, "/dev/dri/renderD129", "drm-client-id: 9\ndrm-memory-vram: 5 MiB")
    gpu = machine.first()
    assert gpu.sample(True).kernel_bytes == GIB + 2 * MIB
    machine.list_process(KERNEL, 3 * GIB)
    assert gpu.sample(True).kernel_bytes == 3 * GIB


def test_the_share_is_unknown_where_nobody_lists_it(machine):
    machine.install({"used": 5 * GIB}).list_process(OTHER, 5 * GIB)
    machine.open(KERNEL, 3, "/dev/kfd")
    machine.open(KERNEL, 4, "/dev/dri/renderD128", "drm-client-id: 1\ndrm-memory-vram: 12 KiB")
    gpu = machine.first().describe()
    assert gpu.kernel_bytes is None and "container" in gpu.unknown["kernel_bytes"]


def test_a_hosts_pid_that_equals_ours_is_not_ours(machine):
    machine.install({"used": 5 * GIB}).list_process(KERNEL, 5 * GIB)
    assert machine.first().sample(True).kernel_bytes == 0


def test_descriptors_are_searched_again_only_when_memory_moves(machine, monkeypatch):
    monkeypatch.setattr(card, "_BUSY_SEARCH_S", 1e6)
    gpu = machine.install({}).first()
    gpu.sample(True)
    machine.open(KERNEL, 3, "/dev/kfd")
    machine.list_process(KERNEL, GIB)
    assert gpu.sample(True).kernel_bytes == 0
    machine.set(0, {"mem_info_vram_used": GIB})
    assert gpu.sample(True).kernel_bytes == GIB


@pytest.mark.parametrize(
    ("sizes", "total", "used", "unified"),
    [
        (APU, 15 * GIB, 0, True),
        (SCREEN_ONLY, 15 * GIB + 512 * MIB, 491 * MIB, True),
        ({**APU, "vram": 96 * GIB, "heap": 96 * GIB}, 96 * GIB, 491 * MIB, False),
        ({"vram": 16 * GIB, "gtt": 16 * GIB}, 16 * GIB, 0, False),
        ({"vram": 0, "heap": 128 * GIB, "target": 90402}, 128 * GIB, None, True),
    ],
)
def test_the_pool_is_the_one_that_rocm_uses(machine, sizes, total, used, unified):
    source = machine.install(sizes).first()
    sample = source.sample(True)
    assert (sample.total_bytes, sample.used_bytes, sample.problem) == (total, used, None)
    assert source.describe().unified == unified


def test_partitions_are_cards_of_their_own_without_the_whole_cards_figures(machine):
    partition = {"unique": 77, "target": 90402, "vram": 192 * GIB, "heap": 96 * GIB, "used": GIB}
    machine.install(partition, partition)
    shutil.rmtree(machine.folder(1))
    machine.open(KERNEL, 3, "/dev/kfd")
    for index in (0, 1):
        machine.list_process(KERNEL, index * GIB, index)
    gpus = [source.describe() for source in machine.discover()[1]]
    assert [(gpu.uuid, *gpu[2:6]) for gpu in gpus] == [
        ("renderD128", 96 * GIB, None, 0, None),
        ("renderD129", 96 * GIB, None, GIB, None),
    ]


def test_a_sleeping_card_is_idle_and_its_sensors_are_left_alone(machine):
    files = {"power/control": "auto", "power/runtime_status": "suspended", "gpu_busy_percent": 99}
    machine.install({}).set(0, files)
    gpu = machine.first().describe()
    assert (gpu.utilization_pct, gpu.temperature_c) == (0, None)
    assert gpu.unknown["power_w"] == "the card is asleep"


def test_an_idle_kernel_lets_a_card_fall_asleep(machine, monkeypatch):
    monkeypatch.setattr(card, "_TIME_TO_FALL_ASLEEP_S", 1e6)
    machine.install({}).set(0, {"power/control": "auto"})
    gpu = machine.first()
    gpu.sample(False)
    machine.set(0, {"gpu_busy_percent": 40})
    assert [gpu.sample(busy).utilization_pct for busy in (False, True)] == [0, 40]


def test_a_card_that_is_gone_is_unknown(machine):
    gpu = machine.install({}).first()
    shutil.rmtree(machine.folder(0))
    sample = gpu.sample(True)
    assert (sample.used_bytes, sample.utilization_pct) == (None, None) and sample.problem


T4 = Driver((Card("GPU-t4", "Tesla T4", 0),), state="running")


@pytest.mark.parametrize(
    ("nvidia", "amd", "build", "leader"),
    [
        (T4, SCREEN_ONLY, None, "nvidia"),
        (T4, {}, "CUDA 12.8", "nvidia"),
        (T4, {}, "ROCm 6.4", "amd"),
        (Driver(state="mismatch"), APU, None, "nvidia"),
        (Driver(state="not-loaded"), {}, "CUDA 12.8", "amd"),
        (Driver(state="absent"), APU, None, "amd"),
    ],
)
def test_which_vendor_has_the_numbers(machine, nvidia, amd, build, leader):
    drivers = {
        "nvidia": Nvidia().driver(nvidia),
        "amd": Amd().driver(machine.install(amd).discover()[0]),
    }
    numbering = Numbering()
    numbering.follow([Build("torch", "2.9", True, build)])
    assert numbering.leading(drivers)["gpu"][1].vendor == leader
