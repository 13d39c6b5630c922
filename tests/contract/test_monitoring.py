"""The chart's alerts and dashboard on a real Prometheus, which scrapes the operator's own loops in virtual time.

Each fault has a release of its own, and all are shards in one namespace.
"""

import json
import os
import re
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import pytest
import yaml
from prometheus_client import generate_latest

from apportion_controller.store.engines import StoreError
from apportion_controller.store.log import Store
from apportion_controller.telemetry import Telemetry
from apportion_loadgen.cluster.kubectl import Kubectl
from apportion_loadgen.cluster.prometheus import Prometheus
from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.workloads import GPU, sample_job
from apportion_models.domain.samples import Sample
from apportion_models.errors import InputError
from apportion_testing.exporter import exporter
from support.adapter import ask, instant, query_of
from support.cluster import CHART, ROOT, SYSTEM
from support.specs import CURVE, batch
from support.surface.metrics import metric_facts
from support.surface.released import assert_released
from support.virtual_cluster import POOL, Traffic, merged, new_cluster
from support.virtual_model_server import VirtualModelServer
from support.waiting import until

RECIPES = ROOT / "examples" / "recipes"
EVERYTHING = f"--values={RECIPES / 'monitoring-values.yaml'}"
RANGE, DELAY = "5s", "2s"
REPORTS = 3
WAIT = {"objective": {"latency": "5m", "penaltyPerHour": 5}}
FAULTS = {
    "down": "ApportionNoLeader",
    "leaderless": "ApportionNoLeader",
    "blind": "ApportionAppsHeld",
    "buggy": "ApportionTickErrors",
    "slow": "ApportionSlowTicks",
    "storeless": "ApportionNotLogging",
    "forgetful": "ApportionNotLogging",
    "small": "ApportionPoolOvercommitted",
    "queued": "ApportionJobsWaiting",
    "stuck": "ApportionPodsStuck",
    "nodeless": "ApportionNoNodeCame",
    "poisoned": "ApportionQueueStalled",
    "late": "ApportionObjectiveMissed",
}


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    client = Kubectl(cluster_tools(print), os.devnull, tmp_path_factory.mktemp("helm"))

    def by_kind(release, *flags):
        text = client.helm("template", release, CHART, "-n", SYSTEM, *flags)
        return {document["kind"]: document for document in yaml.safe_load_all(text) if document}

    return by_kind


class Release:
    """A leader and a standby, with the fault that the name says."""

    def __init__(self, name, store):
        self.name, self.store = name, store
        cluster = self.cluster = new_cluster(store, 12)
        cluster.edit("capacitypools", "", POOL, {"spec": {"capacity": {"memory": "8Gi", GPU: 16}}})
        cluster.add_app("checkout", 3, CURVE, rate=20, maxReplicas=4)
        cluster.add_app("reports", 1, batch((0, 0), (9, 9)), maxReplicas=REPORTS)
        cluster.add_app("retired", 0, batch((0, 0), (9, 9)))
        cluster.traffic["finished"] = Traffic(0, [Sample({}, 0.5)])
        queue = {"backlog": "rate(checkout)", "completionsPerSecond": "rate(finished)"}
        small = {"cpu": "100m", "maxReplicas": 3}
        cluster.add_app("orders", 1, WAIT, metrics={"queue": queue}, **small)
        cluster.add_app("thumbs", 1, WAIT, metrics={"demand": {"query": "rate(checkout)", "perReplica": 10}}, **small)
        chat = VirtualModelServer(cluster, "chat", 1, gpus=8, maxReplicas=1)
        cluster.start_operator()
        self.telemetry = cluster.services.telemetry
        self.pods = {"leader": self.telemetry, "standby": Telemetry(lambda: False)}
        cluster.put(sample_job("shop", "first", POOL, "test", 1))
        cluster.run(5)
        match name:
            case "down":
                self.pods = {}
            case "leaderless":
                del self.pods["leader"]
            case "handing-over":
                self.pods["last-leader"] = self.telemetry
            case "blind":
                cluster.traffic["checkout"].fault = []
            case "storeless":
                store.append = self._refuse
            case "small":
                cluster.edit("capacitypools", "", POOL, {"spec": {"capacity": {"cpu": 1}}})
            case "stuck":
                pod = cluster.pods_of("reports")[0]
                verdict = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
                cluster.put(merged(pod, {"spec": {"nodeName": None}, "status": verdict}))
            case "poisoned":
                cluster.traffic["finished"].fault = [Sample({}, 0.0)]
                cluster.run(40)
            case "late":
                chat.between_seconds = 0.2
            case "queued":
                cluster.put(sample_job("shop", "huge", POOL, "test", 1, cpu="100"))

    @staticmethod
    def _refuse(*_):
        raise StoreError("The disk is full.")

    def tick(self):
        self.cluster.run(1)
        match self.name:
            case "buggy":
                self.telemetry.tick_errors.labels(POOL).inc()
            case "slow":
                self.telemetry.tick_seconds.labels(POOL).observe(12)
            case "nodeless":
                self.telemetry.latest[POOL] = replace(self.telemetry.latest[POOL], no_node_came=("shop/reports",))
            case "forgetful":
                self.telemetry.lost_jobs.labels(POOL).inc()


