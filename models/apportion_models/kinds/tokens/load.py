"""How much work arrives at a model server, in standard requests per second.

Load is the time that tokens take on an engine, so a long prompt weighs more than a short one.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.replica_model import Replica
from apportion_models.kinds.tokens.traffic import TokenTraffic
from apportion_models.kinds.tokens.tuning import TokenTuning

# A standard request takes this much of an engine's time, as a turn of a chat does on a large model.
STANDARD_REQUEST_SECONDS = 0.2
# Requests differ in size, so their work has about this many times the variance of their number.
_SIZE_FACTOR = 2


class TokenLoad(NamedTuple):
    """The arrays are [app]."""

    served: Floats
    arriving: Floats
    """Over the window, with what only made the queue longer or was turned away."""
    latest: Floats
    """The same, between the last two scrapes."""
    present: Floats
    """The best guess of what arrives now."""


@dataclass
class LoadAverage:
    """A window holds so few requests that chance moves it by a replica or more, so load is averaged over longer."""

    average: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros(apps))

    def learn(self, traffic: TokenTraffic, replica: Replica, timing: Timing, tuning: TokenTuning) -> TokenLoad:
        costs, scale = replica.costs, replica.known * traffic.unseen_factor / STANDARD_REQUEST_SECONDS
        served = costs.work_seconds(traffic.prompt_tokens_per_second, traffic.generated_tokens_per_second)
        latest = costs.work_seconds(traffic.latest_prompt_tokens_per_second, traffic.latest_generated_tokens_per_second)
        # Requests that fail while none waits were not turned away for want of replicas.
        turned_away = traffic.failures_per_second * (traffic.waiting >= 1)
        unserved = (traffic.waiting_growth_per_second + turned_away) * replica.work_seconds
        arriving, latest = np.maximum(served + unserved, 0), np.maximum(latest + unserved, 0)

        requests = np.maximum(arriving / replica.work_seconds * timing.window_seconds, 1)
        chance = np.sqrt(_SIZE_FACTOR * requests) * replica.work_seconds / timing.window_seconds
        surged = latest > arriving + tuning.news_deviations * np.sqrt(timing.ticks_per_window) * chance
        newest = np.where(surged, latest, arriving)
        least_share = 1 / (tuning.most_load_windows * timing.ticks_per_window)
        new_share = np.maximum(np.minimum(requests / timing.ticks_per_window / tuning.load_requests, 1), least_share)
        average = np.where(self.average > 0, self.average + new_share * (newest - self.average), newest)
        # A change that chance does not explain drags the average along.
        reach = tuning.chance_deviations * chance
        average = np.minimum(np.maximum(average, newest - reach), newest + reach)
        np.copyto(self.average, average * replica.known, where=traffic.usable)
        return TokenLoad(*(scale * np.array([served, arriving, latest, self.average])))
