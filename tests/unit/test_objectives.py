"""An app may have several objectives, whose values add up."""

import numpy as np
import pytest

from support.world import Service, World, counts, objective, sla

MEDIAN = sla(percentile=50, objective={"latency": "110ms", "penaltyPerHour": 5})
SMOOTH_MEAN = sla(sigmoid={"midpoint": "150ms", "width": "10ms", "bestPerHour": 1, "worstPerHour": -4})


def run(first, *others, minutes=20):
    web = Service("shop/web", rate=60, replicas=8, sla=first, override={"objectives": (first, *others)})
    world = World(web, Service("shop/neighbour", rate=20))
    world.run(minutes)
    return web, world


def test_an_objective_split_in_two_decides_and_earns_as_the_whole_does():
    """This fails if anything that counts a replica's price, such as hysteresis, is applied for each objective."""
    (whole, one), (halves, two) = run(objective(6)), run(objective(3), objective(3))
    assert counts(halves) == counts(whole)
    np.testing.assert_allclose(halves.last.net_values_per_hour, whole.last.net_values_per_hour, atol=1e-9)
    assert [row.reward_per_hour for row in two.transitions] == pytest.approx(
        [r.reward_per_hour for r in one.transitions]
    )


@pytest.mark.parametrize("strict", [MEDIAN, SMOOTH_MEAN], ids=["median", "mean"])
def test_the_stricter_objective_sets_the_count_though_it_judges_another_statistic(strict):
    loose = objective(latency="2s")
    alone, strict_alone, both = (np.mean(counts(run(*slas)[0])[-20:]) for slas in ([loose], [strict], [loose, strict]))
    assert both >= alone + 1
    assert both == pytest.approx(strict_alone, abs=0.5)


def test_the_reward_counts_each_objective_that_is_missed():
    missed = sla(percentile=50, objective={"latency": "10ms", "penaltyPerHour": 7})
    _, world = run(objective(latency="5s"), missed, minutes=2)
    row = [row for row in world.transitions if row.app == "web"][-1]
    assert row.reward_per_hour == pytest.approx(-7 - row.price_per_replica_hour * row.action_replicas)