def page_of(telemetry):
    return generate_latest(telemetry.registry).decode()


def hurried(rules):
    for rule in rules["groups"][0]["rules"]:
        rule |= {"for": DELAY, "expr": re.sub(r"\[\d+m]", f"[{RANGE}]", rule["expr"])}
    return rules


@pytest.fixture(scope="module")
def fleet(render, tmp_path_factory):
    """Prometheus' address, and an `until` that keeps the operators ticking."""
    folder, releases, targets = tmp_path_factory.mktemp("fleet"), [], []
    with ExitStack() as stack:
        for name in ("healthy", "handing-over", *FAULTS):
            store = stack.enter_context(closing(Store(f"sqlite:///{folder}/{name}.db", create=True)))
            releases.append(Release(name, store))
            chart = render(name, EVERYTHING)
            rules, service = chart["PrometheusRule"]["spec"], chart["Service"]["metadata"]
            # One release has the rules as they ship. Were any to hold, it would show as pending.
            (folder / f"{name}.rules").write_text(yaml.safe_dump(rules if name == "healthy" else hurried(rules)))
            for pod, telemetry in releases[-1].pods.items():
                port = stack.enter_context(exporter(partial(page_of, telemetry)))
                # As the Prometheus Operator labels a ServiceMonitor's targets.
                labels = {"namespace": service["namespace"], "job": service["name"], "pod": pod}
                targets.append({"targets": [f"127.0.0.1:{port}"], "labels": labels})
        job = {"job_name": "operators", "static_configs": targets}
        prometheus = Prometheus(cluster_tools(print), folder, job, rule_files=list(folder.glob("*.rules")))
        stack.callback(prometheus.stop)
        prometheus.start()

        def ticking_until(probe, context=None):
            def tick_and_probe():
                for release in releases:
                    release.tick()
                return probe()

            return until(tick_and_probe, context=context, pause_seconds=0.5)

        yield prometheus.url, ticking_until


def test_each_fault_fires_its_own_alert_once_and_in_its_own_shard_only(fleet):
    url, ticking_until = fleet
    expected = sorted((f"{name}-apportion", alert, "firing") for name, alert in FAULTS.items())

    def states(alerts):
        return sorted((alert["labels"]["job"], alert["labels"]["alertname"], alert["state"]) for alert in alerts)

    alerts = ticking_until(
        lambda: states(found := ask(url, "alerts")["alerts"]) == expected and found,
        lambda: states(ask(url, "alerts")["alerts"]),
    )
    assert {rule["health"] for group in ask(url, "rules")["groups"] for rule in group["rules"]} == {"ok"}
    assert_released("metrics", metric_facts(url))  # With every fault at work, every metric has a sample.
    for alert in alerts:
        labels, summary = alert["labels"], alert["annotations"]["summary"]
        assert labels.keys().isdisjoint({"pod", "instance"})
        assert labels["namespace"] == SYSTEM
        assert (f"pool {POOL}" if "pool" in labels else f"{SYSTEM}/{labels['job']}") in summary
        assert all(labels[name] in summary for name in labels.keys() & {"reason", "resource", "curve"})


def test_the_runbook_lists_every_alert_with_its_delay_and_each_has_a_fault(render):
    (group,) = render("apportion", EVERYTHING)["PrometheusRule"]["spec"]["groups"]
    listed = re.findall(r"^\| `(Apportion\w+)` \| (\d+) min ", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE)
    assert [(rule["alert"], rule["for"].removesuffix("m")) for rule in group["rules"]] == listed
    assert set(dict(listed)) == set(FAULTS.values())


