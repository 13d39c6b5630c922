"""Everything that ships as YAML, checked by the program that will read it."""

import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
import yaml

from apportion_loadgen.cluster.kubectl import output_of
from apportion_loadgen.cluster.local import NODES
from apportion_loadgen.cluster.processes import Server, reserve_port
from apportion_loadgen.cluster.tools import CLUSTER_PACKAGES, install
from apportion_models.errors import InputError
from support.cluster import CHART, ROOT, restricted_namespace
from support.command import apportion

KIND = ROOT / "tests" / "kind"
# Most recipes are for other programs, as KEDA's manifests are, and have tests of their own.
EXAMPLES = sorted(
    path
    for path in (ROOT / "examples").rglob("*.yaml")
    if ROOT / "examples" / "recipes" not in path.parents and path.name != "keda.yaml"
)


def rendered(local, *values):
    text = local.helm("template", "apportion", CHART, *(f"--set={value}" for value in values))
    return [document for document in yaml.safe_load_all(text) if document]


def accepted(api, documents):
    """Strictly, and with Pod Security's warnings about templates as errors."""
    namespace = restricted_namespace("checked", **{"pod-security.kubernetes.io/warn": "restricted"})
    api.apply([namespace])
    for document in documents:
        if "namespace" in document["metadata"]:
            document["metadata"]["namespace"] = "checked"
    flags = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "--warnings-as-errors")
    return api.kubectl("apply", *flags, "-f", "-", stdin=yaml.safe_dump_all(documents)).count("\n") == len(documents)


@pytest.mark.parametrize("path", [*EXAMPLES, KIND / "prometheus.yaml"], ids=lambda p: p.name)
def test_the_api_server_accepts(api, path):
    assert accepted(api, list(yaml.safe_load_all(path.read_text())))


def test_the_chart_lints_and_carries_the_projects_version(local):
    assert "0 chart(s) failed" in local.helm("lint", "--strict", CHART)
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == chart["appVersion"] == version == apportion("--version").stdout.strip()
    assert apportion("chart").stdout.strip() == str(CHART)


def test_every_value_reaches_the_pod(api):
    documents = rendered(
        api,
        *("image.repository=team/apportion", "image.tag=20260101", "imagePullSecrets[0].name=pull"),
        *("nodeSelector.pool=a", "tolerations[0].operator=Exists", "priorityClassName=system-cluster-critical"),
        *("podLabels.team=platform", "podAnnotations.note=x", "podSecurityContext.runAsUser=null"),
        *("store.persistence.existingClaim=mine", "trainer.enabled=true", "trainer.minHistory=24h"),
    )
    assert accepted(api, documents)
    assert "PersistentVolumeClaim" not in {document["kind"] for document in documents}
    template = next(document for document in documents if document["kind"] == "Deployment")["spec"]["template"]
    pod, (container, trainer) = template["spec"], template["spec"]["containers"]
    assert (template["metadata"]["labels"]["team"], template["metadata"]["annotations"]["note"]) == ("platform", "x")
    assert trainer["image"] == "apportion-trainer:20260101"
    assert trainer["args"] == ["train", "--learner=delay-aware", "--min-history=24h", "--every=6h"]
    assert container["image"] == "team/apportion:20260101"
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert {"imagePullSecrets", "nodeSelector", "tolerations", "priorityClassName"} <= pod.keys()
    assert "runAsUser" not in pod["securityContext"]
    assert pod["volumes"][0]["persistentVolumeClaim"] == {"claimName": "mine"}


