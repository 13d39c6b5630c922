"""What a policy has learned can be saved, and restored in another decider."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

from apportion_models.curves.interface import new_policy
from apportion_models.domain.learning_codec import Encoded, decode
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.timing import Timing
from apportion_models.kinds.requests.signals import gather_signals, table_of, traffic_row
from apportion_models.policies import POLICIES
from apportion_models.scaling.decider import Decider
from support.world import Service, World, objective, sla

TIMING = Timing(15, 60)


def as_stored(learned):
    return {identity: load(save(arrays)) for identity, arrays in learned.items()}


def experienced():
    """The app has been near its knee, which the light load at the end would not show."""
    web = Service("shop/web", rate=100, replicas=8, workers=8, service_seconds=0.2, sla=objective(latency="1s"))
    world = World(web)
    world.run(15)
    web.rate, web.spec = 10, {"minReplicas": 4}
    world.run(2)
    return web, world


@pytest.fixture(scope="module")
def signals():
    web = Service("shop/web", replicas=8)
    world, ticks = World(web), []
    for tick in range(136):
        web.rate = 60 + 30 * np.sin(tick / 5)
        world.tick()
        row = traffic_row(web.last.app, web.last.quality, [web.last.app.workload.ready], TIMING, world.now)._replace(
            customers=200
        )
        ticks.append(gather_signals(table_of([row]), np.array([web.last.current]), np.array([0.04])))
    return ticks


@pytest.mark.parametrize("name", POLICIES)
def test_a_restored_policy_draws_the_curves_that_the_saved_one_would_have(name, signals):
    original, restored, blank = (new_policy(name, TIMING) for _ in range(3))
    for policy in (original, restored, blank):
        policy.set_rows([objective()], np.array([-1]))
    # Adaptive does some of its work only every 32nd tick, which 96 leaves in step with a policy that starts from 0.
    for tick in signals[:96]:
        original.appraise(tick, 20)
    restored.restore({0: load(save(original.save(0)))})
    expected, found, unlearned = (
        [policy.appraise(tick, 20).values_per_hour for tick in signals[96:]] for policy in (original, restored, blank)
    )
    np.testing.assert_array_equal(found, expected)
    assert not np.allclose(unlearned, expected)


def knee_after_restart(change):
    web, world = experienced()
    before = web.last.knee_requests_per_second
    change(web, world, as_stored(world.decider.save()))
    world.tick()
    return web.last.knee_requests_per_second / before, web.last


def test_learning_that_schema_3_stored_is_still_restored():
    """The file must open in every later version, so never edit it."""
    with closing(sqlite3.connect(":memory:")) as dump:
        dump.executescript((Path(__file__).parents[1] / "data" / "store_v3.sql").read_text())
        identity, *encoded = dump.execute("SELECT identity, format_version, checksum, data FROM learning").fetchone()

    def restart(web, world, learned):
        world.decider = Decider(TIMING, {identity: decode(Encoded(*encoded))})

    assert knee_after_restart(restart)[0] == pytest.approx(1, abs=0.1)


def test_a_new_decider_knows_the_knee_at_once_but_does_not_trust_its_data_yet():
    def restart(web, world, learned):
        world.services.insert(0, Service("shop/earlier", rate=5))
        world.decider = Decider(TIMING, learned)

    ratio, decision = knee_after_restart(restart)
    assert ratio == pytest.approx(1, abs=0.03)
    assert not decision.quality.settled


@pytest.mark.parametrize("changed", ["nothing saved", "timing", "percentile", "policy"])
def test_what_was_learned_under_other_terms_is_not_restored(changed):
    def restart(web, world, learned):
        if changed == "percentile":
            web.sla = sla(percentile=94, objective={"latency": "1s", "penaltyPerHour": 5})
        if changed == "policy":
            web.spec["queueing"] = {"model": "MM1"}
            world.decider = Decider(TIMING, learned)
            world.tick()
            learned, web.spec["queueing"] = world.decider.save(), None
        timing = Timing(15, 45) if changed == "timing" else TIMING
        world.decider = Decider(timing, {} if changed == "nothing saved" else learned)

    assert knee_after_restart(restart)[0] < 0.5


@pytest.mark.parametrize("event", ["no SLACurve", "maxReplicas"])
def test_learning_outlives_a_move_out_of_its_group(event):
    def interrupt(web, world, _):
        if event == "maxReplicas":
            web.spec["maxReplicas"] = 200
            return
        web.override = {"objectives": (), "reading": None, "problem": Problem(Reason.CURVE_NOT_FOUND, "")}
        world.tick()
        web.override = {}

    assert knee_after_restart(interrupt)[0] == pytest.approx(1, abs=0.03)


def test_what_was_learned_of_a_deleted_app_is_dropped():
    world = World(Service("shop/web", rate=5), Service("shop/gone", rate=5))
    world.tick()
    world.services.pop()
    world.tick()
    assert list(world.decider.save()) == ["shop/web"]
