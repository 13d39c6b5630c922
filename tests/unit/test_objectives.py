"""An app may have several objectives, whose values add up."""

import numpy as np
import pytest

from apportion_models.scaling.messages import describe
from apportion_models.scaling.objectives import objective_standings
from support.specs import curves, points
from support.world import Service, World, counts, objective, sla

LOOSE = {"latency": "5s", "penaltyPerHour": 5}
MEDIAN = sla(percentile=50, objective={"latency": "110ms", "penaltyPerHour": 5})
SMOOTH_MEAN = sla(sigmoid={"midpoint": "150ms", "width": "10ms", "bestPerHour": 1, "worstPerHour": -4})


def run(first, *others, minutes=20, **service):
    names = curves(*["first", "second"][: 1 + len(others)])
    service = {"rate": 60, "replicas": 8, "spec": names, "override": {"objectives": (first, *others)}} | service
    web = Service("shop/web", sla=first, **service)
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


def test_each_objective_calls_for_what_it_would_get_alone_and_the_stricter_binds():
    loose = objective(latency="2s")
    web, _ = run(loose, MEDIAN)
    first, second = objective_standings(web.last)
    assert [(each.curve, each.met, each.binds) for each in (first, second)] == [
        ("first", True, False),
        ("second", True, True),
    ]
    assert first.wanted == pytest.approx(run(loose)[0].last.wanted, abs=1)
    assert first.wanted < second.wanted == pytest.approx(web.last.wanted, abs=1)
    assert second.measured_seconds < 0.11 < first.measured_seconds
    assert all(words in describe(web.last) for words in (" at p95 ", " and p50 ", "SLACurve second binds"))


def test_nothing_binds_while_the_fewest_replicas_are_enough():
    web, _ = run(objective(latency="2s"), MEDIAN, minutes=5, rate=5, spec=curves("a", "b") | {"minReplicas": 6})
    assert [(each.wanted, each.binds) for each in objective_standings(web.last)] == [(6, False), (6, False)]


def test_failures_miss_an_objective_whose_successes_are_quick():
    web, _ = run(objective(latency="5s"), sla(percentile=50, objective=LOOSE), minutes=2, error_share=0.1)
    assert [(each.measured_seconds < 5, each.met) for each in objective_standings(web.last)] == [
        (True, False),
        (True, True),
    ]


def test_the_order_of_the_objectives_changes_no_objectives_values():
    """Connections that stay open are outliers to a different degree under each of the two."""
    tail, fixed = sla(percentile=99, objective=LOOSE), {"mode": "Shadow", "maxReplicas": 12} | curves("a", "b")

    def values(*slas):
        web = Service("shop/web", 60, 8, slas[0], fixed, long_lived_share=0.03, override={"objectives": slas})
        World(web).run(3)
        return web.last.net_values_by_objective

    np.testing.assert_allclose(values(MEDIAN, tail), values(tail, MEDIAN)[::-1], atol=1e-6)


def test_coarse_buckets_are_noticed_at_any_objective():
    web, _ = run(objective(latency="500ms"), objective(latency="1700ms"), minutes=1)
    assert "Add a bucket at 1.7s" in web.last.kind.warnings(web.last.app)["BucketsFit"].message


@pytest.mark.parametrize(
    ("curve", "target_seconds"),
    [(MEDIAN, 0.11), (SMOOTH_MEAN, 0.15), (sla(**points(("1s", 10), ("2s", 10), ("4s", -10))), 3)],
)
def test_an_objective_is_met_up_to_its_target(curve, target_seconds):
    assert curve.target_seconds == pytest.approx(target_seconds)
    assert [curve.is_met(curve.at_latency(share * target_seconds)) for share in (0.99, 1.01)] == [True, False]
