"""Which Jobs are released, where to, and on whose word."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from apportion_controller.store.log import Store
from support.surface.released import assert_released_keys


def counts(team):
    return Counter(team.placements().values())


def test_a_burst_fills_each_site_to_its_limit_and_the_rest_wait_for_room(team):
    cluster = team.cluster
    team.pool(100)
    team.site("large", "a", maxJobs=10)
    team.site("small", "b", maxJobs=5)
    assert "node-exporter" in team.wait_for_reason("small", "NoData", "LoadFresh", "site")
    cluster.apply([team.job(f"job-{n:02}") for n in range(16)])
    assert "at large, small, maxJobs is reached" in team.wait_for_event("job-15", "NoSiteFits")
    assert counts(team) == {"large": 10, "small": 5, None: 1}
    assert "maxJobs is reached" in cluster.apportion("explain", "--job", f"{team.name}/job-15").stdout

    before = team.placements()
    doomed = next(name for name, site in before.items() if site == "small")
    team.site("large", "a", maxJobs=2)
    team.kubectl("delete", "job", doomed)
    del before[doomed], before["job-15"]
    team.until(lambda: team.placements() == before | {"job-15": "small"})
    team.until(lambda: team.routed_jobs()[doomed]["outcome"])


def test_a_jobs_own_constraints_narrow_the_choice_and_some_jobs_are_left_alone(new_team):
    team, stranger = new_team(tier="gold"), new_team()
    cluster, own = team.cluster, {"key": "mine", "operator": "Exists"}
    team.pool(100, tenants=[{"namespaceSelector": {"matchLabels": {"tier": "gold"}}}])
    team.site("idle", "a", load={"cpu": "vector(0.1)"}, tolerations=[{"key": "spot", "operator": "Exists"}])
    team.site("busy", "b", load={"cpu": "vector(0.9)"})
    team.wait_for_reason("busy", "Measured", "LoadFresh", "site")

    not_a = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["a"]}]}]}
    kueue, running, foreign, lost, failing = map(team.job, ("kueue", "running", "foreign", "lost", "failing"))
    kueue["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "main"
    running["spec"]["suspend"] = False
    foreign["metadata"]["namespace"] = stranger.name
    lost["metadata"]["labels"]["apportion.dev/pool"] = "missing"
    failing["spec"]["template"]["spec"]["containers"][0]["command"] = ["false"]
    template = team.job("nightly", 0.1)
    schedule = {
        "schedule": "* * * * *",
        "suspend": True,
        "jobTemplate": {"metadata": {"labels": {"apportion.dev/pool": team.name}}},
    }
    schedule["jobTemplate"]["spec"] = template["spec"]
    cluster.apply(
        [
            team.job("free", tolerations=[own], nodeSelector={"kubernetes.io/os": "linux"}),
            team.job("selector", nodeSelector={"pool": "b"}),
            team.job("affinity", affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": not_a}}),
            team.job("nowhere", nodeSelector={"disk": "tape"}),
            *(kueue, running, foreign, lost, failing),
            template | {"kind": "CronJob", "metadata": {"name": "nightly", "namespace": team.name}, "spec": schedule},
        ]
    )
    team.kubectl("create", "job", "tonight", "--from=cronjob/nightly")
    assert "rule out every node" in team.wait_for_event("nowhere", "NoSiteFits")
    assert "Kueue" in team.wait_for_event("kueue", "LeftAlone")
    team.wait_for_event("running", "NotSuspended")
    team.wait_for_event("lost", "PoolNotFound")
    stranger.wait_for_event("foreign", "NamespaceNotAdmitted")

    expected = {
        "free": ("idle", None),
        "selector": ("busy", None),
        "affinity": ("busy", None),
        "failing": ("idle", "Failed"),
        "tonight": ("idle", "Finished"),
    }

    team.until(lambda: {name: (row["site"], row["outcome"]) for name, row in team.routed_jobs().items()} == expected)
    assert team.routed_jobs()["tonight"]["class"] == f"{team.name}/nightly"
    for job in [
        *(team.get(f"jobs/{name}") for name in ("kueue", "running", "lost", "nowhere")),
        stranger.get("jobs/foreign"),
    ]:
        assert job["metadata"]["generation"] == 1
    pod = team.get("jobs/free")["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
    assert pod["tolerations"] == [own, {"key": "spot", "operator": "Exists"}]

    story = json.loads(cluster.apportion("explain", "--job=tonight", "--json").stdout)
    assert (story["state"], [scored["site"] for scored in story["candidates"]]) == ("Finished", ["idle", "busy"])
    assert_released_keys("explain (job)", story)
    team.until(lambda: team.status("busy", "site")["runningJobs"] == 2)
    busy, idle = json.loads(cluster.apportion("status", f"--pool={team.name}", "--json").stdout)["sites"]
    assert busy["index"] > idle["index"] + 0.1
    assert busy["readings"]["cpu"] == 0.9
    assert_released_keys("status (site)", busy)


def test_jobs_take_only_what_replicas_leave_and_replicas_wait_for_jobs(team):
    team.pool(None, nodeSelector={"matchLabels": {"pool": "a"}}, suspend=True)
    team.site("site", "a")
    team.batch_app("app", 1, up_to=3)
    team.cluster.apply([team.job(f"job-{n}") for n in range(3)])
    team.wait_for_event("job-0", "PoolSuspended")

    team.pool(5, suspend=False)
    assert "taken by replicas" in team.wait_for_event("job-2", "NoSiteFits")
    team.until(lambda: team.ready("app") == 3)
    team.batch_app("app", 3, up_to=5)
    team.wait_for_reason("app", "PoolCapacity", "Limited")
    assert (team.replicas("app"), counts(team)) == (3, {"site": 2, None: 1})
    assert team.status(team.name, "capacitypool")["heldByJobs"] == {"cpu": "20m"}

    team.kubectl("delete", "job/job-0")
    team.until(lambda: team.ready("app") == 4)
    assert team.placements() == {"job-1": "site", "job-2": None}


@pytest.mark.slow
def test_the_router_learns_from_its_own_log_which_site_is_fast(team, tmp_path):
    cluster, run_seconds = team.cluster, {"fast": 30, "slow": 240}
    team.pool(100)
    team.site("fast", "a", slots=16, maxJobs=12)
    team.site("slow", "b", slots=16, maxJobs=12)

    def routed(prefix, count):
        """The sites and the models of so many Jobs that wait together. They never run, and are deleted again."""
        cluster.apply([team.job(f"{prefix}-{number}", schedulerName="none") for number in range(count)])
        team.until(lambda: sum(job.startswith(prefix) for job in team.routed_jobs()) == count)
        rows = [row for job, row in team.routed_jobs().items() if job.startswith(prefix)]
        cluster.api.delete("jobs", team.name)
        team.until(lambda: not team.items("pods"))
        team.ticks(40)  # The router's memory of them fades.
        return Counter(row["site"] for row in rows), {row["model"] for row in rows}

    assert routed("logged", 24) == ({"fast": 12, "slow": 12}, {"hand-index"})
    # The operator's own decisions, with the outcomes that such sites would have given them.
    url = f"sqlite:///{tmp_path}/finished.db"
    with closing(Store(url, create=True)) as store:
        rows = team.operator.store.jobs.read(pool=team.name)
        store.jobs.write([replace(r, outcome="Finished", ended=r.time + run_seconds[r.site]) for r in rows], {})

    def train():
        flags = (f"--pool={team.name}", f"--store={url}", "--min-jobs=20", "--json")
        (router,) = json.loads(cluster.apportion("train", *flags).stdout)["routers"]
        return router

    assert routed("before", 10) == ({"fast": 5, "slow": 5}, {"hand-index"})
    name = train()["model"]
    team.wait_for_reason(name, "Trial", kind="routingmodel")
    # A trial long enough to be judged is tested on a simulated log.
    assert "may still be chance" in train()["message"]
    cluster.apportion("models", "promote", name, "--force")
    team.wait_for_reason(name, "Active", kind="routingmodel")
    sites, models = routed("after", 10)
    assert models == {name}
    assert sites["fast"] >= 8

    cluster.apportion("models", "rollback", f"--pool={team.name}")
    team.until(lambda: team.status("fast", "site")["model"] == "hand-index")
