"""A client for the gRPC metrics that a TPU runtime serves on loopback for as long as it runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

_PORTS_VARIABLE = "TPU_RUNTIME_METRICS_PORTS"
_DEFAULT_PORT = "8431"
_METHOD = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric"
_METRICS = (
    "tpu.runtime.hbm.memory.usage.bytes",
    "tpu.runtime.hbm.memory.total.bytes",
    "tpu.runtime.tensorcore.dutycycle.percent",
)
_TIMEOUT_S = 0.5  # well inside the second after which the watcher calls a device hung
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # Else a new channel would inherit the last one's wait before it may connect again.
    ("grpc.use_local_subchannel_pool", 1),
)
# The few fields that we read, as (name, number, type). A type in brackets is repeated.
_MESSAGES = {
    "Request": [("metric_name", 1, "string")],
    "Response": [("metric", 1, "Series")],
    "Series": [("points", 3, "[Point]")],
    "Point": [("attribute", 1, "Attribute"), ("gauge", 3, "Gauge")],
    "Attribute": [("value", 2, "Label")],
    "Label": [("device", 3, "int64")],
    "Gauge": [("as_double", 1, "double"), ("as_int", 2, "int64")],
}
_NO_CLIENT = 'reading it needs grpcio and protobuf: pip install "accel-magic[tpu]"'


class Metrics(NamedTuple):
    """Figures by the runtime's device id, as it gave them. `reason` says why some are missing."""

    server: Literal["running", "absent", "unknown"]
    reason: str | None = None
    used: Mapping[int, float] = {}
    total: Mapping[int, float] = {}
    duty: Mapping[int, float] = {}


class MetricsClient:
    """For one thread at a time."""

    def __init__(self) -> None:
        listed = os.environ.get(_PORTS_VARIABLE) or _DEFAULT_PORT
        words = [word.strip() for word in listed.split(",")]
        ports = [int(word) for word in words if word.isdecimal() and len(word) <= 5]
        self._ports = [port for port in dict.fromkeys(ports) if 0 < port < 2**16]
        self._channels: dict[int, Any] = {}
        self._unusable = None if self._ports else f"{_PORTS_VARIABLE} names no port"
        # Now, or the watcher would take the imports for a reading's cost, and slow its pace.
        try:
            import grpc

            self._grpc = grpc
            _message_classes()
        except (ImportError, AttributeError):  # the second from a protobuf before 4.22
            self._unusable = _NO_CLIENT

    def fetch(self) -> Metrics:
        if self._unusable:
            return Metrics("unknown", self._unusable)
        grpc, (request, response) = self._grpc, _message_classes()

        # All at once, so that however many ports hang, they cost one time-out.
        calls = []
        for port in self._ports:
            if port not in self._channels:
                # By number, since a name could be looked up beyond this machine.
                self._channels[port] = grpc.secure_channel(
                    f"ipv4:127.0.0.1:{port}", grpc.local_channel_credentials(), _CHANNEL_OPTIONS
                )
            ask = self._channels[port].unary_unary(_METHOD)
            for name in _METRICS:
                question = request(metric_name=name).SerializeToString()
                calls.append((port, name, ask.future(question, timeout=_TIMEOUT_S)))

        figures: dict[str, dict[int, float]] = {name: {} for name in _METRICS}
        closed, reason = set(), None
        for port, name, call in calls:
            code = call.code().name
            if code == "UNAVAILABLE":
                closed.add(port)
            elif code == "DEADLINE_EXCEEDED":
                reason = "the TPU runtime stopped answering"
            elif code != "OK":
                reason = f"the TPU runtime does not report it ({code})"
            elif (points := _points(response, call.result())) is None:
                reason = "the TPU runtime's answer could not be read"
            else:
                figures[name] = points | figures[name]
        for port in closed:
            # A kept channel would back off for up to two minutes, and miss the runtime's start.
            self._channels.pop(port).close()
        if len(closed) == len(self._ports):
            return Metrics("absent")
        return Metrics("running", reason, *figures.values())


def _points(response: Any, answer: bytes) -> dict[int, float] | None:
    from google.protobuf.message import DecodeError

    try:
        points = response.FromString(answer).metric.points
    except DecodeError:
        return None
    return {
        point.attribute.value.device: value
        for point in points
        if point.attribute.value.HasField("device")
        for _, value in point.gauge.ListFields()
    }


@cache
def _message_classes() -> tuple[Any, Any]:
    """Built here, because generated code would tie us to a range of protobuf's versions."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    # proto2 has the same encoding, and tells a field that is missing from one that is zero.
    file = descriptor_pb2.FileDescriptorProto(name="tpu.proto", package="tpu", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, declared in fields:
            kind = declared.strip("[]")
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".tpu.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return (
        message_factory.GetMessageClass(pool.FindMessageTypeByName("tpu.Request")),
        message_factory.GetMessageClass(pool.FindMessageTypeByName("tpu.Response")),
    )
