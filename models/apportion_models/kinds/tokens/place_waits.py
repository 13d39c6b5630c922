"""The load at which requests begin to wait too long for a place in a full engine.

Requests reach an engine at random, so its batch swings. With the limit z standard deviations above the mean batch,
Erlang's formula has a request wait with a chance of about exp(-1.2 z - 0.3 z^2), and the queue then clears at the rate
of the spare places. A router that looks at queues does better than that, and requests of very unequal size do worse,
so the swing is corrected by how often such waits really make the app late.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.domain.timing import Timing
from apportion_models.kinds.tokens.batch_limits import Places, has_standing_queue
from apportion_models.kinds.tokens.objectives import TokenObjectives
from apportion_models.kinds.tokens.traffic import TokenTraffic
from apportion_models.kinds.tokens.tuning import LimitTuning

# The share of an objective that a wait may take. The rest is for reading the prompt, and for the reply if it counts.
_FIRST_TOKEN_SHARE, _WHOLE_REQUEST_SHARE = 0.85, 0.2
_LOG_SWING_RANGE = np.log(0.5), np.log(2.5)


class BatchShape(NamedTuple):
    """How an engine's batch grows with load, for the present lengths of prompts and replies."""

    half_busy_batch: Floats
    """At busy share r, the mean batch is this * r / (1 - r)."""
    full_duration_seconds: Floats
    """How long a request stays in a full engine."""


@dataclass
class PlaceWaits:
    """The first axis is the app."""

    log_swing: Floats
    """Batches swing this much further than chance alone would make them."""
    windows_since_overload: Floats

    @classmethod
    def unknown(cls, apps: int) -> Self:
        return cls(np.zeros(apps), np.zeros(apps))

    def knees(
        self, places: Places, shape: BatchShape, objectives: TokenObjectives, deviations: Floats, tuning: LimitTuning
    ) -> Floats:
        """[app, step, knee]: the busy shares at which waits lose each step, so many `deviations` early by chance."""
        allowed = objectives.by_step(np.where(objectives.whole_reply, _WHOLE_REQUEST_SHARE, _FIRST_TOKEN_SHARE))
        patience = allowed * objectives.step_seconds / shape.full_duration_seconds[:, None]
        # The time between tokens says nothing of a wait, but no user wants one that is longer than the reply.
        patience = np.where(objectives.by_step(objectives.waits), patience, 1.0)
        log_rarity = objectives.by_step(objectives.log_rarity)[:, :, None] + tuning.rarity_deviation * deviations
        half, limits = shape.half_busy_batch[:, None, None], np.stack(places)[:, :, None, None]
        linear = 1.2 + 0.8 * np.sqrt(limits) * patience[:, :, None]
        z = 2 * log_rarity / (linear + np.sqrt(linear**2 + 4 * 0.3 * log_rarity))
        z *= np.exp(self.log_swing)[:, None, None]
        z[1] *= tuning.kv_spread_factor
        # A mean batch of n has the variance n * (1 + n / half). This solves (limit - n)^2 = z^2 * that variance.
        batch = 2 * limits**2 / (2 * limits + z**2 + z * np.sqrt(4 * limits + z**2 + 4 * limits**2 / half))
        return np.asarray((batch / (batch + half)).min(axis=0))

    def learn(self, traffic: TokenTraffic, surprise: Floats, timing: Timing, tuning: LimitTuning) -> None:
        """`surprise` is 1 if waits made the app late, less the chance that the knees gave that."""
        self.windows_since_overload += traffic.complete / timing.ticks_per_window
        self.windows_since_overload *= ~has_standing_queue(traffic, tuning)
        telling = traffic.complete & ~self.draining(tuning)
        self.log_swing += telling * tuning.swing_per_window / timing.ticks_per_window * surprise
        self.log_swing.clip(*_LOG_SWING_RANGE, out=self.log_swing)

    def draining(self, tuning: LimitTuning) -> Flags:
        """Waits may still be those of an overload that is over."""
        return self.windows_since_overload < tuning.drain_windows
