"""The recipes that need a running operator. The tests send what KEDA and prometheus-adapter would."""

import pytest
import yaml

from support.adapter import external_metrics, instant
from support.cluster import ROOT, SYSTEM
from support.recipes import commands_in, recipe
from support.team import STEADY

pytestmark = pytest.mark.slow


@pytest.mark.local_only
def test_an_hpa_follows_the_recommendation_and_holds_without_it(team):
    cluster, own = team.cluster, {"shop": team.name, "shared": team.name}
    team.operator.install()
    (rule,) = recipe("prometheus-adapter-values.yaml")["rules"]["external"]
    (trigger,) = recipe("keda.yaml", **own)["spec"]["triggers"]

    def keda_reads():
        return [series["value"][1] for series in instant(cluster.prometheus_url, trigger["metadata"]["query"])]

    def hpa_reads(name):
        (metric,) = team.status(name, "hpa").get("currentMetrics") or [{}]
        return metric.get("external", {}).get("current", {}).get("averageValue")

    team.pool(30, STEADY)
    team.web_app("checkout", 2, mode="Shadow", minReplicas=2, maxReplicas=5)
    team.traffic("checkout", "--rate=110")
    team.batch_app("reports", 12, up_to=13, mode="Shadow")
    with external_metrics(cluster, rule):
        cluster.apply([recipe("hpa.yaml", **own), recipe("hpa.yaml", **own, checkout="reports")])
        team.until(lambda: team.replicas("checkout") == 5 and keda_reads() == ["5"])
        assert team.scalings("checkout") == []

        team.kubectl("delete", "mapp/checkout")
        team.wait_for_reason("checkout", "FailedGetExternalMetric", "ScalingActive", "hpa")
        assert (team.replicas("checkout"), keda_reads()) == (5, [])

        # 13 for 12 is within the HPA's tolerance.
        team.until(lambda: hpa_reads("reports") == "1084m")
        assert team.replicas("reports") == 12
        team.kubectl("delete", "hpa", "--all")


def test_the_manuals_upgrade_keeps_the_values(cluster, installed, monkeypatch):
    def release():
        return yaml.safe_load(cluster.helm("status", "apportion", "-n", SYSTEM, "-o", "yaml"))

    monkeypatch.chdir(ROOT)
    installed.install()
    before = release()
    for program, *arguments in commands_in("upgrading.md"):
        getattr(cluster, program)(*arguments)
    after = release()
    assert (after["version"], after["config"]) == (before["version"] + 1, before["config"])
