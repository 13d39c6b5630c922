"""Real Jobs, released by the installed operator and run as processes on the sites' nodes."""

import json
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cluster import SYSTEM


def counts(team):
    return Counter(team.placements().values())


def node_in(team, pool):
    return team.cluster.get("nodes", f"--selector=pool={pool}")["items"][0]["metadata"]["name"]


def test_a_burst_fills_each_site_to_its_limit_and_the_rest_wait_for_room(team):
    cluster = team.cluster
    team.pool(100, {"interval": "15s", "window": "60s"})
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
    team.until(lambda: {row["job"]: row["outcome"] for row in cluster.routed_jobs(f"--pool={team.name}")}[doomed])
    nodes = {"large": node_in(team, "a"), "small": node_in(team, "b")}
    for pod in team.get("pods", "--field-selector=spec.nodeName!=")["items"]:
        assert pod["spec"]["nodeName"] == nodes[before.get(pod["metadata"]["labels"]["job-name"], "small")]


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
    failing["spec"]["ttlSecondsAfterFinished"] = 0
    template = team.job("nightly", 0.1)
    schedule = {"schedule": "* * * * *", "jobTemplate": {"metadata": {"labels": {"apportion.dev/pool": team.name}}}}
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

    def logged():
        return {row["job"]: row for row in cluster.routed_jobs(f"--pool={team.name}") if "nightly" not in row["job"]}

    team.until(lambda: {name: (row["site"], row["outcome"]) for name, row in logged().items()} == expected)
    assert logged()["tonight"]["class"] == f"{team.name}/nightly"
    for job in [*team.get("job/kueue", "job/running", "job/lost", "job/nowhere")["items"], stranger.get("job/foreign")]:
        assert job["metadata"]["generation"] == 1
    pod = team.get("job/free")["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
    assert pod["tolerations"] == [own, {"key": "spot", "operator": "Exists"}]

    story = json.loads(cluster.apportion("explain", "--job=tonight", "--json").stdout)
    assert (story["state"], [scored["site"] for scored in story["candidates"]]) == ("Finished", ["idle", "busy"])
    team.until(lambda: team.status("busy", "site")["runningJobs"] == 2)
    busy, idle = json.loads(cluster.apportion("status", f"--pool={team.name}", "--json").stdout)["sites"]
    assert busy["index"] > idle["index"] + 0.1
    assert busy["readings"]["cpu"] == 0.9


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


@pytest.mark.timeout(600)
def test_the_router_survives_a_kill_and_learns_from_its_own_log_which_site_is_fast(team):
    cluster, slow = team.cluster, {node_in(team, "b"): 8}
    cluster.install("trainer.enabled=true", "trainer.every=10000h")
    team.pool(100)
    team.site("fast", "a", slots=16, maxJobs=12)
    team.site("slow", "b", slots=16, maxJobs=12)

    def submit(prefix, count):
        cluster.apply([team.job(f"{prefix}-{n}", 0.5, slow) for n in range(count)])

    def finished(prefix, count):
        def rows():
            found = [row for row in cluster.routed_jobs(f"--pool={team.name}") if row["job"].startswith(prefix)]
            return len(found) == count and all(row["outcome"] == "Finished" for row in found) and found

        team.until(
            lambda: (
                sum(job["status"].get("succeeded", 0) for job in team.get("jobs")["items"]) == len(team.placements())
            )
        )
        return team.until(rows)

    def train():
        command = ("apportion", "train", f"--pool={team.name}", "--min-jobs=20", "--json")
        (router,) = json.loads(cluster.exec(SYSTEM, cluster.operator_pod(), *command, container="trainer"))["routers"]
        return router

    def measured(prefix):
        # Released together, or an early finish on the fast site would tilt the split whatever the model.
        team.pool(100, suspend=True)
        team.ticks(2)
        submit(prefix, 10)
        team.wait_for_event(f"{prefix}-9", "PoolSuspended")
        team.pool(100, suspend=False)
        rows = finished(prefix, 10)
        seconds = statistics.mean(row["completionSeconds"] for row in rows)
        return sum(row["site"] == "fast" for row in rows), seconds, {row["model"] for row in rows}

    try:
        team.wait_for_reason("slow", "Routing", kind="site")
        with ThreadPoolExecutor() as background:
            burst = background.submit(submit, "burst", 50)
            team.until(lambda: any(team.placements().values()))
            cluster.kill_operator()
            burst.result()
        rows = finished("burst", 50)
        assert Counter(pod["metadata"]["labels"]["job-name"] for pod in team.get("pods")["items"]) == Counter(
            f"burst-{n}" for n in range(50)
        )
        assert {job["metadata"]["generation"] for job in team.get("jobs")["items"]} == {2}
        assert {row["job"]: row["site"] for row in rows} == team.placements()

        fast_before, seconds_before, _ = measured("before")
        name = train()["model"]
        team.wait_for_reason(name, "Trial", kind="routingmodel")
        # A trial long enough to be judged is tested on a simulated log.
        assert "may still be chance" in train()["message"]
        cluster.apportion("models", "promote", name, "--force")
        team.wait_for_reason(name, "Active", kind="routingmodel")
        fast_after, seconds_after, models = measured("after")
        assert models == {name}
        assert fast_before == 5 < 8 <= fast_after
        assert seconds_after < seconds_before

        cluster.apportion("models", "rollback", f"--pool={team.name}")
        team.until(lambda: team.status("fast", "site")["model"] == "hand-index")
    finally:
        cluster.install()
