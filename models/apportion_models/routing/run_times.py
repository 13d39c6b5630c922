"""How long a class of Jobs runs, which says how much a transfer matters to the next of them."""

import math
from typing import NamedTuple

REMEMBERED_RUNS = 50
# So that one Job that hung, or ended at once, cannot tie its class to its origin.
MAX_LOG_VARIANCE = 3.0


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
