"""How long a class of Jobs runs, which says when the next of them must start, and how much a transfer matters to it."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

REMEMBERED_RUNS = 50
# So that one Job that hung, or ended at once, cannot tie its class to its origin.
MAX_LOG_VARIANCE = 3.0
# One run says nothing of the spread, so this much is assumed. It fades as runs are added.
FIRST_LOG_VARIANCE = 0.1
# Nine runs in ten are shorter than this many deviations above the mean, and 199 in 200 shorter than the second.
CAUTIOUS_DEVIATIONS, LONGEST_DEVIATIONS = 1.28, 2.58


class RunTimes(NamedTuple):
    """Remembers the typical run time of each class of Job."""

    runs: int = 0
    log_mean: float = 0.0
    log_variance: float = 0.0

    def with_run(self, seconds: float) -> "RunTimes":
        runs = min(self.runs + 1, REMEMBERED_RUNS)
        surprise = math.log(max(seconds, 0.1)) - self.log_mean
        variance = (1 - 1 / runs) * (self.log_variance + surprise**2 / runs)
        return RunTimes(runs, self.log_mean + surprise / runs, variance)

    @property
    def typical_seconds(self) -> float:
        """The harmonic mean of a log-normal. A transfer slows the short runs most, so they must count for most."""
        return math.exp(self.log_mean - min(self.log_variance, MAX_LOG_VARIANCE) / 2)

    @property
    def expected_seconds(self) -> float:
        """The mean of a log-normal."""
        return math.exp(self.log_mean + min(self.log_variance, MAX_LOG_VARIANCE) / 2)

    @property
    def cautious_seconds(self) -> float:
        """What a Job must allow for, to be on time nine times in ten."""
        return math.exp(self.log_mean + CAUTIOUS_DEVIATIONS * self._log_deviation)

    @property
    def longest_seconds(self) -> float:
        """A longer run is too rare to allow for."""
        return math.exp(self.log_mean + LONGEST_DEVIATIONS * self._log_deviation)

    def chance_of_more_than(self, seconds: float) -> float:
        return 1 - NormalDist(self.log_mean, self._log_deviation).cdf(math.log(seconds)) if seconds > 0 else 1.0

    @property
    def _log_deviation(self) -> float:
        return math.sqrt(min(self.log_variance + FIRST_LOG_VARIANCE / self.runs, MAX_LOG_VARIANCE))


def run_times_by_class(runs: Iterable[tuple[str, float]]) -> dict[str, RunTimes]:
    """`runs` are classes and seconds, oldest first. The class that ran last comes last."""
    by_class: dict[str, RunTimes] = {}
    for job_class, seconds in runs:
        by_class[job_class] = by_class.pop(job_class, RunTimes()).with_run(seconds)
    return by_class
