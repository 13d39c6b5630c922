"""What pods were seen to carry, and not to, bounds what the hypotheses believe of them."""

import numpy as np
import pytest

from apportion_models.curves.queueing.adaptive import Adaptive
from apportion_models.domain.timing import Timing
from support.seeds import seeds
from support.signals import reading
from support.world import Service, World, counts, objective, sla


def after(phases):
    """The policy that has seen 100 requests/s in each phase, of so many minutes, pods and seconds of latency."""
    policy = Adaptive(Timing(15, 60))
    policy.set_rows([objective()], np.array([-1]))
    for minutes, pods, latency_seconds in phases:
        for _ in range(4 * minutes):
            policy.appraise(reading(pods, latency_seconds), 40)
    return policy


def knee(policy):
    return np.exp(policy.basis().log_knee.item())


def test_a_load_that_overloaded_the_pods_is_remembered_though_a_lighter_one_gives_no_warning():
    calm, overloaded = (60, 10, 0.15), (1, 8, 0.9)
    assert knee(after([calm, overloaded, calm])) < 0.9 * knee(after([calm, calm]))


def test_a_queue_sets_a_ceiling_before_the_app_is_late():
    calm, queueing = (60, 10, 0.1), (3, 9, 0.2)
    assert knee(after([calm, queueing, calm])) < 0.9 * knee(after([calm, calm]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_one_pod_that_has_long_carried_a_quiet_app_well_gets_no_spare(seed):
    shape = {"workers": 16, "service_seconds": 20, "timeout_seconds": 600, "edges": (1, 10, 20, 30, 60, 120, 300)}
    web = Service("shop/web", rate=0.1, replicas=1, sla=objective(20, "120s"), **shape)
    world = World(web, seed=seed)
    world.run(90)
    world.run(60)
    assert max(counts(web)) == 1


@seeds(3, quick=1)
def test_pods_that_shed_one_request_in_a_hundred_get_help_under_a_99th_percentile(seed):
    strict = sla(percentile=99, objective={"latency": "1s", "penaltyPerHour": 10})
    web = Service("shop/web", rate=100, replicas=14, workers=4, timeout_seconds=0.08, sla=strict)
    world = World(web, seed=seed)
    world.run(60)
    world.run(60)
    assert np.mean([decision.app.reading.failed_share > 0.01 for decision in web.history]) < 0.02
    assert np.mean(counts(web)) < 10


@seeds(3, quick=1)
def test_a_passing_slowdown_leaves_at_most_one_replica_behind(seed):
    """The app needs 8 or 9. A harmless queue on its way back down may set a ceiling, which costs one more."""
    web = Service("shop/web", rate=100, replicas=9)
    world = World(web, seed=seed)
    world.run(60)
    web.service_seconds *= 3
    world.run(2)
    web.service_seconds /= 3
    world.run(30)
    world.run(30)
    assert 8 <= np.mean(counts(web)) <= 10
