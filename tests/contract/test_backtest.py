"""`backtest` and `train --from-prometheus`, on a real Prometheus that holds a simulated week."""

import json
import re

import numpy as np
import pytest
import yaml

from apportion.inputs import prometheus_history
from apportion_controller.prometheus.client import PrometheusClient
from apportion_loadgen.simulator.world import record
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import timestamp
from apportion_testing.backfill import Series
from support.command import apportion
from support.faulty import faulty_server
from support.members import member
from support.pages import ParsedPage
from support.pasts import simulated
from support.simulated_past import remembered, workloads
from support.specs import POOL

# Longer intervals than the default, for speed. A week is still more points than Prometheus gives at once.
STEP, WEEK = 45, 7 * 86400
NAMES = ("web", "api", "erratic", "podless", "unscraped")


@pytest.fixture(scope="module")
def week(api, tmp_path_factory):
    documents, scenario, run = simulated("week", NAMES, WEEK, STEP)
    hpa, random = run("hpa"), np.random.default_rng(0)
    # Its latency has nothing to do with its load.
    erratic = [app.key for app in scenario.apps].index("week/erratic")
    hpa.rows[:, erratic, record.LATENCY_SUM] *= np.repeat(random.lognormal(0, 1, len(hpa.rows) // 8), 8)

    def kept(series):
        name = series.labels.get("app") or series.labels["deployment"]
        return name != "unscraped" and not (name == "podless" and series.name.startswith("kube_"))

    folder = tmp_path_factory.mktemp("week")
    api.apply(workloads(scenario))
    (folder / "apps.yaml").write_text(yaml.safe_dump_all(documents[1:]))
    with remembered(filter(kept, hpa.series()), WEEK, STEP, folder) as (url, end):
        options = [f"--kubeconfig={api.kubeconfig}", f"--prometheus={url}"]
        yield {"folder": folder, "options": options, "until": f"--until={timestamp(end)}", "url": url, "end": end} | {
            "documents": documents,
            "keys": [app.key for app in scenario.apps],
            "hpa": hpa,
            "run": run,
        }
    api.kubectl("delete", "namespace", "week", "--wait=false")


def backtest(week, *options, **expected):
    return apportion("backtest", week["folder"] / "apps.yaml", *week["options"], week["until"], *options, **expected)


@pytest.mark.slow
def test_a_week_is_replayed_close_to_the_truth_and_what_cannot_be_is_declined(api, week):
    report = week["folder"] / "week.html"
    (pool,) = json.loads(backtest(week, "--json", f"--report={report}").stdout)["pools"]
    apps, truth = {app["name"]: app for app in pool["apps"]}, week["run"]("queueing")
    reasons = {name: app["declined"]["reason"] for name, app in apps.items() if app["declined"]}
    assert reasons == {"erratic": "PoorFit", "podless": "NoReplicaHistory", "unscraped": "NoData"}
    for name in ("web", "api"):
        row = week["keys"].index(f"week/{name}")
        before, after = (run.rows[:, row, record.PLACED].sum() * STEP / 3600 for run in (week["hpa"], truth))
        assert apps[name]["fit"]["hours"] == pytest.approx(168, abs=0.2)
        assert apps[name]["actual"]["replicaHours"] == pytest.approx(before, rel=0.01)
        assert apps[name]["replicaHoursChange"] == pytest.approx(after / before - 1, abs=0.05)
    page = ParsedPage(report.read_text(encoding="utf-8"))
    lines = [[trace["name"] for trace in figure["data"]] for figure in page.figures[2:]]
    assert page.titles()[:2] == ["What happened, in cores", "With Apportion, in cores"]
    latencies = [["actual", other, "objective"] for other in ("Apportion", "twin")]
    assert lines == [["load"], ["actual", "Apportion"], *latencies] * 2
    assert all(np.isfinite(trace["y"]).any() for figure in page.figures for trace in figure["data"])
    assert "nan" not in "".join(page.texts("td"))
    assert api.kubectl("get", "managedapps", "-n", "week", "-o", "name") == ""


@pytest.mark.slow
def test_the_terminal_shows_the_fit_before_the_comparison_for_a_pool_that_is_not_declared(week):
    manifests = week["folder"] / "no-pool.yaml"
    manifests.write_text(yaml.safe_dump_all(week["documents"][2:6]))
    text = apportion("backtest", manifests, *week["options"], week["until"], "--since=4h").stdout
    assert "room for all" in text
    assert text.index("LATENCY ERROR") < text.index("WITH APPORTION")


@pytest.mark.slow
def test_too_short_a_history_is_declined_with_its_cause(week):
    done = backtest(week, "--since=20m", code=2)
    assert "A twin needs 30" in done.stdout
    assert "No app could be replayed" in done.stderr


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--since=soon", "--since"),
        ("--since=9999d", "Ask for less"),
        ("--until=noon", "--until"),
        ("--pool=other", "They name: week"),
        ("--report=/no/such/folder/a.html", "folder that exists"),
        ("--prometheus=localhost", "takes a URL"),
    ],
)
@pytest.mark.slow
def test_a_bad_option_is_named(week, option, words):
    assert words in backtest(week, option, code=2).stderr


