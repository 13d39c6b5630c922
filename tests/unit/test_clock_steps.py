"""The machine's clock is set back or forward while a pool runs."""

import numpy as np
import pytest

from apportion_models.curves.learned.model import ServedModel
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.scaling.decider import Decider
from support.world import Service, World, counts

STEPS = pytest.mark.parametrize("step_seconds", [-3600, 3600])


@pytest.fixture
def set_clock(monkeypatch):
    """Moves the time that the decider is told, while the world's own time goes on."""
    decide = Decider.decide

    def move(seconds, **extra):
        monkeypatch.setattr(Decider, "decide", lambda *given: decide(*given[:-1], given[-1] + seconds, **extra))

    return move


def counts_after(change, spec, rate, replicas):
    web = Service("shop/web", rate=rate, replicas=replicas, spec=spec)
    world = World(web)
    world.run(4)
    change(web)
    world.run(4)
    return counts(web)


@STEPS
@pytest.mark.parametrize(
    "rules", [{"stabilizationWindowSeconds": 60}, {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 60}]}]
)
def test_an_app_with_a_behavior_grows_as_usual(set_clock, step_seconds, rules):
    def surge(web, seconds=0):
        web.rate = 120
        set_clock(seconds)

    spec = {"behavior": {"scaleUp": rules}}
    usual = counts_after(surge, spec, 15, 2)
    stepped = counts_after(lambda web: surge(web, step_seconds), spec, 15, 2)
    assert stepped[0] == usual[0]
    assert stepped[-1] >= 0.8 * usual[-1] > usual[0]


@STEPS
@pytest.mark.parametrize(
    "spec",
    [
        {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 900}}},
        {"collapseGuard": {"dropPercent": 50, "keepPercent": 100, "duration": "15m"}},
    ],
)
def test_replicas_are_kept_for_as_long_as_was_asked(set_clock, step_seconds, spec):
    web = Service("shop/web", rate=60, replicas=6, spec=spec)
    world = World(web)
    world.run(4)
    web.rate = 2
    world.run(2)
    kept = web.replicas
    set_clock(step_seconds)
    world.run(10)
    assert web.replicas == kept
    world.run(15)
    assert web.replicas < kept / 2


def test_a_starving_model_is_still_demoted_after_a_step_back(set_clock):
    falling = np.array([[0.0], [0.0], [1.0]]), np.zeros(1), np.array([-1.0])
    model = ServedModel("starving", ValueNetwork(np.zeros(3), np.full(3, 1000.0), *falling, 0, 0, 1e6), 1000.0, 0.01)
    web = Service("shop/web", rate=60, replicas=6)
    world = World(web)
    set_clock(0, models={web.key: model})
    world.run(7)
    # What follows a pause is excused for a while.
    web.override = {"paused": True}
    world.run(0.25)
    web.override = {}
    set_clock(-3600, models={web.key: model})
    world.run(40)
    assert web.last.demotion
