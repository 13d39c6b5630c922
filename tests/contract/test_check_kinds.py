"""`apportion check` of queue workers, demand, schedules and Jobs, against the real API server and a real Prometheus."""

import json
import time

import pytest
import yaml

from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.workloads import batch_container, workload
from apportion_models.units import seconds_of
from apportion_testing.backfill import backfilled
from support import queue_sources as source
from support.command import apportion
from support.demand import cpu_series
from support.specs import APP, resource
from support.waiting import until

NAMESPACE = "kinds"
CURVES = {"patient": ("10m", 20), "hasty": ("20s", 20), "cheap": ("10m", 0.01)}
SERIES = [
    *source.rabbitmq("orders"),
    *source.rabbitmq("mail"),
    *source.rabbitmq("mail", vhost="staging"),
    *source.rabbitmq_gauges("videos", backlog=0, in_flight=12),
    *source.rabbitmq_counters("videos", published=0.1, acked=0.1),
    *source.kafka("clicks", partitions=3),
    *source.sqs("uploads"),
    source.series("work", 250, {}),
]


def queue(name, preset="rabbitmq", **metrics):
    return {"metrics": {"queue": {"preset": preset, "name": name}} | metrics}


def curve(name):
    return {"slaRef": {"name": name}}


def demand(query="work", per_replica=100, **metrics):
    return {"metrics": {"demand": {"query": query, "perReplica": per_replica}} | metrics}


CPU, SALE = {"demand": {"cpuUtilization": 50}}, {"start": "0 9 * * *", "end": "0 11 * * *", "timeZone": "UTC"}
# For each app: its spec, and all of its warnings and errors, as a level, a reason and words of the message.
APPS = {
    "sound": (queue("orders"), []),
    "misspelt": (queue("order"), [("error", "NoData", 'The nearest names: "orders"')]),
    "unknown": (queue("zzz"), [("error", "NoData", 'Queues that have series: "mail", "orders", "videos".')]),
    "hidden": (queue("order", whenEmpty="Idle"), [("warning", "NoData", "which is read as an empty queue")]),
    "wrong-preset": (queue("clicks"), [("error", "NoData", "found with preset: kafka")]),
    "wrong-label": (
        queue("orders", namespaceLabel="namespace"),
        [("error", "NoData", 'have namespace "brokers", and not "kinds"')],
    ),
    "no-exporter": (queue("zzz", "celery"), [("error", "NoData", "--queues")]),
    "ambiguous": (queue("mail"), [("error", "AmbiguousData", 'The values of vhost: "/", "staging".')]),
    "partitioned": (
        queue("clicks", "kafka"),
        [("warning", "PartialData", "partitions"), ("warning", "AbovePartitions", "at most 3")],
    ),
    "slow-to-wake": (
        queue("orders") | curve("hasty") | {"minReplicas": 0, "startupTime": "40s"},
        [("warning", "ObjectiveOutOfReach", "Set minReplicas to 1")],
    ),
    "seen-late": (queue("uploads", "sqs") | curve("hasty"), [("warning", "ObjectiveOutOfReach", "before it is seen")]),
    "underpaid": (queue("orders") | curve("cheap") | {"minReplicas": 0}, [("warning", "PenaltyTooLow", "1 replica ")]),
    "killed-early": (queue("videos"), [("warning", "GraceTooShort", "but is killed 30s after")]),
    "raw": ({"metrics": {"queue": {"backlog": "work"}}}, [("warning", "NotConfigured", "queue.inFlight")]),
    "demanded": (demand(), []),
    "wrong-unit": (demand(per_replica=1), [("warning", "ObjectiveMissed", "above its maxReplicas of 10")]),
    "absurd": (demand(per_replica=1e-11), [("error", "InvalidData", "absurd")]),
    "no-demand": (demand("wrok"), [("error", "NoData", "wrok")]),
    "cheap-demand": (demand() | curve("cheap"), [("warning", "PenaltyTooLow", "3 replicas")]),
    "bad-zone": (
        demand() | {"schedules": [SALE | {"timeZone": "Mars/Base", "minReplicas": 2}]},
        [("error", "InvalidSpec", "Mars/Base")],
    ),
    "huge-sale": (
        demand() | {"maxReplicas": 900, "schedules": [SALE | {"minReplicas": 900}]},
        [("warning", "FloorsExceedCapacity", "900")],
    ),
}


