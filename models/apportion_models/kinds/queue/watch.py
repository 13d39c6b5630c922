"""Follow one queue from reading to reading, and hand each new sample to the parts that learn from it."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp
from apportion_models.kinds.queue.ages import MessageAges
from apportion_models.kinds.queue.arrivals import Arrivals, Idleness, UnseenLoad
from apportion_models.kinds.queue.head_count import REMEMBERED_WINDOWS, HeadCount
from apportion_models.kinds.queue.in_flight import InFlight
from apportion_models.kinds.queue.partitions import EVEN_SHARE, evenness
from apportion_models.kinds.queue.progress import Progress
from apportion_models.kinds.queue.reading import QueueReading
from apportion_models.kinds.queue.tuning import QueueTuning
from apportion_models.kinds.queue.worker_rate import Throughput, WorkerRate


class Spans(NamedTuple):
    """The lengths of time that one queue's decisions go by."""

    deadline_seconds: float
    reaction_seconds: float
    """From a change of load until workers that were started for it are Ready."""
    horizon_seconds: float
    """A count is judged as if it stood for this long."""


class BacklogSample(NamedTuple):
    """One reading, as of the time at which it was taken."""

    time: float
    waiting: float
    """In the broker, or inside workers that have prefetched them."""
    unfinished: float
    saturated: bool
    """Messages wait for all workers."""


