"""Run an episode under one policy, and keep the log that the operator would keep."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.routing.inputs import LOADS
from apportion_models.routing.records import JobRecord
from apportion_models.routing.router import Job, Router, Site
from apportion_testing.routing import contention
from apportion_testing.routing.cluster import SITES, STEP_SECONDS, TRANSFER_SECONDS, Episode, JobCluster

WINDOW_SECONDS = 60
STEPS_PER_SCRAPE = 3
MAX_AGE_SCRAPES = 4
METRIC_NOISE = 0.03
GIB = 2**30

# Takes the run, the Job, its number in the stream and the time, and gives the site's row.
Choose = Callable[["JobRun", Job, int, float], int]


class JobRun:
    """Steps Jobs through a simulated cluster, with a policy choosing each one's site."""

    def __init__(self, cluster: JobCluster, episode: Episode) -> None:
        self.cluster, self.episode = cluster, episode
        self.router = Router(WINDOW_SECONDS)
        self.router.set_sites(
            [Site(f"site{row}", {}, int(slots), TRANSFER_SECONDS) for row, slots in enumerate(cluster.slots)]
        )
        self.random = np.random.default_rng([*episode.seed, 2])
        """For the policy. The world's noise has a generator of its own, so that every policy meets the same."""
        self.log: dict[int, JobRecord] = {}
        """A policy that wants a log adds its decisions, by number. The run adds their outcomes."""
        count = len(episode.stream.classes)
        self.jobs, self.counts = np.zeros((SITES, count + 1, contention.COLUMNS)), np.zeros(SITES)
        self.ended = np.full(count, np.inf)
        self._routed: dict[int, tuple[Job, float]] = {}

    def finish(self, choose: Choose) -> Floats:
        """Each Job's completion time."""
        cluster, background, times = self.cluster, self.episode.background, self.episode.stream.times_seconds
        random = np.random.default_rng([*self.episode.seed, 1])
        ages = random.integers(1, MAX_AGE_SCRAPES, SITES, endpoint=True)
        samples, loads = np.full((MAX_AGE_SCRAPES + 1, SITES, len(LOADS)), np.nan), np.zeros(background.shape[1:])
        arrivals, arrived, step, rows = [*times.tolist(), np.inf], 0, 0, np.arange(SITES)
        while arrived < len(times) or self._routed:
            now = float(step * STEP_SECONDS)
            if step % STEPS_PER_SCRAPE == 0 and arrived < len(times):
                scrape = step // STEPS_PER_SCRAPE
                noisy = np.maximum(loads + random.normal(0, METRIC_NOISE, loads.shape), 0)
                samples[scrape % len(samples), :, :-1] = np.minimum(noisy, [np.inf, 1, 1, 1])
                seen = samples[(scrape - ages) % len(samples), rows]
                self.router.filters.observe(now - ages * float(STEPS_PER_SCRAPE * STEP_SECONDS), seen)
            while arrivals[arrived] < now + STEP_SECONDS:
                self._place(choose, arrived, arrivals[arrived])
                arrived += 1
            under = background[step % len(background)]
            ended = contention.advance_sites(
                self.jobs, self.counts, under, cluster.slots, cluster.speeds, now, STEP_SECONDS, loads
            )
            for number, time in ended.tolist():
                self._end(int(number), time)
            step += 1
        return np.asarray(self.ended - times)

    def entry(self, number: int, row: int) -> Floats:
        """The Job as a line of that site's table."""
        cluster, stream = self.cluster, self.episode.stream
        kind, time = stream.classes[number], stream.times_seconds[number]
        starts = time + cluster.transfer_seconds[kind] * (cluster.origins[kind] != row)
        return np.concatenate(
            [[number, time, starts, stream.work_seconds[number]], cluster.mixes[kind], cluster.demands[kind]]
        )

    def _place(self, choose: Choose, number: int, now: float) -> None:
        kind = self.episode.stream.classes[number]
        cpu, memory = self.cluster.requests[kind, :2].tolist()
        size = {"cpu": round(1000 * cpu) + 1, "memory": round(GIB * memory)}
        job_class = f"jobs/class{kind}" if self.episode.labelled[number] else None
        job = Job(str(number), job_class, f"site{self.cluster.origins[kind]}", size)
        row = choose(self, job, number, now)
        self.router.note_routed(job, f"site{row}", now)
        self.jobs[row, int(self.counts[row])] = self.entry(number, row)
        self.counts[row] += 1
        self._routed[number] = job, now + self.router.transfer_seconds(job, f"site{row}")

    def _end(self, number: int, time: float) -> None:
        job, started = self._routed.pop(number)
        self.ended[number] = time
        self.router.ledger.end(job.uid, time)
        self.router.note_run_time(job.job_class, time - started)
        if record := self.log.get(number):
            self.log[number] = replace(record, outcome="Finished", ended=time)
