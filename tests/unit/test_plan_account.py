"""What `plan` makes of burst tiers, stuck pods, caps and Jobs."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from apportion.commands.plan.account import held_by_jobs, job_bidders
from apportion.commands.plan.run import plan_pool
from apportion.commands.plan.view import show_pool
from apportion.inputs.cluster_view import PoolState
from apportion_controller.capacity.jobs import JobHoldings
from apportion_controller.scaling.observe import PoolView
from apportion_models.domain.observation import App, StuckPods, Workload
from apportion_models.domain.sla import Sla
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from support.specs import APP, POOL, batch

CORE, PRICE = {"cpu": 1000}, 0.1
CAPPED = UNCAPPED.model_copy(update={"max_resources": {"cpu": 3000}})


def app(key, worth, replicas=1, limit=None, tenant=UNCAPPED, **workload):
    """Each of up to 6 replicas adds `worth`. With a worth of None it has no status."""
    spec = ManagedAppSpec.model_validate(APP | {"metrics": None, "minReplicas": 1, "maxReplicas": 6})
    sla = Sla(SLACurveSpec.model_validate(batch((0, 0), (6, 6 * (worth or 1)))))
    state = replace(Workload(replicas, replicas, replicas, 0, CORE, CORE), **workload)
    curve = [{"replicas": count, "valuePerHour": count * ((worth or 0) - PRICE)} for count in (0, 6)]
    status = {
        "observedGeneration": 1,
        "conditions": [{"type": "Ready", "status": "True", "reason": "Scaling", "message": ""}],
        "recommendedReplicas": replicas,
        "decision": {"curve": curve, "pricePerReplicaHour": PRICE, "limit": limit, "wantedReplicas": 6},
    }
    return App(key, key, spec, tenant, state, (sla,)), worth and {"metadata": {"generation": 1}, "status": status}


def pool_of(cores, apps, *tiers):
    burst = [{"capacity": {"cpu": most}, "pricePerHour": {"cpu": price}} for most, price in tiers]
    spec = CapacityPoolSpec.model_validate(POOL | {"pricePerHour": {"cpu": PRICE}, "burst": burst})
    view = PoolView({"cpu": 1000 * cores}, None, [SimpleNamespace(app=each) for each, _ in apps], [], None)
    return PoolState("shared", spec, view, JobHoldings(0, set()), False)


def plan(cores, apps, *tiers, waiting=(), now=0):
    return plan_pool(pool_of(cores, apps, *tiers), {each.key: body for each, body in apps}, {}, CORE, waiting, now)


def gains(found):
    return [option["valuePerHour"] for option in found["options"] if option["steps"] > 0]


def test_each_tier_is_rented_as_far_as_it_is_worth_its_price(capsys):
    found = plan(4, [app("shop/a", 3), app("shop/b", 1)], (2, 0.5), (8, 2), (8, 5))
    rows = [(t["worthRenting"]["cpu"], t["pricePerHour"], t["valuePerHour"]) for t in found["tiers"]]
    assert rows == [("2", 1, 6), ("1", 2, 3), ("0", 0, 0)]
    assert found["tiers"][0]["apps"] == [{"app": "shop/a", "replicas": 2, "valuePerHour": 6}]
    show_pool(found)
    assert "WORTH RENTING" in capsys.readouterr().out


def test_more_own_capacity_saves_rent_and_less_costs_rent():
    found = plan(10, [app("shop/a", 3), app("shop/b", 1)], (3, 0.5))
    assert [option["rentPerHour"] for option in found["options"]] == pytest.approx([0.5, 0.5, 0, -0.5, -1, -1])
    assert [option["valuePerHour"] for option in found["options"]] == [-1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "neighbour",
    [
        app("other/stuck", None, 50, stuck=StuckPods(None, 47, placeable=3)),
        app("other/stuck", 9, 6, "PodsStuck", stuck=StuckPods(None, 3, placeable=3)),
        app("other/greedy", None, 50, tenant=CAPPED),
        app("other/capped", 9, tenant=CAPPED),
        app("other/uneven", None, 1, extra={"cpu": 2000}),
        app("other/large", 9, 3, "NoNodeFits"),
    ],
)
def test_a_neighbour_counts_for_the_three_cores_that_the_operator_charges_it(neighbour):
    assert gains(plan(7, [app("shop/a", 1), neighbour])) == [1, 2, 2]


def test_an_app_that_fits_on_no_node_is_named(capsys):
    found = plan(7, [app("shop/a", 1), app("shop/large", 9, 3, "NoNodeFits")])
    show_pool(found)
    assert found["noNodeFits"] == ["shop/large"]
    assert "fit on no node" in capsys.readouterr().out


def test_jobs_are_counted_afresh_unless_they_may_not_be_listed():
    pool, status = pool_of(4, []), {"heldByJobs": {"cpu": "3"}}
    pool.jobs.by_namespace["shop"] = Counter(CORE)
    assert [held_by_jobs(pool, status, may_list)["cpu"] for may_list in (True, False)] == [1000, 3000]


def scheduled(key, worth, **limits):
    """From 09:00 to 11:00 in Tokyo, which is midnight to 02:00 in UTC."""
    plain, body = app(key, worth)
    schedule = {"start": "0 9 * * *", "end": "0 11 * * *", "timeZone": "Asia/Tokyo"} | limits
    spec = ManagedAppSpec.model_validate(APP | {"metrics": None, "maxReplicas": 20, "schedules": [schedule]})
    return replace(plain, spec=spec), body


def test_a_schedule_in_force_binds_the_plan():
    apps = [app("shop/a", 1), scheduled("shop/closed", 9, maxReplicas=0)]
    assert gains(plan(4, apps, now=3600)) == [1, 2, 2]
    assert gains(plan(4, apps, now=4 * 3600)) == [9, 18, 27]


@pytest.mark.parametrize(("floor", "lost", "fits"), [(5, 3, True), (9, 5, False)])
def test_a_floor_to_come_names_who_would_give_way(floor, lost, fits, capsys):
    found = plan(8, [app("shop/a", 3), scheduled("shop/sale", 1, minReplicas=floor)], now=4 * 3600)
    (coming,) = found["floors"]
    assert (coming["start"], coming["minReplicas"]) == ("1970-01-02T00:00:00Z", {"shop/sale": floor})
    assert {row["app"]: row["replicas"] for row in coming["apps"]} == {"shop/a": -lost, "shop/sale": floor - 2}
    assert coming["valuePerHour"] == pytest.approx(min(floor, 6) - 2 - 3 * lost)
    show_pool(found)
    assert coming["overcommitted"] == ("minimums do not fit" in capsys.readouterr().out) != fits


def test_a_waiting_job_is_worth_its_bid_once_all_of_it_fits():
    status = {"jobBids": [{"job": "shop/night", "size": {"cpu": "2"}, "valuePerHour": 1.5}]}
    found = plan(6, [app("shop/a", 3)], waiting=job_bidders(status, {"cpu": PRICE}))
    assert gains(found) == pytest.approx([0, 1.5 + 2 * PRICE, 1.5 + 2 * PRICE])
    assert found["options"][-1]["apps"][0]["app"] == "shop/night (Job)"


GPU = "nvidia.com/gpu"


def model(key, worth, gpus, *arguments):
    return app(key, worth, *arguments, size={"cpu": 4000 * gpus, GPU: gpus})


def gpu_plan(gpus, apps, node=None, pods=1):
    pool = pool_of(0, apps)
    for member in pool.view.members:
        member.pods = [SimpleNamespace(size={name: each // pods for name, each in member.app.workload.size.items()})]
    pool.view.capacity.update({"cpu": 5000 * gpus, GPU: gpus})
    node = node and {"cpu": 5000 * node, GPU: node}
    return plan_pool(pool, {each.key: body for each, body in apps}, {}, node, (), 0)


def test_a_step_of_gpus_holds_the_largest_replica_and_the_cpu_that_goes_with_it(capsys):
    found = gpu_plan(48, [model("prod/chat", 100, 16), model("lab/small", 1, 8)])
    assert found["step"] == {"cpu": "80", GPU: "16"}
    assert gains(found) == pytest.approx([100, 200, 300])
    assert [tuple(row.values()) for row in found["devices"]] == [
        ("prod/chat", GPU, 16, 32, 96),
        ("lab/small", GPU, 8, 16, 48),
    ]
    show_pool(found)
    assert f"lab/small hurts first, from 1 {GPU} fewer." in capsys.readouterr().out


def test_a_replica_of_two_nodes_is_bought_whole_and_spare_gpus_are_given_up_first():
    found = gpu_plan(36, [model("prod/chat", 100, 16)], node=8)
    assert gains(found) == pytest.approx([0, 100, 100])
    assert found["firstToHurt"]["devicesLess"] == {GPU: "5"}


def test_models_that_fit_on_no_node_share_the_new_ones_but_not_the_scattered_gpus():
    apps = [model("prod/chat", 100, 8, 1, "NoNodeFits"), model("prod/code", 30, 4, 1, "NoNodeFits")]
    assert gains(found := gpu_plan(28, apps, node=8)) == pytest.approx([100, 200, 300])
    assert (found["noNodeFits"], [row["share"] for row in found["devices"]]) == ([], [8, 4])
    assert gains(found := gpu_plan(28, apps, node=4)) == pytest.approx([30, 60, 90])
    assert found["noNodeFits"] == ["prod/chat"]


@pytest.mark.parametrize(("pods", "gained"), [(2, [0, 100, 100]), (1, [0, 0, 0])])
def test_a_replica_that_fits_on_no_node_spans_new_ones_only_if_it_has_several_pods(pods, gained):
    assert gains(gpu_plan(32, [model("prod/chat", 100, 16, 1, "NoNodeFits")], 8, pods)) == pytest.approx(gained)


def test_an_app_hurts_by_a_share_of_all_of_its_objectives():
    plain, body = app("shop/a", 1)
    first_to_hurt = [
        plan(6, [(replace(plain, objectives=plain.objectives * count), body)])["firstToHurt"] for count in (1, 4)
    ]
    assert [round(first["stepsLess"]) for first in first_to_hurt] == [0, 1]
