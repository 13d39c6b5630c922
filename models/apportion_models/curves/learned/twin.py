"""The trainer's twin of one app: what a schedule of replica counts would have cost under a given load.

It goes straight from load to the chance of losing the value, smoothly and with no backlog to carry, so thousands of
schedules can be priced at once:

    P(late) = sigmoid((log(load / Ready pods) - log knee - knee offset + cold shift) / blur)

Its knee is an offset on the one that the Adaptive model keeps refitting from live latency, so a trained model
follows pods that become slower or faster. It is stored in the ScalingModel and used while serving.

The backtest's `LatencyTwin` will not do here. Its pods' speed is fixed by the history, so it could not follow them
while serving. It also tends to understate what taking replicas away costs, which a learner would exploit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apportion_models.arrays import Floats

# Start-up times vary. The twin has its pods come up at these shares of the usual time.
_STARTUP_SHARES = (0.87, 1.13)
# A pod that is Ready this far into an interval still carries it.
_LATE_SHARE = 0.25
# Once about this share of pods is cold, their own slow replies decide a percentile.
_COLD_SHARE_NOTICED = 0.08
# Cold pods do harm if they lower the knee by this much in logs, or make an interval late this often.
_HARMFUL = 0.3


class CostTwin(NamedTuple):
    """This says at what load per pod an app loses its value, and how long its pods take to be of use.

    Each field is [app]. Released ScalingModels store the fields by name.
    """

    knee_offset: Floats
    """Log of the load per pod at which half of the value is lost, over the live knee."""
    blur: Floats
    """How gradually, in log load, the value goes."""
    cold_drag: Floats
    """How far the knee falls, in log load, for each share of pods that is cold."""
    cold_step: Floats
    """How far it falls once cold pods are noticed at all, as when they get a full share of traffic."""
    startup_ticks: Floats
    warmup_ticks: Floats
    lag_ticks: Floats
    """How much older than the last interval the newest reading is."""
    lead_factor: Floats
    """The forecast looks this many usual start-up times ahead."""
    cold_late: Floats
    """The chance that noticed cold pods make an interval late at any load, as when even an idle one is too slow."""

    def delays(self) -> list[int]:
        """Give the intervals that an early and a late pod miss. The twin must be of one app."""
        return [max(math.ceil(share * self.startup_ticks.item() - _LATE_SHARE), 0) for share in _STARTUP_SHARES]

    def memory_ticks(self) -> int:
        """Give how long a count still bears on the pods. The twin must be of one app."""
        return self.delays()[-1] + round(self.warmup_ticks.item())

    def pods(self, schedule: Floats) -> tuple[Floats, Floats]:
        """Give one app's Ready pods and their cold share in the interval after each count. Time is the last axis.

        The newest pods go first, so those that are Ready are the fewest asked for since a start-up time ago.
        """
        (early, late), warmup = self.delays(), round(self.warmup_ticks.item())
        spans = [early, late, early + warmup, late + warmup]
        ready_early, ready_late, warm_early, warm_late = trailing_minima(schedule, spans)
        ready, warm = (ready_early + ready_late) / 2, (warm_early + warm_late) / 2
        return ready, 1 - warm / np.maximum(ready, 1e-9)

    def cold_shift(self, cold_share: Floats) -> Floats:
        """Give how far the knee falls, in log load. `cold_share` is [app, choice], or of any shape for one app."""
        drag, step = (own.item() if len(own) == 1 else own[:, None] for own in (self.cold_drag, self.cold_step))
        return np.asarray(drag * cold_share + step * noticed(cold_share))

    def cold_pods_do_harm(self) -> bool:
        """The twin must be of one app."""
        return bool(max(self.cold_step.item(), self.cold_late.item()) > _HARMFUL)


def noticed(cold_share: Floats) -> Floats:
    """Give how far so many cold pods decide a percentile, from 0 to 1."""
    return np.asarray(cold_share**2 / (cold_share**2 + _COLD_SHARE_NOTICED**2))


def trailing_minima(values: Floats, spans: Sequence[int]) -> list[Floats]:
    """Give, for each span, the least of every entry and that many before it. The first is taken to have stood."""
    least, found = values.copy(), {0: values}
    for back in range(1, max(spans) + 1):
        np.minimum(least[..., back:], values[..., :-back], out=least[..., back:])
        if back in spans:
            found[back] = least.copy()
    return [found[span] for span in spans]
