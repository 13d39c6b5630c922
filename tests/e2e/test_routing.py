"""Real Jobs, released by the installed operator and run on the sites' nodes."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from apportion_loadgen.workloads import condition_holds
from support.cluster import SYSTEM
from support.history import states
from support.installed import PERSISTENT
from support.waiting import until

SITE_ANNOTATION = "apportion.dev/site"


def wait_for_outcomes(team, count):
    """Returns the log's rows, by Job."""
    team.until(lambda: all(job["status"].get("succeeded") for job in team.items("jobs")))
    # The rows follow within a second, so on a real node this starts `apportion export` once or twice.
    return until(
        lambda: len(rows := team.routed_jobs()) == count and all(row["outcome"] for row in rows.values()) and rows,
        pause_seconds=1,
    )


def test_a_burst_runs_on_its_sites_nodes_within_their_limits_and_is_logged(team):
    cluster, limits = team.cluster, {"large": 4, "small": 2}
    team.operator.install()
    # The interval is long, so only the end of a Job can release the next in time.
    team.pool(100, {"interval": "15s", "window": "60s"})
    team.site("large", "a", maxJobs=limits["large"])
    team.site("small", "b", maxJobs=limits["small"])
    team.wait_for_reason("small", "Routing", kind="site")
    team.wait_for_reason("large", "Routing", kind="site")
    # It is deleted as it fails, so only a watch can see how it ended.
    failing = team.job("failing")
    failing["spec"]["template"]["spec"]["containers"][0]["command"] = ["false"]
    failing["spec"]["ttlSecondsAfterFinished"] = 0
    with team.history("jobs", "pods") as history:
        cluster.apply([failing, *(team.job(f"job-{number}", 1) for number in range(12))])
        rows = wait_for_outcomes(team, 13)
        changes = history.complete()

    assert Counter(row["outcome"] for row in rows.values()) == {"Finished": 12, "Failed": 1}
    for _, state in states(changes):
        unfinished = [job for job in state["jobs"].values() if not has_ended(job)]
        running = Counter(job["metadata"].get("annotations", {}).get(SITE_ANNOTATION) for job in unfinished)
        assert all(running[site] <= most for site, most in limits.items())
    pools = {node["metadata"]["name"]: node["metadata"]["labels"].get("pool") for node in cluster.api.items("nodes")}
    pods = [pod for change in changes if change.kind == "pods" for pod in change.bodies if "nodeName" in pod["spec"]]
    ran_in = {pod["metadata"]["labels"]["job-name"]: pools[pod["spec"]["nodeName"]] for pod in pods}
    assert ran_in == {job: {"large": "a", "small": "b"}[row["site"]] for job, row in rows.items()}


def has_ended(job):
    return any(condition_holds(job, ending) for ending in ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_router_survives_a_kill_and_the_sidecar_trains_on_its_log(team):
    cluster, operator = team.cluster, team.operator
    operator.install(PERSISTENT, "trainer.enabled=true", "trainer.every=10000h")
    team.pool(100)
    team.site("fast", "a", slots=16, maxJobs=6)
    team.site("slow", "b", slots=16, maxJobs=6)
    team.wait_for_reason("slow", "Routing", kind="site")
    jobs = [team.job(f"burst-{number}", 0.5, {cluster.node_in("b"): 8}) for number in range(50)]
    with ThreadPoolExecutor() as background:
        burst = background.submit(cluster.apply, jobs)
        team.until(lambda: any(team.placements().values()))
        operator.kill(operator.pods()[0])
        burst.result()
    operator.wait_until_ready()

    rows = wait_for_outcomes(team, 50)
    assert {row["outcome"] for row in rows.values()} == {"Finished"}
    assert sorted(pod["metadata"]["labels"]["job-name"] for pod in team.items("pods")) == sorted(rows)
    assert {job["metadata"]["generation"] for job in team.items("jobs")} == {2}
    assert {job: row["site"] for job, row in rows.items()} == team.placements()

    command = ("apportion", "train", f"--pool={team.name}", "--min-jobs=20", "--json")
    (router,) = json.loads(cluster.exec(SYSTEM, operator.pods()[0], *command, container="trainer"))["routers"]
    team.wait_for_reason(router["model"], "Trial", kind="routingmodel")
