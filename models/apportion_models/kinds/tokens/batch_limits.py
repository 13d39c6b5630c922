"""How many requests an engine can hold at once.

No metric gives the limit of the batch, so it is known only once requests have waited at it. The limit of the KV cache
shows at any load, as the share of it that each running request takes.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.traffic import TokenTraffic
from apportion_models.kinds.tokens.tuning import LimitTuning

# This stands for a limit that has not shown.
NO_LIMIT = 1e6
# A batch this near the largest is at the same limit, since a request may have left it just before the scrape.
_SAME_BATCH_SHARE = 0.95


def has_standing_queue(traffic: TokenTraffic, tuning: LimitTuning) -> Flags:
    return traffic.waiting > np.maximum(tuning.standing_queue_share * traffic.running, 2 * traffic.engines)


class Places(NamedTuple):
    """The requests that one engine of each app can hold."""

    in_batch: Floats
    in_kv_cache: Floats

    @property
    def fewest(self) -> Floats:
        return np.minimum(self.in_batch, self.in_kv_cache)

    def reached(self, traffic: TokenTraffic, tuning: LimitTuning) -> Flags:
        """Whether an engine may have been full during the window."""
        largest = np.maximum(traffic.most_running, traffic.running / traffic.engines)
        return largest >= np.minimum(tuning.near_limit_share * self.in_batch, tuning.kv_full_share * self.in_kv_cache)


@dataclass
class BatchLimits:
    """The first axis is the app."""

    suspected: Floats
    """The batch at which requests were last seen to wait."""
    sightings: Floats
    """How often they were, since a larger batch was last seen."""
    running: Floats
    """A fading average for one engine, over the same windows as the next."""
    kv_cache_share: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(*np.zeros((4, apps)))

    def learn(self, traffic: TokenTraffic, busy_share: Floats, timing: Timing, tuning: LimitTuning) -> Places:
        mean_batch = traffic.running / traffic.engines
        new_share = (traffic.complete & (traffic.running > 0)) / (tuning.kv_windows * timing.ticks_per_window)
        self.running += new_share * (mean_batch - self.running)
        self.kv_cache_share += new_share * (traffic.kv_cache_share - self.kv_cache_share)
        in_kv_cache = np.minimum((self.running + 1e-9) / np.maximum(self.kv_cache_share, 1e-30), NO_LIMIT)

        largest = np.maximum(traffic.most_running, mean_batch)
        other_cause = (busy_share > tuning.saturated_share) | (largest > tuning.kv_full_share * in_kv_cache)
        self._count_sightings(traffic, largest, traffic.complete & (largest >= 1) & ~other_cause, timing, tuning)
        in_batch = np.where(self.sightings >= tuning.sightings, self.suspected, NO_LIMIT)
        return Places(np.maximum(in_batch, 1), np.maximum(in_kv_cache, 1))

    def _count_sightings(
        self, traffic: TokenTraffic, largest: Floats, telling: Flags, timing: Timing, tuning: LimitTuning
    ) -> None:
        """Requests also wait while earlier prompts are read, but briefly, and at batches of any size."""
        standing = has_standing_queue(traffic, tuning)
        waited = telling & (standing | (traffic.running_while_queued >= _SAME_BATCH_SHARE * largest))
        passed, smaller = largest > np.ceil(self.suspected), largest < _SAME_BATCH_SHARE * self.suspected
        replaced = passed | (waited & smaller & (standing | (self.sightings < tuning.sightings)))
        self.sightings *= ~replaced * (1 - 1 / (tuning.memory_windows * timing.ticks_per_window))
        np.copyto(self.suspected, largest, where=replaced)
        self.sightings += (waited & (replaced | ~smaller)) * np.where(standing, tuning.sightings, 1)
        np.minimum(self.sightings, 4 * tuning.sightings, out=self.sightings)
