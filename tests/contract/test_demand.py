"""The demand kind's queries, on real servers that hold series as a kubelet leaves them."""

from dataclasses import replace

import numpy as np
import pytest

from apportion.commands.importing.notes import Notes
from apportion.commands.importing.queues import QUEUE_TRIGGERS
from apportion.commands.importing.triggers import Trigger, query_metrics
from apportion_controller.prometheus.client import PrometheusClient
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.readings import MetricsReader
from apportion_models.kinds.registry import metric_source
from apportion_models.specs.app import ScaleTargetRef
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from apportion_testing.backfill import Series, write
from support.demand import cpu_series, pod, terminating
from support.members import member
from support.servers import KINDS, VictoriaMetrics, query_server
from support.specs import POOL

START, STEP, LAST = 1_700_000_000, 15, 40
# The newest sample is 25 s old, as cAdvisor's often are.
NOW = START + STEP * LAST + 25
CPU = {"demand": {"cpuUtilization": 50}}
LONG = "a-name-so-long-that-kubernetes-cuts-its-pods-names-short-indeed"
WITH_PROXY = {"main": "750m", "proxy": "250m"}


def use(name, cores, first=0, last=LAST, namespace="shop", **labels):
    return cpu_series(namespace, name, cores, first, last, STEP, **labels)


SERIES = [
    *(use(f"web-5d8f-x7k2{n}", 0.75) for n in "bc"),
    *(use(f"web-5d8f-x7k2{n}", 0.75, job="cadvisor") for n in "bc"),
    *(use(f"web-5d8f-x7k2{n}", 0.76, container=None) for n in "bc"),
    *(use(f"web-5d8f-x7k2{n}", 0.01, container="POD") for n in "bc"),
    use("web-api-7c4b-a", 9),
    use("web-migrate-x7k2b", 9),
    use("web-5d8f-x7k2b", 9, namespace="bank"),
    use("mesh-1-a", 0.6),
    use("mesh-1-a", 0.4, container="proxy"),
    use("mesh-1-b", 0.1, container="proxy"),
    # The container that ended is served for five minutes more, since explicit timestamps get no staleness marker.
    use("crashed-5d8f-x7k2b", 3, last=LAST - 3, id="old"),
    use("crashed-5d8f-x7k2b", 0.5, first=LAST - 2, id="new"),
    use("reset-1-a", 0.5)._replace(values=np.r_[np.arange(LAST - 1) * 7.5, 1, 8.5]),
    use("young-1-a", 1),
    use("young-1-b", np.r_[4, 4, 4, 4, 1], first=LAST - 4),
    use("young-1-c", 4, first=LAST - 8, last=LAST - 4, container="init"),
    use("young-1-c", 1, first=LAST - 3),
    use("stale-5d8f-x7k2b", 0.1, last=LAST - 8),
    use("jump-1-a", np.r_[np.ones(LAST), 1e9]),
    use("db-0", 1),
    use(f"{LONG[:58]}x7k2p", 1),
    Series("work", {"queue": "a"}, 0, np.full(LAST + 1, 250.0)),
    Series("work", {"queue": "b"}, 0, np.full(LAST + 1, 100.0)),
    *(
        Series(name, labels, 0, np.full(LAST + 1, float(value)))
        for name, labels, value in [
            ("kube_deployment_status_replicas_ready", {"namespace": "shop", "deployment": "web"}, 4),
            *(("kafka_consumergroup_lag", {"consumergroup": "g", "topic": "a", "job": job}, 5) for job in "xy"),
            ("kafka_consumergroup_lag", {"consumergroup": "g", "topic": "b"}, 7),
            ("kafka_consumergroup_lag", {"consumergroup": "g", "topic": "uncommitted"}, -1),
            ("rabbitmq_queue_messages_ready", {"queue": "mail.eu"}, 2),
            ("rabbitmq_detailed_queue_messages_ready", {"queue": "mail.us"}, 3),
            ("rabbitmq_detailed_queue_messages_ready", {"queue": "email.us"}, 50),
        ]
    ),
    Series("old_work", {}, 0, np.zeros(LAST - 10)),
]


@pytest.fixture(scope="module", params=[KINDS[0], *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[1:])])
def prometheus(request, tmp_path_factory):
    with query_server(request.param, tmp_path_factory.mktemp("prometheus")) as server:
        write(server.url, SERIES, START, STEP, ended=False)
        write(server.url, [cpu_series("shop", "seldom-1-a", 1, 0, 10, 60)], START, 60, ended=False)
        server.flush()
        yield server


