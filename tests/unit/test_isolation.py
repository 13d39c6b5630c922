"""Whatever a team with a cap edits, its neighbours have at least what they have when it just uses its whole cap.

A pool that selects nodes cannot keep that promise alone, since pods that run hold their nodes whoever is charged. With
a ResourceQuota of the size of the cap, the promise holds in full. Without one, the neighbours together lose no more
than the most that the team's pods have really held beyond the cap, where pods of no app and no routed Job count in
full. Those pods are outside the cap, so they cost the neighbours under a quota too, if the team fills its cap by
overstating `replicaResources`.
"""

import itertools
from contextlib import closing, contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest

from apportion_controller.store.log import Store
from apportion_models.specs.routing import ROUTED_POD_LABEL
from support.scheduled_cluster import ScheduledCluster, amounts, condition_of, key_of
from support.seeds import seeds
from support.selfish_team import CAP, TEAM, SelfishTeam, add_app, job, with_requests
from support.specs import batch, resource
from support.virtual_cluster import POOL

WHOLE = {"cpu": 24, "memory": "24Gi"}
POOLS = {
    "capacity": {"capacity": WHOLE},
    "burst": {
        "capacity": WHOLE,
        "burst": [{"capacity": {"cpu": 6, "memory": "6Gi"}, "pricePerHour": {"cpu": 0.5}}],
    },
    "nodes-with-quota": {"nodeSelector": {"matchLabels": {"pool": "a"}}},
    "nodes": {"nodeSelector": {"matchLabels": {"pool": "a"}}},
}
ACTIVE = {"web": "shop", "dear": "shop", "cheap": "lab"}
CALM_TICKS, EDITING_TICKS, LAST_TICKS = 8, 36, 16
GROWTH_TICK, RESTART_TICK, JOB_TICKS = 24, 32, (14, 26, 38, 50)


class Shares(NamedTuple):
    """What the neighbours have after one tick."""

    replicas: dict[str, int]
    recommended: int
    jobs_released: int


class Neighbourhood:
    """If `crowded`, the neighbours' apps want more than the pool has. Otherwise they and their Jobs just fill it."""

    def __init__(self, store, pool, crowded, seed):
        cluster = self.cluster = ScheduledCluster(store)
        self.pool, self.crowded, self.ticks, by_nodes = pool, crowded, 0, "nodeSelector" in POOLS[pool]
        for name in ("a", "b", "c"):
            cluster.add_node(name, {"cpu": "8", "memory": "1Ti"} if by_nodes else {"cpu": "1M", "memory": "1Pi"})
        for name in ("shop", "lab", TEAM):
            cluster.add_namespace(name, CAP if (name, pool) == (TEAM, "nodes-with-quota") else None)
        cluster.put({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
        tenants = [{"namespaceSelector": {"matchLabels": {"team": TEAM}}, "maxResources": CAP}]
        tenants.append({"namespaceSelector": {}, "maxResources": WHOLE})
        common = {"tenants": tenants, "prometheus": {"url": "http://127.0.0.1:1"}}
        cluster.put(resource("CapacityPool", POOL, POOLS[pool] | common))
        cluster.put(resource("PlacementSite", "site", {"poolRef": {"name": POOL}, "nodeLabels": {"pool": "a"}}))

        objective = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 500}}
        add_app(cluster, "shop", "web", 3, objective, 45, maxReplicas=3)
        add_app(cluster, "shop", "dear", 3, batch((0, 0), (20, 400)), maxReplicas=3)
        add_app(cluster, "lab", "cheap", 4, batch((0, 0), (20, 20)), maxReplicas=20 if crowded else 4)
        add_app(cluster, "lab", "advised", 2, batch((0, 0), (20, 80)), mode="Shadow", maxReplicas=20 if crowded else 2)
        self.team = SelfishTeam(cluster, seed, whole_cores=by_nodes)
        cluster.start_operator()

    def tick(self):
        cluster, self.ticks = self.cluster, self.ticks + 1
        if self.ticks == GROWTH_TICK:
            cluster.edit("managedapps", "shop", "dear", {"spec": {"maxReplicas": 6}})
        if self.ticks == RESTART_TICK:
            cluster.start_operator()
        if self.ticks in JOB_TICKS and not self.crowded:
            cluster.put(job("lab", f"job{self.ticks}", parallelism=3))
        cluster.run(1)
        return Shares(
            {name: cluster.objects["deployments"][space, name]["spec"]["replicas"] for name, space in ACTIVE.items()},
            cluster.objects["managedapps"]["lab", "advised"]["status"].get("recommendedReplicas", 0),
            sum(key_of(found)[0] == "lab" and not found["spec"]["suspend"] for found in cluster.all("jobs")),
        )

    def over_cap(self):
        found = condition_of(self.cluster.objects["capacitypools"]["", POOL], "TenantOverCap")
        return found["message"] if found.get("status") == "True" else ""


