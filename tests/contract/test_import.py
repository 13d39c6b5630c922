"""`apportion import` between two real ends: what an API server lists, and what it accepts."""

import json

import pytest
import yaml

from support.cluster import restricted_namespace
from support.command import apportion
from support.slos import pyrra, sloth
from support.waiting import until

NAMESPACE = "imported"
BEHAVIOR = {
    "scaleUp": {
        "stabilizationWindowSeconds": 30,
        "selectPolicy": "Min",
        "policies": [{"type": "Pods", "value": 3, "periodSeconds": 45}],
    },
    "scaleDown": {
        "stabilizationWindowSeconds": 90,
        "selectPolicy": "Max",
        "policies": [{"type": "Percent", "value": 20, "periodSeconds": 60}],
    },
}
KEDA_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: ScaledObject, plural: scaledobjects}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def resource(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}} | fields


def hpa(name, **spec):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 9} | spec
    return resource("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)


def scaled_object(name, triggers=({"type": "redis"},)):
    spec = {"scaleTargetRef": {"name": name}, "triggers": list(triggers)}
    return resource("keda.sh/v1alpha1", "ScaledObject", name, spec=spec)


def apps_accepted(api, text):
    """By name, as the server would store them."""
    flags = ("--dry-run=server", "--validate=strict", "--warnings-as-errors", "-o", "json")
    items = json.loads(api.kubectl("apply", *flags, "-f", "-", stdin=text))["items"]
    assert [item["kind"] for item in items] == ["SLACurve", "ManagedApp"] * (len(items) // 2)
    return {item["metadata"]["name"]: item for item in items[1::2]}


@pytest.fixture
def shop(api):
    """With one HPA, whose metric and behavior do not fit the fields of autoscaling/v1."""
    target = {"type": "AverageValue", "averageValue": "5"}
    metrics = [{"type": "Pods", "pods": {"metric": {"name": "istio_requests_per_second"}, "target": target}}]
    api.apply([restricted_namespace(NAMESPACE), hpa("web", minReplicas=3, behavior=BEHAVIOR, metrics=metrics)])
    yield api
    api.kubectl("delete", "hpa", "--all", "-n", NAMESPACE)


def from_cluster(kubeconfig, *options, code=0):
    return apportion("import", f"--kubeconfig={kubeconfig}", *options, code=code)


@pytest.mark.parametrize("options", [(), ("--histogram=till_seconds", "--percentile=99.9"), ("--json",)])
def test_the_api_server_accepts_the_output(shop, tmp_path, options):
    odd_names = ["n", "on", "1e3", "089", "0o7", "a" * 253]
    paused = scaled_object("worker")
    paused["metadata"]["annotations"] = {"autoscaling.keda.sh/paused-replicas": "2"}
    bodies = [*map(hpa, odd_names), hpa("huge", minReplicas=0, maxReplicas=10**6, behavior={}), paused]
    (path := tmp_path / "in.json").write_text(json.dumps(bodies))
    apps = apps_accepted(shop, apportion("import", path, *options).stdout)
    assert list(apps) == [*odd_names, "huge", "worker"]
    assert {app["spec"]["mode"] for app in apps.values()} == {"Shadow"}
    assert apps["worker"]["metadata"]["annotations"]["apportion.dev/replicas"] == "2"


def test_the_api_server_accepts_what_triggers_become(shop, tmp_path):
    odd_names = ["1E3", "-1e3", "0X1F", "1_0", ".5", "y", "null", "a: b #c", "größe"]
    hours = {"start": "0 8 * * 1-5", "end": "0 18 * * 1-5", "timezone": "Asia/Tokyo", "desiredReplicas": "3"}
    cron, cpu = {"type": "cron", "metadata": hours}, {"type": "cpu", "metadata": {"value": "60"}}
    by_name = {f"q{n}": [{"type": "redis", "metadata": {"listName": name}}] for n, name in enumerate(odd_names)} | {
        "hours": [cron],
        "office": [cron, cpu],
        "cores": [{"type": "cpu", "metricType": "AverageValue", "metadata": {"value": "250m"}}],
        "query": [{"type": "prometheus", "metadata": {"query": 'sum(\n  x{a="b"}\n)', "threshold": "0.00001"}}],
        "topics": [{"type": "kafka", "metadata": {"consumerGroup": "g"}}],
    }
    bodies = [scaled_object(name, triggers) for name, triggers in by_name.items()]
    (path := tmp_path / "in.json").write_text(json.dumps(bodies))
    specs = {name: app["spec"] for name, app in apps_accepted(shop, apportion("import", path).stdout).items()}
    assert [specs[f"q{n}"]["metrics"]["queue"]["name"] for n in range(len(odd_names))] == odd_names
    assert [name for name, spec in specs.items() if spec["minReplicas"]] == ["cores"]
    assert specs["query"]["metrics"]["demand"] == {"query": 'sum(\n  x{a="b"}\n)', "perReplica": 0.00001}


@pytest.mark.parametrize(("version", "form"), [("v1", "yaml"), ("v2", "yaml"), ("v2", "json")])
def test_what_kubectl_prints_imports_as_the_cluster_does(shop, tmp_path, version, form):
    listed = shop.kubectl("get", f"horizontalpodautoscalers.{version}.autoscaling", "-n", NAMESPACE, "-o", form)
    (path := tmp_path / "listed").write_text(listed)
    done = apportion("import", path)
    assert done.stdout == from_cluster(shop.kubeconfig, "-n", NAMESPACE).stdout
    assert "not a field" not in done.stderr
    spec = apps_accepted(shop, done.stdout)["web"]["spec"]
    assert (spec["minReplicas"], spec["maxReplicas"], spec["behavior"]) == (3, 9, BEHAVIOR)
    assert spec["metrics"]["preset"] == "istio"


def test_with_keda_its_scaled_objects_are_imported_in_place_of_its_hpas(shop):
    shop.apply([yaml.safe_load(KEDA_CRD)])
    try:
        shop.kubectl("wait", "--for=condition=Established", "crd/scaledobjects.keda.sh")
        owned = hpa("worker")
        owned["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "keda-operator"}
        shop.apply([scaled_object("worker"), owned])
        done = from_cluster(shop.kubeconfig)
    finally:
        shop.kubectl("delete", "crd/scaledobjects.keda.sh")
    apps = apps_accepted(shop, done.stdout)
    assert (apps["web"]["spec"]["maxReplicas"], apps["worker"]["spec"]["maxReplicas"]) == (9, 100)
    assert "HPAs that KEDA made" in done.stderr


@pytest.mark.slow
def test_with_flagger_the_primary_is_imported_without_its_probes(shop):
    crd = KEDA_CRD.replace("scaledobjects", "canaries").replace("keda.sh", "flagger.app")
    shop.apply([yaml.safe_load(crd.replace("ScaledObject", "Canary").replace("v1alpha1", "v1beta1"))])
    container = {"name": "web", "image": "web", "readinessProbe": {"httpGet": {"path": "/ready.json", "port": 80}}}
    template = {"metadata": {"labels": {"app": "web-primary"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "web-primary"}}, "template": template}
    canary = {"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    try:
        shop.kubectl("wait", "--for=condition=Established", "crd/canaries.flagger.app")
        shop.apply(
            [
                resource("flagger.app/v1beta1", "Canary", "web", spec=canary),
                resource("apps/v1", "Deployment", "web-primary", spec=spec),
                hpa("web-primary", maxReplicas=30),
            ]
        )
        done = from_cluster(shop.kubeconfig, "-n", NAMESPACE, "--preset=fastapi")
    finally:
        shop.kubectl("delete", "crd/canaries.flagger.app")
        shop.kubectl("delete", "deployments", "--all", "-n", NAMESPACE)
    ((name, app),) = apps_accepted(shop, done.stdout).items()
    assert (name, app["spec"]["maxReplicas"]) == ("web-primary", 30)
    assert app["spec"]["metrics"]["exclude"] == [{"label": "handler", "regex": r"/ready\.json"}]


def test_a_second_import_leaves_the_apps_of_the_first_alone(shop):
    shop.kubectl("apply", "-f", "-", stdin=from_cluster(shop.kubeconfig, "-n", NAMESPACE, "--pool=absent").stdout)
    assert "have a ManagedApp already" in from_cluster(shop.kubeconfig, "-n", NAMESPACE, code=2).stderr
    shop.apply([hpa("cart")])
    assert list(apps_accepted(shop, from_cluster(shop.kubeconfig, "-n", NAMESPACE).stdout)) == ["cart"]


def test_the_right_to_list_hpas_in_one_namespace_is_enough(shop, tmp_path):
    shop.kubectl("-n", NAMESPACE, "create", "serviceaccount", "team")
    shop.kubectl("-n", NAMESPACE, "create", "role", "team", "--verb=list", "--resource=horizontalpodautoscalers")
    shop.kubectl("-n", NAMESPACE, "create", "rolebinding", "team", "--role=team", f"--serviceaccount={NAMESPACE}:team")
    config = yaml.safe_load(shop.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": shop.kubectl("-n", NAMESPACE, "create", "token", "team").strip()}
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": f"system:serviceaccount:{NAMESPACE}:team",
            "resourceAttributes": {
                "namespace": NAMESPACE,
                "verb": "list",
                "group": "autoscaling",
                "resource": "horizontalpodautoscalers",
            },
        },
    }
    reviews = f"{shop.api.admin.server}/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: shop.api.session.post(reviews, json=review, timeout=30).json()["status"]["allowed"])

    done = from_cluster(kubeconfig, "-n", NAMESPACE)
    assert list(apps_accepted(shop, done.stdout)) == ["web"]
    assert "You may not list scaledobjects" in done.stderr
    assert "Cannot list horizontalpodautoscalers" in from_cluster(kubeconfig, code=2).stderr


@pytest.mark.slow
def test_the_clusters_slos_and_prices_give_the_objective_and_the_penalty(shop):
    kinds = {
        "servicelevelobjectives.pyrra.dev": ("ServiceLevelObjective", "v1alpha1"),
        "prometheusservicelevels.sloth.slok.dev": ("PrometheusServiceLevel", "v1"),
    }
    for name, (kind, version) in kinds.items():
        plural, _, group = name.partition(".")
        crd = KEDA_CRD.replace("scaledobjects", plural).replace("keda.sh", group)
        shop.apply([yaml.safe_load(crd.replace("ScaledObject", kind).replace("v1alpha1", version))])
    prices = {"capacity": {"cpu": 9}, "pricePerHour": {"cpu": 1}, "prometheus": {"url": "http://127.0.0.1:9"}}
    pool = {"apiVersion": "apportion.dev/v1alpha1", "kind": "CapacityPool", "metadata": {"name": "priced"}}
    try:
        shop.kubectl("wait", "--for=condition=Established", *(f"crd/{name}" for name in kinds))
        elsewhere = pyrra(f'app="checkout",namespace="{NAMESPACE}"', le="1", target="99.9", namespace="default")
        stray = pyrra('job="coredns"', name="dns", namespace=NAMESPACE)
        shop.apply([pool | {"spec": prices}, hpa("checkout"), elsewhere, stray, sloth(namespace=NAMESPACE)])
        done = from_cluster(shop.kubeconfig, "-n", NAMESPACE, "--pool=priced", "--tier=high")
    finally:
        shop.kubectl("delete", "--ignore-not-found", "capacitypool/priced", *(f"crd/{name}" for name in kinds))
    shop.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=done.stdout)
    curves = {
        each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(done.stdout) if each["kind"] == "SLACurve"
    }
    assert curves["checkout-p99"] == {"percentile": 99, "objective": {"latency": "250ms", "penaltyPerHour": 900}}
    assert curves["checkout-p99-9"]["objective"]["latency"] == "1s"
    assert "dns" not in curves
    assert "imported/dns: No autoscaler matches it" in done.stderr