def test_every_query_of_the_dashboard_draws_each_line_once(fleet, render):
    url, ticking_until = fleet
    dashboard = json.loads(render("apportion", EVERYTHING)["ConfigMap"]["data"]["apportion.json"])
    variables = {variable["name"]: variable for variable in dashboard["templating"]["list"]}
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variables["pool"]["query"]).groups()
    assert ticking_until(lambda: ask(url, f"label/{label}/values", **{"match[]": metric})) == [POOL]
    assert variables["datasource"]["type"] == "datasource"

    def lines(target):
        query = target["expr"].replace("$pool", POOL).replace("$__range_s", RANGE.removesuffix("s"))
        query = query.replace("$__rate_interval", RANGE).replace("$__range", RANGE)
        return [series for series in instant(url, query) if series["value"][1] != "NaN"]

    panels = {panel["title"]: panel for panel in dashboard["panels"] if panel["type"] != "row"}
    targets = [target for panel in panels.values() for target in panel["targets"]]
    drawn = ticking_until(
        lambda: all(found := [lines(target) for target in targets]) and found,
        lambda: [target["expr"] for target in targets if not lines(target)],
    )
    for target, found in zip(targets, drawn, strict=True):
        named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(series["metric"].keys() == named for series in found), target
    assert {panel["datasource"]["uid"] for panel in panels.values()} == {"${datasource}"}
    replicas = {series["metric"]["app_name"]: series["value"][1] for series in lines(panels["Replicas"]["targets"][0])}
    assert replicas["reports"] == str(REPORTS)
    shown = {"GPUs held": [8], "Tokens per second": [2000, 400], "Time between tokens": [0.03, 0.05]}
    for title, figures in shown.items():
        own = [target["expr"].replace("pool=", 'job="healthy-apportion", pool=') for target in panels[title]["targets"]]
        assert [float(line["value"][1]) for query in own for line in lines({"expr": query})] == pytest.approx(figures)


def test_the_recipes_queries_give_one_count_while_several_pods_report_it(fleet):
    url, ticking_until = fleet
    (rule,) = yaml.safe_load((RECIPES / "prometheus-adapter-values.yaml").read_text())["rules"]["external"]
    (trigger,) = yaml.safe_load((RECIPES / "keda.yaml").read_text())["spec"]["triggers"]
    ticking_until(lambda: len(instant(url, f'{rule["seriesQuery"]}{{app_name="reports"}} == {REPORTS}')) > 1)
    for query in (
        query_of(rule, rule["seriesQuery"], "shop", {"pool": POOL, "app_name": "reports"}),
        trigger["metadata"]["query"].replace("shared", POOL).replace("checkout", "reports"),
    ):
        assert [series["value"][1] for series in instant(url, query)] == [str(REPORTS)]


def test_the_service_monitor_finds_the_port_of_its_own_release(render):
    own, other = render("a", EVERYTHING), render("b", EVERYTHING)
    monitor, service = own["ServiceMonitor"], own["Service"]
    selector = monitor["spec"]["selector"]["matchLabels"].items()
    assert selector <= service["metadata"]["labels"].items()
    assert not selector <= other["Service"]["metadata"]["labels"].items()
    assert monitor["metadata"]["namespace"] == service["metadata"]["namespace"]
    (endpoint,), (port,) = monitor["spec"]["endpoints"], service["spec"]["ports"]
    (container,) = own["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert (endpoint["port"], port["targetPort"]) == (port["name"], container["ports"][0]["name"])


@pytest.mark.parametrize(
    ("part", "kind"), [("serviceMonitor", "ServiceMonitor"), ("rules", "PrometheusRule"), ("dashboard", "ConfigMap")]
)
def test_each_part_comes_alone_and_with_its_labels(render, part, kind):
    chart = render("a", f"--set=monitoring.{part}.enabled=true,monitoring.{part}.labels.team=platform")
    assert chart.keys() - render("a", "--set=monitoring=null").keys() == {kind}
    wanted = {"team": "platform"} | ({"grafana_dashboard": "1"} if part == "dashboard" else {})
    assert chart[kind]["metadata"]["labels"] == chart["Service"]["metadata"]["labels"] | wanted


@pytest.mark.parametrize(("value", "words"), [("alerts.enabled=true", "alerts"), ("rules.labels.tier=1", "tier")])
def test_wrong_values_are_refused_by_name(render, value, words):
    with pytest.raises(InputError, match=words):
        render("a", f"--set=monitoring.{value}")