@pytest.mark.slow
def test_a_model_is_trained_on_history_with_no_store(api, week):
    api.apply(week["documents"][1:4])
    options = ["--from-prometheus=3d", "--app=week/web", "--json"]
    (outcome,) = json.loads(apportion("train", *week["options"], *options).stdout)["apps"]
    model = json.loads(api.kubectl("get", "scalingmodel", "-n", "week", outcome["model"], "-o", "json"))
    assert model["spec"]["appRef"]["name"] == "web"
    assert outcome["evidence"]["passed"] == (outcome["outcome"] == "Promoted")


@pytest.mark.slow
def test_an_app_whose_history_cannot_be_read_is_skipped_with_its_cause(api, week):
    pool, curve, app = week["documents"][1:4]
    queries = {"requestsPerSecond": "rate(", "meanLatency": "b", "percentileLatency": "c"}
    changes = {
        "web": {"metrics": {"queries": queries}},
        "lost": {"scaleTargetRef": {"kind": "Deployment", "name": "x"}},
    }
    apps = [app | {"metadata": {"name": n, "namespace": "week"}, "spec": app["spec"] | c} for n, c in changes.items()]
    api.apply([pool, curve, *apps])
    options = ["--from-prometheus=1h", "--namespace=week", "--skips-ok", "--json"]
    lost, web = json.loads(apportion("train", *week["options"], *options).stdout)["apps"]
    assert "does not exist" in lost["message"]
    assert "The query: rate(" in web["message"]


def read(url, end, steps, metrics):
    pool = CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": url}})
    app = member("web", metrics).app
    return prometheus_history.HistoryReader(PrometheusClient(url), pool).history(
        app, prometheus_history.Grid.until(end, 15 * steps, 15), 4
    )


def test_without_kube_state_metrics_pods_are_counted_and_a_gap_stays_a_gap(tmp_path):
    def pod(name, first, steps, le="1"):
        labels, counts = {"namespace": "shop", "pod": name}, 150.0 * np.arange(steps)
        yield from (Series("h_bucket", labels | {"le": edge}, first, counts) for edge in (le, "+Inf"))
        yield from (Series("h_count", labels, first, counts), Series("h_sum", labels, first, counts / 10))

    target = member("web", None).app.spec.scale_target_ref.name
    series = [*pod(f"{target}-5d9f7-bbbbb", 0, 40), *pod(f"{target}-5d9f7-ccccc", 20, 20)]
    series += pod(f"{target}-5d9f7-ddddd", 60, 20, le="1.0")
    with remembered(series, 15 * 80, 15, tmp_path, end_multiple=60) as (url, end):
        history = read(url, end, 80, {"histogram": "h"})
    assert history.ready[[10, 30, 70]].tolist() == [1, 2, 1]
    assert history.requests_per_second[[10, 30, 70]] == pytest.approx([10, 20, 10])
    assert history.known.tolist() == [True] * 10 + [False] * 5 + [True] * 5


def test_history_is_asked_for_at_multiples_of_its_steps_and_a_point_outside_the_page_is_dropped():
    grid = prometheus_history.Grid.until(10**9 + 7, 600, 15, 4)
    assert (grid.start % 15, grid.every(4).start % 60) == (0, 0)
    with faulty_server() as server:
        server.reply = lambda _: (200, {"data": {"result": [{"metric": {}, "values": [[0, "9"], [15, "1"]]}]}})
        steps = PrometheusClient(server.url).query_range("a", 10, 15, 2, 30)
    assert [[sample.value for sample in step] for step in steps] == [[1], []]


def test_a_page_that_is_too_much_for_the_server_is_halved():
    def reply(path):
        start, end, step = (float(re.search(f"{name}=([0-9.]+)", path)[1]) for name in ("start", "end", "step"))
        if (end - start) / step > 300:
            return 422, {"error": "query processing would load too many samples into memory"}
        values = [[moment, "7"] for moment in np.arange(start, end + 1, step).tolist()]
        return 200, {"data": {"result": [{"metric": {}, "values": values}]}}

    with faulty_server() as server:
        server.reply = reply
        queries = {"requestsPerSecond": "sum(a)", "meanLatency": "b", "percentileLatency": "c"}
        history = read(server.url, 10**9, 2000, {"queries": queries})
    assert history.known.all()
    assert set(history.requests_per_second) == {7}
