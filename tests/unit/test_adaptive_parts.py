"""Adaptive's tuning, and those of its steps that can be checked alone."""

import numpy as np
import pytest

from apportion_models.curves.queueing.adaptive import Adaptive
from apportion_models.curves.queueing.adaptive_tuning import (
    AdaptiveTuning,
    ForecastTuning,
    PodTuning,
    ProbeTuning,
    SheddingTuning,
)
from apportion_models.curves.queueing.pod_limits import weighted_quantiles
from apportion_models.curves.queueing.probe import Probe
from apportion_models.domain.timing import Timing
from support.signals import reading
from support.world import objective

TIMING = Timing(15, 60)


@pytest.mark.parametrize(
    ("cautious", "signals"),
    [
        (AdaptiveTuning(log_knee_shift=-0.5), reading()),
        (AdaptiveTuning(pods=PodTuning(worker_prior_power=-5)), reading()),
        (AdaptiveTuning(forecast=ForecastTuning(prior_spread=0.3)), reading()),
        (AdaptiveTuning(probe=ProbeTuning(step_load_share=0.3)), reading(latency_seconds=0.6)),
        (AdaptiveTuning(shedding=SheddingTuning(probe_load_share=0.3)), reading(failed_share=0.3)),
    ],
    ids=["own", "pods", "forecast", "probe", "shedding"],
)
def test_a_more_cautious_tuning_makes_only_its_own_policy_expect_more_loss(cautious, signals):
    policies = [Adaptive(TIMING), Adaptive(TIMING, tuning=cautious)]
    for policy in policies:
        policy.set_rows([objective(latency="250ms")], np.array([-1]))
    for _ in range(10):
        usual, tuned = (policy.expect(signals, 30)[0].sum() for policy in policies)
    assert tuned > usual


def test_weighted_quantiles_sort_each_step_and_weigh_each_app_apart():
    values = np.array([[[3.0, 1, 2], [4, 5, 6]]] * 2)
    weights = np.array([[[0.7, 0.1, 0.2]] * 2, [[0.1, 0.8, 0.1]] * 2])
    found = weighted_quantiles(values, weights, np.array([0.05, 0.25, 0.85]))
    assert found.tolist() == [[[1, 2, 3], [4, 4, 6]], [[1, 1, 2], [4, 5, 5]]]


def test_the_probe_steps_gives_up_retries_and_rests():
    probe, tuning = Probe.unknown(1), ProbeTuning(retry_windows=5)

    def state_after(ticks, pods, excess_seconds):
        for _ in range(ticks):
            probe.learn(reading(pods), np.array([excess_seconds]), np.zeros(1), TIMING, tuning)
        (state,) = (name for name in ("resting", "stepping", "replicas_do_not_help") if getattr(probe, name))
        return state, probe.load.item()

    assert state_after(8, 10, -0.1) == ("resting", 0)
    assert state_after(8, 10, 1.0) == ("stepping", 10)
    assert state_after(8, 20, 0.5) == ("stepping", 5)  # The step helped, so another begins.
    assert state_after(8, 25, 0.5) == ("replicas_do_not_help", 5)
    assert state_after(20, 25, 0.5) == ("stepping", 4)
    assert state_after(1, 25, -0.1) == ("resting", 0)
