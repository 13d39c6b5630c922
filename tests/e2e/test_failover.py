"""Two replicas on PostgreSQL, with a CronJob that trains."""

import base64

import pytest

from support.cluster import SYSTEM, restricted_namespace
from support.history import states
from support.team import OBJECTIVE, condition_of

IDLE = {"queries": {"requestsPerSecond": "vector(0)", "meanLatency": "vector(0)", "percentileLatency": "vector(0)"}}


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": SYSTEM}, "stringData": data}


@pytest.mark.local_only
def test_the_standby_takes_over_from_a_killed_leader_and_a_cron_job_trains(team, postgresql):
    cluster, operator = team.cluster, team.operator
    url = postgresql.url(postgresql.new_database())
    cluster.apply([restricted_namespace(SYSTEM), secret("database", uri=url), secret("prometheus", token="t0ken")])
    operator.install("replicas=2", "store.postgresql.secretName=database", "trainer.enabled=true")
    operator.wait_until_ready()

    def holder():
        return cluster.api.get("lease/apportion", SYSTEM)["spec"]["holderIdentity"]

    team.pool(9, prometheus={"url": cluster.prometheus_url, "window": "4s", "secretRef": {"name": "prometheus"}})
    team.workload("idle", 5)
    team.manage("idle", OBJECTIVE, metrics=IDLE, minReplicas=5)
    logged = team.until(team.transitions)
    (leader,) = (pod for pod in operator.pods() if "apportion_leader 1.0" in operator.page(pod=pod))
    (standby,), first_holder = set(operator.pods()) - {leader}, holder()
    assert "apportion_recommended_replicas{" not in operator.page(pod=standby)

    with team.history("deploy", "mapp") as history:
        operator.kill(leader)
        team.patch("mapp/idle", minReplicas=1)
        team.until(lambda: team.replicas("idle") == 1)
        seen = [state for _, state in states(history.complete()) if all(state.values())]
    assert holder() != first_holder
    # The new leader wanted fewer at once, and waited for a window of its own.
    waits = [state for state in seen if condition_of(state["mapp"]["idle"], "Limited").get("reason") == "Settling"]
    assert waits[0]["deploy"]["idle"]["spec"]["replicas"] == 5
    team.until(lambda: team.transitions()[-1]["replicas"] == 1)
    assert team.transitions()[: len(logged)] == logged

    cluster.kubectl("-n", SYSTEM, "create", "job", "now", "--from=cronjob/apportion-trainer")
    cluster.kubectl("-n", SYSTEM, "wait", "--for=condition=Complete", "job/now", "--timeout=120s")
    (trainer,) = cluster.api.items("pods", SYSTEM, labelSelector="job-name=now")
    said = cluster.logs(SYSTEM, trainer["metadata"]["name"])
    assert "The log holds" in said
    said += operator.log() + cluster.kubectl("get", "apportion,events", "-A", "-o", "json")
    for hidden in ("t0ken", postgresql.password, base64.b64encode(b"t0ken").decode()):
        assert hidden not in said
