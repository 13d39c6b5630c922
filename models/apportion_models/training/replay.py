"""Price schedules of replica counts in an app's twin, under the load that was logged."""

from typing import NamedTuple, Self

import numpy as np

from apportion_models.arrays import Floats, Ints, sigmoid
from apportion_models.curves.learned.marginal_value import blur_at
from apportion_models.curves.learned.twin import CostTwin, noticed
from apportion_models.training.belief_replay import BeliefReplay


class LoggedDemand(NamedTuple):
    """Entry t is the interval after tick t."""

    log_need: Floats
    """The load, in pods at their knee."""
    log_steps: Floats
    """[tick, step]: where the knee of each step of the curves lies, relative to that."""
    full_pods: Floats
    """The load, in pods that are full."""
    blur: Floats
    known: Floats
    """1 where the log shows the interval, else 0."""

    @classmethod
    def of(cls, beliefs: BeliefReplay, twin: CostTwin) -> Self:
        log, basis, ahead = beliefs.log, beliefs.basis, 1 + round(twin.lag_ticks.item())
        # As offered, with its counting noise, and with what full pods hid.
        rate = np.maximum(log.signals.latest_requests_per_second, 1e-9)
        hidden = basis.log_load - np.log(np.maximum(rate, log.signals.requests_per_second))
        log_load = np.roll(np.log(rate) + np.maximum(hidden, 0), -ahead)
        known = np.roll(log.valid, -ahead) & log.valid & basis.known
        known[-ahead:] = False
        log_knee = basis.log_knee + twin.knee_offset
        steps = basis.log_knees - basis.log_knee[:, None]
        blur = blur_at(twin, basis, log_load, log.subject.timing.interval_seconds)
        if log.subject.kind.batches:
            # What chance does to a batch's latency, it does through the tokens that came, and those were counted.
            blur = np.maximum(twin.blur, basis.knee_blur)
        fields = (
            log_load - log_knee,
            steps if steps.any() else steps[:, :1],
            np.exp(log_load - np.maximum(basis.log_capacity, log_knee)),
            blur,
            known,
        )
        return cls._make(np.asarray(field, np.float32) for field in fields)


def loss_shares(twin: CostTwin, demand: LoggedDemand, schedules: Floats, ticks: Ints) -> Floats:
    """The share of the curve's range that is lost after each of `ticks`, which the schedules' last entries are for."""
    ready, cold_share = (series[..., -ticks.shape[-1] :] for series in twin.pods(schedules))
    ready = np.maximum(ready, 1e-9)
    over_knee, blur = demand.log_need[ticks] - np.log(ready) + twin.cold_shift(cold_share), demand.blur[ticks]
    missed = sum(sigmoid((over_knee - step[ticks]) / blur) for step in demand.log_steps.T) / demand.log_steps.shape[1]
    missed = missed + (1 - missed) * twin.cold_late.item() * noticed(cold_share)
    unserved = np.maximum(1 - ready / np.maximum(demand.full_pods[ticks], 1e-9), 0)
    return np.asarray((missed + unserved) * demand.known[ticks])