def checked(api, folder, series, specs, *, code, interval="15s", window="60s"):
    """By name, the findings of each resource. The series reach some minutes into the future, to stay fresh."""
    with backfilled(cluster_tools(print), folder, series, time.time() - 200, source.STEP_SECONDS) as prometheus:
        pool = {"capacity": {"cpu": 50}, "interval": interval, "prometheus": {"url": prometheus.url, "window": window}}
        documents = [resource("CapacityPool", "p", pool)]
        for name, (latency, penalty) in CURVES.items():
            objective = {"objective": {"latency": latency, "penaltyPerHour": penalty}}
            documents.append(resource("SLACurve", name, objective, NAMESPACE))
        for name, spec in specs.items():
            target = {"scaleTargetRef": {"kind": "Deployment", "name": name}, "poolRef": {"name": "p"}}
            documents.append(
                resource("ManagedApp", name, target | curve("patient") | {"maxReplicas": 10} | spec, NAMESPACE)
            )
        (folder / "apps.yaml").write_text(yaml.safe_dump_all(documents))
        done = apportion("check", folder / "apps.yaml", f"--kubeconfig={api.kubeconfig}", "--json", code=code)
    return {subject["name"].partition("/")[2]: subject["findings"] for subject in json.loads(done.stdout)["subjects"]}


@pytest.fixture(scope="module")
def findings(api, tmp_path_factory):
    api.kubectl("create", "namespace", NAMESPACE)
    api.apply([workload(NAMESPACE, name, 1, batch_container(), grace_seconds=30) for name in APPS])
    yield checked(
        api, tmp_path_factory.mktemp("check"), SERIES, {name: spec for name, (spec, _) in APPS.items()}, code=2
    )
    api.kubectl("delete", "namespace", NAMESPACE, "--wait=false")


@pytest.mark.parametrize("name", APPS)
def test_an_app_gets_the_findings_of_its_kind_and_no_others(findings, name):
    faults, expected = [each for each in findings[name] if each["level"] != "note"], APPS[name][1]
    assert [(each["level"], each["reason"]) for each in faults] == [entry[:2] for entry in expected], faults
    for each, (*_, words) in zip(faults, expected, strict=True):
        assert words in each["message"]


def test_the_readings_are_shown(findings):
    sound, demanded = (" ".join(each["message"] for each in findings[name]) for name in ("sound", "demanded"))
    assert "waiting, 5 in flight, 20.0/s arriving, 12.0/s finished" in sound
    assert 'namespace "brokers", vhost "/"' in sound
    assert "A demand of 2.5 replicas" in demanded


@pytest.mark.slow
def test_rabbitmqs_sum_of_all_queues_is_recognised(api, findings, tmp_path):
    summed = [source.series("rabbitmq_queue_messages_ready", 9, {})]
    (found,) = checked(api, tmp_path, summed, {"sound": queue("orders")}, code=2)["sound"]
    assert "adds all queues up" in found["message"]


@pytest.mark.slow
def test_a_jobs_curve_is_looked_for_in_the_cluster(api, findings, tmp_path):
    api.apply([resource("SLACurve", "stored", {"objective": {"latency": "1h", "penaltyPerHour": 1}}, NAMESPACE)])
    jobs = [
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "labels": {"apportion.dev/pool": "p"},
                "annotations": {"apportion.dev/sla": name},
            },
            "spec": {"suspend": True},
        }
        for name in ("stored", "absent")
    ]
    (tmp_path / "jobs.yaml").write_text(yaml.safe_dump_all(jobs))
    text = apportion("check", tmp_path / "jobs.yaml", f"--kubeconfig={api.kubeconfig}").stdout
    assert "Job kinds/stored: ok" in text
    assert "0 errors and 1 warning" in text


@pytest.mark.slow
def test_without_files_the_clusters_cron_jobs_are_checked(api, findings):
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}}
    template = {"metadata": {"annotations": {"apportion.dev/sla": "absent"}}, "spec": {"template": pod}}
    spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": template}
    metadata = {"name": "nightly", "namespace": NAMESPACE}
    cron_job = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec}
    api.apply([cron_job, resource("ManagedApp", "any", APP, NAMESPACE)])
    text = apportion("check", "-n", NAMESPACE, f"--kubeconfig={api.kubeconfig}", code=2).stdout
    assert "SLACurve absent does not exist" in text.partition("CronJob kinds/nightly")[2]


@pytest.mark.slow
def test_cpu_series_under_another_namespace_label_are_found(api, findings, tmp_path):
    def ready_pod():
        pod = json.loads(api.kubectl("-n", NAMESPACE, "get", "pods", "-l", "app=cpu", "-o", "json"))["items"][0]
        ready = {each["type"]: each for each in pod["status"]["conditions"]}["Ready"]
        settled = ready["status"] == "True" and time.time() - seconds_of(ready["lastTransitionTime"]) > 8
        return settled and pod["metadata"]["name"]

    api.apply([workload(NAMESPACE, "cpu", 1, batch_container())])
    used = cpu_series("monitoring", until(ready_pod), 0.5, 0, 40, source.STEP_SECONDS, exported_namespace=NAMESPACE)
    (found,) = checked(api, tmp_path, [used], {"cpu": {"metrics": CPU}}, code=2, interval="1s", window="2s")["cpu"]
    assert "Set spec.metrics.namespaceLabel to exported_namespace." in found["message"]
