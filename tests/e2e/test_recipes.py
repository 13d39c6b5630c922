"""The files in examples/recipes. The tests send what KEDA, prometheus-adapter, Argo CD and Flux would."""

import re
import shlex
from functools import reduce

import pytest
import yaml

from apportion_models.errors import InputError
from support.adapter import external_metrics, instant
from support.cluster import ROOT, SYSTEM, Local
from support.specs import batch
from support.team import STEADY

RECIPES = ROOT / "examples" / "recipes"
APP_CHART = RECIPES / "app-chart"
DECLARED, SCALED = 2, 4


def recipe(file, **renamed):
    text = (RECIPES / file).read_text()
    for old, new in renamed.items():
        text = text.replace(old, new)
    return yaml.safe_load(text)


def test_an_hpa_follows_the_recommendation_and_holds_without_it(team):
    cluster, own = team.cluster, {"shop": team.name, "shared": team.name}
    if not isinstance(cluster, Local):
        pytest.skip("The API server cannot reach this machine's adapter.")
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


def scale_and_pause(team, *names):
    """Paused, so that the operator cannot hide a reset by scaling again."""
    team.pool(SCALED * len(names))
    for name in names:
        team.manage(name, batch((0, 0), (SCALED, SCALED)))
    team.until(lambda: all(team.replicas(name) == SCALED for name in names))
    team.kubectl("annotate", "mapp", "--all", "apportion.dev/paused=true")
    for name in names:
        team.wait_for_reason(name, "Paused")


def image_and_count(team, name):
    spec = team.get(f"deploy/{name}")["spec"]
    return spec["template"]["spec"]["containers"][0]["image"], spec["replicas"]


def test_a_helm_upgrade_keeps_the_count_only_if_the_chart_leaves_it_out(team):
    def upgrade(name, *flags):
        team.cluster.helm("upgrade", "--install", name, APP_CHART, "-n", team.name, *flags)

    declared = f"--set=replicas={DECLARED}"
    for name in ("forced", "client"):
        upgrade(name, declared)
    scale_and_pause(team, "forced", "client")
    with pytest.raises(InputError, match=r'(?s)conflict with "apportion".*\.spec\.replicas'):
        upgrade("forced", declared)
    upgrade("forced", "--set=image=apportion:next")
    assert image_and_count(team, "forced") == ("apportion:next", SCALED)

    upgrade("forced", declared, "--force-conflicts")
    upgrade("client", declared, "--server-side=false")
    assert (team.replicas("forced"), team.replicas("client")) == (DECLARED, DECLARED)


def with_live_values(manifest, live, application):
    """What Argo CD applies when it respects ignoreDifferences."""
    assert "RespectIgnoreDifferences=true" in application["syncPolicy"]["syncOptions"]
    (rule,) = application["ignoreDifferences"]
    assert (f"{rule['group']}/v1", rule["kind"], rule["name"]) == (
        manifest["apiVersion"],
        manifest["kind"],
        manifest["metadata"]["name"],
    )
    for pointer in rule["jsonPointers"]:
        *parents, field = pointer.split("/")[1:]
        reduce(dict.get, parents, manifest)[field] = reduce(dict.get, parents, live)[field]
    return manifest


def test_a_gitops_sync_resets_the_count_unless_it_follows_the_recipe(team, tmp_path):
    syncs = {
        "argo": (),
        "argo-server-side": ("--server-side", "--force-conflicts", "--field-manager=argocd-controller"),
        "flux": ("--server-side", "--force-conflicts", "--field-manager=kustomize-controller"),
        "flux-helm": ("--server-side", "--force-conflicts", "--field-manager=helm-controller"),
    }

    def in_git(name, image="apportion:dev"):
        values = f"--set=replicas={DECLARED},image={image}"
        return yaml.safe_load(team.cluster.helm("template", name, APP_CHART, "-n", team.name, values))

    def sync(name, manifest):
        team.cluster.kubectl("apply", *syncs[name], "-f", "-", stdin=yaml.safe_dump(manifest))

    def kustomized(manifest, patches):
        (tmp_path / "app.yaml").write_text(yaml.safe_dump(manifest))
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["app.yaml"], "patches": patches}))
        return yaml.safe_load(team.kubectl("kustomize", tmp_path))

    def by_recipe(name, manifest):
        if name.startswith("argo"):
            application = recipe("argocd-app.yaml", checkout=name)["spec"]
            return with_live_values(manifest, team.get(f"deploy/{name}"), application)
        if name == "flux":
            return kustomized(manifest, recipe("flux-kustomization.yaml", checkout=name)["spec"]["patches"])
        (renderer,) = recipe("flux-helmrelease.yaml", checkout=name)["spec"]["postRenderers"]
        return kustomized(manifest, renderer["kustomize"]["patches"])

    for name in syncs:
        sync(name, in_git(name))
    scale_and_pause(team, *syncs)
    for name in syncs:
        sync(name, by_recipe(name, in_git(name, "apportion:next")))
        assert image_and_count(team, name) == ("apportion:next", SCALED), name
        sync(name, in_git(name))
        assert team.replicas(name) == DECLARED, name


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


def test_the_packaged_chart_holds_the_crds_and_takes_the_recipes_values(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    ((program, *arguments),) = commands_in("recipes.md")
    getattr(cluster, program)(*arguments, f"--destination={tmp_path}")
    (package,) = tmp_path.glob("*.tgz")
    source = recipe("argocd-apportion.yaml")["spec"]["source"]
    for chart, values in (
        (source["path"], source["helm"]["valuesObject"]),
        (package, recipe("flux-apportion.yaml")["spec"]["values"]),
    ):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values | {"monitoring": {"dashboard": {"enabled": True}}}))
        text = cluster.helm(
            "template", "apportion", chart, "-n", SYSTEM, "--include-crds", "-f", tmp_path / "values.yaml"
        )
        assert values["image"]["repository"] in text
        flags = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict")
        accepted = cluster.kubectl("apply", *flags, "-f", "-", stdin=text)
        assert accepted.count("customresourcedefinition") == len(list((ROOT / "crds").iterdir()))
        assert "configmap/apportion-grafana" in accepted


def test_the_runbooks_upgrade_keeps_the_values(cluster, monkeypatch):
    def release():
        return yaml.safe_load(cluster.helm("status", "apportion", "-n", SYSTEM, "-o", "yaml"))

    monkeypatch.chdir(ROOT)
    before = release()
    for program, *arguments in commands_in("runbook.md"):
        getattr(cluster, program)(*arguments)
    after = release()
    assert (after["version"], after["config"]) == (before["version"] + 1, before["config"])
