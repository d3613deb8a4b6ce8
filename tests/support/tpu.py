"""Stand-in TPUs: chips on a stand-in /sys, and the metrics server of a runtime that holds them.

The server writes its bytes by hand, so that it shares no mistake with the client under test.
"""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

# Device id, subsystem id, and PCI functions a chip.
_GENERATIONS = {
    "v2": ("0x0027", "0x004e", 1),
    "v3": ("0x0027", "0x004f", 1),
    "v4": ("0x005e", "0x0000", 1),
    "v5e": ("0x0063", "0x0000", 1),
    "v5p": ("0x0062", "0x0000", 1),
    "v6e": ("0x006f", "0x0000", 1),
    "7x": ("0x0076", "0x0000", 2),
    "8i": ("0x0083", "0x0000", 1),
    "8t": ("0x007c", "0x0000", 1),
    "unnamed": ("0x0056", "0x0000", 1),
}
_FIGURES = {
    b"tpu.runtime.hbm.memory.usage.bytes": "used",
    b"tpu.runtime.hbm.memory.total.bytes": "total",
    b"tpu.runtime.tensorcore.dutycycle.percent": "duty",
}


def add_chips(sysfs, count, generation="v5e"):
    device, subsystem, functions = _GENERATIONS[generation]
    for chip in range(count):
        for function in range(functions):
            folder = f"bus/pci/devices/0000:00:{chip + 4:02x}.{function}"
            sysfs.write(f"{folder}/vendor", "0x1ae0")
            sysfs.write(f"{folder}/device", device)
            sysfs.write(f"{folder}/subsystem_device", subsystem)
            sysfs.write(f"{folder}/class", "0xff0000")


class MetricsServer:
    """With `started=False` its port refuses connections until `start()`, like an unused TPU's."""

    def __init__(self, started=True):
        # Bound but not listening, which keeps the port ours while the server is stopped.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.environment = {"TPU_RUNTIME_METRICS_PORTS": str(self.port)}
        self.requests = []
        self._figures = {"used": [], "total": [], "duty": []}
        self._answering = threading.Event()
        self._answering.set()
        self._starts = started
        self._server = None

    def __enter__(self):
        if self._starts:
            self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()

    def start(self):
        import grpc

        service = grpc.method_handlers_generic_handler(
            "tpu.monitoring.runtime.RuntimeMetricService",
            {"GetRuntimeMetric": grpc.unary_unary_rpc_method_handler(self._answer)},
        )
        self._server = grpc.server(ThreadPoolExecutor(3), [service])
        self._server.add_secure_port(f"127.0.0.1:{self.port}", grpc.local_server_credentials())
        self._server.start()

    def stop(self):
        self.resume()
        if self._server:
            self._server.stop(None).wait()
            self._server = None

    def set(self, **figures):
        """`used`, `total`, `duty`: a list, a dict by device id, raw bytes, or None to refuse it."""
        assert figures.keys() <= self._figures.keys()
        self._figures = self._figures | figures

    def hang(self):
        self._answering.clear()

    def resume(self):
        self._answering.set()

    def _answer(self, request, context):
        import grpc

        name = request[2:]
        assert request == _nested(1, name)
        figure = _FIGURES[name]
        self.requests.append(figure)
        self._answering.wait()
        values = self._figures[figure]
        if values is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such metric")
        if isinstance(values, bytes):
            return values
        pairs = list(values.items() if isinstance(values, dict) else enumerate(values))
        # Backwards, since the runtime promises no order.
        points = [_nested(3, _point(figure, *pair)) for pair in reversed(pairs)]
        return _nested(1, _nested(1, name) + b"".join(points))


def _point(figure, device, value):
    attribute = _nested(1, b"device-id") + _nested(2, b"\x18" + _varint(device))
    timestamp = b"\x08" + _varint(1_700_000_000)
    gauge = b"\x09" + struct.pack("<d", value) if figure == "duty" else b"\x10" + _varint(value)
    return _nested(1, attribute) + _nested(2, timestamp) + _nested(3, gauge)


def _nested(number, body):
    return bytes([number << 3 | 2]) + _varint(len(body)) + body


def _varint(number):
    rest, low = divmod(int(number) % 2**64, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