class QueueWatch:
    """All that is remembered of one queue. Only `rate` and `in_flight` are worth saving."""

    def __init__(self, timing: Timing, tuning: QueueTuning) -> None:
        self._timing, self._tuning = timing, tuning
        self.rate, self.in_flight, self.progress = WorkerRate(), InFlight(), Progress()
        self.arrivals, self.unseen_load, self.idleness = Arrivals(), UnseenLoad(), Idleness()
        self.workers, self.ages = HeadCount(timing), MessageAges(0.0, 0.0, 0.0)
        self.throughput = Throughput(None, 0.0, 0.0, 0, 0, saturated=False, steady=False)
        self.samples: deque[BacklogSample] = deque()
        """Those of the last window, and at least the last two."""
        self._last_reading: QueueReading | None = None
        self._revision = ""

    def observe(self, assessed: AssessedApp, reading: QueueReading, spans: Spans, now: float) -> None:
        """Take in one tick."""
        workload = assessed.app.workload
        if workload.ready and workload.revision != self._revision:
            if self._revision:
                self.rate.doubt()
            self._revision = workload.revision
        self.workers.observe(workload.ready, workload.terminating, now)

        time, figures = now - reading.delay_seconds, replace(reading, delay_seconds=0.0)
        window, samples = self._timing.window_seconds, self.samples
        if samples and not -window < time - samples[-1].time < REMEMBERED_WINDOWS * window:
            samples.clear()  # The clock was set, or the broker was away for long.
        # Ticks may come more often than samples. Figures that repeat for a window are of a queue that stands still.
        repeats = figures == self._last_reading and reading.backlog > 0
        if not samples or time - samples[-1].time >= (window if repeats else self._timing.interval_seconds / 4):
            self._last_reading = figures
            self._take_sample(assessed, reading, spans, time)

    def _take_sample(self, assessed: AssessedApp, reading: QueueReading, spans: Spans, time: float) -> None:
        last = self.samples[-1] if self.samples else None
        seconds = time - last.time if last else 0.0
        self.throughput = self._add_sample(reading, time, seconds)
        if assessed.quality.partial is None:
            self._learn_workers(last, spans)
        finished_per_second = self._learn_arrivals(assessed, reading, spans, seconds)
        self._learn_ages(reading, finished_per_second, spans, seconds)
        moving = self.throughput.completions_per_second or reading.published_per_second
        has_work = bool(moving) or self.samples[-1].unfinished > 0
        self.idleness.observe(has_work, seconds, assessed.startup_seconds, self._timing)

    def _add_sample(self, reading: QueueReading, time: float, seconds: float) -> Throughput:
        """Gives what the workers did in the window that ends with it."""
        samples, window, interval = self.samples, self._timing.window_seconds, self._timing.interval_seconds
        staffing = self.workers.between(time - window, time)
        waiting = reading.backlog + self.in_flight.prefetched(reading, staffing.most_running, seconds, self._timing)
        not_waiting = 0.0
        if reading.in_flight is None and reading.partitions:
            # Such a lag includes what is in flight, and what is finished but not yet committed.
            not_waiting = staffing.most_running + (reading.completions_per_second or 0.0) * interval
        unfinished = reading.backlog + (reading.in_flight or 0.0)
        saturated = waiting > not_waiting and evenness(reading) >= EVEN_SHARE
        samples.append(BacklogSample(time, waiting, unfinished, saturated))
        while len(samples) > 2 and samples[1].time <= time - window:
            samples.popleft()

        span = time - samples[0].time
        growth = (unfinished - samples[0].unfinished) / span if span else 0.0
        completions = reading.completions_per_second
        if completions is None and reading.published_per_second is not None:
            completions = max(reading.published_per_second - growth, 0.0)
        # A change of workers shows in the completions for as long as a message takes, or a rebalance.
        message_seconds = self.in_flight.places / rate if (rate := self.rate.per_second) else 0.0
        lately = self.workers.between(time - window - interval - message_seconds, time)
        return Throughput(
            completions_per_second=completions,
            growth_per_second=growth,
            workers=staffing.mean_ready,
            fewest_workers=lately.fewest_ready,
            most_workers=lately.most_running,
            saturated=span >= window - interval / 2 and all(sample.saturated for sample in samples),
            steady=lately.steady,
        )

    def _learn_workers(self, last: BacklogSample | None, spans: Spans) -> None:
        seen, sample, timing = self.throughput, self.samples[-1], self._timing
        seconds = sample.time - last.time if last else 0.0
        self.progress.observe(seen, seconds, self.rate.per_second, spans.deadline_seconds, timing)
        self.in_flight.observe(sample.unfinished - sample.waiting, seen.most_workers, seen.saturated and seen.steady)
        if not self.progress.stalled:
            self.rate.observe(seen, seconds, timing)
        if seen.completions_per_second is None and last:
            staffing = self.workers.between(last.time - timing.interval_seconds, sample.time)
            if staffing.steady or self.rate.per_second:  # Otherwise it is too far below the truth to start from.
                self.rate.note_fall(last.unfinished - sample.unfinished, staffing.most_running * seconds)

    def _learn_arrivals(self, assessed: AssessedApp, reading: QueueReading, spans: Spans, seconds: float) -> float:
        """Gives the messages that are finished in a second."""
        seen, rate = self.throughput, self.rate.per_second
        finished, arriving = seen.completions_per_second, reading.published_per_second
        if finished is None and self.samples[-1].saturated:
            self.unseen_load.measure(seen, rate)
            finished = seen.workers * (rate or 0.0)
        elif finished is None:
            self.unseen_load.fade(assessed.app.workload.ready, seconds, assessed.startup_seconds, self._timing)
            finished = arriving = self.unseen_load.workers * (rate or 0.0)
        if arriving is None:
            arriving = max(finished + seen.growth_per_second, 0.0)
        horizons = seconds / spans.horizon_seconds
        self.arrivals.observe(arriving, horizons if seconds else 1.0, horizons / self._tuning.peak_horizons)
        return finished

    def _learn_ages(self, reading: QueueReading, finished_per_second: float, spans: Spans, seconds: float) -> None:
        sample = self.samples[-1]
        backlog = sample.waiting / evenness(reading)
        if not seconds:
            # A backlog that is found may have come slowly, or all at once.
            guess = min(backlog / (self.arrivals.present or 1e-9), spans.deadline_seconds / 2)
            self.ages = MessageAges(backlog, reading.wait_seconds or guess, sample.time)
            return
        taken = finished_per_second * seconds
        if reading.partitions:  # The other partitions' progress is not the worst one's.
            taken = max(self.arrivals.present * seconds - (backlog - self.ages.backlog), 0.0)
        self.ages.observe(backlog, taken, sample.time, spans.deadline_seconds)
