"""A real Prometheus that holds a past of our making. It is sent by remote write, which needs no promtool."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.prometheus import Prometheus
from apportion_models.arrays import Floats

# Prometheus refuses samples that are an hour older than its newest, so all series advance together.
CHUNK_SECONDS = 1800
# The one NaN that tells Prometheus that a series has ended.
_STALE = np.array([0x7FF0000000000002], np.uint64).view(np.float64)
# A Sample in protobuf: its tag and length, a double, and a time in milliseconds, which takes 6 bytes until 2109.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "u1"), ("time", "u1", 6)])


class Series(NamedTuple):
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
            reply = session.post(f"{url}/api/v1/write", _snappy(request), timeout=300)
            if not reply.ok:
                raise RuntimeError(f"Prometheus refused the samples: {reply.text}")


def _requests(series: Iterable[Series], start: float, step_seconds: float, ended: bool) -> Iterator[bytes]:
    steps = max(int(CHUNK_SECONDS / step_seconds), 1)
    by_chunk: defaultdict[int, list[tuple[bytes, Series]]] = defaultdict(list)
    for one in series:
        pairs = sorted({"__name__": one.name, **one.labels}.items())
        labels = b"".join(_field(1, _field(1, key.encode()) + _field(2, value.encode())) for key, value in pairs)
        for chunk in range(one.first_step // steps, (one.first_step + len(one.values)) // steps + 1):
            by_chunk[chunk].append((labels, one))
    for chunk, present in sorted(by_chunk.items()):
        milliseconds = np.rint(1000 * (start + step_seconds * (chunk * steps + np.arange(steps)))).astype(np.int64)
        blank = np.zeros(steps, _SAMPLE)
        blank["head"], blank["tag"] = b"\x12\x10\x09", 0x10
        blank["time"] = milliseconds[:, None] >> 7 * np.arange(6) & 0x7F | [0x80] * 5 + [0]
        parts = []
        for labels, one in present:
            offset = chunk * steps - one.first_step
            values = one.values[max(offset, 0) : offset + steps]
            values = np.concatenate([values, _STALE]) if ended and offset + steps > len(one.values) else values
            samples = blank[max(-offset, 0) :][: len(values)].copy()
            samples["value"] = values
            parts.append(_field(1, labels + samples.tobytes()))
        yield b"".join(parts)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _snappy(content: bytes) -> bytes:
    """One literal, uncompressed, which is all that loopback needs."""
    return _varint(len(content)) + b"\xfc" + (len(content) - 1).to_bytes(4, "little") + content
