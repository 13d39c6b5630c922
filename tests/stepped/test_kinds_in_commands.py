"""A queue app and a demand app in Shadow mode, through every command that reads them, on a real Prometheus."""

import csv
import json

import numpy as np
import pytest

from apportion_models.units import timestamp
from apportion_testing.backfill import Series, write
from support.command import apportion
from support.demand import cpu_series
from support.pages import ParsedPage
from support.queue_pasts import under_keda, waves_and_bursts
from support.queues import Workers
from support.stepped import INTERVAL_SECONDS

PAST_TICKS, LIVE_TICKS = 480, 14
WAIT = {"objective": {"latency": "5m", "penaltyPerHour": 5}}
# Of the 10m that a pod requests, at a target of 50 %, so that each of two pods is a demand of 1.8 replicas.
POD_CORES = 0.009


def broker(ready, unacked, published, acked):
    """The last two are the messages of each step."""
    labels = {"vhost": "/", "queue": "orders", "instance": "broker"}
    for name, values in (("_ready", ready), ("_unacked", unacked), ("", ready + unacked)):
        yield Series(f"rabbitmq_detailed_queue_messages{name}", labels, 0, values)
    yield Series("rabbitmq_detailed_channel_messages_acked_total", labels | {"channel": "1"}, 0, np.cumsum(acked))
    publisher = {"queue_vhost": "/", "queue": "orders", "instance": "broker", "channel": "2"}
    yield Series("rabbitmq_detailed_queue_messages_published_total", publisher, 0, np.cumsum(published))


def counts(namespace, name, replicas, ready):
    labels = {"namespace": namespace, "deployment": name}
    yield Series("kube_deployment_spec_replicas", labels, 0, replicas)
    yield Series("kube_deployment_status_replicas_ready", labels, 0, ready)


@pytest.fixture
def shadowed(team):
    """Two hours under KEDA, and then a backlog at which two workers each finish a message a second."""
    team.pool(12)
    for name in ("orders", "thumbs"):
        team.workload(name, 2)
    team.wait_for_pods()
    workers, steps = Workers("shop/orders"), []
    past = under_keda(
        workers,
        waves_and_bursts(2, 4, 2000),
        250,
        events=lambda _: steps.append(workers.window[-1] if steps else (0, 0)),
    )
    published, acked = np.array([*steps[1:], workers.window[-1], *[(45, 30)] * LIVE_TICKS], dtype=float).T
    published[PAST_TICKS] += 500
    unacked = np.append(past.in_flight, [4] * LIVE_TICKS)
    series = [*broker(np.cumsum(published - acked) - unacked, unacked, published, acked)]
    series += counts(team.name, "orders", past.replicas, past.ready)
    series += counts(team.name, "thumbs", *[np.full(PAST_TICKS, 2.0)] * 2)
    for pod in team.items("pods", labelSelector="app=thumbs"):
        last = PAST_TICKS + LIVE_TICKS - 1
        series.append(cpu_series(team.name, pod["metadata"]["name"], POD_CORES, 0, last, INTERVAL_SECONDS))
    end = team.operator.now
    write(team.prometheus_url, series, end - (PAST_TICKS - 1) * INTERVAL_SECONDS, INTERVAL_SECONDS, ended=False)

    always = {"start": "* * * * *", "end": "0 0 29 2 *", "minReplicas": 3}
    shadow = {"mode": "Shadow", "startupTime": "30s"}
    team.manage("orders", WAIT, metrics={"queue": {"preset": "rabbitmq", "name": "orders"}}, minReplicas=0, **shadow)
    team.manage("thumbs", WAIT, metrics={"demand": {"cpuUtilization": 50}}, schedules=[always], **shadow)
    team.ticks(LIVE_TICKS - 1)
    # Readings alone are no cause to write status.
    for name in ("orders", "thumbs"):
        team.patch(f"mapp/{name}", maxReplicas=19)
    team.ticks(1)
    return end


