"""Follow one queue from reading to reading, and say where it stands in terms of workers."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp
from apportion_models.kinds.queue.ages import MessageAges
from apportion_models.kinds.queue.head_count import REMEMBERED_WINDOWS, HeadCount
from apportion_models.kinds.queue.in_flight import InFlight
from apportion_models.kinds.queue.progress import Progress
from apportion_models.kinds.queue.reading import QueueReading
from apportion_models.kinds.queue.tuning import QueueTuning
from apportion_models.kinds.queue.value import BACKLOG_SHARES, QueueState, deadline_of
from apportion_models.kinds.queue.worker_rate import UNMEASURED_SPARE, Throughput, WorkerRate

# Until a worker's rate is known, a backlog gets at most this many workers, or those that it has.
FIRST_WORKERS = 4
# The last worker stays for this many windows after the last message, and at least for its own start-up time.
LINGER_WINDOWS = 2
# How often an idle queue wakes is judged over about this many windows, which is a day by default.
WAKING_WINDOWS = 1440
# A queue that shows nothing but an empty backlog tries fewer workers, over this many times their start and a window.
UNSEEN_LOAD_STARTS = 4
# A backlog keeps all workers busy if the mean partition has this share of the worst one's.
EVEN_SHARE = 0.4
# Below this share, a few partitions hold the backlog. The others then get this factor on the workers that they need.
HOT_SHARE, BESIDE_HOT_FACTOR = 0.25, 1.5


class _Sample(NamedTuple):
    """One reading, as of the time at which it was taken."""

    time: float
    waiting: float
    unfinished: float
    saturated: bool


class QueueWatch:
    """All that is remembered of one queue. Only `rate` and `in_flight` are worth saving."""

    def __init__(self, timing: Timing, tuning: QueueTuning) -> None:
        self._timing, self._tuning = timing, tuning
        self.rate, self.in_flight, self._progress = WorkerRate(), InFlight(), Progress()
        self._revision = ""
        self._samples: deque[_Sample] = deque()
        self._workers = HeadCount(timing)
        self._last_reading: QueueReading | None = None
        self._ages: MessageAges | None = None
        self._seen = Throughput(None, 0.0, 0.0, 0, 0, saturated=False, steady=False)
        self._arrivals_per_second = self._latest_per_second = self._usual_per_second = self._peak_per_second = 0.0
        self._unseen_load_workers = math.inf
        """For a queue that shows nothing but an empty backlog: how many workers its messages may keep busy."""
        self._idle_seconds = 0.0
        self._wakings = 0.0
        """A fading count of the times that work came after the last worker could have gone."""

    def observe(self, assessed: AssessedApp, reading: QueueReading, now: float) -> tuple[QueueState, QueueReading]:
        """Take in one tick. The reading comes back with estimates in place of what the broker does not show."""
        workload, timing = assessed.app.workload, self._timing
        deadline = deadline_of(assessed.app.objectives[0])
        reaction = reading.delay_seconds + timing.interval_seconds + assessed.startup_seconds
        horizon = max(self._tuning.horizon_deadlines * deadline, self._tuning.horizon_reactions * reaction)
        if workload.ready and workload.revision != self._revision:
            if self._revision:
                self.rate.doubt()
            self._revision = workload.revision
        self._workers.observe(workload.ready, workload.terminating, now)
        if self._is_new(reading, time := now - reading.delay_seconds):
            self._take_sample(assessed, reading, time, deadline, horizon)
        state = self._state(assessed, reading, deadline, reaction, horizon, now)
        shown = replace(reading, published_per_second=self._arrivals_per_second, wait_seconds=state.ages_seconds[0])
        return state, shown

    def _is_new(self, reading: QueueReading, time: float) -> bool:
        """Ticks may come more often than samples. A reading that repeats for a window is of a queue that stands."""
        if not self._samples:
            return True
        if (passed := time - self._samples[-1].time) < -self._timing.window_seconds:  # The clock was set back.
            return True
        if replace(reading, delay_seconds=0.0) == self._last_reading and reading.backlog:
            return passed >= self._timing.window_seconds
        return passed >= self._timing.interval_seconds / 4

    def _take_sample(
        self, assessed: AssessedApp, reading: QueueReading, time: float, deadline: float, horizon: float
    ) -> None:
        timing, samples = self._timing, self._samples
        if samples and not 0 < time - samples[-1].time < REMEMBERED_WINDOWS * timing.window_seconds:
            samples.clear()
        last = samples[-1] if samples else None
        seconds = time - last.time if last else 0.0
        workers, _, most_workers, _ = self._workers.between(time - timing.window_seconds, time)
        # A change shows in the completions for as long as a message takes, or a rebalance.
        message_seconds = self.in_flight.places / rate if (rate := self.rate.per_second) else 0.0
        lately = self._workers.between(time - timing.window_seconds - timing.interval_seconds - message_seconds, time)

        prefetched = self.in_flight.prefetched(reading, most_workers, seconds, timing)
        waiting, unfinished = reading.backlog + prefetched, reading.backlog + (reading.in_flight or 0.0)
        samples.append(_Sample(time, waiting, unfinished, self._all_busy(reading, waiting, most_workers)))
        while len(samples) > 2 and samples[1].time <= time - timing.window_seconds:
            samples.popleft()
        span = time - samples[0].time
        growth = (unfinished - samples[0].unfinished) / span if span else 0.0
        saturated = span >= timing.window_seconds - timing.interval_seconds / 2 and all(s.saturated for s in samples)
        completions = reading.completions_per_second
        if completions is None and reading.published_per_second is not None:
            completions = max(reading.published_per_second - growth, 0.0)
        seen = self._seen = Throughput(
            completions, growth, workers, lately.fewest_ready, lately.most_running, saturated, lately.steady
        )

        if assessed.quality.partial is None:
            self._progress.observe(seen, seconds, self.rate.per_second, deadline, timing)
            self.in_flight.observe(unfinished - waiting, most_workers, saturated and lately.steady)
            if not self._progress.stalled:
                self.rate.observe(seen, seconds, timing)
            if completions is None and last:
                most = self._workers.between(last.time - timing.interval_seconds, time).most_running
                self.rate.note_fall(last.unfinished - unfinished, most * seconds)
        finished_per_second = self._follow_arrivals(assessed, reading, last, seconds, horizon)
        self._follow_ages(reading, finished_per_second, seconds, deadline)
        self._follow_idleness(assessed, unfinished > 0 or bool(completions or reading.published_per_second), seconds)
        self._last_reading = replace(reading, delay_seconds=0.0)

    def _all_busy(self, reading: QueueReading, waiting: float, workers: int) -> bool:
        if reading.in_flight is None and reading.partitions:
            # Such a lag includes what is in flight, and what is finished but not yet committed.
            waiting -= workers + (reading.completions_per_second or 0.0) * self._timing.interval_seconds
        return waiting > 0 and _evenness(reading) >= EVEN_SHARE

    def _follow_arrivals(
        self, assessed: AssessedApp, reading: QueueReading, last: _Sample | None, seconds: float, horizon: float
    ) -> float:
        """What arrives is what is finished plus what piles up. Gives the former, per second."""
        seen, sample, rate = self._seen, self._samples[-1], self.rate.per_second
        finished, arrivals = seen.completions_per_second, reading.published_per_second
        if finished is None and sample.saturated:
            finished = seen.workers * (rate or 0.0)
            self._unseen_load_workers = max(finished + seen.growth_per_second, 0) / rate if rate else seen.workers
        elif finished is None:
            fading = math.exp(
                -seconds / (UNSEEN_LOAD_STARTS * (assessed.startup_seconds + self._timing.window_seconds))
            )
            self._unseen_load_workers = min(self._unseen_load_workers * fading, assessed.app.workload.ready)
            finished = arrivals = self._unseen_load_workers * (rate or 0.0)
        self._arrivals_per_second = max(finished + seen.growth_per_second, 0.0) if arrivals is None else arrivals
        fading = math.exp(-seconds / (self._tuning.peak_horizons * horizon))
        self._peak_per_second = max(self._peak_per_second * fading, self._arrivals_per_second)
        if last is None:
            self._latest_per_second = self._usual_per_second = self._arrivals_per_second
            return finished
        latest_finished = finished
        if rate and last.saturated and sample.saturated and not self._progress.stalled:
            latest_finished = rate * self._workers.between(last.time, sample.time).mean_ready
        self._latest_per_second = max(latest_finished + (sample.unfinished - last.unfinished) / seconds, 0.0)
        share = min(seconds / (self._tuning.usual_rate_horizons * horizon), 1.0)
        self._usual_per_second += share * (self._arrivals_per_second - self._usual_per_second)
        return finished

    def _follow_ages(self, reading: QueueReading, finished_per_second: float, seconds: float, deadline: float) -> None:
        sample = self._samples[-1]
        backlog = sample.waiting / _evenness(reading)
        if self._ages and seconds:
            taken = finished_per_second * seconds
            if reading.partitions:  # The other partitions' progress is not the worst one's.
                taken = max(self._arrivals_per_second * seconds - (backlog - self._ages.backlog), 0.0)
            self._ages.observe(backlog, taken, sample.time, deadline)
            return
        # A backlog that is found may have come slowly, or all at once.
        guess = min(backlog / (self._arrivals_per_second or 1e-9), deadline / 2)
        self._ages = MessageAges(backlog, guess if reading.wait_seconds is None else reading.wait_seconds, sample.time)

    def _follow_idleness(self, assessed: AssessedApp, has_work: bool, seconds: float) -> None:
        self._wakings *= math.exp(-seconds / (WAKING_WINDOWS * self._timing.window_seconds))
        self._wakings += has_work and self._idle_seconds >= self._linger_seconds(assessed)
        self._idle_seconds = 0.0 if has_work else self._idle_seconds + seconds

    def _linger_seconds(self, assessed: AssessedApp) -> float:
        return max(LINGER_WINDOWS * self._timing.window_seconds, assessed.startup_seconds)

    def _state(
        self, assessed: AssessedApp, reading: QueueReading, deadline: float, reaction: float, horizon: float, now: float
    ) -> QueueState:
        assert self._ages is not None
        sample, baseline = self._samples[-1], assessed.baseline_replicas
        # In Shadow mode, the workers that were advised are taken to run.
        ready = min(assessed.app.workload.ready, baseline) if assessed.app.spec.mode == "Active" else baseline
        evenness = _evenness(reading)
        backlog = sample.waiting / evenness
        ages = (
            self._ages.seconds([share * backlog for share in BACKLOG_SHARES])
            if backlog
            else [0.0] * len(BACKLOG_SHARES)
        )
        if reading.wait_seconds is not None and sample.waiting == reading.backlog:
            ages = [reading.wait_seconds, *(min(age, reading.wait_seconds) for age in ages[1:])]

        most = baseline if self._progress.stalled else self._progress.most_workers
        rate = self.rate.per_second
        if rate is None and not sample.saturated and self._seen.completions_per_second:
            rate = UNMEASURED_SPARE * self._seen.completions_per_second / max(self._seen.workers, 1)
        if rate:
            rates = (self._latest_per_second, self._arrivals_per_second, self._usual_per_second, self._peak_per_second)
            loads, work_seconds = tuple(each / rate for each in rates), backlog / rate
        else:
            loads, work_seconds, most = self._unmeasured(sample, baseline, deadline, most)
        helpless = most <= baseline and (rate is not None or self._progress.stalled)
        if evenness < HOT_SHARE and reading.partitions:
            enough = math.ceil(BESIDE_HOT_FACTOR * loads[1] + evenness * reading.partitions)
            # Every change is a rebalance, so a count that is about right stays.
            most = min(most, baseline if abs(baseline - enough) <= 1 else enough)
            helpless = most <= baseline and ages[0] > deadline

        since = max(now - sample.time, 0.0)
        served_since = self._workers.between(sample.time, now).mean_ready * since
        busy = self._busy_workers(reading, sample, ready, loads[1])
        if rate and not helpless and served_since > sample.unfinished / evenness / rate + max(loads[:2]) * since:
            busy = min(busy, math.floor(max(loads[:2])))  # All that the sample shows has been finished since.
        lingers = baseline > 0 and self._idle_seconds < self._linger_seconds(assessed)
        fewest = max(busy, int(sample.unfinished > 0 or lingers))
        waking_share = self._wakings / (WAKING_WINDOWS * self._timing.window_seconds) * max(reaction - deadline, 0)
        return QueueState(
            loads_workers=loads,
            work_seconds=work_seconds,
            ages_seconds=tuple(ages),
            sample_age_seconds=since,
            served_seconds=0.0 if self._progress.stalled else served_since,
            ready=ready,
            baseline=baseline,
            partitions=reading.partitions or 0,
            fewest=fewest,
            most=max(min(most, reading.partitions or math.inf, 1e9), fewest),
            deadline_seconds=deadline,
            startup_seconds=assessed.startup_seconds,
            horizon_seconds=horizon,
            late_share_at_zero=min(waking_share, 1.0),
            measured=bool(rate),
            workers_do_not_help=helpless,
        )

    def _unmeasured(
        self, sample: _Sample, baseline: int, deadline: float, most: float
    ) -> tuple[tuple[float, ...], float, float]:
        """The loads, the work and the most workers to go by while a worker's rate is unknown."""
        seen = self._seen
        if not sample.saturated:
            return (self._unseen_load_workers if seen.completions_per_second is None else 0.0,) * 4, 0.0, most
        tried = max(baseline, min(FIRST_WORKERS, math.ceil(sample.waiting)))
        if seen.completions_per_second is None and seen.saturated and seen.steady:
            tried = max(tried, 2 * round(seen.workers))  # Only a change of the count can show the rate.
        return (0.0,) * 4, tried * deadline, min(most, tried)

    def _busy_workers(self, reading: QueueReading, sample: _Sample, ready: int, load_workers: float) -> int:
        if sample.saturated:
            return min(ready, reading.partitions or ready)
        if reading.in_flight is not None:
            return min(ready, self.in_flight.busy_workers(reading.in_flight))
        busy = min(ready, math.floor(load_workers))
        # Workers beyond those that leave the busiest with as many partitions are not needed for the same pace.
        return (
            math.ceil(reading.partitions / math.ceil(reading.partitions / busy))
            if reading.partitions and busy
            else busy
        )


def _evenness(reading: QueueReading) -> float:
    """The mean partition's backlog as a share of the worst one's."""
    if not (reading.partitions and reading.worst_partition_backlog and reading.backlog):
        return 1.0
    return min(reading.backlog / (reading.partitions * reading.worst_partition_backlog), 1.0)
