"""A simulated queue, as its broker's exporter would show it."""

from typing import NamedTuple

from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_models.arrays import Floats
from apportion_models.kinds.queue.reading import QueueReading
from apportion_models.specs.queue import Queue


class _Shown(NamedTuple):
    """What there is to see, beside the backlog."""

    in_flight: bool = True
    arrivals: bool = True
    completions: bool = True
    age: bool = False


def _shown(queue: Queue) -> _Shown:
    match queue.preset:
        case "rabbitmq" | "sqs":
            return _Shown(age=True)
        case "kafka":
            return _Shown(in_flight=False)
        case "redis" if queue.group is None:
            return _Shown(False, False, False)
        case None:
            return _Shown(False, False, False)
    return _Shown()


def queue_reading_of(app: SimulatedApp, window: Floats, interval_seconds: float, delay_seconds: float) -> QueueReading:
    """`window` is [tick, column] of the record, and ends with the newest sample."""
    assert app.spec.metrics
    assert app.spec.metrics.queue
    assert app.workload.worker
    queue, newest = app.spec.metrics.queue, window[-1].tolist()
    shown, is_kafka = _shown(queue), queue.preset == "kafka"
    rates = (window.sum(axis=0) / (len(window) * interval_seconds)).tolist()
    return QueueReading(
        # Kafka's lag ends at the last commit, so it includes what workers hold.
        backlog=newest[record.WAITING] + is_kafka * newest[record.IN_FLIGHT],
        in_flight=newest[record.IN_FLIGHT] if shown.in_flight or queue.in_flight else None,
        published_per_second=rates[record.ARRIVED] if shown.arrivals or queue.arrivals_per_second else None,
        completions_per_second=rates[record.SERVED] if shown.completions or queue.completions_per_second else None,
        wait_seconds=newest[record.OLDEST_AGE] if shown.age else None,
        partitions=queue.max_consumers or (app.workload.worker.partitions if is_kafka else None),
        worst_partition_backlog=newest[record.WORST_PARTITION] if is_kafka else None,
        delay_seconds=delay_seconds,
    )
