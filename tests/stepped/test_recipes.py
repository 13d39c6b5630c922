"""The recipes for Helm and GitOps. The tests send what Argo CD and Flux would."""

from functools import reduce

import pytest
import yaml

from apportion_models.errors import InputError
from support.cluster import ROOT, SYSTEM, restricted_namespace
from support.recipes import RECIPES, commands_in, recipe
from support.specs import batch

APP_CHART = RECIPES / "app-chart"
DECLARED, SCALED = 2, 4
# It stands for an app's next release, being the only other image that the cluster has.
NEXT_IMAGE = "apportion-trainer:dev"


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


@pytest.mark.slow
def test_a_helm_upgrade_keeps_the_count_only_if_the_chart_leaves_it_out(team):
    def upgrade(name, *flags):
        team.cluster.helm("upgrade", "--install", name, APP_CHART, "-n", team.name, *flags)

    declared = f"--set=replicas={DECLARED}"
    for name in ("forced", "client"):
        upgrade(name, declared)
    scale_and_pause(team, "forced", "client")
    with pytest.raises(InputError, match=r'(?s)conflict with "apportion".*\.spec\.replicas'):
        upgrade("forced", declared)
    upgrade("forced", f"--set=image={NEXT_IMAGE}")
    assert image_and_count(team, "forced") == (NEXT_IMAGE, SCALED)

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


@pytest.mark.slow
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
        sync(name, by_recipe(name, in_git(name, NEXT_IMAGE)))
        assert image_and_count(team, name) == (NEXT_IMAGE, SCALED), name
        sync(name, in_git(name))
        assert team.replicas(name) == DECLARED, name


def test_the_packaged_chart_holds_the_crds_and_takes_the_recipes_values(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    cluster.apply([restricted_namespace(SYSTEM)])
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
