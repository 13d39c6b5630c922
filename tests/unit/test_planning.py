"""The worth of more capacity, and of less."""

import numpy as np
import pytest

from apportion_models.allocation.capacity_plan import CapacityPlan, PlannedApp
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.scaling.decider import Decider
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from support.specs import APP, POOL, batch

CORE = {"cpu": 1000}


def bid(key, values, price=0.1):
    values = np.array(values, dtype=float)
    return PlannedApp(key, values - price * np.arange(len(values)), price, np.ptp(values), CORE, 1, len(values) - 1)


WEB, REPORTS = bid("web", [-20, -20, -20, -20, 0, 0]), bid("reports", range(7))


def test_more_capacity_goes_to_whoever_is_short_until_nobody_is():
    market = CapacityPlan([WEB, REPORTS], {"cpu": 8000})
    gains = [market.with_change(CORE, steps).values_per_hour - market.now.values_per_hour for steps in (1, 2, 3)]
    assert np.array(gains) == pytest.approx(np.array([[0, 1], [0, 2], [0, 2]]))


def test_the_cheaper_app_hurts_first_once_the_room_is_gone():
    first, steps = CapacityPlan([WEB, REPORTS], {"cpu": 13_000}).first_to_hurt(CORE)
    assert (first.key, steps) == ("reports", pytest.approx(3, abs=0.01))


def test_nobody_hurts_who_is_safe_at_the_minimum_and_minimums_that_do_not_fit_are_told():
    market = CapacityPlan([bid("idle", [-5, 0, 0])], {"cpu": 2000})
    assert market.first_to_hurt(CORE) is None
    assert [market.with_change(CORE, steps).overcommitted for steps in (-1, -2)] == [False, True]


@pytest.mark.parametrize("mode", ["Active", "Shadow"])
@pytest.mark.parametrize(("cores", "value"), [(5, 3 - 0.04), (15, 1 - 0.04), (25, 0)])
def test_the_marginal_value_is_what_the_best_unserved_replica_would_earn(mode, cores, value):
    pool, apps = CapacityPoolSpec.model_validate(POOL), []
    for name, worth in (("a", 3), ("b", 1)):
        spec = ManagedAppSpec.model_validate(APP | {"mode": mode, "metrics": None, "minReplicas": 1, "maxReplicas": 10})
        sla = Sla(SLACurveSpec.model_validate(batch((0, 0), (10, 10 * worth))))
        apps.append(App(f"shop/{name}", name, spec, UNCAPPED, Workload(1, 1, 1, 0, CORE, CORE), (sla,)))
    decider = Decider(timing_of(pool))
    *_, outcome = (decider.decide(pool, {"cpu": 1000 * cores}, apps, 15 * tick) for tick in range(8))
    assert 1000 * outcome.marginal_values_per_hour["cpu"] == pytest.approx(value, rel=0.001)
