from accel_magic.diagnose.speed import verdict
from accel_magic.model.cells import Split
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import Build, Card, DeviceStatus, Driver, HostDetails, Status
from accel_magic.model.setup import Setup
from accel_magic.model.speed import Compiled, DevicePace, Feeder, Pace, StackSample
from accel_magic.model.timeline import Line
from accel_magic.probes.mounts import SlowMounts

HOST = DeviceStatus(DeviceId("host"), "Host RAM", host=HostDetails("machine", 4))
TPU = DeviceStatus(DeviceId("tpu", 0), "TPU v5e", state="attached")
IDLE = DevicePace("tpu0", "TPU v5e", None, False, False)
LOW = IDLE._replace(utilization_pct=5, holds_memory=True)


def judge(*builds, **fields):
    status = Status((HOST, TPU), (), Driver(), builds, ())
    return verdict(Pace(60, cores_busy=1, **fields), (), lambda: (status, Setup()))


def test_keras_without_a_tpu_strategy():
    build = Build("tensorflow", "2.18", False, started_on=())
    found = judge(build, samples=[StackSample("compute", "tensorflow")] * 9, devices=[IDLE])
    assert (found.code, found.cause) == ("device-unused", "not-placed")
    assert "TPUStrategy" in found.fixes[0]


def test_an_unused_device_promises_no_cure_for_slow_input():
    def findings(input_s):
        build = Build("tensorflow", "2.18", False, started_on=())
        samples = [StackSample("compute", "tensorflow")] * 9
        return judge(build, samples=samples, devices=[IDLE], split=Split(60, input_s, 0)).findings

    assert findings(54)[1].startswith("Input took 90% of this cell")
    assert len(findings(6)) == len(findings(None)) == 1


def test_a_tiny_model_that_is_on_the_device_is_not_unused():
    working = LOW._replace(utilization_pct=0, allocating=True)
    samples = [StackSample("compute", "jax")] * 9
    assert judge(Build("jax", "0.7", False, "TPU"), samples=samples, devices=[working]) is None


def test_fallbacks_count_only_beside_an_accelerator():
    assert judge(fallbacks={"aten::median": 500}) is None
    assert judge(fallbacks={"aten::median": 2}, devices=[LOW]) is None
    assert "`median`" in judge(fallbacks={"aten::median": 500}, devices=[LOW]).title


def test_a_warm_up_is_no_recompiling():
    assert judge(compiled=[Compiled("torch_xla", None, 6, 20, steps=5000)]) is None
    assert judge(compiled=[Compiled("jax", "_normal", 20, 20, is_primitive=True)]) is None
    assert judge(compiled=[Compiled("torch_xla", None, 60, 50, steps=60)]).code == "recompiling"


def test_predict_in_a_loop_is_no_recompiling():
    samples = [StackSample("pipeline", "tensorflow")] * 9
    traces = [Compiled("tensorflow", None, 200, 20, at_least=True, is_primitive=True)]
    assert judge(compiled=traces).code == "recompiling"
    assert judge(samples=samples, compiled=traces).cause == "predict-in-loop"
    assert judge(samples=samples, compiled=[traces[0]._replace(times=1, seconds=1)]) is None


def test_a_drive_mount_is_named(tmp_path):
    table = tmp_path / "mounts"
    table.write_text(
        "1 0 0:1 / / rw - overlay overlay rw\n2 1 0:2 / /content/drive rw - fuse.drive drive rw\n"
    )
    mounts = SlowMounts(str(table))
    assert mounts.being_read([3, "/content/drive2/a.jpg", "/content/data/a.jpg"]) is None
    mount = mounts.being_read([["/content/drive/MyDrive/a.jpg"]])
    feeder = Feeder("DataLoader", workers=4, framework="torch", mount=mount)
    found = judge(samples=[StackSample("input", "torch", feeder)] * 9, devices=[LOW])
    assert found.facts["mount"] == "/content/drive" and "local disk" in found.fixes[0]
    assert "num_workers" not in str(found.fixes)


def test_tensors_in_memory_need_no_decoding_or_workers():
    line = Line("torch/utils/data/dataset.py", 205, "return tuple(...)", "__getitem__")
    feeder = Feeder("DataLoader", "TensorDataset.__getitem__", line, 0, "torch")
    found = judge(samples=[StackSample("input", "torch", feeder)] * 9, devices=[LOW])
    (fix,) = found.fixes
    assert "index the tensors yourself" in fix and found.location is None


def first_fix(setup, *builds, **fields):
    status = Status((HOST, TPU), (), Driver(), builds, ())
    return verdict(Pace(60, cores_busy=1, **fields), (), lambda: (status, setup)).fixes[0]


def test_no_tpu_strategy_beside_tensorflow_cpu():
    build = Build("tensorflow", "2.20", False, started_on=())
    kaggle = Setup("kaggle", packages={"tensorflow-cpu": "2.20"})
    fix = first_fix(
        kaggle, build, samples=[StackSample("compute", "tensorflow")] * 9, devices=[IDLE]
    )
    assert "KERAS_BACKEND" in fix and "TPUStrategy" not in fix


def test_more_workers_are_advised_in_a_way_that_they_survive():
    def fix(system, start_method, workers=0):
        line = Line("In [2]", 4, "return load(i)", "__getitem__")
        feeder = Feeder("DataLoader", "Scans.__getitem__", line, workers, "torch")
        setup = Setup(system=system, start_method=start_method)
        return first_fix(setup, samples=[StackSample("input", "torch", feeder)] * 9, devices=[LOW])

    assert "`num_workers=4`" in fix("linux", "fork")
    assert "`num_workers=4`" in fix("windows", "spawn", workers=1)
    assert '`num_workers=4, multiprocessing_context="fork"`' in fix("linux", "forkserver")
    for system in ("windows", "macos", "linux"):
        before, _ = fix(system, "spawn").split("num_workers")
        assert "put `Scans`" in before and "`.py` file" in before


def test_a_pipeline_on_the_cpu_is_given_a_device_since_moving_its_model_breaks_it():
    card = DeviceStatus(DeviceId("gpu", 1), "Tesla T4", uuid="GPU-1")
    driver = Driver(cards=(Card(card.uuid, card.name, 0),))
    status = Status(
        (HOST, card), (), driver, (Build("torch", "2.13", True, started_on=("gpu1",)),), ()
    )

    def fix(in_pipeline):
        samples = [StackSample("compute", "torch", in_pipeline=in_pipeline)] * 9
        pace = Pace(60, cores_busy=1, samples=samples, devices=[IDLE._replace(id="gpu1")])
        return verdict(pace, (), lambda: (status, Setup(driver=driver))).fixes[0]

    assert "`device=1`" in fix(True) and '`model.to("cuda:1")`' in fix(False)
