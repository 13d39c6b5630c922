"""Apps that are scaled on CPU, by the operator and by the controller manager's own HorizontalPodAutoscaler."""

import asyncio
from datetime import UTC, datetime

import pytest

from apportion_loadgen.workloads import batch_container, workload
from apportion_testing.backfill import write
from support.cpu_metrics import CpuUse, cpu_metrics
from support.demand import cpu_series
from support.stepped import INTERVAL_SECONDS
from support.team import OBJECTIVE, POD_MILLICORES
from support.waiting import until

pytestmark = pytest.mark.slow

CPU = {"demand": {"cpuUtilization": 60}}
# Each pod's use, as a percentage of its request. None is a pod without metrics.
USES = {
    "just-above-tolerance": [70, 70, 62],
    "at-tolerance": [70, 70, 60, 60, 70],
    "fraction-dropped": [120, 120, 121],
    "uneven": [150, 10],
    "idle": [10, 20, 10, 30],
    "missing-going-up": [150, 150, None],
    "missing-turns-it-round": [70, 70, None],
}


def pods_by_app(team):
    found = {}
    for metadata in (pod["metadata"] for pod in team.items("pods")):
        found.setdefault(metadata["labels"]["app"], []).append(metadata["name"])
    return found


class Kubelets:
    """Reports CPU use in each of the operator's steps, with cAdvisor's late timestamps."""

    def __init__(self, team, cores_by_pod):
        self._team, self._cores_by_pod, self._seconds = team, cores_by_pod, {}
        team.operator.before_step.append(self._report)

    def _report(self, now):
        # Minutes of virtual time would otherwise pass while a real pod starts, and it would be taken for stuck.
        self._team.wait_for_pods()
        series = []
        for pod, cores in self._cores_by_pod().items():
            self._seconds[pod] = self._seconds.get(pod, 0) + cores * INTERVAL_SECONDS
            series.append(cpu_series(self._team.name, pod, self._seconds[pod], 0, 0, 1))
        write(self._team.prometheus_url, series, now - 12, INTERVAL_SECONDS, ended=False)


@pytest.mark.local_only
def test_it_wants_what_the_real_hpa_sets(team):
    team.pool(pods=1000)
    for app, uses in USES.items():
        team.workload(app, len(uses), cpu="100m")
    team.wait_for_pods()
    cores = {
        app: {pod: use / 1000 for pod, use in zip(pods, USES[app], strict=True) if use is not None}
        for app, pods in pods_by_app(team).items()
    }
    Kubelets(team, lambda: {pod: used for pods in cores.values() for pod, used in pods.items()})
    team.ticks(10)
    at_once = {"scaleDown": {"stabilizationWindowSeconds": 0}}
    for app in USES:
        team.manage(app, OBJECTIVE, mode="Shadow", metrics=CPU, behavior=at_once)
    team.ticks(1)
    ours = {app: team.status(app)["decision"]["wantedReplicas"] for app in USES}

    async def use(_, app):
        return [CpuUse(pod, used, datetime.now(UTC), 0.001) for pod, used in cores[app].items()]

    def first_choice(app):
        target = {"type": "Utilization", "averageUtilization": 60}
        spec = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": app},
            "maxReplicas": 20,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            "behavior": at_once,
        }
        metadata = {"name": app, "namespace": team.name}
        hpa = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec}
        team.cluster.apply([hpa])
        path = "{.status.currentMetrics[0].resource.name} {.status.desiredReplicas}"
        found = until(
            lambda: (text := team.kubectl("get", "hpa", app, "-o", f"jsonpath={path}")).startswith("cpu") and text
        )
        team.kubectl("delete", "hpa", app)
        return int(found.split()[1])

    async def choices():
        async with cpu_metrics(team.cluster, use):
            try:
                counts = await asyncio.gather(*(asyncio.to_thread(first_choice, app) for app in USES))
                return dict(zip(USES, counts, strict=True))
            finally:
                team.kubectl("delete", "apiservice", "v1beta1.metrics.k8s.io")

    theirs = asyncio.run(choices())
    assert ours == theirs
    assert {(count > len(USES[app])) - (count < len(USES[app])) for app, count in theirs.items()} == {-1, 0, 1}


def test_an_active_app_follows_its_own_pods_cpu_and_yields_to_a_neighbour(team):
    team.pool(pods=8)
    team.cluster.apply([workload(team.name, "web-api", 1, batch_container(), cpu="1m")])
    team.workload("web", 2)
    # Were this taken for the request, the app would look twice as busy.
    team.manage("web", OBJECTIVE, metrics=CPU, replicaResources={"memory": "1Mi", "cpu": "5m"})
    team.wait_for_pods()
    load = {"replicas": 5}

    def cores_by_pod():
        pods = pods_by_app(team)
        own = load["replicas"] * 0.6 * POD_MILLICORES / 1000 / len(pods["web"])
        return dict.fromkeys(pods["web"], own) | dict.fromkeys(pods["web-api"], 5)

    def settles_at(replicas):
        team.until(lambda: team.replicas("web") == replicas)
        team.wait_for_pods()
        team.ticks(25)
        assert (team.replicas("web"), team.condition("web")["status"]) == (replicas, "True")

    Kubelets(team, cores_by_pod)
    settles_at(5)
    assert team.status("web")["readings"]["demandedReplicas"] == pytest.approx(5, abs=0.1)
    team.batch_app("urgent", 1, worth=100, up_to=5)
    settles_at(3)
    team.kubectl("delete", "mapp/urgent", "deploy/urgent")
    load["replicas"] = 1.5
    settles_at(2)