@pytest.mark.slow
def test_each_command_speaks_of_a_queue_and_of_demand_in_their_own_terms(team, shadowed, tmp_path):
    def text(*arguments):
        printed = team.cluster.apportion(*arguments).stdout
        assert not any(word in printed for word in ("requests", "p95", "knee", "nan"))
        return printed

    orders, thumbs = json.loads(team.cluster.apportion("status", "-n", team.name, "--json").stdout)["apps"]
    assert [(app["workKind"], app["state"]) for app in (orders, thumbs)] == [("Queue", "Shadow"), ("Demand", "Shadow")]
    seen = orders["readings"]
    assert (seen["arrivalsPerSecond"], seen["completionsPerSecond"]) == pytest.approx((3, 2), rel=0.01)
    assert (seen["backlogMessages"], seen["inFlightMessages"]) == (500 + 15 * LIVE_TICKS - 4, 4)
    assert seen["waitSeconds"] > 60
    assert seen.keys().isdisjoint({"requestsPerSecond", "latencySeconds"})
    assert (thumbs["readings"]["demandedReplicas"], thumbs["recommendedReplicas"]) == (pytest.approx(3.6), 4)
    assert (orders["scheduled"], thumbs["scheduled"]) == (None, {"minReplicas": 3, "maxReplicas": 19})
    assert orders["recommendedReplicas"] > 3
    assert [team.replicas(name) for name in ("orders", "thumbs")] == [2, 2]

    assert "A schedule keeps it between 3 and 19" in text("status", "-n", team.name)
    explained = text("explain", f"{team.name}/orders")
    assert all(words in explained for words in ("706 messages waiting", "longest wait", "about 1 messages/s"))
    explained = text("explain", f"{team.name}/thumbs")
    assert all(words in explained for words in ("demand for 3.6 replicas", "between 3 and 19"))
    assert team.operator.metric("apportion_queue_backlog_messages", app_name="orders") == 706
    assert "apportion_requests_per_second{" not in team.operator.page()

    assert "scheduled floors" in text("plan", f"--pool={team.name}")
    plan = json.loads(team.cluster.apportion("plan", f"--pool={team.name}", "--node=cpu=40m", "--json").stdout)
    (pool,) = plan["pools"]
    assert pool["held"] == []
    assert pool["firstToHurt"]["app"] == pool["options"][0]["apps"][0]["app"] == f"{team.name}/orders"

    team.until(lambda: len(team.transitions()) >= 10)
    store = f"--store={team.operator.store_url}"
    rows = {row["app"]: row for row in csv.DictReader(apportion("export", store).stdout.splitlines())}
    assert (rows["orders"]["kind"], rows["orders"]["inFlightMessages"]) == ("Queue", "4.0")
    assert (rows["thumbs"]["kind"], float(rows["thumbs"]["demandedReplicas"])) == ("Demand", pytest.approx(3.6))

    trained = text("train", store, "-n", team.name)
    assert all(words in trained for words in ("learns a worker's rate", "Demand needs no model"))

    options = ("backtest", "-n", team.name, "--since=3h", f"--until={timestamp(shadowed)}")
    assert "A busy worker finished" in text(*options, f"--report={tmp_path}/page.html")
    (pool,) = json.loads(team.cluster.apportion(*options, "--json").stdout)["pools"]
    orders, thumbs = pool["apps"]
    assert orders["fit"]["workerMessagesPerSecond"] == pytest.approx(1, rel=0.05)
    assert orders["fit"]["hours"] == pytest.approx(2, abs=0.05)
    assert orders["apportion"]["replicaHours"] == pytest.approx(orders["actual"]["replicaHours"], rel=0.3)
    # Its neighbour leaves it eight workers, which are a little too few for the bursts.
    assert 0 < orders["apportion"]["minutesOverSlo"] < 15
    assert thumbs["actual"]["minutesOverSlo"] == pytest.approx(120, abs=2)
    assert thumbs["apportion"]["replicaHours"] == pytest.approx(8, rel=0.1)
    page = ParsedPage((tmp_path / "page.html").read_text(encoding="utf-8"))
    titles = [title.partition(" ")[0] for title in page.titles()]
    assert titles == ["What", "With", "Messages", "Replicas", "Longest", "Longest", "Demanded", "Replicas"]
