"""Many workers in one process: python -m benchmarks.simulated_workers SCHEDULER COUNT

They join a real scheduler, take its plug-in, and report through the real `Outbox`. Only their
readings are made up: RAM and one card each, which never stop moving.
"""

import asyncio
import logging
import pickle
import random
import sys
import time

from distributed.comm import connect
from distributed.core import Server

from accel_magic.cluster import placement
from accel_magic.cluster.reports import Outbox
from accel_magic.model.device_id import DeviceId
from accel_magic.model.readings import HOST, DeviceStatus, HostDetails
from accel_magic.model.units import GIB

CARD = DeviceId("gpu", 0)


class Sampler:
    def __init__(self, nanny, pid, limit_bytes, pace_s, post):
        self._outbox = Outbox(pace_s)
        self._outbox.describe(
            DeviceStatus(HOST, "RAM", limit_bytes, host=HostDetails("setting", 8))
        )
        self._outbox.describe(DeviceStatus(CARD, "Tesla T4", 15 * GIB, uuid=f"GPU-{pid}"))
        self.stop = asyncio.ensure_future(self._run(post)).cancel

    def set_pace(self, pace_s):
        self._outbox.pace_s = pace_s

    async def _run(self, post):
        while True:
            await asyncio.sleep(random.uniform(0.2, 0.6))
            for device in (HOST, CARD):
                level = random.randrange(8 * GIB)
                self._outbox.add(device, (time.monotonic(), level, level, random.randrange(100)))
            if report := self._outbox.take(time.monotonic()):
                post(report)


class Nanny(Server):
    """Every worker's."""

    def __init__(self, scheduler):
        super().__init__({"plugin_add": self.plugin_add, "run": self.run}, needs_workdir=False)
        self.scheduler = self.rpc(scheduler)
        self.plugins = {}

    def plugin_add(self, plugin, name):
        self.plugins[name] = pickle.loads(plugin)
        self.plugins[name].setup(nanny=self)
        return {"status": "OK"}

    async def plugin_remove(self, name):
        self.plugins.pop(name).teardown(nanny=self)

    async def run(self, function, args):
        if work := pickle.loads(function)(*pickle.loads(args), self):
            await work


async def join(scheduler, nanny, number):
    comm = await connect(scheduler)
    worker = {
        "op": "register-worker",
        "reply": False,
        "address": comm.local_address,
        "name": f"simulated-{number}",
        "nanny": nanny.address,
        "pid": number,
        "status": "running",
        "nthreads": 1,
        "memory_limit": 8 * GIB,
        "now": time.time(),
        "metrics": {
            "bandwidth": {"total": 10**8, "workers": {}, "types": {}},
            "managed_bytes": 0,
            "memory": 0,
            "spilled_bytes": {"memory": 0, "disk": 0},
            "digests_total_since_heartbeat": {},
        },
        **{name: {} for name in ("resources", "services", "versions", "extra")},
        **dict.fromkeys(("local_directory", "stimulus_id", "server_id"), str(number)),
    }
    await comm.write(worker)
    assert (await comm.read())["status"] == "OK"
    return comm


async def main(scheduler, count):
    logging.getLogger("distributed").setLevel(logging.WARNING)
    placement.start = Sampler
    nanny = await Nanny(scheduler)
    await nanny.listen("tcp://127.0.0.1:0")
    comms = [await join(scheduler, nanny, number) for number in range(int(count))]
    while True:
        await comms[0].read()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
