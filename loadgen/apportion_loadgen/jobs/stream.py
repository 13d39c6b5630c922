"""Streams of Jobs: synthetic ones, or the arrivals and lengths of a recorded cluster."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from apportion_loadgen.jobs.columns import read_columns
from apportion_models.arrays import Floats, Ints
from apportion_models.errors import InputError

BURST_SHARE = 0.3
BURST_SECONDS = 5
BURST_SIZES = (4, 20)
RUN_TO_RUN_DEVIATION = 0.25


@dataclass(frozen=True)
class Stream:
    """One row for each Job, in order of arrival."""

    times_seconds: Floats
    classes: Ints
    work_seconds: Floats
    """Its run time on an idle site of average speed."""


def synthetic_stream(
    seconds: float,
    jobs_per_second: float,
    class_seconds: Floats,
    popularity: Floats,
    random: np.random.Generator,
    origins: Ints | None = None,
) -> Stream:
    """Poisson arrivals, of which a share come in bursts from one origin. The arrays are by class."""
    expected = seconds * jobs_per_second
    bursts = random.integers(*BURST_SIZES, random.poisson(expected * BURST_SHARE / np.mean(BURST_SIZES)), endpoint=True)
    sizes = np.concatenate([np.ones(random.poisson(expected * (1 - BURST_SHARE)), np.int64), bursts])
    times = np.repeat(random.uniform(0, max(seconds - BURST_SECONDS, 0), len(sizes)), sizes)
    times += random.uniform(0, min(BURST_SECONDS, seconds), len(times))
    order = np.argsort(times)
    classes = np.repeat(random.choice(len(popularity), len(sizes), p=popularity / popularity.sum()), sizes)[order]
    homes = np.zeros(len(popularity), np.int64) if origins is None else origins
    for origin in np.unique(homes):
        jobs, chances = homes[classes] == origin, popularity * (homes == origin)
        classes[jobs] = random.choice(len(popularity), jobs.sum(), p=chances / chances.sum())
    return Stream(times[order], classes, class_seconds[classes] * random.lognormal(0, RUN_TO_RUN_DEVIATION, len(order)))


def read_stream(path: Path) -> Stream:
    """From a table with submit_seconds and duration_seconds. Jobs with the same `cpus`, if given, are one class."""
    table = read_columns(path, "submit_seconds", ["duration_seconds"], ["cpus"])
    work = table.numbers["duration_seconds"]
    if not (work > 0).all():
        raise InputError(f"{path}: line {table.lines[int(np.argmin(work > 0))]} has no positive duration_seconds.")
    order = np.argsort(table.times_seconds, kind="stable")
    classes = np.unique(np.nan_to_num(table.numbers["cpus"]), return_inverse=True)[1]
    return Stream(table.times_seconds[order] - table.times_seconds.min(), classes[order], work[order])