def test_with_postgresql_there_is_a_standby_a_cron_job_and_no_claim(api):
    values = ("replicas=2", "store.postgresql.secretName=db", "trainer.enabled=true", "poolSelector=shard=a")
    documents = rendered(api, *values, "rbac.secretNames={prometheus}", "rbac.readOnly=true")
    assert accepted(api, documents)
    by_kind = {document["kind"]: document for document in documents}
    assert {"CronJob", "PodDisruptionBudget"} <= by_kind.keys()
    assert "PersistentVolumeClaim" not in by_kind
    (operator,) = by_kind["Deployment"]["spec"]["template"]["spec"]["containers"]
    (trainer,) = by_kind["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert "--pool-selector=shard=a" in set(operator["args"]) & set(trainer["args"])
    assert by_kind["Role"]["rules"][-1] == {
        "apiGroups": [""],
        "resources": ["secrets"],
        "resourceNames": ["prometheus"],
        "verbs": ["get"],
    }
    rules = [rule for document in documents if document["kind"] == "ClusterRole" for rule in document["rules"]]
    assert {verb for rule in rules if rule["apiGroups"][0] in ("apps", "batch") for verb in rule["verbs"]} == {
        "get",
        "list",
        "watch",
    }


@pytest.mark.parametrize(
    ("values", "size"),
    [
        ("replicas=1", "5Gi"),
        ("store.persistence.enabled=false,store.persistence.size=1Gi,store.persistence.existingClaim=mine", "1Gi"),
        ("store.persistence.existingClaim=mine", None),
        ("store.persistence.existingClaim=mine,store.maxSize=20Gi", "20Gi"),
        ("store.postgresql.secretName=db,store.maxSize=20Gi", None),
    ],
)
def test_the_operator_is_told_the_size_of_its_volume_where_the_chart_knows_it(local, values, size):
    (deployment,) = (document for document in rendered(local, values) if document["kind"] == "Deployment")
    flags = dict(flag.split("=") for flag in deployment["spec"]["template"]["spec"]["containers"][0]["args"][1:])
    assert flags.get("--max-store-size") == size


def test_without_persistence_there_is_no_claim(api):
    documents = rendered(api, "store.persistence.enabled=false")
    assert accepted(api, documents)
    assert "ersistentVolumeClaim" not in yaml.safe_dump_all(documents)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("replicas=2", "SQLite"),
        ("replicaCount=1", "replicaCount"),
        ("store.retention=7d", "retention"),
        ("trainer.every=daily", "every"),
        ("scaleTargets[0].resource=rollouts", "apiGroup"),
        ("scaleTargets[0].apiGroup=*,scaleTargets[0].resource=*", "scaleTargets"),
    ],
)
def test_wrong_values_are_refused_by_name(local, value, words):
    with pytest.raises(InputError, match=words):
        rendered(local, value)


def test_kind_has_the_local_clusters_worker_pools():
    nodes = yaml.safe_load((KIND / "cluster.yaml").read_text())["nodes"]
    assert [node["labels"] for node in nodes if node["role"] == "worker"] == list(NODES.values())


def test_kinds_nodes_are_pinned_to_the_local_clusters_version():
    (image,) = {node["image"] for node in yaml.safe_load((KIND / "cluster.yaml").read_text())["nodes"]}
    version = re.fullmatch(r"kindest/node:v(.+)@sha256:[0-9a-f]{64}", image)[1]
    assert f"kubernetes-server=={version}" in CLUSTER_PACKAGES


def test_prometheus_accepts_the_configuration_for_kind(local, tmp_path):
    documents = yaml.safe_load_all((KIND / "prometheus.yaml").read_text())
    config = tmp_path / "prometheus.yml"
    config.write_text(next(document for document in documents if document["kind"] == "ConfigMap")["data"][config.name])
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address=127.0.0.1:{reserve_port()}",
    ]
    server = Server([local.tools / "prometheus", *flags], tmp_path / "prometheus.log")
    server.start()
    try:
        server.wait_until(lambda: "Completed loading of configuration file" in server.log.read_text())
    finally:
        server.stop()


def test_the_workflow_passes_actionlint():
    actionlint = install(["actionlint==1.7.12"], print) / "actionlint"
    assert output_of([actionlint, *(ROOT / ".github" / "workflows").glob("*.yaml")]) == ""


def test_the_wheel_holds_the_chart_the_crds_and_the_migrations(tmp_path):
    # By way of the source distribution, as a package index would build it.
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        for crd in (ROOT / "crds").iterdir():
            assert wheel.read(f"apportion/chart/crds/{crd.name}") == crd.read_bytes()
        for path in [*CHART.glob("*.*"), *CHART.glob("templates/*")]:
            assert wheel.read(f"apportion/chart/{path.relative_to(CHART)}") == path.read_bytes()
        assert "apportion_controller/store/migrations/versions/v1_transitions.py" in wheel.namelist()
