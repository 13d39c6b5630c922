"""Say where a queue stands in terms of workers, from what has been learned about it."""

import math
from typing import NamedTuple

from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp
from apportion_models.kinds.queue.partitions import evenness, fewest_as_quick, most_beside_hot_partitions
from apportion_models.kinds.queue.reading import QueueReading
from apportion_models.kinds.queue.tuning import QueueTuning
from apportion_models.kinds.queue.value import BACKLOG_SHARES, QueueState
from apportion_models.kinds.queue.watch import QueueWatch, Spans
from apportion_models.specs.base import MAX_REPLICAS

# Until a worker's rate is known, a backlog gets at most this many workers, or those that it has.
FIRST_WORKERS = 4
# Until a backlog has shown their limit, workers are taken to have this much to spare. The count then falls in small
# steps until one does.
UNMEASURED_SPARE = 1.25


class _Work(NamedTuple):
    """The arrivals and the backlog in terms of workers. `QueueState` explains the fields."""

    loads_workers: tuple[float, float, float]
    work_seconds: float
    most: float = math.inf
    worker_rate: float | None = None


def spans_of(assessed: AssessedApp, reading: QueueReading, timing: Timing, tuning: QueueTuning) -> Spans:
    """Under a gradual curve, the deadline is the wait at which a quarter of the value is lost."""
    deadline = min(float(sla.step_seconds[len(sla.step_seconds) // 4]) for sla in assessed.app.objectives)
    reaction = reading.delay_seconds + timing.interval_seconds + assessed.startup_seconds
    return Spans(deadline, reaction, max(tuning.horizon_deadlines * deadline, tuning.horizon_reactions * reaction))


def state_of(watch: QueueWatch, assessed: AssessedApp, reading: QueueReading, spans: Spans, now: float) -> QueueState:
    sample, baseline, stalled = watch.samples[-1], assessed.baseline_replicas, watch.progress.stalled
    # In Shadow mode, the workers that were advised are taken to run.
    ready = min(assessed.app.workload.ready, baseline) if assessed.app.spec.mode == "Active" else baseline
    work, ages = _work(watch, reading, baseline, spans), _ages(watch, reading)
    load = work.loads_workers[0]

    useful = baseline if stalled else watch.progress.most_workers
    beside_hot = most_beside_hot_partitions(reading, load, baseline)
    helpless = useful <= baseline or (beside_hot <= baseline and ages[0] > spans.deadline_seconds)

    sample_age = max(now - sample.time, 0.0)
    served_seconds = 0.0 if stalled else watch.workers.between(sample.time, now).mean_ready * sample_age
    busy = _busy_workers(watch, reading, ready, load)
    if work.worker_rate and not helpless:
        unfinished_seconds = sample.unfinished / evenness(reading) / work.worker_rate
        if served_seconds > unfinished_seconds + load * sample_age:  # All that the sample shows is finished by now.
            busy = min(busy, math.floor(load))
    fewest = max(busy, int(sample.unfinished > 0 or (baseline > 0 and watch.idleness.lingering)))

    late_seconds_from_zero = max(spans.reaction_seconds - spans.deadline_seconds, 0.0)
    return QueueState(
        loads_workers=work.loads_workers,
        ages_seconds=ages,
        work_seconds=work.work_seconds,
        sample_age_seconds=sample_age,
        served_seconds=served_seconds,
        ready=ready,
        baseline=baseline,
        partitions=reading.partitions or 0,
        fewest=fewest,
        most=max(min(useful, beside_hot, work.most, reading.partitions or MAX_REPLICAS + 1), fewest),
        deadline_seconds=spans.deadline_seconds,
        startup_seconds=assessed.startup_seconds,
        horizon_seconds=spans.horizon_seconds,
        late_share_at_zero=min(watch.idleness.wakings_per_second * late_seconds_from_zero, 1.0),
        measured=work.worker_rate is not None,
        workers_do_not_help=helpless,
    )


def _work(watch: QueueWatch, reading: QueueReading, baseline: int, spans: Spans) -> _Work:
    seen, sample, arrivals = watch.throughput, watch.samples[-1], watch.arrivals
    rate = watch.rate.per_second
    if rate is None and not sample.saturated and seen.completions_per_second:
        rate = UNMEASURED_SPARE * seen.completions_per_second / max(seen.workers, 1)
    if rate:
        loads = arrivals.present / rate, arrivals.usual / rate, arrivals.peak / rate
        return _Work(loads, sample.waiting / evenness(reading) / rate, worker_rate=rate)
    if not sample.saturated:
        load = watch.unseen_load.workers if seen.completions_per_second is None else 0.0
        return _Work((load, load, load), 0.0)
    tried = max(baseline, min(FIRST_WORKERS, math.ceil(sample.waiting)))
    if seen.completions_per_second is None and seen.saturated and seen.steady:
        tried = max(tried, 2 * round(seen.workers))  # Only a change of the count can show the rate.
    return _Work((0.0, 0.0, 0.0), tried * spans.deadline_seconds, most=tried)


def _ages(watch: QueueWatch, reading: QueueReading) -> tuple[float, ...]:
    backlog, samples = watch.ages.backlog, watch.samples
    if not samples[-1].waiting:
        return (0.0,) * len(BACKLOG_SHARES)
    oldest, *others = watch.ages.seconds([share * backlog for share in BACKLOG_SHARES])
    if reading.wait_seconds is not None and samples[-1].waiting == reading.backlog:
        # A broker's figure is finer than ours, but it may be of a long message that a worker already has.
        oldest = min(reading.wait_seconds, oldest + (samples[-1].time - samples[0].time) / 2)
    return (oldest, *(min(age, oldest) for age in others))


def _busy_workers(watch: QueueWatch, reading: QueueReading, ready: int, load_workers: float) -> int:
    if watch.samples[-1].saturated:
        return min(ready, reading.partitions or ready)
    if reading.in_flight is not None:
        return min(ready, watch.in_flight.busy_workers(reading.in_flight))
    return fewest_as_quick(min(ready, math.floor(load_workers)), reading.partitions)
