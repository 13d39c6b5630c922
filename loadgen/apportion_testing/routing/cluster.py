"""A random cluster of sites and classes of Job, and the stretches of time that it is run through."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from apportion_loadgen.jobs.background import MEAN_LOAD, RESOURCES, Background, synthetic_background
from apportion_loadgen.jobs.stream import Stream, synthetic_stream
from apportion_models.arrays import Flags, Floats, Ints

STEP_SECONDS = 5
SITES, CLASSES_PER_SITE = 8, 8
# By resource. Memory has no speed, and no time is spent on it.
SPEED_DEVIATIONS = np.array([0.18, 0, 0.33, 0.25])
MEAN_MIX = np.array([0.5, 0, 0.25, 0.25])
MEMORY_SLOTS = 0.7
OFFERED_SHARE = 0.16
# How unevenly Jobs come from the sites, beyond their sizes.
ORIGIN_DEVIATION = 0.3
UNLABELLED_SHARE = 0.2
TRANSFER_SECONDS = 12
# How far a class's CPU and memory requests are from what it uses, in logs. Disk and network cannot be requested.
REQUEST_ERROR = 0.3
# Time for the filters to fill before the first Job, and for the last to finish.
LEAD_SECONDS, TAIL_SECONDS = 1800, 4 * 3600
RECORDED_WORK_SECONDS = (10, 1800)


@dataclass(frozen=True)
class Episode:
    background: Floats
    """[step, site, resource]"""
    stream: Stream
    labelled: Flags
    seed: list[int]


@dataclass(frozen=True)
class JobCluster:
    """The true sites and Job classes of one seed, which no router may see."""

    seed: int
    slots: Floats
    """One slot carries one average Job."""
    speeds: Floats
    """[site, resource]"""
    levels: Floats
    """[site, resource]: the mean background load."""
    origins: Ints
    """[class], as are the rest."""
    class_seconds: Floats
    popularity: Floats
    transfer_seconds: Floats
    mixes: Floats
    """[class, resource]: the shares of its time."""
    demands: Floats
    """[class, resource], in slots."""
    requests: Floats
    """[class, resource]: what it says of its demands."""

    @classmethod
    def draw(cls, seed: int, classes_per_site: int = CLASSES_PER_SITE, request_error: float = REQUEST_ERROR) -> Self:
        random, classes = np.random.default_rng([seed, 0]), SITES * classes_per_site
        mixes = np.insert(random.dirichlet(4 * MEAN_MIX[MEAN_MIX > 0], classes), 1, 0, axis=1)
        demands = mixes / np.maximum(MEAN_MIX, 1e-9)
        demands[:, 1] = MEMORY_SLOTS * random.lognormal(-0.08, 0.4, classes)
        origins = np.arange(classes) % SITES
        slots = random.integers(4, 16, SITES, endpoint=True).astype(float)
        return cls(
            seed=seed,
            slots=slots,
            speeds=np.exp(random.normal(0, SPEED_DEVIATIONS, (SITES, len(RESOURCES)))),
            levels=MEAN_LOAD * random.lognormal(-0.02, 0.2, (SITES, len(RESOURCES))),
            origins=origins,
            class_seconds=np.clip(random.lognormal(np.log(140), 0.8, classes), 30, 1200),
            popularity=(slots * random.lognormal(0, ORIGIN_DEVIATION, SITES))[origins]
            * random.lognormal(0, 0.5, classes),
            transfer_seconds=random.lognormal(np.log(TRANSFER_SECONDS), 0.4, classes),
            mixes=mixes,
            demands=demands,
            requests=demands * random.lognormal(0, request_error, demands.shape),
        )

    @property
    def jobs_per_second(self) -> float:
        return float(OFFERED_SHARE * self.slots.sum() / np.average(self.class_seconds, weights=self.popularity))

    def episode(
        self, number: int, seconds: float, sites: Background | None = None, jobs: Stream | None = None
    ) -> Episode:
        """Episode 0 is for training. It takes from the first half of a recording, and the others from the second."""
        seed = [self.seed, 1, number]
        random, whole_seconds = np.random.default_rng(seed), LEAD_SECONDS + seconds + TAIL_SECONDS
        if sites:
            background = self._replayed_load(sites, whole_seconds, number > 0, random)
        else:
            background = synthetic_background(self.levels, whole_seconds, STEP_SECONDS, [*seed, 0]).loads
        if jobs:
            stream = self._replayed_jobs(jobs, seconds, number > 0, random)
        else:
            stream = synthetic_stream(
                seconds, self.jobs_per_second, self.class_seconds, self.popularity, random, self.origins
            )
        stream = replace(stream, times_seconds=stream.times_seconds + LEAD_SECONDS)
        return Episode(background, stream, random.random(len(stream.classes)) >= UNLABELLED_SHARE, seed)

    def _replayed_load(self, recorded: Background, seconds: float, second: bool, random: np.random.Generator) -> Floats:
        """With fewer recorded sites than simulated ones, they are used again from other starting times."""
        half = np.array_split(recorded.loads, 2)[second]
        sources = np.resize(np.random.default_rng([self.seed, 2]).permutation(len(recorded.sites)), SITES)
        steps = (np.arange(int(seconds / STEP_SECONDS)) * STEP_SECONDS / recorded.step_seconds).astype(np.int64)
        return np.asarray(half[(steps[:, None] + random.integers(len(half), size=SITES)) % len(half), sources])

    def _replayed_jobs(self, recorded: Stream, seconds: float, second: bool, random: np.random.Generator) -> Stream:
        """Arrivals are squeezed to the usual offered load. Each recorded class becomes one class at each origin."""
        half = np.array_split(np.arange(len(recorded.classes)), 2)[second]
        work = np.clip(recorded.work_seconds[half], *RECORDED_WORK_SECONDS)
        count = int(seconds * OFFERED_SHARE * self.slots.sum() / work.mean())
        picked = (random.integers(len(half)) + np.arange(count)) % len(half)
        gaps = np.diff(recorded.times_seconds[half], prepend=recorded.times_seconds[half[0]])
        # One idle month in the recording would otherwise squeeze every other Job into minutes.
        times = np.cumsum(np.minimum(gaps, np.percentile(gaps, 99))[picked] + 1e-3)
        by_origin = np.bincount(self.origins, self.popularity)
        origins = random.choice(SITES, count, p=by_origin / by_origin.sum())
        kinds = recorded.classes[half][picked] % (len(self.origins) // SITES)
        return Stream(times * seconds / times[-1], kinds * SITES + origins, work[picked])
