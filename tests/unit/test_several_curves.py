"""What the operator makes of the SLACurves that an app names, when there are several or one does not suit."""

from contextlib import closing

import pytest
from prometheus_client import generate_latest

from apportion_controller.store.log import Store
from apportion_loadgen.workloads import GPU
from apportion_models.domain.samples import Sample
from apportion_models.routing.job_value import unfit_curve
from support.operator_process import metric_sum
from support.specs import CURVE, QUERIES, batch, curves, resource
from support.virtual_cluster import POOL, new_cluster
from support.virtual_model_server import VirtualModelServer
from support.world import sla

QUEUE, DEMAND = {"queue": {"backlog": "rate(web)"}}, {"demand": {"query": "rate(web)", "perReplica": 10}}
CURVES = {
    "tail": {"percentile": 95, "objective": {"latency": "2s", "penaltyPerHour": 20}},
    "mean": {"objective": {"latency": "90ms", "penaltyPerHour": 20}},
    "median": CURVE | {"percentile": 50},
    "first-token": CURVE | {"signal": "TimeToFirstToken"},
    "few": batch((0, 0), (2, 2)),
    "many": batch((0, 0), (5, 5)),
}


@pytest.fixture
def cluster(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster = new_cluster(store, 40)
        for name, spec in CURVES.items():
            cluster.put(resource("SLACurve", name, spec, "shop"))
        cluster.start_operator()
        yield cluster
        cluster.loops.close()


def add_web(cluster, *names, **spec):
    cluster.add_app("web", 4, CURVE, rate=50, **curves(*names), **spec)


def status(cluster):
    return cluster.objects["managedapps"]["shop", "web"]["status"]


def test_status_and_metrics_show_each_objective_and_new_readings_alone_cost_no_write(cluster):
    add_web(cluster, "tail", "mean")
    cluster.run(80)
    cluster.edit("managedapps", "shop", "web", {"spec": {"maxReplicas": 19}})
    cluster.run(1)
    tail, mean = status(cluster)["decision"]["objectives"]
    assert (tail["curve"], tail["signal"], tail["percentile"], tail["targetSeconds"]) == ("tail", "Latency", 95, 2)
    assert tail["measuredSeconds"] == pytest.approx(3 * mean["measuredSeconds"], rel=1e-4)
    assert (tail["met"], mean["met"], tail.get("binds"), mean["binds"]) == (True, True, None, True)
    assert tail["wantedReplicas"] < mean["wantedReplicas"] <= cluster.replicas("web")

    writes, cluster.traffic["web"].rate = cluster.writes["status"], 49.5
    cluster.run(4)
    assert cluster.writes["status"] == writes
    page = generate_latest(cluster.services.telemetry.registry).decode()
    live = metric_sum(page, "apportion_objective_measured_seconds", curve="mean")
    assert 0.9 * mean["measuredSeconds"] < live < mean["measuredSeconds"]


@pytest.mark.parametrize(
    ("names", "spec", "words"),
    [
        (("tail", "few"), {}, "SLACurve few is a batch curve"),
        (("few", "tail"), {}, "SLACurve few is a batch curve"),
        (("few", "tail"), {"metrics": None}, "SLACurve tail judges latency, so spec.metrics must be set"),
        (("mean", "tail"), {"metrics": {"queries": QUERIES}}, "SLACurve tail judges p95, so spec.metrics.queries"),
        (("tail", "median"), {}, "SLACurve median judges p50, but spec.metrics.queries gives only"),
        (("mean", "tail"), {}, "SLACurve tail judges p95, but spec.metrics.queries gives only"),
        (("tail", "mean"), {"metrics": QUEUE}, "only one SLACurve"),
        (("few",), {"metrics": QUEUE}, "SLACurve few is a batch curve"),
        *[
            (("tail", "first-token"), {"metrics": metrics}, "SLACurve first-token judges TimeToFirstToken")
            for metrics in (QUEUE, DEMAND, None, {"preset": "istio"})
        ],
        (("few", "first-token"), {"metrics": {"preset": "vllm"}}, "batch curve"),
    ],
)
def test_a_curve_that_does_not_suit_holds_only_its_app(cluster, names, spec, words):
    add_web(cluster, *names, **spec)
    cluster.add_app("neighbour", 1, CURVES["few"])
    cluster.run(2)
    stalled = cluster.condition("web", "Stalled")
    assert (stalled["reason"], cluster.replicas("web"), cluster.replicas("neighbour")) == ("CurveMismatch", 4, 2)
    assert words in stalled["message"]


@pytest.mark.parametrize(("names", "metrics"), [(("few", "many"), None), (("tail", "mean"), DEMAND)])
def test_batch_work_and_demand_add_their_curves_up_and_time_nothing(cluster, names, metrics):
    add_web(cluster, *names, metrics=metrics)
    cluster.run(8)
    decision = status(cluster)["decision"]
    worth = {point["replicas"]: point["valuePerHour"] for point in decision["curve"]}
    assert worth[2] - worth[1] + decision["pricePerReplicaHour"] == pytest.approx(40 / 5 if metrics else 2)
    assert (cluster.replicas("web"), decision.get("objectives")) == (5, None)


def test_a_missing_curve_is_named_and_holds_the_app_which_then_goes_on_from_what_it_had_learned(cluster):
    def knee():
        return status(cluster)["decision"]["kneeRequestsPerSecond"]

    add_web(cluster, "tail", "mean")
    cluster.run(60)
    cluster.edit("managedapps", "shop", "web", {"spec": {"maxReplicas": 19}})
    cluster.run(1)
    learned, replicas = knee(), cluster.replicas("web")

    cluster.remove("slacurves", "shop", "mean")
    cluster.traffic["web"].rate = 10
    cluster.run(8)
    ready = cluster.condition("web", "Ready")
    assert (ready["reason"], cluster.replicas("web")) == ("CurveNotFound", replicas)
    assert "SLACurve mean does not exist" in ready["message"]

    cluster.traffic["web"].fault = [Sample({}, 0.0)]  # An idle app shows nothing from which to learn it again.
    cluster.put(resource("SLACurve", "mean", CURVES["mean"], "shop"))
    cluster.run(1)
    assert knee() == pytest.approx(learned, rel=0.05)


def test_a_model_server_shows_its_tokens_its_gpus_and_the_objective_that_it_misses(cluster):
    cluster.edit("capacitypools", "", POOL, {"spec": {"capacity": {GPU: 16}, "pricePerHour": {GPU: 2}}})
    VirtualModelServer(cluster, "web", 2, gpus=8).between_seconds = 0.06
    cluster.run(30)
    cluster.edit("managedapps", "shop", "web", {"spec": {"maxReplicas": 19}})
    cluster.run(1)
    seen, decision = status(cluster)["readings"], status(cluster)["decision"]
    assert (seen["promptTokensPerSecond"], seen["generatedTokensPerSecond"]) == (4000, 800)
    assert (seen["runningRequests"], seen["waitingRequests"], seen["kvCacheShare"]) == (48, 0, 0.4)
    first, between = decision["objectives"]
    assert (first["signal"], first["met"], first.get("binds")) == ("TimeToFirstToken", True, None)
    assert (between["measuredSeconds"], between["met"], between["binds"]) == (0.06, False, True)
    assert between["wantedReplicas"] > 2
    learned = decision["learnedReplica"]
    busy = 400 * learned["requestSeconds"] + 2000 * learned["promptTokenSeconds"]
    assert learned["busyShare"] == pytest.approx(busy, rel=0.05)
    page = generate_latest(cluster.services.telemetry.registry).decode()
    assert metric_sum(page, "apportion_held_devices", app_name="web", resource=GPU) == 16


def test_status_follows_a_model_server_whose_count_stands_with_one_write_in_ten_windows_at_most(cluster):
    def met():
        return [each["met"] for each in status(cluster)["decision"]["objectives"]]

    def before_write(path, body):
        if "managedapps" in path:
            written.append(cluster.now)

    # At this price it never wants a second replica, which would change its limit and so cause a write of its own.
    cluster.edit("capacitypools", "", POOL, {"spec": {"capacity": {GPU: 16}, "pricePerHour": {GPU: 1000}}})
    server, written = VirtualModelServer(cluster, "web", 1, gpus=8, maxReplicas=1, mode="Shadow"), []
    cluster.run(60)
    assert (met(), "learnedReplica" in status(cluster)["decision"]) == ([True, True], True)
    cluster.before_write = before_write
    cluster.run(45)
    assert written == []

    server.first_seconds = 1.1
    cluster.run(41)
    assert met() == [False, True]
    written.clear()
    for server.first_seconds in [0.9, 1.1] * 20:
        cluster.run(1)
    assert len(written) <= 1


def test_a_model_server_keeps_its_kind_and_its_learning_while_a_curve_is_missing_even_through_a_restart(cluster):
    def costs():
        learned = status(cluster)["decision"]["learnedReplica"]
        return [learned[name] for name in ("stepSeconds", "requestSeconds", "promptTokenSeconds")]

    server = VirtualModelServer(cluster, "web", 1, gpus=8, maxReplicas=1)
    cluster.run(60)
    cluster.edit("managedapps", "shop", "web", {"spec": {"startupTime": "30s"}})
    cluster.run(1)
    learned = costs()
    cluster.remove("slacurves", "shop", "first-token")
    for _ in range(2):
        cluster.run(2)
        assert (cluster.condition("web", "Ready")["reason"], status(cluster)["workKind"]) == ("CurveNotFound", "Tokens")
        cluster.loops.close()
        cluster.start_operator()
    server.requests_per_second = 0  # An idle server shows nothing from which to learn it again.
    cluster.put(resource("SLACurve", "first-token", CURVES["first-token"], "shop"))
    cluster.run(1)
    assert costs() == pytest.approx(learned, rel=0.01)


def test_an_app_whose_curve_is_missing_changes_its_kind_with_its_metrics(cluster):
    add_web(cluster, "absent")
    cluster.run(1)
    cluster.edit("managedapps", "shop", "web", {"spec": {"metrics": {"queries": None} | QUEUE}})
    cluster.run(1)
    assert status(cluster)["workKind"] == "Queue"


def test_a_curve_of_tokens_says_so_and_values_no_job():
    curve = sla(**CURVES["first-token"])
    assert curve.summary() == "p95 time to first token within 250ms, or -20/h"
    assert "judges TimeToFirstToken" in unfit_curve("first-token", "shop", curve.spec).message
