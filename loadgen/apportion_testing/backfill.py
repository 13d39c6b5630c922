"""A real Prometheus that holds a past of our making. It is sent by remote write, which needs no promtool."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cramjam
import numpy as np
from google.protobuf import descriptor_pb2, message_factory, text_format

from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.prometheus import Prometheus
from apportion_models.arrays import Floats

# Prometheus refuses samples that are an hour older than its newest, so all series advance together.
CHUNK_SECONDS = 1800
# The one NaN that tells Prometheus that a series has ended.
_STALE = np.uint64(0x7FF0000000000002).view(np.float64).item()
# The part of remote write 1.0 that we send. As a descriptor, it needs neither protoc nor generated code.
_SCHEMA = """
name: "remote_write.proto"
message_type {
  name: "WriteRequest"
  field { name: "timeseries" number: 1 type_name: "TimeSeries" label: LABEL_REPEATED }
}
message_type {
  name: "TimeSeries"
  field { name: "labels" number: 1 type_name: "Label" label: LABEL_REPEATED }
  field { name: "samples" number: 2 type_name: "Sample" label: LABEL_REPEATED }
}
message_type {
  name: "Label"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_STRING }
}
message_type {
  name: "Sample"
  field { name: "value" number: 1 type: TYPE_DOUBLE }
  field { name: "timestamp" number: 2 type: TYPE_INT64 }
}
"""
_MESSAGES: Mapping[str, Any] = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)


class Series(NamedTuple):
    """A series has a sample at every step, from `first_step` until its values run out."""

    name: str
    labels: Mapping[str, str]
    first_step: int
    values: Floats


@contextmanager
def backfilled(
    tools: Path, folder: Path, series: Iterable[Series], start: float, step_seconds: float
) -> Iterator[Prometheus]:
    """It scrapes nothing, since a sample of the present would shut the past out."""
    prometheus = Prometheus(tools, folder, {"job_name": "none"}, flags=["--web.enable-remote-write-receiver"])
    try:
        prometheus.start()
        write(prometheus.url, series, start, step_seconds, ended=True)
        yield prometheus
    finally:
        prometheus.stop()


def write(url: str, series: Iterable[Series], start: float, step_seconds: float, *, ended: bool) -> None:
    """Add samples to a backfilled Prometheus. Series that have not `ended` can be continued by a later call."""
    with direct_session() as session:
        for request in _requests(series, start, step_seconds, ended):
            reply = session.post(f"{url}/api/v1/write", bytes(cramjam.snappy.compress_raw(request)), timeout=300)
            if not reply.ok:
                raise RuntimeError(f"Prometheus refused the samples: {reply.text}")


def _requests(series: Iterable[Series], start: float, step_seconds: float, ended: bool) -> Iterator[bytes]:
    steps = max(int(CHUNK_SECONDS / step_seconds), 1)
    by_chunk: defaultdict[int, list[tuple[bytes, Series]]] = defaultdict(list)
    for one in series:
        pairs = sorted({"__name__": one.name, **one.labels}.items())
        labelled = _MESSAGES["TimeSeries"](labels=[{"name": name, "value": value} for name, value in pairs])
        labels = labelled.SerializeToString()
        for chunk in range(one.first_step // steps, (one.first_step + len(one.values)) // steps + 1):
            by_chunk[chunk].append((labels, one))
    for chunk, present in sorted(by_chunk.items()):
        encoder, request = _SampleEncoder(start, step_seconds), _MESSAGES["WriteRequest"]()
        for labels, one in present:
            offset = chunk * steps - one.first_step
            values = one.values[max(offset, 0) : offset + steps].tolist()
            if ended and offset + steps > len(one.values):
                values.append(_STALE)
            samples = encoder.encode(max(chunk * steps, one.first_step), values)
            request.timeseries.add().MergeFromString(labels + samples)
        yield request.SerializeToString()


class _SampleEncoder:
    """This encodes samples, with one message for all series that cover the same steps.

    Making a sample costs three times as much as changing its value, and a week has millions.
    """

    def __init__(self, start: float, step_seconds: float) -> None:
        self._start, self._step_seconds = start, step_seconds
        self._by_steps: dict[range, tuple[Any, list[Any]]] = {}

    def encode(self, first_step: int, values: list[float]) -> bytes:
        """Gives a TimeSeries without labels."""
        steps = range(first_step, first_step + len(values))
        if steps not in self._by_steps:
            message = _MESSAGES["TimeSeries"]()
            times = (round(1000 * (self._start + self._step_seconds * step)) for step in steps)
            self._by_steps[steps] = message, [message.samples.add(timestamp=time) for time in times]
        message, samples = self._by_steps[steps]
        for sample, value in zip(samples, values, strict=True):
            sample.value = value
        return bytes(message.SerializeToString())