def app(name, pods, metrics=CPU, namespace="shop", kind="Deployment", tenant=UNCAPPED):
    made = member(name, metrics, namespace)
    spec = made.app.spec.model_copy(update={"scale_target_ref": ScaleTargetRef(kind=kind, name=name)})
    pods = [pod(each, NOW) if isinstance(each, str) else each for each in pods]
    return replace(made, app=replace(made.app, spec=spec, tenant=tenant), pods=pods)


def read(prometheus, *members, now=NOW):
    pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": prometheus.url}})
    return MetricsReader(PrometheusConnection()).read(pool, members, now)


def outcome(prometheus, one):
    [seen] = read(prometheus, one)
    if seen.problem:
        return seen.problem.reason
    doubt = [seen.reading.doubt.reason] if seen.reading.doubt else []
    return round(seen.reading.replicas, 6), seen.reading.unmeasured_replicas, *doubt


WEB = ["web-5d8f-x7k2b", "web-5d8f-x7k2c"]
INIT = {"initContainers": [{"name": "init", "resources": {"requests": {"cpu": "8"}}}], "overhead": {"cpu": "1"}}
SIDECAR = {"initContainers": [{"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}}]}
CASES = {
    "copies, sums, pause containers and namesakes do not count": (app("web", WEB), (3, 0)),
    "a terminating pod does not count": (app("web", [WEB[0], terminating(pod(WEB[1], NOW))]), (1.5, 0)),
    "cores need no request": (
        app("web", [pod(name, NOW, requests={"main": None}) for name in WEB], {"demand": {"cpuPerReplica": 0.25}}),
        (6, 0),
    ),
    "a percentage needs one": (app("web", [pod(WEB[0], NOW, requests={"main": None})]), "InvalidSpec"),
    "init containers and overhead are not requests": (app("web", [pod(WEB[0], NOW, **INIT)]), (1.5, 0)),
    "a request for the whole pod is": (app("web", [pod(WEB[0], NOW, resources={"requests": {"cpu": "3"}})]), (0.5, 0)),
    "a sidecar counts": (app("mesh", [pod("mesh-1-a", NOW, requests=WITH_PROXY)]), (2, 0)),
    "so does a native one": (app("mesh", [pod("mesh-1-a", NOW, **SIDECAR)]), (1, 0)),
    "one container can be picked": (
        app("mesh", [pod("mesh-1-a", NOW, requests=WITH_PROXY)], CPU | {"matchLabels": {"container": "main"}}),
        (1.6, 0),
    ),
    "a sidecar alone is not the pod": (
        app("mesh", [pod(f"mesh-1-{n}", NOW, requests=WITH_PROXY) for n in "ab"]),
        (2, 2, "PartialData"),
    ),
    "a container that ended does not count": (app("crashed", ["crashed-5d8f-x7k2b"]), (1, 0)),
    "a counter may start again": (app("reset", ["reset-1-a"]), (1, 0)),
    "what a pod burns to start is not load": (
        app("young", ["young-1-a", pod("young-1-b", NOW, age=90, ready_for=35)]),
        (2, 2),
    ),
    "nor is its init container": (app("young", [pod("young-1-c", NOW, age=150, ready_for=65)]), (2, 0)),
    "a pod that is not yet Ready carries nothing": (
        app("young", ["young-1-a", pod("young-1-b", NOW, age=90, unready_for=90)]),
        (2, 0),
    ),
    "nor does one that never was": (app("web", [WEB[0], pod(WEB[1], NOW, unready_for=3595)]), (1.5, 0)),
    "an old pod that fails its probes counts": (app("web", [WEB[0], pod(WEB[1], NOW, unready_for=20)]), (3, 0)),
    "a new pod need have no series yet": (app("web", [pod("web-5d8f-x7k2d", NOW, age=20, ready_for=10)]), (0, 2)),
    "an old one should": (app("web", [*WEB, "web-5d8f-x7k2d"]), (3, 2, "PartialData")),
    "one scrape in a window is enough": (app("seldom", ["seldom-1-a"]), (2, 0)),
    "old samples": (app("stale", ["stale-5d8f-x7k2b"]), "StaleData"),
    "no series is never idle": (app("none", ["none-1-a"], CPU | {"whenEmpty": "Idle"}), "NoData"),
    "a counter that jumps": (app("jump", ["jump-1-a"]), "InvalidData"),
    "a StatefulSet": (app("db", ["db-0"], kind="StatefulSet"), (2, 0)),
    "a custom kind's pods may have any name": (app("other", ["db-0"], kind="Cluster"), (2, 0)),
    "a long name": (app(LONG, [f"{LONG[:58]}x7k2p"]), (2, 0)),
    "matchLabels cannot leave the namespace": (app("web", WEB, CPU | {"matchLabels": {"namespace": "bank"}}), (3, 0)),
    "nor can a confined tenant's namespaceLabel": (
        app(
            "web", WEB, CPU | {"namespaceLabel": "job"}, tenant=UNCAPPED.model_copy(update={"allow_raw_queries": False})
        ),
        "RawQueriesForbidden",
    ),
}


@pytest.mark.parametrize(("one", "expected"), CASES.values(), ids=CASES)
def test_cpu_use(prometheus, one, expected):
    assert outcome(prometheus, one) == expected


def test_late_samples_read_the_same_at_any_age_although_a_rate_would_fall(prometheus):
    moments = [NOW - 25 + age for age in (0, 14, 29, 44, 80)]
    assert {read(prometheus, app("web", WEB), now=now)[0].reading.replicas for now in moments} == {3}
    query = 'rate(container_cpu_usage_seconds_total{pod="db-0"}[60s])'
    [rate] = PrometheusClient(prometheus.url).query(query, moments[2], 30)
    assert rate.value < 0.7 or isinstance(prometheus, VictoriaMetrics)  # Its rate is of another kind.


@pytest.mark.parametrize(("name", "expected"), [("web", [3]), ("crashed", [1]), ("stale", [])])
def test_the_past_is_read_without_the_pods(prometheus, name, expected):
    source = metric_source(app(name, []).app, CapacityPoolSpec.model_validate(POOL).prometheus)
    samples = PrometheusClient(prometheus.url).query(source.query_of_the_past(1000), NOW, 30)
    assert [sample.value for sample in samples] == expected


def test_apps_share_their_queries_and_each_gets_its_own_pods(prometheus, monkeypatch):
    asked, stream = [], PrometheusConnection.stream

    def recorded(*arguments):
        for query, answer in stream(*arguments):
            asked.append(query)
            yield query, answer

    monkeypatch.setattr(PrometheusConnection, "stream", recorded)
    apps = [app("web", WEB), app("web-api", ["web-api-7c4b-a"]), app("web", WEB[:1], namespace="bank")]
    assert [seen.reading.replicas for seen in read(prometheus, *apps)] == [3, 18, 18]
    assert len([query for query in asked if "container_cpu" in query.promql]) == 3


@pytest.mark.parametrize(
    ("query", "more", "expected"),
    [
        ("sum(work)", {}, (3.5, 0)),
        ("scalar(sum(work)) # a comment", {}, (3.5, 0)),
        ("work", {}, "AmbiguousData"),
        ("nothing", {}, "NoData"),
        ("nothing", {"whenEmpty": "Idle"}, (0, 0)),
        ("nothing", {"livenessQuery": "sum(work)"}, (0, 0)),
        ("nothing", {"livenessQuery": "sum(work) * 0"}, "NoData"),
        ("sum(old_work)", {"whenEmpty": "Idle"}, "StaleData"),
        ("-sum(work)", {}, "InvalidData"),
        ("sum(work) / 0", {}, "InvalidData"),
        ("sum(", {}, "QueryFailed"),
    ],
)
def test_a_query(prometheus, query, more, expected):
    assert outcome(prometheus, app("any", [], {"demand": {"query": query, "perReplica": 100}} | more)) == expected


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("prometheus", {"query": "avg(work) # for each pod", "threshold": "1"}, 700),
        ("kafka", {"consumerGroup": "g"}, 12),
        ("rabbitmq", {"queueName": r"^mail\.", "useRegex": "true"}, 5),
    ],
)
def test_the_queries_that_import_writes(prometheus, kind, settings, expected):
    trigger = Trigger(kind, "", settings, "Value")
    if kind == "prometheus":
        query = query_metrics(trigger, "shop", app("web", []).app.spec.scale_target_ref, Notes())["demand"]["query"]
    else:
        query = QUEUE_TRIGGERS[kind](trigger)["queue"]["backlog"]
    assert [sample.value for sample in PrometheusClient(prometheus.url).query(query, NOW, 30)] == [expected]
