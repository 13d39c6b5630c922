"""`apportion plan` on a pool that rents."""

import json

import pytest


@pytest.mark.slow
def test_the_plan_rents_what_the_operator_rents(team):
    team.pool(2, burst=[{"capacity": {"cpu": "30m"}, "pricePerHour": {"cpu": 10}}])
    team.batch_app("reports", 5, worth=1)
    team.ticks(8)
    found = json.loads(team.cluster.apportion("plan", f"--pool={team.name}", "--json").stdout)
    (tier,) = found["pools"][0]["tiers"]
    assert tier["worthRenting"] == team.status(team.name, "capacitypool")["rented"] == {"cpu": "30m"}
    assert (tier["pricePerHour"], tier["valuePerHour"]) == pytest.approx((0.3, 3))