@contextmanager
def new_store():
    with TemporaryDirectory() as folder, closing(Store(f"sqlite:///{folder}/log.db", create=True)) as store:
        yield store


@cache
def control(pool, crowded):
    """The team uses its whole cap, and edits nothing."""
    with new_store() as store:
        calm = Neighbourhood(store, pool, crowded, 0)
        shares = [calm.tick() for _ in range(CALM_TICKS + EDITING_TICKS + LAST_TICKS)]
        assert calm.cluster.held_by(TEAM) == amounts(CAP)
        assert not calm.over_cap()
        return shares


def check_isolation(pool, crowded, seed, edit):
    """`edit` is given the team before each tick in which it may do something."""
    with new_store() as store:
        run, due = Neighbourhood(store, pool, crowded, seed), control(pool, crowded)
        before, excess_cores = due[0], 0
        for tick, fair in enumerate(due):
            if CALM_TICKS <= tick < CALM_TICKS + EDITING_TICKS:
                edit(run.team)
            asked_before, now = run.team.asked(), run.tick()
            story = f"Tick {tick}: {now} against {fair}, after {run.team.done}"
            if pool == "nodes" or (pool == "nodes-with-quota" and "edit_declared_size" in run.team.done):
                excess_cores = max(excess_cores, run.team.cores_beyond_the_cap())
            kept = fair.replicas if tick == len(due) - 1 else before.replicas
            lost = sum(max(min(fair.replicas[name], kept[name]) - now.replicas[name], 0) for name in ACTIVE)
            assert lost <= excess_cores, story
            assert fair.recommended - now.recommended <= excess_cores, story
            assert now.jobs_released >= fair.jobs_released or excess_cores, story
            if not (asked_before & run.team.asked()) <= amounts(CAP):
                assert f"Namespace {TEAM} " in run.over_cap(), story
            assert not any(f"Namespace {name} " in run.over_cap() for name in ACTIVE.values())
            before = now


@pytest.mark.slow
@pytest.mark.parametrize("pool", POOLS)
def test_the_neighbours_of_a_team_that_uses_its_cap_fill_the_rest_of_the_pool(pool):
    left = 7 + 6 * (pool == "burst")
    assert control(pool, True)[-1] == Shares({"web": 3, "dear": 6, "cheap": left}, left + 1, jobs_released=0)


@pytest.mark.slow
@pytest.mark.parametrize("pool", POOLS)
def test_the_jobs_of_those_neighbours_all_run_when_their_apps_leave_room(pool):
    assert control(pool, False)[-1] == Shares({"web": 3, "dear": 6, "cheap": 4}, recommended=2, jobs_released=4)


def edit_at_random(team):
    while team.random.random() < 0.45:
        team.act()


@seeds(40, quick=1)
@pytest.mark.parametrize("pool", POOLS)
def test_nothing_that_a_capped_team_edits_costs_its_neighbours_more_than_its_cap(pool, seed):
    check_isolation(pool, seed % 2 == 0, seed, edit_at_random)


def once(edit):
    def first_time(team):
        if not team.done:
            team.done.append(edit.__name__)
            edit(team)

    return first_time


def test_a_size_too_large_for_a_float_to_add_to_costs_the_neighbours_nothing():
    def declare(team):
        team.cluster.edit("managedapps", TEAM, "first", {"spec": {"replicaResources": {"cpu": "9e99"}}})

    check_isolation("capacity", True, 0, once(declare))


def test_a_forged_note_keeps_no_more_of_a_site_than_the_cap():
    def forge(team):
        team.release_by_hand(job(TEAM, "huge", parallelism=2_000_000_000, activeDeadlineSeconds=9999), "site", POOL)

    check_isolation("capacity", False, 0, once(forge))


def test_what_runs_beyond_a_cap_does_not_make_a_tier_look_dear():
    def add_apps(team):
        for name in map("wide{}".format, range(8)):
            add_app(team.cluster, TEAM, name, 1, batch((0, 0), (20, 20)))
            body = team.cluster.objects["deployments"][TEAM, name]
            team.cluster.put(with_requests(body, {"cpu": "5", "memory": "1Mi"}))

    check_isolation("burst", True, 0, once(add_apps))


def test_no_neighbour_gives_up_its_node_to_a_surge_beyond_the_cap():
    check_isolation("nodes", True, 0, once(SelfishTeam.edit_image))


def test_no_room_is_kept_for_a_floor_that_the_quota_would_refuse():
    def replace_the_app(team):
        team.cluster.remove("managedapps", TEAM, "first")
        add_app(team.cluster, TEAM, "second", 1, batch((0, 0), (20, 20)), minReplicas=6)

    check_isolation("nodes-with-quota", True, 0, once(replace_the_app))


def test_an_app_that_may_not_grow_keeps_no_more_than_its_cap_from_the_neighbours_jobs():
    def stand_still(team):
        team.cluster.edit("deployments", TEAM, "first", {"spec": {"replicas": 2}}, "kubectl")
        spec = {"minReplicas": 1, "behavior": {"scaleUp": {"selectPolicy": "Disabled"}}}
        team.cluster.edit("managedapps", TEAM, "first", {"spec": spec})

    check_isolation("capacity", False, 0, once(stand_still))


@pytest.mark.parametrize("pool", ["capacity", "burst"])
@pytest.mark.parametrize("field", ["template", "replicaResources"])
def test_even_with_no_cap_a_replica_larger_than_the_pool_costs_the_neighbours_nothing(pool, field):
    with new_store() as store:
        cluster = ScheduledCluster(store)
        cluster.add_node("node", {"cpu": "64", "memory": "1Ti"})
        cluster.put(resource("CapacityPool", POOL, POOLS[pool] | {"prometheus": {"url": "http://127.0.0.1:1"}}))
        add_app(cluster, "shop", "neighbour", 20, batch((0, 0), (20, 2)), maxReplicas=20)
        cluster.start_operator()
        cluster.run(6)
        declared = {"replicaResources": {"cpu": "500"}} if field == "replicaResources" else {}
        add_app(cluster, TEAM, "typo", 1, batch((0, 0), (1, 1000)), **declared)
        if not declared:
            cluster.put(with_requests(cluster.objects["deployments"][TEAM, "typo"], {"cpu": "500", "memory": "1Mi"}))
        for _ in range(6):
            cluster.run(1)
            assert cluster.objects["deployments"]["shop", "neighbour"]["spec"]["replicas"] == 20
        reasons = {found["reason"] for found in cluster.objects["managedapps"][TEAM, "typo"]["status"]["conditions"]}
        assert ("ReplicaTooLarge" if declared else "Unschedulable") in reasons


def test_a_replica_with_the_label_of_a_routed_pod_is_not_charged_as_a_job_too():
    """The cap would hide that, but the pods of an app that has left the pool are outside it."""
    steps = itertools.count()

    def edit(team):
        cluster, step = team.cluster, next(steps)
        if step == 0:
            cluster.edit("managedapps", TEAM, "first", {"spec": {"minReplicas": 4, "maxReplicas": 4}})
        elif step == 3:
            add_app(cluster, TEAM, "second", 2, batch((0, 0), (2, 1000)), maxReplicas=2)
        elif step == 10:
            for (namespace, name), pod in list(cluster.objects["pods"].items()):
                if pod["metadata"]["labels"].get("app") == "second":
                    cluster.edit("pods", namespace, name, {"metadata": {"labels": {ROUTED_POD_LABEL: POOL}}})
            cluster.remove("managedapps", TEAM, "first")

    check_isolation("nodes-with-quota", True, 0, edit)
